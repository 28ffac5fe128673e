"""Finds the lines that hold an anchor: a piece of text that some reader is waiting for.

Lines that a job prints differ mostly in their numbers. So digits are left out of both lines and
anchors, and each distinct remainder, a line's pattern, is searched once.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

_DIGITS = b"0123456789"
_RETURNS_AS_NEWLINES = bytes.maketrans(b"\r", b"\n")
# A line may end in a decoration that the clean-up has yet to remove.
_LINE_END = rb"(?![^\s`<*\\'\"])"
_RARE = [re.compile(rare) for rare in (rb"[A-Z]", rb"[^a-z\s.,:/_='-]", rb"[:/_=]")]
_REMEMBERED = 30_000
_REMEMBERED_WIDTH = 500
_SEARCHED_WIDTH = 100_000
_SAMPLE_BYTES = 8192


def _rarest(anchor: bytes) -> int | None:
    """Where an anchor has a byte that is rare in ordinary text, if it has one."""
    found = next(filter(None, (rare.search(anchor) for rare in _RARE)), None)
    return found.start() if found else None


def _any_of(anchors: dict[bytes, int]) -> re.Pattern[bytes]:
    """`re` tries the alternatives wherever one could start, so each starts at its rarest byte."""
    rests: dict[bytes, list[bytes]] = defaultdict(list)
    for anchor, at in anchors.items():
        text = anchor.removesuffix(b"\n")
        before = b"(?<=%b)" % re.escape(text) if at else b""
        ending = _LINE_END if text != anchor else b""
        rests[re.escape(text[at : at + 1])].append(re.escape(text[at + 1 :]) + before + ending)
    groups = [b"%b(?:%b)" % (first, b"|".join(rest)) for first, rest in rests.items()]
    return re.compile(b"|".join(groups) or b"(?!)")


class Anchors:
    """It may take a line without an anchor for one with, but never the other way round."""

    def __init__(self, anchors: Iterable[str]) -> None:
        texts = sorted({anchor.encode().translate(None, _DIGITS) for anchor in anchors})
        rare = {text: at for text in texts if (at := _rarest(text)) is not None}
        self._search = _any_of(rare).search
        self._words = [text.removesuffix(b"\n") for text in texts if text not in rare]
        self._with: set[bytes] = set()
        self._without: set[bytes] = set()

    def are_absent(self, text: bytes) -> bool:
        """Whether no line holds one."""
        if len(text) > 8 * _SAMPLE_BYTES and self._search(text, 0, _SAMPLE_BYTES):
            return False
        return not self._anchored(text.translate(_RETURNS_AS_NEWLINES, _DIGITS).split(b"\n"))

    def by_line(self, text: bytes) -> list[bool]:
        """Whether each line holds one. Empty if none does."""
        patterns = text.translate(None, _DIGITS).split(b"\n")
        anchored = self._anchored(patterns)
        return list(map(anchored.__contains__, patterns)) if anchored else []

    def _anchored(self, patterns: list[bytes]) -> set[bytes]:
        if self._without.issuperset(patterns):
            return set()
        if len(self._with) + len(self._without) > _REMEMBERED:
            self._with, self._without = set(), set()
        candidates = set(patterns) - self._without
        anchored = candidates & self._with
        new = candidates - anchored
        wide = {pattern for pattern in new if len(pattern) > _REMEMBERED_WIDTH}
        found = {pattern for pattern in wide if len(pattern) > _SEARCHED_WIDTH}
        found.update(self._lines_with_one(b"\n".join([*new - found, b""])))
        self._with |= found - wide
        self._without |= new - found - wide
        return anchored | found

    def _lines_with_one(self, text: bytes) -> Iterator[bytes]:
        """Of lines that each end in a newline."""
        start = 0
        while found := self._search(text, start):
            line, start = _line_at(text, found.start())
            yield line
        for word in self._words:
            start = 0
            while 0 <= (at := text.find(word, start)) < len(text):
                line, start = _line_at(text, at)
                yield line


def _line_at(text: bytes, at: int) -> tuple[bytes, int]:
    """The line around a place, and where the next one starts."""
    end = text.index(b"\n", at)
    return text[text.rfind(b"\n", 0, at) + 1 : end], end + 1
