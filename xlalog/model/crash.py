"""How a job failed."""

from __future__ import annotations

from typing import NamedTuple

from xlalog.model.graph import Frame, Stack
from xlalog.model.memory import Memory


class Crash(NamedTuple):
    """One error as printed.

    `code` holds the source line that the traceback shows for each frame. `caused_by_previous`
    marks a `raise ... from` chain. `origin` is the line that made the failing op, if the message
    names it. `handled` says that the log shows the job going on afterwards.
    """

    error: str
    message: str
    frames: Stack = ()
    code: tuple[str | None, ...] = ()
    rank: str | None = None
    native_frames: int = 0
    memory: Memory | None = None
    caused_by_previous: bool = False
    repeats: int = 1
    origin: Frame | None = None
    handled: bool = False
    out_of_memory: bool = False
