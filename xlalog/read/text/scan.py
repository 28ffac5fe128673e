"""Runs one file's text through framing, clean-up and the readers.

    bytes -> framing -> intact records ------------------------------> readers
                     -> gaps -> clean-up -> each rank's own framing -> readers

A new kind of record is one Reader, listed in READERS.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Sequence

from xlalog.read import limits
from xlalog.read.crashes.reader import CrashReader
from xlalog.read.records import FileSummary, Stream
from xlalog.read.text import framing
from xlalog.read.text.cleanup import Cleaner
from xlalog.read.text.pasted import restored
from xlalog.read.text.reader import Reader
from xlalog.read.torch_xla.blocks import BlockReader
from xlalog.read.torch_xla.dump import DumpReader
from xlalog.read.torch_xla.executor import ExecutorReader
from xlalog.read.torch_xla.metrics import MetricsReader
from xlalog.read.torch_xla.profiler import ProfilerReader
from xlalog.read.torch_xla.tracker import TrackerReader

# A line goes to the first that wants it. The last two claim free text, so they come last.
READERS: tuple[type[Reader], ...] = (
    BlockReader,
    DumpReader,
    MetricsReader,
    ProfilerReader,
    ExecutorReader,
    TrackerReader,
    CrashReader,
)
_INTACT = {framing.SECTION: DumpReader, framing.BLOCK: BlockReader, framing.TRACKED: TrackerReader}
_TAIL_BYTES = 256 * 1024


class _Rank:
    """The readers of one rank's lines."""

    def __init__(self, summary: FileSummary, label: str) -> None:
        stream = summary.streams[label] = Stream(label)
        self._readers = [reader(summary, stream) for reader in READERS]
        self._intact = {
            kind: self._readers[READERS.index(reader)] for kind, reader in _INTACT.items()
        }
        self._last: Reader | None = None
        self._numbers: deque[tuple[int, Sequence[int]]] = deque()
        self._fed = 0
        self.framer = framing.Framer(self._take_cleaned, self._read_lines)

    def feed(self, text: bytes, numbers: Sequence[int]) -> None:
        self._numbers.append((self._fed + 1, numbers))
        self._fed += len(numbers)
        self.framer.feed(text)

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

    def _read_lines(self, text: bytes, first: int) -> None:
        if text.isspace():
            text = b"\n"  # One blank line means the same as a million.
        for line, content in enumerate(text[:-1].decode(errors="replace").split("\n"), first):
            number = self._number(line)
            for part in restored(content.strip()):
                for reader in self._readers:
                    if reader.line(part, number):
                        if reader is not self._last:
                            self._turn_to(reader)
                        break

    def _turn_to(self, reader: Reader) -> None:
        if self._last:
            self._last.interrupt()
        self._last = reader

    def close(self) -> None:
        self.framer.flush()
        for reader in self._readers:
            reader.close()


class _File:
    def __init__(self, summary: FileSummary) -> None:
        self._summary = summary
        self._cleaner = Cleaner(summary)
        self._untagged = _Rank(summary, "")
        self._ranks = {b"": self._untagged}
        self._untagged_waits = False
        self.framer = framing.Framer(self._take, self._spill)

    def _take(self, kind: int, buffer: bytes, start: int, end: int, line: int) -> bool:
        if self._untagged_waits:
            self._untagged.framer.flush()
            self._untagged_waits = False
        return self._untagged.take(kind, buffer, start, end, line)

    def _spill(self, text: bytes, line: int) -> None:
        self._summary.tail = (self._summary.tail + text[-_TAIL_BYTES:])[-_TAIL_BYTES:]
        self._untagged_waits = True
        if text.isspace():
            self._untagged.feed(b"\n", [line])
            return
        for tag, cleaned, numbers in self._cleaner.clean(text, line):
            if tag not in self._ranks and len(self._ranks) < limits.RANKS_PER_FILE:
                self._ranks[tag] = _Rank(self._summary, tag.decode(errors="replace"))
            self._ranks.get(tag, self._untagged).feed(cleaned, numbers)

    def close(self) -> None:
        self.framer.flush()
        for rank in self._ranks.values():
            rank.close()


def scan(chunks: Iterable[bytes], summary: FileSummary) -> None:
    """Read UTF-8 text into `summary`. If reading fails, what came before it is kept."""
    file = _File(summary)
    try:
        for chunk in chunks:
            file.framer.feed(chunk)
    finally:
        file.close()
