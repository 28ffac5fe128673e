"""Finds the lines that hold an anchor: a piece of text that some reader is waiting for.

Lines that a job prints differ mostly in their numbers. So digits are left out of both lines and
anchors, and each distinct remainder, a line's pattern, is searched once.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable

_DIGITS = b"0123456789"
_RETURNS_AS_NEWLINES = bytes.maketrans(b"\r", b"\n")
# A line may end in a decoration that the clean-up has yet to remove.
_LINE_END = rb"(?![^\s`<*\\'\"])"
_REMEMBERED = 30_000
_REMEMBERED_WIDTH = 500
_SEARCHED_WIDTH = 100_000
_SAMPLE_BYTES = 8192


def _any_of(anchors: Iterable[str]) -> re.Pattern[bytes]:
    """Grouped by first byte, since `re` tries every alternative wherever one could start."""
    rests: dict[bytes, list[bytes]] = defaultdict(list)
    for anchor in sorted({anchor.encode().translate(None, _DIGITS) for anchor in anchors}):
        ending = _LINE_END if anchor.endswith(b"\n") else b""
        rests[re.escape(anchor[:1])].append(re.escape(anchor[1:].removesuffix(b"\n")) + ending)
    return re.compile(b"|".join(b"%b(?:%b)" % (at, b"|".join(rest)) for at, rest in rests.items()))


class Anchors:
    """It may take a line without an anchor for one with, but never the other way round."""

    def __init__(self, anchors: Iterable[str]) -> None:
        self._search = _any_of(anchors).search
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
        for pattern in candidates - anchored:
            is_anchored = len(pattern) > _SEARCHED_WIDTH or self._search(pattern)
            if is_anchored:
                anchored.add(pattern)
            if len(pattern) <= _REMEMBERED_WIDTH:
                (self._with if is_anchored else self._without).add(pattern)
        return anchored
