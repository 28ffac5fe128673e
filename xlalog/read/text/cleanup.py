"""Removes colours, prefixes and suffixes from a log, and pulls interleaved ranks apart.

It never joins or splits lines, so their numbers hold. Intact records do not pass through it.
A line's shape is the line with every digit as 0, and where to cut is decided once for each shape.
A tag is the part of a prefix that says which rank wrote the line.
"""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from operator import getitem
from typing import Any, NamedTuple

from ahocorasick_rs import BytesAhoCorasick, MatchKind

from xlalog.model.patterns import regex
from xlalog.read import limits
from xlalog.read.records import FileSummary
from xlalog.read.text import prefixes
from xlalog.read.text.anchors import Anchors
from xlalog.read.text.prefixes import Decorations

ANSI = regex(rb"\x1b(?:\[[0-9;?]{0,40}[@-~]|\][^\x07\x1b\n]{0,2000}(?:\x07|\x1b\\)|\(B)")
# What is left of a colour code when a browser or an editor drops or replaces its escape byte.
_ANSI_REMAINS = regex(rb"(?:\xe2\x90\x9b|\^\[)?\[[0-9]{1,3}(?:;[0-9]{1,3}){0,4}m")
_RESET_REMAINS = BytesAhoCorasick([b"[%dm" % code for code in range(10)], MatchKind.LeftmostFirst)
ZERO_DIGITS = bytes.maketrans(b"123456789", b"000000000")
_OPENS_A_RECORD = regex(
    rb"(?:Metric: |Counter: |Traceback |IR \{|HloModule |\[[A-Z]|#loc|module @)|.{0,30}Analysis: ="
)
_LOG_PREFIX = regex(rb"([IWE])(?:\d{4} [\d:.]+)? +(\d+) +[\w./\-]+\.(?:cc|cpp|h):\d+\]")
_NO_ERROR = b"-"
_part: Callable[[bytes, slice], Any] = getitem
_RAY_NOTICE = "Ray dropped repeated lines, so counts are low. Set RAY_DEDUP_LOGS=0."
ANCHORS = (" across cluster]", *prefixes.ANCHORS)
_FIRST_LINES = 1000
"""This many lines are cleaned whether or not they are near an anchor, to learn decorations from."""
_REMEMBERED = 50_000
_REMEMBERED_WIDTH = 1000


class RankLines(NamedTuple):
    """One rank's cleaned lines, and their numbers in the file."""

    tag: bytes
    text: bytes
    numbers: Sequence[int]


