"""Moved to `analysis.time`."""

from xlalog.analysis.time import charge, measure

__all__ = ["charge", "measure"]
