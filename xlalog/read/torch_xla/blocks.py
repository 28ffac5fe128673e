"""Compilation, Post Compilation, Execution and Unexpected Execution Analysis blocks."""

from __future__ import annotations

from typing import Any

from xlalog.model.graph import Frame
from xlalog.model.terms import Cause
from xlalog.read.records import Entry, FileSummary, Stream
from xlalog.read.text.reader import Reader, clean_lines
from xlalog.read.torch_xla import syntax
from xlalog.read.torch_xla.triggers import cause_of_phrase, cause_of_sync

_ROLES = {
    "Unexpected Execution": "refused",
    "Post Compilation": "compiled",
    "Compilation": "compile",
    "Execution": "execute",
}
_REMEMBERED = 20_000


class _Block:
    def __init__(self, role: str, line: int, opened: bool) -> None:
        self.role = role
        self.line = line
        self.opened = opened
        self.awaits_cause = False
        self.cause: Cause | None = None
        self.graph: str | None = None
        self.facts: dict[str, Any] = {}
        self.sizes: list[tuple[str, float]] = []
        self.frames: list[Frame] = []
        self.capped = False
        self.lines: list[str] = []


class BlockReader(Reader):
    """A block counts once its cause line is read, even if the rest was cut off."""

    ANCHORS = ("Analysis:",)

    def __init__(self, summary: FileSummary, stream: Stream) -> None:
        super().__init__(summary, stream)
        self._block: _Block | None = None
        self._after_rule = False
        self._compiling: str | None = None
        self._known: dict[bytes, int] = {}

    def whole(self, buffer: bytes, start: int, end: int, number: int) -> bool:
        record = buffer[start:end]
        order = self.stream.blocks.order
        if (index := self._known.get(record)) is not None and self._block is None:
            order.append(index)
            return True
        lines = clean_lines(record)
        # Two rules alone are one block's end and the next one's start.
        if lines is None or len(lines) <= 3 or set(map(syntax.block_line_start, lines[:-1])) != {0}:
            return False
        self.close()
        before = len(order), self.summary.unparsed.total
        for offset, line in enumerate(lines):
            self.line(line, number + offset)
        read_cleanly = (len(order), self.summary.unparsed.total) == (before[0] + 1, before[1])
        if read_cleanly and record.startswith(b"Execution"):
            if len(self._known) >= _REMEMBERED:
                self._known.clear()
            self._known[record] = order[-1]
        return True

    def line(self, text: str, number: int) -> bool:
        start = syntax.block_line_start(text)
        if start is None:
            return False
        parsed = syntax.block_line(text[start:])
        if parsed is None:
            return self._unknown(start, number)
        role, field = _ROLES[parsed[0]], parsed[1]
        if self._block and (self._block.role != role or field.name == "cause_heading"):
            self.close()
        if field.name == "rule":
            self._after_rule = self._block is None
            self._finish(whole=True)
            return True
        block = self._block or _Block(role, number, self._after_rule)
        if not self._add(block, field):
            return self._unknown(start, number) if field.name else not start
        block.lines += [text[start:]] if len(block.lines) < 200 else []
        self._block, self._after_rule = block, False
        if field.name == "dashes" and not block.opened:
            self._finish(whole=True)
        return True

    def _unknown(self, start: int, number: int) -> bool:
        """A line that starts with the prefix is damaged. Any other is prose about the blocks."""
        if not start:
            self.summary.bad_line(number)
        return not start

    def _add(self, block: _Block, field: syntax.Field) -> bool:
        match field:
            case "cause_heading", _:
                block.awaits_cause = block.opened = True
            case "heading" | "dashes", _:
                block.awaits_cause = False
            case "ellipsis", _:
                block.capped = True
            case "graph_hash", graph:
                block.graph = graph
            case "graph_name", name:
                block.facts["name"] = name
            case "count", (name, count):
                block.facts[name] = count
            case "size", size:
                block.sizes += [size] if size else []
            case "frame", frame:
                block.capped = not self.summary.add_frame(block.frames, frame)
            case "phrase", text if block.awaits_cause or (
                not block.lines and cause_of_phrase(text)
            ):
                block.cause, block.awaits_cause = cause_of_phrase(text) or Cause.UNKNOWN, False
            case _:
                return False
        return True

    def close(self) -> None:
        self._finish(whole=False)

    def _finish(self, whole: bool) -> None:
        block, self._block = self._block, None
        if block is None:
            return
        log = self.stream.blocks
        self.summary.quote("analysis.log", block.lines)
        counts = block.cause is not None or block.role == "compiled"
        if not (whole and counts):
            log.cut = True
            self.summary.cut("an analysis block", block.line)
        if block.role == "compiled":
            log.add(Entry(block.role, None))
            if self._compiling:
                self.summary.describe(self._compiling, memory=tuple(block.sizes))
            self._compiling = None
        elif block.cause is not None:
            frames = tuple(block.frames)
            # The runtime takes the wrappers around mark_step for the user, from 2.8 on.
            guessed = block.cause in (Cause.SYNC, Cause.READ, Cause.UNKNOWN)
            cause = (guessed and cause_of_sync(frames)) or block.cause
            log.add(Entry(block.role, block.graph, cause, frames, block.capped or not whole))
            if block.graph:
                self.summary.describe(block.graph, **block.facts)
            self._compiling = block.graph if block.role == "compile" else None
