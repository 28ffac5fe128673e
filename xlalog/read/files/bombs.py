"""Stops a little input that expands into a lot with no new XLA output in it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from xlalog.model.errors import LimitError
from xlalog.read import limits
from xlalog.read.records import FileSummary
from xlalog.read.text.framing import count_lines


class _Progress(NamedTuple):
    size: int = 0
    lines: int = 0
    lines_examined: int = 0
    records: int = 0

    def limit_passed_since(self, before: _Progress) -> str | None:
        if self.size - before.size > limits.BOMB_BYTES:
            return f"{limits.BOMB_BYTES >> 20} MiB"
        if self.lines - before.lines > limits.BOMB_LINES:
            return f"{limits.BOMB_LINES:,} lines"
        if self.lines_examined - before.lines_examined > limits.BOMB_EXAMINED_LINES:
            return f"{limits.BOMB_EXAMINED_LINES:,} lines"
        return None


def unless_a_bomb(
    chunks: Iterable[bytes], summary: FileSummary, stored: Callable[[], int]
) -> Iterator[bytes]:
    """The chunks, which are being read into `summary`. `stored` gives the bytes behind them."""
    size = lines = 0
    before = _Progress()
    for chunk in chunks:
        yield chunk
        size += len(chunk)
        if stored() >= size:
            continue  # It is not compressed.
        lines += count_lines(chunk)
        now = _Progress(size, lines, summary.lines_examined)
        if limit := now.limit_passed_since(before):
            ordinary = max(size / limits.BOMB_BYTES_PER_BYTE, lines / limits.BOMB_LINES_PER_BYTE)
            if summary.records() == before.records and stored() < ordinary:
                raise LimitError(
                    f"it expands {size // max(1, stored()):,} times, as an archive bomb does, and "
                    f"is past the limit of {limit} with no new XLA output"
                )
            before = now._replace(records=summary.records())
