"""Moved to `analysis.time`."""

from xlalog.analysis.time.means import judged_ranks

__all__ = ["judged_ranks"]
