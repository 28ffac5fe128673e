"""Where the time goes: in a step, in the whole run, and to each finding."""

from xlalog.analysis.time.breakdown import measure
from xlalog.analysis.time.charging import charge
from xlalog.analysis.time.reads import repeated_work
from xlalog.analysis.time.whole_run import run_time

__all__ = ["charge", "measure", "repeated_work", "run_time"]