class Cleaner:
    """Cleans the gaps of one file."""

    def __init__(self, summary: FileSummary, anchors: Anchors) -> None:
        self._anchors = anchors
        self._summary = summary
        self._decorations = Decorations()
        self._has_colour_remains = False
        self._has_error_lines = False
        self._ranks = {b""}
        self._lines_to_learn_from = _FIRST_LINES
        self._keep: dict[bytes, slice] = {}
        self._tag: dict[bytes, slice] = {}
        self._split_tags: dict[bytes, tuple[slice, ...]] = {}

    def without_colours(self, text: bytes) -> bytes:
        if b"\x1b" in text:
            text = ANSI.sub(b"", text)
        if not self._has_colour_remains:
            self._has_colour_remains = bool(_RESET_REMAINS.find_matches_as_indexes(text))
        return _ANSI_REMAINS.sub(b"", text) if self._has_colour_remains else text

    def clean(
        self, lines: list[bytes], start: int, end: int, first: int
    ) -> tuple[list[RankLines], int]:
        """Clean `lines[start:end]` or more, and say where that ended. `lines[0]` is number `first`.

        A few lines are too few to judge a new prefix or tag by, so one brings in all the rest.
        """
        if self._lines_to_learn_from > 0:
            self._lines_to_learn_from -= len(lines) - start
            end = len(lines)
        sightings = self._decorations.sightings
        window = lines[start:end]
        kept, tags = self._cut(window)
        has_new_tags = not self._ranks.issuperset(tags)
        if end < len(lines) and (has_new_tags or self._decorations.sightings != sightings):
            return self.clean(lines, start, len(lines), first)
        numbers: Sequence[int] = range(first + start, first + start + len(window))
        if self._has_error_lines and (threads := _by_thread(window)):
            # A blank line after each thread's lines keeps the next thread's out of its message.
            kept = [line for one in threads for line in (*map(kept.__getitem__, one), b"")][:-1]
            order = [at for one in threads for at in (*one, one[-1])][:-1]
            tags, numbers = [tags[at] for at in order], [numbers[at] for at in order]
        is_one_rank = tags.count(tags[0]) == len(tags)
        if is_one_rank or (has_new_tags and _are_counters(tags)):
            ranks = [RankLines(tags[0] if is_one_rank else b"", b"\n".join([*kept, b""]), numbers)]
        else:
            ranks = list(_by_rank(kept, tags, numbers))
        if has_new_tags and len(self._ranks) <= limits.RANKS_PER_FILE:
            self._ranks.update(rank.tag for rank in ranks)
        return ranks, start + len(window)

    def _cut(self, lines: list[bytes]) -> tuple[list[bytes], list[bytes]]:
        """Each line without its decorations, and each line's tag."""
        shapes = b"\n".join(lines).translate(ZERO_DIGITS).split(b"\n")
        unknown = self._decide(shapes)
        kept: list[bytes] = list(map(_part, lines, map(self._keep.__getitem__, shapes)))
        tags: list[bytes] = list(map(_part, lines, map(self._tag.__getitem__, shapes)))
        if self._split_tags:
            for at, shape in enumerate(shapes):
                if parts := self._split_tags.get(shape):
                    tags[at] = b" ".join([lines[at][part] for part in parts])
        self._forget([shape for shape in unknown if len(shape) > _REMEMBERED_WIDTH])
        return kept, tags

    def _decide(self, shapes: list[bytes]) -> list[bytes]:
        """Make sure that every shape has a cut. Returns those that were new."""
        if len(self._keep) > _REMEMBERED:
            self._forget(list(self._keep))
        unknown = sorted(set(shapes).difference(self._keep))
        text = b"\n".join([*unknown, b""])
        if b" across cluster]" in text:
            self._summary.note("lines-dropped", _RAY_NOTICE)
        if not self._has_error_lines and b"]" in text:
            self._has_error_lines = any(_error_thread(shape).isdigit() for shape in unknown)
        if self._decorations.learn([unknown[at] for at in self._anchors.lines(text)]):
            self._forget(list(self._keep))
            unknown = list(set(shapes))
        for shape in unknown:
            cut = self._decorations.cut(shape)
            self._keep[shape] = cut.keep
            self._tag[shape] = cut.tags[0] if cut.tags else slice(0, 0)
            if len(cut.tags) > 1:
                self._split_tags[shape] = cut.tags
        return unknown

    def _forget(self, shapes: list[bytes]) -> None:
        for shape in shapes:
            del self._keep[shape], self._tag[shape]
            self._split_tags.pop(shape, None)


def _by_rank(lines: list[bytes], tags: list[bytes], numbers: Sequence[int]) -> Iterator[RankLines]:
    if b"" in tags:
        _untag_first_lines(lines, tags)
    places: dict[bytes, list[int]] = defaultdict(list)
    for at, tag in enumerate(tags):
        places[tag].append(at)
    for tag, indexes in places.items():
        text = b"\n".join([*map(lines.__getitem__, indexes), b""])
        yield RankLines(tag, text, list(map(numbers.__getitem__, indexes)))


def _error_thread(line: bytes) -> bytes:
    """The id of the thread that logged an error. Empty if the line is not the runtime's."""
    found = _LOG_PREFIX.search(line, 0, 200)
    return b"" if not found else found[2] if found[1] == b"E" else _NO_ERROR


def _by_thread(lines: list[bytes]) -> list[list[int]]:
    """The lines' indexes, in groups that keep each thread's errors together. Empty if they are.

    The runtime logs a long error line by line, and its other threads write in between.
    """
    groups: list[list[int]] = [[]]
    ids = list(map(_error_thread, lines))
    for _, stretch in itertools.groupby(range(len(lines)), lambda at: bool(ids[at])):
        threads: dict[bytes, list[int]] = defaultdict(list)
        for at in stretch:
            threads[ids[at]].append(at)
        # The thread that wrote last stays last: lines without a prefix may go on its message.
        first, *others = sorted(threads.values(), key=lambda indexes: indexes[-1])
        groups[-1] += first
        groups += others
    return groups if len(groups) > 1 else []


def _are_counters(tags: list[bytes]) -> bool:
    """Tags that nearly never repeat are not ranks. Nor are bare numbers that never do."""
    counts = Counter(tags)
    if len(counts) > max(64, len(tags) * 0.8):
        return True
    return all(count == 1 and tag[:-1].isdigit() for tag, count in counts.items() if tag)


def _untag_first_lines(lines: list[bytes], tags: list[bytes]) -> None:
    """A logger tags only the first line of a message, which must stay with the rest."""
    for at in range(len(tags) - 1):
        if tags[at] and not tags[at + 1] and lines[at + 1] and _OPENS_A_RECORD.match(lines[at]):
            tags[at] = b""
