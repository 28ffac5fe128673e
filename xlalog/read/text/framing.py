"""Cuts a byte stream into intact records and the gaps between them, without reading lines.

Dump sections, analysis blocks, metrics reports and tracker records are most of any big file.
Their bounds are found with `bytes.find`, so a record that its reader has met before is never looked
into. The patterns here only say where to cut: what a record means is for its reader's grammar.
"""

from __future__ import annotations

from collections.abc import Callable

from xlalog.model.errors import LimitError
from xlalog.model.patterns import regex
from xlalog.read import limits

SECTION, BLOCK, TRACKED, REPORT, BARE_GRAPH = 1, 2, 3, 4, 5
TAGS = "ScheduleSyncTensorsGraph|dynamo|GetTensorsOpByOp|SyncTensorsGraphOpByOp"

_START = (
    rf"(\[(?:{TAGS})\]\n)"
    r"|((?:Unexpected Execution|Post Compilation|Compilation|Execution) Analysis: ={10,200}\n)"
    r"|(\[TAG \w{1,200} From Thread [0-9]{1,30}\]\n)"
    r"|(\[MetricsData; step=[0-9]{1,12}\]\n|Metric: \w{1,200}\n(?=  TotalSamples: ))"
    r"|(IR \{\n|ENTRY .{1,100000}\{\n)"
)
_ENDINGS = {BLOCK: b"==========\n", TRACKED: b"\n*** End stack trace ***\n", REPORT: b"\n\n"}
_UNINDENTED = regex(rb"\n[^ ]")
_GRAPH_ENDINGS = {SECTION: b"\n## ", BARE_GRAPH: b"\n}"}
_AT = regex(rf"\n{{0,8}}(?:{_START})".encode())
# Looking at the first letter spares most lines the alternatives.
_NEXT = regex(rf"\n(?=[\[UPCEMI])(?:{_START})".encode())
_INCOMPLETE, _BROKEN = -1, -2
_HEADER_BYTES = limits.MIB
_LARGE_GRAPH = limits.MIB
_LONG_GRAPH, _CLOSING_BYTES = 64 * 1024, 80
_CACHED_BYTES = 64 * 1024


def count_lines(text: bytes, start: int = 0, end: int | None = None) -> int:
    """`replace` looks for newlines with memchr, three times as fast as `count` does."""
    end = len(text) if end is None else end
    kept = 0
    for at in range(start, end, _CACHED_BYTES):
        kept += len(text[at : min(end, at + _CACHED_BYTES)].replace(b"\n", b""))
    return end - start - kept


def _marker(buffer: bytes, at: int) -> int:
    """The next line that starts with `## `. A single byte is by far the quickest to search for."""
    found = buffer.find(b"#", at)
    if found < 0 or buffer[found - 1 : found + 3] == b"\n## ":
        return found
    found = buffer.find(b"\n## ", found)
    return found + 1 if found >= 0 else found


def _section_end(buffer: bytes, at: int) -> int:
    # A header ends at its second blank line. Looking no further keeps damaged input linear.
    begin = buffer.find(b"\n\n", at)
    if begin >= 0 and not buffer.startswith(b"\n\n## ", begin):
        begin = buffer.find(b"\n\n", begin + 2)
    if begin < 0 or len(buffer) < begin + 17:
        return _INCOMPLETE if len(buffer) - at < _HEADER_BYTES else _BROKEN
    if not buffer.startswith(b"\n\n## BEGIN_GRAPH\n", begin):
        return _BROKEN
    end = _marker(buffer, begin + 17)
    if end < 0 or len(buffer) < end + 13:
        return _INCOMPLETE
    return end + 13 if buffer.startswith(b"## END_GRAPH\n", end) else _BROKEN


def _end_at(buffer: bytes, at: int, ending: bytes) -> int:
    end = buffer.find(ending, at, at + _HEADER_BYTES)
    if end >= 0:
        return end + len(ending)
    return _INCOMPLETE if len(buffer) - at < _HEADER_BYTES else _BROKEN


def _record_end(kind: int, buffer: bytes, at: int) -> int:
    if kind == SECTION:
        return _section_end(buffer, at - 1)
    if kind == BARE_GRAPH:
        found = _UNINDENTED.search(buffer, at - 1)
        return found.start() + 1 if found else _INCOMPLETE
    return _end_at(buffer, at, _ENDINGS[kind])


