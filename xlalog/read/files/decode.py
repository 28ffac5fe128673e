"""Turns a file's bytes into UTF-8 text, or into the document that they hold."""

from __future__ import annotations

import io
import json
from collections.abc import Iterable, Iterator
from typing import Any

import webencodings

from xlalog.model.errors import InputError, LimitError
from xlalog.model.patterns import regex
from xlalog.read import limits
from xlalog.read.records import FileSummary

_INVISIBLE = {character.encode(): b"" for character in "\0\ufffd\ufeff\u200b"}
_INVISIBLE["\xa0".encode()] = b" "
# Before `[` it is the escape byte of a colour code, which a browser replaced.
_UNDECODED = regex(r"\ufffd(?!\[)")


def text(chunks: Iterable[bytes]) -> Iterator[str]:
    """UTF-8, or what the byte-order mark says. Bytes that are not valid become U+FFFD."""
    return webencodings.iter_decode(chunks, "utf-8", errors="replace")[0]  # type: ignore[no-any-return]


def plain(chunk: str) -> bytes:
    """UTF-8 without the characters that cannot be seen and that no runtime prints."""
    return _visible(chunk.encode(errors="replace"))


def _visible(data: bytes) -> bytes:
    for character, replacement in _INVISIBLE.items():
        if character[-1] in data:  # One byte is far quicker to look for than several.
            data = data.replace(character, replacement)
    return data


def plain_chunks(chunks: Iterable[str], summary: FileSummary) -> Iterator[bytes]:
    """`plain` of each chunk, with a warning if what it removes may have been text."""
    for chunk in chunks:
        data = chunk.encode()
        visible = data if chunk.isascii() and 0 not in data else _visible(data)
        if len(visible) < len(data) and (0 in data or _UNDECODED.search(chunk)):
            summary.note(
                "invalid-bytes",
                "zero bytes or bytes that are not UTF-8 were left out. If it is in another "
                "encoding, such as UTF-16 with no byte-order mark, only its ASCII was read "
                "rightly: save it as UTF-8. If it is binary, only the text in it was read.",
            )
        yield visible


def whole(chunks: Iterable[bytes], what: str) -> bytes:
    """All the bytes of something that cannot be read in pieces."""
    data = io.BytesIO()  # It hands over its buffer without a copy.
    for chunk in chunks:
        data.write(chunk)
        if data.tell() > limits.DOCUMENT_BYTES:
            raise LimitError(f"{what} is past the limit of {limits.DOCUMENT_BYTES >> 20} MiB")
    return data.getvalue()


def load_json(chunks: Iterable[bytes], what: str) -> Any:
    """The document in chunks of UTF-8."""
    data = whole(chunks, what)
    try:
        return json.loads(data)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{what} is not valid JSON ({error})") from None
