"""The stored form of stalls."""

from xlalog.model.stall import Activity, Pause, Stall, StalledThread
from xlalog.store.spelling import Codes, Keys

STORED = [
    Keys(
        Stall,
        "seconds still_seconds activity threads cpu_share holds_gil exited rank pauses",
        document="xlalog-stall",
    ),
    Keys(StalledThread, "frames runs_job"),
    Keys(Pause, "seconds activity frames"),
    Codes(
        Activity,
        {"python": Activity.PYTHON, "compile": Activity.COMPILE, "device": Activity.DEVICE},
    ),
]
