"""Compilation, Post Compilation, Execution and Unexpected Execution Analysis blocks."""

from __future__ import annotations

import re
from typing import Any

from xlalog.model.graph import Frame
from xlalog.model.terms import Cause
from xlalog.read import limits
from xlalog.read.records import Entry, FileSummary, Stream
from xlalog.read.text.reader import HASH, Reader, clean_lines, parse_frame
from xlalog.read.torch_xla.triggers import cause_of_phrase, cause_of_sync

_PREFIX = re.compile(r"(Unexpected Execution|Post Compilation|Compilation|Execution) Analysis:")
_ROLES = {
    "Unexpected Execution": "refused",
    "Post Compilation": "compiled",
    "Compilation": "compile",
    "Execution": "execute",
}
_HASH = re.compile(rf"Graph Hash: +({HASH})(?![0-9a-f])")
_COUNT = re.compile(r"Number of Graph (In|Out)puts?: +([0-9]{1,9})")
_SIZE = re.compile(r"([A-Za-z ]{1,40} size): +(?:([0-9]{1,12}\.[0-9]{1,12})|Unknown) +([MG])B")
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
        if lines is None or len(lines) <= 3 or not all(map(_PREFIX.match, lines[:-1])):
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
        prefix = "Analysis:" in text and _PREFIX.search(text)
        if not prefix:
            return False
        role, rest = _ROLES[prefix[1]], text[prefix.end() :].strip()
        if self._block and (self._block.role != role or rest.endswith(" Cause")):
            self.close()
        if rest.startswith("===="):
            self._after_rule = self._block is None
            self._finish(whole=True)
            return True
        block = self._block or _Block(role, number, self._after_rule)
        if self._field(block, rest):
            block.lines += [text[prefix.start() :]] if len(block.lines) < 200 else []
            self._block, self._after_rule = block, False
        elif prefix.start():
            return False  # Prose that mentions the blocks.
        elif rest:
            self.summary.bad_line(number)
        if rest.startswith("----") and not block.opened:
            self._finish(whole=True)
        return True

    def _field(self, block: _Block, text: str) -> bool:
        if text in ("Compilation Cause", "Execution Cause"):
            block.awaits_cause = block.opened = True
        elif text.startswith(("Graph Info", "Python Frame Triggered", "----")):
            block.awaits_cause = False
        elif text.startswith(("...", "…")):
            block.capped = True
        elif found := _HASH.match(text):
            block.graph = found[1]
        elif text.startswith("Graph Name:"):
            block.facts["name"] = text[11:].strip()
        elif found := _COUNT.match(text):
            block.facts[f"{found[1].lower()}puts"] = int(found[2])
        elif found := _SIZE.match(text):
            if found[2]:
                block.sizes.append(
                    (found[1], float(found[2]) * (2**30 if found[3] == "G" else 2**20))
                )
        elif frame := parse_frame(text):
            block.capped = len(block.frames) >= limits.STACK_FRAMES
            block.frames += [] if block.capped else [frame]
        elif text and (block.awaits_cause or (not block.lines and cause_of_phrase(text))):
            block.cause, block.awaits_cause = cause_of_phrase(text) or Cause.UNKNOWN, False
        else:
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
