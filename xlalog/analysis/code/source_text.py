"""The text of the user's lines."""

from __future__ import annotations

import re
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
        self._found: dict[str, str] = {}
        self._lines: dict[str, list[str]] = {}

    def _file(self, frame: Frame) -> list[str]:
        text = self._recorded.get(frame.file)
        if text is None and self._find:
            text = self._find(frame)
            self._found.update({frame.file: text} if text else {})
        if text and text not in self._lines:
            self._lines[text] = text.split("\n")
        return self._lines[text] if text else []

    def line(self, frame: Frame | None) -> str | None:
        lines = self._file(frame) if frame else []
        if frame and 0 < frame.line <= len(lines):
            return shorten(lines[frame.line - 1].strip(), _WIDTH) or None
        return None

    def text(self, file: str) -> str:
        """A whole file that was recorded, or in which a line has been found."""
        return self._recorded.get(file) or self._found.get(file, "")

    def files_with(self, pattern: str, near: Frame | None = None) -> Iterator[str]:
        """The files in which a line matches, in order, and that of `near` first."""
        first = [near.file] if near and self._file(near) else []
        for file in dict.fromkeys([*first, *sorted(self._recorded)]):
            if any(re.search(pattern, line[:_WIDTH]) for line in self.text(file).split("\n")):
                yield file

    def around(self, frame: Frame | None) -> tuple[tuple[int, str], ...]:
        if frame is None or self.line(frame) is None:
            return ()
        lines = self._file(frame)
        numbers = range(max(1, frame.line - _AROUND), min(len(lines), frame.line + _AROUND) + 1)
        return tuple((at, shorten(lines[at - 1].rstrip(), _WIDTH)) for at in numbers)
