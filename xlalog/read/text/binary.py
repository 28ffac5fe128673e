"""Takes console text out from between binary framing, as in a W&B run file or a Docker stream."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator

from xlalog.model.patterns import regex

# No terminal program prints these, as it may a bell, a backspace or an escape.
_FRAMING = bytes([*range(1, 7), *range(16, 27), *range(28, 32)])
_SEPARATOR = regex(rb"([\x01-\x08\x0b\x0c\x0e-\x1a\x1c-\x1f\x7f])")
_SIGNS_OF_A_LOG = (
    *(b"Analysis: ", b"TotalSamples: ", b"TensorsGraphInfo:", b"Traceback (most recent"),
    *(b"RuntimeError: ", b"Check failed: ", b"Bad StatusOr access", b":W&B"),
)
_IS_TEXT = regex(rb"\S +\S|[:}\]]\r?\n")
_SAMPLE_BYTES = 8192


def _has_framing(head: bytes, one_in: int) -> bool:
    sample = head[:_SAMPLE_BYTES]
    return len(sample) - len(sample.translate(None, _FRAMING)) > max(2, len(sample) // one_in)


def is_not_a_log(head: bytes) -> bool:
    """Whether the start of a file has more control bytes than any log, and nothing of a log's."""
    return _has_framing(head, 50) and not any(sign in head for sign in _SIGNS_OF_A_LOG)


def is_framed(head: bytes) -> bool:
    return _has_framing(head, 400)


def unframed(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Whole lines. Framing that happens to be printable can stay at the end of one."""
    held, before, is_open = b"", 0, False
    for chunk in itertools.chain(chunks, [b"\x01"]):
        *parts, held = _SEPARATOR.split(held + chunk)
        lines: list[bytes] = []
        for run, separator in zip(parts[::2], parts[1::2], strict=True):
            text = _text(run, before) if run else b""
            before = separator[0]
            if text:
                # `print` writes its newline separately, and the line has been given one already.
                was_open, is_open = is_open, not text.endswith(b"\n")
                lines += [] if was_open and text == b"\n" else [text, b"\n" * is_open]
        if not parts:
            lines, held = [held], b""
        yield b"".join(lines)


def _text(run: bytes, before: int) -> bytes:
    """The text in a run of printable bytes. `before` is the control byte that precedes it.

    A record's text follows its length, and whatever follows its last newline is framing again.
    """
    lines, newline, rest = run.rpartition(b"\n")
    text = run if not newline or _IS_TEXT.search(rest) else lines + newline
    if before == len(text) and newline:
        return text
    if text[:1].isascii() and text[0] == (len(text) - 1) % 256:
        return text[1:] if newline or _IS_TEXT.search(text) else b""
    return text if _IS_TEXT.search(text) else b""
