"""What every log reader is."""

from __future__ import annotations

from xlalog.read.records import FileSummary, Stream


class Reader:
    """Turns one rank's cleaned lines into records.

    Most of a log is the job's own output, which no reader wants. So while `is_idle` holds, a
    reader may be shown only the lines that contain one of its ANCHORS. It never sees the lines
    before an anchor, and sees those after one for as long as it is not idle.
    """

    ANCHORS: tuple[str, ...]
    """Plain text, found anywhere in a line. Digits are ignored, and a final newline stands for
    the end of the line."""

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
        """Read a record that `framing` found intact. False has it read line by line."""
        return False

    def finish_file(self) -> None:
        """Say that no more of this file is wanted, so that its anchors are no longer sought."""
        self.summary.finished |= {type(self)}

    def interrupt(self) -> None:
        """Another reader took a line. End any record that cannot have other output inside it."""

    def close(self) -> None:
        """The input has ended."""


def clean_lines(record: bytes) -> list[str] | None:
    """An intact record's lines, or None if it holds something for the clean-up to remove."""
    if b"\r" in record or b"\x1b" in record:
        return None
    return [line.strip() for line in record.decode().split("\n")]
