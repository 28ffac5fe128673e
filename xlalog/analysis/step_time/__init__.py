"""Where a step's time goes, and how much of it each finding costs."""

from xlalog.analysis.step_time.breakdown import measure
from xlalog.analysis.step_time.charging import charge

__all__ = ["charge", "measure"]
