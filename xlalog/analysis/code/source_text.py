"""The text of the user's lines."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping

from xlalog.model.graph import Frame
from xlalog.model.wording import shorten

SourceFinder = Callable[[Frame], str | None]

_AROUND = 3
_WIDTH = 500


class Sources:
    """A capture's own copies come first; `find` is asked for other files."""

    def __init__(self, recorded: Mapping[str, str], find: SourceFinder | None) -> None:
        self._recorded = recorded
        self._find = find
        self._lines: dict[str, list[str]] = {}

    def _file(self, frame: Frame) -> list[str]:
        text = self._recorded.get(frame.file)
        if text is None and self._find:
            text = self._find(frame)
        if text and text not in self._lines:
            self._lines[text] = text.split("\n")
        return self._lines[text] if text else []

    def line(self, frame: Frame | None) -> str | None:
        lines = self._file(frame) if frame else []
        if frame and 0 < frame.line <= len(lines):
            return shorten(lines[frame.line - 1].strip(), _WIDTH) or None
        return None

    def lines_with(self, word: str, near: Frame | None) -> Iterator[tuple[Frame, str]]:
        """The lines that hold a word, in order, and those of the file of `near` first."""
        files = [near] if near else []
        files += [
            Frame("", file, 0)
            for file, text in sorted(self._recorded.items())
            if word in text and not (near and near.file == file)
        ]
        for frame in files:
            for number, line in enumerate(self._file(frame), 1):
                if word in line:
                    yield Frame("", frame.file, number), line[:_WIDTH].rstrip()

    def around(self, frame: Frame | None) -> tuple[tuple[int, str], ...]:
        if frame is None or self.line(frame) is None:
            return ()
        lines = self._file(frame)
        numbers = range(max(1, frame.line - _AROUND), min(len(lines), frame.line + _AROUND) + 1)
        return tuple((at, shorten(lines[at - 1].rstrip(), _WIDTH)) for at in numbers)