class Framer:
    """`take(kind, buffer, start, end, line)` may decline a record, which then joins the gap.

    `spill(text, line)` gets the gaps, as whole lines. Lines are numbered from 1.
    """

    def __init__(
        self,
        take: Callable[[int, bytes, int, int, int], bool],
        spill: Callable[[bytes, int], None],
    ) -> None:
        self._take = take
        self._spill = spill
        self._held = b""
        self._arrived: list[bytes] = []
        self._arrived_bytes = 0
        self._graph_ending: bytes | None = None
        self._lines: dict[tuple[int, bytes], int] = {}
        self.line = 1

    @property
    def is_empty(self) -> bool:
        return not (self._held or self._arrived)

    def feed(self, chunk: bytes) -> None:
        before = self._arrived[-1] if self._arrived else self._held
        self._arrived.append(chunk)
        self._arrived_bytes += len(chunk)
        size = len(self._held) + self._arrived_bytes
        if self._graph_ending and size > _LARGE_GRAPH:
            self._await_ending(self._graph_ending, before[-4:] + chunk, size)
        # An unfinished record is searched again only once it has doubled, which keeps this linear.
        elif self._arrived_bytes >= len(self._held):
            self._cut(final=False)

    def _await_ending(self, ending: bytes, latest: bytes, size: int) -> None:
        """A large graph stays in its chunks until it ends, so refusing one takes no copy of it."""
        if ending[1] in latest and ending in latest:  # One byte is far quicker to look for.
            self._cut(final=False)
        elif b"\n " not in latest and b"\n#" not in latest and count_lines(latest) > 100:
            self._cut(final=False, wait=False)  # It was cut off, and this is other output.
        elif size > limits.GRAPH_BYTES:
            self._held, self._arrived = b"", []
            raise LimitError(limits.large_graph())

    def flush(self) -> None:
        """Hand over everything held, as if the stream ended here."""
        if not self.is_empty:
            self._cut(final=True, wait=False)

    def _cut(self, final: bool, wait: bool = True) -> None:
        """`final` ends the last line. `wait` holds an unfinished record back."""
        buffer = b"".join([self._held, *self._arrived])
        self._arrived, self._arrived_bytes = [], 0
        if final and not buffer.endswith(b"\n"):
            buffer += b"\n"
        self._graph_ending = None
        done = at = 0
        stop = buffer.rfind(b"\n") + 1
        while found := _AT.match(buffer, at) or _NEXT.search(buffer, at):
            kind = found.lastindex or 0
            start, at = found.span(kind)
            end = _record_end(kind, buffer, at)
            if end == _INCOMPLETE:
                if wait:
                    # A marker at the very end needs only the rest of its line.
                    has_marker = b"\n## E" in buffer[-20:] or buffer.endswith(b"\n## ")
                    self._graph_ending = None if has_marker else _GRAPH_ENDINGS.get(kind)
                    stop = start
                break
            if end == _BROKEN:
                at = self._skip(buffer, at)
                continue
            if kind == BARE_GRAPH:  # It is read line by line, but only once it is within the limit.
                at = end - 1
                continue
            if found.start() > done:
                self._gap(buffer[done:start])
            else:
                self.line += start - done
            done, at = start, end
            if self._take(kind, buffer, start, end, self.line):
                self.line += self._lines_of_record(kind, buffer, start, end)
                done = end
        if stop > done:
            self._gap(buffer[done:stop])
        self._held = buffer[max(done, stop) :]

    def _lines_of_record(self, kind: int, buffer: bytes, start: int, end: int) -> int:
        """A long graph is counted once. It is known again by its length and its closing hash."""
        if kind != SECTION or end - start < _LONG_GRAPH:
            return count_lines(buffer, start, end)
        key = end - start, buffer[end - _CLOSING_BYTES : end]
        if key not in self._lines:
            self._lines[key] = count_lines(buffer, start, end)
        return self._lines[key]

    @staticmethod
    def _skip(buffer: bytes, at: int) -> int:
        """Past a broken record's first paragraph, so that no byte is searched over and over."""
        blank = buffer.find(b"\n\n", at, at + _HEADER_BYTES)
        return blank + 1 if blank >= 0 else min(len(buffer), at + _HEADER_BYTES)

    def _gap(self, text: bytes) -> None:
        if text:
            self._spill(text, self.line)
            self.line += count_lines(text)
