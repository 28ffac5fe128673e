"""Keeps a line that never ends, as a progress bar's does, from filling memory."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from xlalog.model.patterns import regex
from xlalog.read import limits
from xlalog.read.records import FileSummary
from xlalog.read.text.cleanup import ANSI, ZERO_DIGITS
from xlalog.read.text.prefixes import is_only_a_bar

_WORTH_SHORTENING = 64 * 1024
_MOVES_LEFT = regex(rb"\x08|\x1b\[[0-9]{0,4}[DG]")


def shortened(chunks: Iterable[bytes], summary: FileSummary) -> Iterator[bytes]:
    """The chunks, without a progress bar's old drawings or the middle of an overlong line."""
    held: list[bytes] = []
    size = 0
    for chunk in chunks:
        if b"\n" in chunk:
            yield b"".join([*held, chunk])
            held, size = [], 0
            continue
        held.append(chunk)
        size += len(chunk)
        if size > _WORTH_SHORTENING and b"\r" in chunk:
            held = [_without_redraws(b"".join(held))]
            size = len(held[0])
        elif size > limits.LINE_BYTES:
            if not any(map(_MOVES_LEFT.search, held[-2:])):
                summary.note("limit", f"{limits.long_line()}; its middle was not read.")
            del held[1:-2]
    yield b"".join(held)


def _without_redraws(line: bytes) -> bytes:
    """The line's start, its last drawing that is not a bar, and its last, unfinished one."""
    first, *between, last = line.split(b"\r")
    drawings = ANSI.sub(b"", b"\r".join(between))
    shapes = drawings.translate(ZERO_DIGITS).split(b"\r")
    texts = {shape for shape in set(shapes) if not is_only_a_bar(shape)}
    if not texts:
        return first + b"\r" + last
    at = next(at for at in reversed(range(len(shapes))) if shapes[at] in texts)
    return b"\r".join([first, drawings.split(b"\r")[at], last])
