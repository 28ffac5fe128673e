"""Runs one file's text through framing, clean-up and the readers.

    bytes -> framing -> intact records ------------------------------> readers
                     -> gaps -> clean-up -> each rank's own framing -> readers

Gaps are mostly the job's own output. Only the lines from an anchor until all readers are idle
again are cleaned and read.

A new kind of record is one Reader, listed in READERS.
"""

from __future__ import annotations

import bisect
import functools
import itertools
from collections import deque
from collections.abc import Iterable, Sequence

from xlalog.model.patterns import regex
from xlalog.read import limits
from xlalog.read.crashes.reader import CrashReader
from xlalog.read.dynamo.logs import DynamoReader
from xlalog.read.numbers import NanReader
from xlalog.read.records import FileSummary, Stream
from xlalog.read.text import cleanup, framing, long_lines, pasted
from xlalog.read.text.anchors import Anchors
from xlalog.read.text.cleanup import Cleaner, RankLines
from xlalog.read.text.order import Order
from xlalog.read.text.prefixes import is_only_a_bar
from xlalog.read.text.reader import Reader
from xlalog.read.torch_xla.blocks import BlockReader
from xlalog.read.torch_xla.dump import DumpReader
from xlalog.read.torch_xla.executor import ExecutorReader
from xlalog.read.torch_xla.metrics import MetricsReader
from xlalog.read.torch_xla.profiler import ProfilerReader
from xlalog.read.torch_xla.tracker import TrackerReader

# A line goes to the first that wants it. Dynamo's messages quote what others would take, so
# its reader is first. The tracker's and the crashes' readers claim free text, so they come late.
READERS: tuple[type[Reader], ...] = (
    DynamoReader,
    BlockReader,
    DumpReader,
    MetricsReader,
    ProfilerReader,
    ExecutorReader,
    TrackerReader,
    CrashReader,
    NanReader,
)
_INTACT = {
    framing.SECTION: DumpReader,
    framing.BLOCK: BlockReader,
    framing.TRACKED: TrackerReader,
    framing.REPORT: MetricsReader,
}
_TAIL_BYTES = 256 * 1024
_NOT_FINITE = regex(rb"=(?:nan|-?inf)")
_NEAR = 4
"""Anchors no more than this many lines apart are cleaned together."""


@functools.cache
def anchors(finished: frozenset[type]) -> Anchors:
    """Of the readers that are not finished, and of the stages before them."""
    waiting = {reader: reader.ANCHORS for reader in READERS if reader not in finished}
    common = waiting.pop(NanReader, ())
    return Anchors(itertools.chain(*waiting.values(), cleanup.ANCHORS, pasted.ANCHORS), common)


class _Rank:
    """The readers of one rank's lines."""

    def __init__(self, summary: FileSummary, label: str) -> None:
        self._summary = summary
        stream = summary.streams[label] = Stream(label)
        self._readers = [reader(summary, stream) for reader in READERS]
        self._intact = {
            kind: self._readers[READERS.index(reader)] for kind, reader in _INTACT.items()
        }
        self._last: Reader | None = None
        self._numbers: deque[tuple[int, Sequence[int]]] = deque()
        self._fed = 0
        self._order = Order()
        self.framer = framing.Framer(self._take_cleaned, self._read_lines)

    def feed(self, text: bytes, numbers: Sequence[int]) -> None:
        self._numbers.append((self._fed + 1, numbers))
        self._fed += len(numbers)
        self.framer.feed(text)
        while self._numbers and self._numbers[0][0] + len(self._numbers[0][1]) <= self.framer.line:
            self._numbers.popleft()

    def _number(self, line: int) -> int:
        """The file's number for this rank's `line`. Lines are asked for in order."""
        while len(self._numbers) > 1 and self._numbers[1][0] <= line:
            self._numbers.popleft()
        first, numbers = self._numbers[0]
        return numbers[line - first]

    def take(self, kind: int, buffer: bytes, start: int, end: int, number: int) -> bool:
        reader = self._intact[kind]
        if reader is not self._last:
            self._turn_to(reader)
        return reader.whole(buffer, start, end, number)

    def _take_cleaned(self, kind: int, buffer: bytes, start: int, end: int, line: int) -> bool:
        return self.take(kind, buffer, start, end, self._number(line))

    def is_idle(self) -> bool:
        """Whether lines without an anchor would change nothing."""
        return self.framer.is_empty and self._readers_are_idle()

    def _readers_are_idle(self) -> bool:
        return all(reader.is_idle() for reader in self._readers)

    def _read_lines(self, text: bytes, first: int) -> None:
        # One blank line means the same as a million.
        text = b"\n" if text.isspace() else text
        anchored = anchors(self._summary.finished).lines(text)
        if not anchored and self._readers_are_idle():
            return
        self._order.see(text)
        lines = text.decode().split("\n")[:-1]
        at = 0
        for anchor in [*anchored, len(lines)]:
            while at < anchor and not self._readers_are_idle():
                self._read_line(lines[at].strip(), self._number(first + at))
                at += 1
            if anchor < len(lines):
                self._read_line(lines[anchor].strip(), self._number(first + anchor))
            at = anchor + 1

    def _read_line(self, text: str, number: int) -> None:
        self._summary.lines_examined += 1
        for part in pasted.restored(text):
            for reader in self._readers:
                if reader.line(part, number):
                    if reader is not self._last:
                        self._turn_to(reader)
                    break

    def read_bars(self, lines: list[bytes], first: int) -> None:
        """The clean-up drops progress bars, but many jobs show their loss nowhere else."""
        text = b"".join(lines)
        if NanReader in self._summary.finished or not (b"nan" in text or b"inf" in text):
            return
        reader = self._readers[READERS.index(NanReader)]
        for number, line in enumerate(lines, first):
            for drawing in filter(_NOT_FINITE.search, line.split(b"\r")):
                if is_only_a_bar(drawing.translate(cleanup.ZERO_DIGITS)):
                    reader.line(drawing.decode().strip(), number)

    def _turn_to(self, reader: Reader) -> None:
        if self._last:
            self._last.interrupt()
        self._last = reader

    def close(self) -> None:
        self.framer.flush()
        for reader in self._readers:
            reader.close()
        if self._order.is_backwards:  # Its start did not show that, or it would have been turned.
            self._summary.note(
                "unreadable-input",
                "its lines are newest first, so its records could not be read. Reverse them with "
                "`tac`, or give `gcloud logging read` the flag --order=asc.",
            )


