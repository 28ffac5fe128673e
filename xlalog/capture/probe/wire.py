"""Reads the protobuf wire format, because the job may not have protobuf installed.

Bytes that are cut short, or are no message, raise LookupError.
"""

from __future__ import annotations

from collections.abc import Iterator


def messages(data: memoryview, wanted: int) -> list[memoryview]:
    """The bytes of each value of one field."""
    return [body for field, _, body in _fields(data) if field == wanted]


def integers(data: memoryview) -> dict[int, int]:
    """The value of each integer field, by its number."""
    return {field: value for field, value, _ in _fields(data)}


def _fields(data: memoryview) -> Iterator[tuple[int, int, memoryview]]:
    """Each field's number, and its integer or its bytes."""
    at = 0
    while at < len(data):
        tag, at = _varint(data, at)
        wire_type = tag & 7
        value, at = _varint(data, at) if wire_type in (0, 2) else (0, at)
        size = {0: 0, 1: 8, 2: value, 5: 4}[wire_type]
        if at + size > len(data):
            raise IndexError("the message is cut short")
        yield tag >> 3, value, data[at : at + size]
        at += size


def _varint(data: memoryview, at: int) -> tuple[int, int]:
    value = shift = 0
    while data[at] & 0x80:
        value |= (data[at] & 0x7F) << shift
        at, shift = at + 1, shift + 7
    return value | data[at] << shift, at + 1
