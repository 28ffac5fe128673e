"""Turns a file's bytes into UTF-8 log text: encodings, notebooks and JSON-lines logs."""

from __future__ import annotations

import codecs
import itertools
import json
from collections.abc import Iterable, Iterator
from typing import Any

from xlalog.model import patterns
from xlalog.model.errors import InputError, LimitError
from xlalog.read import limits

_BOMS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_CONTROLS = bytes([*range(1, 7), *range(14, 27), *range(28, 32)])
_MESSAGE_KEYS = ("log", "textPayload", "message", "msg")
_NOTEBOOK = patterns.lazy(rb'\s*\{\s*"(?:cells|nbformat(?:_minor)?|metadata)"\s*:')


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


def log_text(head: bytes, rest: Iterable[bytes]) -> Iterator[bytes]:
    """The log that UTF-8 chunks hold, out of any wrapping."""
    chunks = itertools.chain([head], rest)
    if _NOTEBOOK.match(head) and (b'"cell_type"' in head or b'"nbformat' in head):
        return _outputs(load_json(whole(chunks, "the notebook"), "the notebook"))
    if _message(head.partition(b"\n")[0]) is not None:
        return _messages(chunks)
    if b"\n" not in head and b"\r" in head:
        return (chunk.replace(b"\r", b"\n") for chunk in chunks)
    return chunks


def _encoded(text: str) -> bytes:
    return text.encode(errors="replace")


def _items(value: Any, key: str) -> list[Any]:
    found = value.get(key) if isinstance(value, dict) else None
    return found if isinstance(found, list) else [found] if found else []


def _outputs(notebook: Any) -> Iterator[bytes]:
    for cell in _items(notebook, "cells"):
        for output in _items(cell, "outputs"):
            # A stream can be split mid-line between outputs, so nothing is put between them.
            yield _encoded("".join(map(str, _items(output, "text"))))
            for data in _items(output, "data"):
                yield _encoded("\n" + "".join(map(str, _items(data, "text/plain"))) + "\n")
            if lines := _items(output, "traceback"):
                yield _encoded("\n" + "\n".join(map(str, lines)) + "\n")
        yield b"\n\n"


def _message(line: bytes) -> str | None:
    """The text in a line of Docker's or Cloud Logging's JSON."""
    if not line.startswith(b'{"'):
        return None
    try:
        record = json.loads(line)
    except (ValueError, RecursionError):
        return None
    return next((record[key] for key in _MESSAGE_KEYS if isinstance(record.get(key), str)), None)


def _messages(chunks: Iterable[bytes]) -> Iterator[bytes]:
    held = b""
    for chunk in itertools.chain(chunks, [b"\n"]):
        *lines, held = (held + chunk).split(b"\n")
        if len(held) > limits.LINE_BYTES:
            raise LimitError(f"a line is longer than the limit of {limits.LINE_BYTES >> 20} MiB")
        for_each = ((line, _message(line)) for line in lines)
        yield b"".join(
            (line if text is None else _encoded(text).removesuffix(b"\n")) + b"\n"
            for line, text in for_each
        )
