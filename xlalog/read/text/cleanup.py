"""Removes colours, prefixes and suffixes from a log, and pulls interleaved ranks apart.

It never joins or splits lines, so their numbers hold. Intact records do not pass through it.
A line's shape is the line with every digit as 0, and where to cut is decided once for each shape.
A tag is the part of a prefix that says which rank wrote the line.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import compress
from operator import getitem
from typing import Any

from xlalog.read.records import FileSummary
from xlalog.read.text import prefixes
from xlalog.read.text.anchors import Anchors
from xlalog.read.text.prefixes import Cut, Decorations

ANSI = re.compile(rb"\x1b(?:\[[0-9;?]{0,40}[@-~]|\][^\x07\x1b\n]{0,2000}(?:\x07|\x1b\\)|\(B)")
# What is left of a colour code when a browser or an editor drops or replaces its escape byte.
_ANSI_REMAINS = re.compile(rb"(?:\xe2\x90\x9b|\^\[)?\[[0-9]{1,3}(?:;[0-9]{1,3}){0,4}m")
_RESET_REMAINS = re.compile(rb"\[[0-9]m")
ZERO_DIGITS = bytes.maketrans(b"123456789", b"000000000")
_OPENS_A_RECORD = re.compile(
    rb"(?:Metric: |Counter: |Traceback |IR \{|HloModule |\[[A-Z]|#loc|module @)|.{0,30}Analysis: ="
)
_part: Callable[[bytes, slice], Any] = getitem
_RAY_NOTICE = "Ray dropped repeated lines, so counts are low. Set RAY_DEDUP_LOGS=0."
ANCHORS = (" across cluster]", *prefixes.ANCHORS)
_REMEMBERED = 50_000
_REMEMBERED_WIDTH = 1000


class Cleaner:
    """Cleans the gaps of one file."""

    def __init__(self, summary: FileSummary, anchors: Anchors) -> None:
        self._anchors = anchors
        self._summary = summary
        self._decorations = Decorations()
        self._has_colour_remains = False
        self._keep: dict[bytes, slice] = {}
        self._tag: dict[bytes, slice] = {}
        self._split_tags: dict[bytes, tuple[slice, ...]] = {}

    def without_colours(self, text: bytes) -> bytes:
        if b"\x1b" in text:
            text = ANSI.sub(b"", text)
        self._has_colour_remains = self._has_colour_remains or bool(_RESET_REMAINS.search(text))
        return _ANSI_REMAINS.sub(b"", text) if self._has_colour_remains else text

    def clean(self, text: bytes, line: int) -> Iterator[tuple[bytes, bytes, Sequence[int]]]:
        """For each rank in whole, colourless lines: its tag, its text and their line numbers."""
        text = text[:-1]
        lines = text.split(b"\n")
        shapes = text.translate(ZERO_DIGITS).split(b"\n")
        unknown = self._decide(shapes)
        # Searching only the new shapes is far quicker than searching the text.
        if any(b" across cluster]" in shape for shape in unknown):
            self._summary.note("lines-dropped", _RAY_NOTICE)
        kept: list[bytes] = list(map(_part, lines, map(self._keep.__getitem__, shapes)))
        tags: list[bytes] = list(map(_part, lines, map(self._tag.__getitem__, shapes)))
        if self._split_tags:
            for at, shape in enumerate(shapes):
                if parts := self._split_tags.get(shape):
                    tags[at] = b" ".join([lines[at][part] for part in parts])
        self._forget([shape for shape in unknown if len(shape) > _REMEMBERED_WIDTH])
        yield from _by_rank(kept, tags, line)

    def _decide(self, shapes: list[bytes]) -> list[bytes]:
        """Make sure that every shape has a cut. Returns those that were new."""
        if len(self._keep) > _REMEMBERED:
            self._forget(list(self._keep))
        unknown = sorted(set(shapes).difference(self._keep))
        anchored = self._anchors.by_line(b"\n".join(unknown))
        if self._decorations.learn(list(compress(unknown, anchored))):
            self._forget(list(self._keep))
            unknown = list(set(shapes))
        for shape in unknown:
            self._remember(shape, self._decorations.cut(shape))
        return unknown

    def _remember(self, shape: bytes, cut: Cut) -> None:
        self._keep[shape] = cut.keep
        self._tag[shape] = cut.tags[0] if cut.tags else slice(0, 0)
        if len(cut.tags) > 1:
            self._split_tags[shape] = cut.tags

    def _forget(self, shapes: list[bytes]) -> None:
        for shape in shapes:
            del self._keep[shape], self._tag[shape]
            self._split_tags.pop(shape, None)


def _by_rank(
    lines: list[bytes], tags: list[bytes], first: int
) -> Iterator[tuple[bytes, bytes, Sequence[int]]]:
    is_one_rank = tags.count(tags[0]) == len(tags)
    places = {} if is_one_rank else _places(tags)
    if is_one_rank or _are_counters(places, len(tags)):
        tag = tags[0] if is_one_rank else b""
        yield tag, b"\n".join([*lines, b""]), range(first, first + len(lines))
        return
    if b"" in places:
        _untag_first_lines(lines, tags)
        places = _places(tags)
    for tag, indexes in places.items():
        yield tag, b"\n".join([*map(lines.__getitem__, indexes), b""]), _LineNumbers(indexes, first)


def _are_counters(places: dict[bytes, list[int]], lines: int) -> bool:
    """Tags that nearly never repeat are not ranks. Nor are bare numbers that never do."""
    if len(places) > max(64, lines * 0.8):
        return True
    return all(len(indexes) == 1 and tag[:-1].isdigit() for tag, indexes in places.items() if tag)


def _places(tags: list[bytes]) -> dict[bytes, list[int]]:
    places: dict[bytes, list[int]] = defaultdict(list)
    for at, tag in enumerate(tags):
        places[tag].append(at)
    return places


def _untag_first_lines(lines: list[bytes], tags: list[bytes]) -> None:
    """A logger tags only the first line of a message, which must stay with the rest."""
    for at in range(len(tags) - 1):
        if tags[at] and not tags[at + 1] and lines[at + 1] and _OPENS_A_RECORD.match(lines[at]):
            tags[at] = b""


class _LineNumbers(Sequence[int]):
    """Numbers plus an offset, added only to the few that are asked for."""

    def __init__(self, numbers: list[int], offset: int) -> None:
        self._numbers = numbers
        self._offset = offset

    def __len__(self) -> int:
        return len(self._numbers)

    def __getitem__(self, index: int) -> int:  # type: ignore[override]
        return self._numbers[index] + self._offset
