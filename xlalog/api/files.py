"""Writing a command's output to a file."""

from xlalog.report.output import replacing

__all__ = ["replacing"]
