"""Cuts a byte stream into intact records and the gaps between them, without reading lines.

Dump sections, analysis blocks and tracker records are most of any big file. Their bounds are
found with `bytes.find`, so a record that its reader has met before is never looked into.
"""

from __future__ import annotations

import re
from collections.abc import Callable

from xlalog.read import limits
from xlalog.read.torch_xla.dump import TAGS

SECTION, BLOCK, TRACKED = 1, 2, 3

_START = (
    rf"(\[(?:{TAGS})\]\n)"
    r"|((?:Unexpected Execution|Post Compilation|Compilation|Execution) Analysis: ={10,200}\n)"
    r"|(\[TAG \w{1,200} From Thread [0-9]{1,30}\]\n)"
)
_AT = re.compile(rf"\n*(?:{_START})".encode())
_NEXT = re.compile(rf"\n(?:{_START})".encode())
_INCOMPLETE, _BROKEN = -1, -2
_HEADER_BYTES = limits.MIB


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
        self._line_bytes = 0
        self.line = 1

    def feed(self, chunk: bytes) -> None:
        newline = chunk.rfind(b"\n")
        self._line_bytes = len(chunk) - newline - 1 + (self._line_bytes if newline < 0 else 0)
        if self._line_bytes > limits.LINE_BYTES:
            before = b"".join([self._held, *self._arrived])
            self._held, self._arrived = before[: before.rfind(b"\n") + 1], []
            limits.check_line(self._line_bytes)
        self._arrived.append(chunk)
        self._arrived_bytes += len(chunk)
        # Waiting for as much again as is held keeps a huge record from being searched many times.
        if self._arrived_bytes >= len(self._held):
            self._cut(final=False)

    def flush(self) -> None:
        """Hand over everything held, as if the stream ended here."""
        if self._held or self._arrived:
            self._cut(final=True)

    def _cut(self, final: bool) -> None:
        buffer = b"".join([self._held, *self._arrived])
        self._arrived, self._arrived_bytes = [], 0
        if final and not buffer.endswith(b"\n"):
            buffer += b"\n"
        final = final or len(buffer) > limits.GRAPH_BYTES
        done = at = 0
        stop = buffer.rfind(b"\n") + 1
        while found := _AT.match(buffer, at) or _NEXT.search(buffer, at):
            kind = found.lastindex or 0
            start, at = found.span(kind)
            if kind == SECTION:
                end = _section_end(buffer, at - 1)
            else:
                ending = b"==========\n" if kind == BLOCK else b"\n*** End stack trace ***\n"
                end = _end_at(buffer, at, ending)
            if end == _INCOMPLETE:
                stop = stop if final else start
                break
            if end == _BROKEN:
                at = self._skip(buffer, at)
                continue
            if found.start() > done:
                self._gap(buffer[done:start])
            else:
                self.line += start - done
            done, at = start, end
            if self._take(kind, buffer, start, end, self.line):
                self.line += buffer.count(b"\n", start, end)
                done = end
        if stop > done:
            self._gap(buffer[done:stop])
        self._held = buffer[max(done, stop) :]

    @staticmethod
    def _skip(buffer: bytes, at: int) -> int:
        """Past a broken record's first paragraph, so that no byte is searched over and over."""
        blank = buffer.find(b"\n\n", at, at + _HEADER_BYTES)
        return blank + 1 if blank >= 0 else min(len(buffer), at + _HEADER_BYTES)

    def _gap(self, text: bytes) -> None:
        if text:
            self._spill(text, self.line)
            self.line += text.count(b"\n")
