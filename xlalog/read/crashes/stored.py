"""Errors from bundles of format 1, which kept their text but not all that is now read from it."""

from xlalog.model.crash import Crash
from xlalog.read.crashes import memory


def from_format_1(crash: Crash) -> Crash:
    exhausted = bool(crash.memory) or memory.is_exhausted(crash.error, crash.message)
    return crash._replace(out_of_memory=exhausted)
