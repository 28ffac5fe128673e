"""Counts the nodes of text IR by label, without building them."""

from __future__ import annotations

import functools
import re
from collections import Counter

from xlalog.model.census import Attributes, Census, Label
from xlalog.model.errors import ParseError
from xlalog.read.graphs import text

# Ids, operands and scopes make every line unique. Without them, few distinct lines are left.
_WIRING = re.compile(r"%[0-9., %]*")
_SCOPE = re.compile(r", scope=[^,\n]*(?=, [a-zA-Z_]+=|\n)")
_LAYOUT = re.compile(r"\{[^{}]*\}|/\*index=[0-9]+\*/")
_NEXT_KEY = re.compile(r", (?=[A-Za-z_][A-Za-z0-9_]*=)")
_REMEMBERED = 1 << 12


@functools.lru_cache(maxsize=_REMEMBERED)
def _shape(shape: str) -> str:
    return _LAYOUT.sub("", shape)


@functools.lru_cache(maxsize=_REMEMBERED)
def _tail(tail: str) -> tuple[int, Attributes]:
    pieces = (one for one in _NEXT_KEY.split(tail.rstrip())[1:] if not one.startswith("xla_shape="))
    try:
        fields = text.tail_of(text.ATTRIBUTES[piece] for piece in pieces)
    except ParseError:
        return 0, (("unparsed", tail),)
    return hash(fields.frames) if fields.frames else 0, fields.attributes


@functools.lru_cache(maxsize=_REMEMBERED)
def _label(line: str) -> Label | None:
    """Of a line without its wiring: `= f32[2]{0} aten::neg(), location=main@train.py:3`."""
    head, call, tail = line.lstrip().partition("()")
    if not (call and head.startswith("= ")):
        return None
    shape, _, op = head[2:].rpartition(" ")
    where, attributes = _tail(tail.replace(f", xla_shape={shape}", ""))
    return op, where, _shape(shape), attributes


def of_text(body: str) -> Census:
    """What `census_of` gives for the parsed graph."""
    census: Census = Counter()
    for line, times in Counter(_SCOPE.sub("", _WIRING.sub("", body)).split("\n")).items():
        if label := _label(line):
            census[label] = census.get(label, 0) + times
    return census
