"""The stored form of errors."""

from xlalog.model.crash import Crash
from xlalog.store.spelling import Keys

STORED = [
    Keys(
        Crash,
        "error message frames code rank native_frames memory caused_by_previous repeats handled",
        dropped="origin",
        upgrade=lambda old: {"op_frames": [old["origin"]] if old.get("origin") else []} | old,
    ),
]
