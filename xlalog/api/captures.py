"""Running a job under capture, and checking its interpreter, for the commands."""

from xlalog.capture.command import argument_hints, interpreter, job_command
from xlalog.capture.doctor import examine
from xlalog.capture.supervisor import Outcome, capture

__all__ = ["Outcome", "argument_hints", "capture", "examine", "interpreter", "job_command"]