class _File:
    def __init__(self, summary: FileSummary) -> None:
        self._summary = summary
        self._cleaner = Cleaner(summary, anchors(frozenset()))
        self._untagged = _Rank(summary, "")
        self._ranks = {b"": self._untagged}
        self._untagged_waits = False
        self._perhaps_awake: set[_Rank] = set()
        self._reach = _NEAR
        self._seen: set[bytes] = set()
        self._tail = bytearray()
        self.framer = framing.Framer(self._take, self._spill)

    def _take(self, kind: int, buffer: bytes, start: int, end: int, line: int) -> bool:
        if self._untagged_waits:
            self._untagged.framer.flush()
            self._untagged_waits = False
        return self._untagged.take(kind, buffer, start, end, line)

    def _spill(self, text: bytes, line: int) -> None:
        self._tail += text[-_TAIL_BYTES:]
        del self._tail[:-_TAIL_BYTES]
        text = self._cleaner.without_colours(text)
        if text.isspace():
            if not self._is_idle():
                self._feed(RankLines(b"", b"\n", [line]))
            return
        lines: list[bytes] = []
        anchored: list[int] | None = None
        at = 0
        while not lines or at < len(lines):
            if self._is_idle():
                if anchored is None:
                    anchored = anchors(self._summary.finished).lines(text, self._seen)
                if not (run := _next_run(anchored, at)):
                    return
                at, self._reach = run.start, len(run)
            lines = lines or text[:-1].split(b"\n")
            start = at
            ranks, at = self._cleaner.clean(lines, start, start + self._reach, line)
            # A record that is still open gets twice as many lines each time.
            self._reach = min(2 * self._reach, len(text))
            for rank in ranks:
                self._feed(rank)
            self._untagged.read_bars(lines[start:at], line + start)

    def _feed(self, lines: RankLines) -> None:
        rank = self._ranks.get(lines.tag)
        if rank is None and len(self._ranks) > limits.RANKS_PER_FILE:
            if anchors(frozenset()).lines(lines.text):
                most = f"{limits.RANKS_PER_FILE:,}"
                self._summary.note("limit", f"only its first {most} ranks were read.")
            return
        if rank is None:
            rank = self._ranks[lines.tag] = _Rank(self._summary, lines.tag.decode())
        rank.feed(lines.text, lines.numbers)
        self._perhaps_awake.add(rank)
        self._untagged_waits = True

    def _is_idle(self) -> bool:
        if self._perhaps_awake and all(rank.is_idle() for rank in self._perhaps_awake):
            self._perhaps_awake.clear()
        return not self._perhaps_awake

    def close(self) -> None:
        self.framer.flush()
        for rank in self._ranks.values():
            rank.close()
        self._summary.tail = bytes(self._tail)


def _next_run(anchored: list[int], at: int) -> range:
    """The next anchored lines that lie near one another, from line `at` on, and one line more."""
    first = last = bisect.bisect_left(anchored, at)
    if first == len(anchored):
        return range(0)
    while last + 1 < len(anchored) and anchored[last + 1] - anchored[last] <= _NEAR:
        last += 1
    return range(anchored[first], anchored[last] + 2)


def scan(chunks: Iterable[bytes], summary: FileSummary) -> None:
    """Read UTF-8 text into `summary`. If reading fails, what came before it is kept."""
    file = _File(summary)
    try:
        for chunk in long_lines.shortened(chunks, summary):
            file.framer.feed(chunk)
    finally:
        file.close()
