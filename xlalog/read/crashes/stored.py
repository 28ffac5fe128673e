"""Errors from bundles of format 1, which kept their text but not all that is now read from it."""

from xlalog.model.crash import Crash
from xlalog.read.crashes.meaning import interpreted


def from_format_1(crash: Crash) -> Crash:
    return interpreted(crash)
