"""Source locations, as Dynamo prints them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from xlalog.model.graph import Frame, Stack
from xlalog.model.patterns import regex

NOWHERE = Frame("", "", 0)
"""Stands for a function that no message has named yet."""

FRAME_LINE = regex(r'\s*File "(.{1,1000})", line ([0-9]{1,9}), in (\S+)\s*$')
_IN_TORCH = regex(r"(?:nn|optim|autograd|amp|distributed|_[a-z]\w*)/")


def traceback_frames(lines: Iterable[str]) -> Stack:
    """The frames of a printed traceback, innermost first."""
    found = filter(None, map(FRAME_LINE.match, lines))
    return tuple(Frame(frame[3], frame[1], int(frame[2])) for frame in found)[::-1]


def whole_path(short: str, files: Sequence[str]) -> str:
    """The path that a guard's comment stands for, going by the whole paths in `files`.

    Dynamo drops as many characters as a path shares with torch's own folder, and one more, so
    `/home/dev/train.py` becomes `ome/dev/train.py`.
    """
    if same := next((file for file in files if file.endswith(short)), None):
        return same
    if _IN_TORCH.match(short):
        return f"torch/{short}"
    folder = short
    while folder := folder.rpartition("/")[0]:
        for file in files:
            if (start := file.find(f"{folder}/")) >= 0:
                return file[:start] + short
    return short
