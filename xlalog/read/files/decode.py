"""Turns a file's bytes into UTF-8 text, or into the document that they hold."""

from __future__ import annotations

import codecs
import json
from collections.abc import Iterable, Iterator
from typing import Any

from xlalog.model.errors import InputError, LimitError
from xlalog.read import limits

_BOMS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_CONTROLS = bytes([*range(1, 7), *range(14, 27), *range(28, 32)])


def wide_encoding(head: bytes) -> str | None:
    """UTF-16 or UTF-32, by its mark, or by the zero in every other byte of unmarked UTF-16."""
    for mark, encoding in _BOMS:
        if head.startswith(mark):
            return encoding
    even, odd = (head[start:400:2].count(0) / max(1, len(head[start:400:2])) for start in (0, 1))
    if max(even, odd) > 0.8 and min(even, odd) < 0.1:
        return "utf-16-le" if odd > even else "utf-16-be"
    return None


def is_binary(head: bytes) -> bool:
    """Whether the start of a file has more control bytes than any log."""
    sample = head[:8192]
    return len(sample) - len(sample.translate(None, _CONTROLS)) > max(4, len(sample) // 50)


def as_utf8(head: bytes, rest: Iterable[bytes]) -> tuple[bytes, Iterator[bytes]]:
    """The same first chunk and remaining chunks, in UTF-8 with no byte-order mark."""
    encoding = wide_encoding(head)
    if encoding is None:
        return head.removeprefix(codecs.BOM_UTF8), iter(rest)
    decoder = codecs.getincrementaldecoder(encoding)(errors="replace")
    return decoder.decode(head).encode(), (decoder.decode(chunk).encode() for chunk in rest)


def whole(chunks: Iterable[bytes], what: str) -> bytes:
    """All the bytes of something that cannot be read in pieces."""
    data = bytearray()
    for chunk in chunks:
        data += chunk
        if len(data) > limits.DOCUMENT_BYTES:
            raise LimitError(f"{what} is past the limit of {limits.DOCUMENT_BYTES >> 20} MiB")
    return bytes(data)


def load_json(data: bytes, what: str) -> Any:
    try:
        return json.loads(data.decode(errors="replace"))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{what} is not valid JSON ({error})") from None
