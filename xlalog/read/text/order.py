"""Turns a log round that lists its newest line first, as `gcloud logging read` and Colab do."""

from __future__ import annotations

import itertools
import re
from array import array
from collections.abc import Iterator, Sequence
from typing import Any

from xlalog.model.patterns import regex
from xlalog.read.files.decode import whole

# The runtime and Python always print the second of each pair on the line after the first.
_NEIGHBOURS = [
    (b"[ScheduleSyncTensorsGraph]", b"TensorsGraphInfo:"),
    (b"## BEGIN_GRAPH", b"IR {"),
    (b"Analysis: Graph Info", b"Analysis:   Graph "),
    (b"Analysis: ---", b"Analysis: ==="),
    (b"Number of Graph Inputs", b"Number of Graph Outputs"),
    (b"Metric: ", b"TotalSamples: "),
    (b"Traceback (most recent call last)", b'File "'),
    (b"terminate called after", b"what():"),
    (b"*** Begin stack trace", b"CurrentStackTrace"),
    (b"Recompiling function", b"triggered by the following"),
]
_LOOKED_BEHIND = 400
_MOST_COUNTED = 40
_STAMP = regex(
    rb"(?m)^\[?(?:(\d{4}-\d\d-\d\d)[T ]|\w{3} \d\d?, \d{4}, )(\d\d?):(\d\d:\d\d(?:[.,]\d+)?)"
)
_SAMPLE_BYTES = 16_384
_FEWEST_FALLS = 3
_LINES_AT_ONCE = 2000


class Order:
    """Counts the neighbouring lines that stand in the right order, and in the wrong one."""

    def __init__(self, text: bytes = b"") -> None:
        self._forwards = self._backwards = 0
        self.see(text)

    def see(self, text: bytes) -> None:
        for first, second in _NEIGHBOURS:
            if first in text and second in text:
                for before, after in itertools.pairwise(text.split(first, _MOST_COUNTED)):
                    above = before[-_LOOKED_BEHIND:].rpartition(b"\n")[0].rstrip()
                    below = after[:_LOOKED_BEHIND].partition(b"\n")[2].lstrip()
                    if second in below.partition(b"\n")[0]:
                        self._forwards += 1
                    elif second in above.rpartition(b"\n")[2]:
                        self._backwards += 1

    @property
    def is_backwards(self) -> bool:
        return self._backwards > 2 * self._forwards


def oldest_first(head: bytes, chunks: Iterator[bytes]) -> Iterator[bytes]:
    """`head` is the first of the chunks."""
    if not (Order(head).is_backwards or _stamps_run_backwards(head[:_SAMPLE_BYTES])):
        yield from chunks
        return
    text = whole(chunks, "a log with its newest line first").removesuffix(b"\n") + b"\n"
    if Order(text).is_backwards:
        starts = (found.start() for found in re.finditer(rb"(?m)^", text))
    else:  # An entry may have several lines, of which only the first has a time.
        starts = (found.start() for found in _STAMP.finditer(text))
    ends = array("Q", itertools.chain([0], starts, [len(text)]))
    for last in range(len(ends) - 1, 0, -_LINES_AT_ONCE):
        entries = range(last, max(0, last - _LINES_AT_ONCE), -1)
        yield b"".join(text[ends[at - 1] : ends[at]] for at in entries)


def runs_backwards(times: Sequence[Any], fewest_falls: int = 1) -> bool:
    """Whether the times mostly fall from one to the next."""
    falls = sum(a > b for a, b in itertools.pairwise(times))
    return falls >= fewest_falls and falls > 2 * sum(a < b for a, b in itertools.pairwise(times))


def _stamps_run_backwards(text: bytes) -> bool:
    times = [(day, int(hour), rest) for day, hour, rest in _STAMP.findall(text)]
    return runs_backwards(times, _FEWEST_FALLS)
