"""Counts the nodes of text IR by label, without building them."""

from __future__ import annotations

import functools
import itertools
from collections import Counter

from xlalog.model.census import Attributes, Census, Label
from xlalog.model.errors import ParseError
from xlalog.model.patterns import regex
from xlalog.read.graphs import text

# Ids, operands and scopes make every line unique. Without them, few distinct lines are left.
_ID = " %0123456789"
_SCOPE = ", scope=<FREE_TEXT>"
_OPERANDS_AND_SCOPE = rf"\((?:%[0-9., %]*|)\)(?:{_SCOPE}|)"
_LAYOUT = regex(r"\{[^{}]*\}|/\*index=[0-9]+\*/")
_REMEMBERED = 1 << 12
# Small enough for the copies made of it to stay in the processor's cache.
_SLICE_BYTES = 1 << 16


@functools.lru_cache(maxsize=_REMEMBERED)
def _head(head: str) -> tuple[str, str, str] | None:
    """The op and the plain shape of `= f32[2]{0} aten::neg`, and the attribute repeating it."""
    shape, _, op = head.rpartition(" ")
    if not (shape.startswith("= ") and _is_op(op)):
        return None
    return op, *_shape(shape[2:])


@functools.lru_cache(maxsize=_REMEMBERED)
def _is_op(op: str) -> bool:
    return bool(text.GRAMMAR.pattern("<OP>").fullmatch(f" {op}("))


@functools.lru_cache(maxsize=_REMEMBERED)
def _shape(shape: str) -> tuple[str, str]:
    return _LAYOUT.sub("", shape), f", xla_shape={shape}"


@functools.lru_cache(maxsize=_REMEMBERED)
def _tail(tail: str) -> tuple[int, Attributes]:
    pieces = text.GRAMMAR.pattern(text.NEXT_KEY).split(tail.rstrip())[1:]
    try:
        fields = text.tail_of(
            text.ATTRIBUTES[piece] for piece in pieces if not piece.startswith("xla_shape=")
        )
    except ParseError:
        return 0, (("unparsed", tail),)
    return hash(fields.frames) if fields.frames else 0, fields.attributes


@functools.lru_cache(maxsize=_REMEMBERED)
def _label(line: str) -> Label | None:
    """Of a line without its wiring: `= f32[2]{0} aten::neg(), location=main@train.py:3`."""
    head, call, tail = line.partition("()")
    if not (call and (known := _head(head))):
        return None
    op, shape, repeated = known
    if ", scope=" in tail:  # It came after another attribute.
        tail = text.GRAMMAR.pattern(_SCOPE).sub("", tail)
    where, attributes = _tail(tail.replace(repeated, ""))
    return op, where, shape, attributes


def _unwired_lines(body: bytes) -> Counter[str]:
    lines: Counter[str] = Counter()
    wiring, start = text.GRAMMAR.pattern(_OPERANDS_AND_SCOPE), 0
    while start < len(body):
        end = body.find(b"\n", start + _SLICE_BYTES) + 1 or len(body)
        with_ids = wiring.sub("()", body[start:end].decode()).split("\n")
        lines.update(map(str.lstrip, with_ids, itertools.repeat(_ID)))
        start = end
    return lines


def of_text(body: bytes) -> Census:
    """What `census_of` gives for the parsed graph."""
    counts: dict[Label, int] = {}
    for line, times in _unwired_lines(body).items():
        if label := _label(line):
            counts[label] = counts.get(label, 0) + times
    return Counter(counts)
