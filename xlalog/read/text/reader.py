"""What every log reader is, and the frame line that most of them share."""

from __future__ import annotations

import functools
import re

from xlalog.model.graph import Frame
from xlalog.read.records import FileSummary, Stream

HASH = r"[0-9a-f]{1,32}"
_FRAME_END = re.compile(r":(-?[0-9]{1,9})\)")


class Reader:
    """Turns one rank's cleaned lines into records.

    Most of a log is the job's own output, which no reader wants. So while `is_idle` holds, a
    reader may be shown only the lines that contain one of its ANCHORS. It never sees the lines
    before an anchor, and sees those after one for as long as it is not idle.
    """

    ANCHORS: tuple[str, ...] = ("",)
    """Plain text, found anywhere in a line. Digits are ignored. The default matches every line."""

    def __init__(self, summary: FileSummary, stream: Stream) -> None:
        self.summary = summary
        self.stream = stream

    def line(self, text: str, number: int) -> bool:
        """Read one line, stripped at both ends. True if it was this reader's."""
        raise NotImplementedError

    def is_idle(self) -> bool:
        """Whether `line` would now refuse any line without an anchor, and learn nothing from it."""
        return True

    def whole(self, buffer: bytes, start: int, end: int, number: int) -> bool:
        """Read a record that `framing` found intact. False sends it the long way, line by line."""
        return False

    def interrupt(self) -> None:
        """Another reader took a record, so any of this one's that cannot span it has ended."""

    def close(self) -> None:
        """The input has ended."""


def parse_frame(text: str) -> Frame | None:
    """`FUNC (FILE:LINE)`. FILE may hold spaces and parentheses, and a progress bar may follow."""
    return _frame(text) if len(text) < 4096 else None


@functools.lru_cache(maxsize=20_000)
def _frame(text: str) -> Frame | None:
    function, opened, rest = text.partition(" (")
    if not opened or (" " in function and not function.startswith("<")):
        return None
    ends = list(_FRAME_END.finditer(rest))
    return Frame(function, rest[: ends[-1].start()], int(ends[-1][1])) if ends else None


def clean_lines(record: bytes) -> list[str] | None:
    """An intact record's lines, or None if it holds something for the clean-up to remove."""
    try:
        text = record.decode()
    except UnicodeDecodeError:
        return None
    if any(mark in text for mark in ("\r", "\x1b", "\0", "\xa0", "\ufeff")):
        return None
    return [line.strip() for line in text.split("\n")]
