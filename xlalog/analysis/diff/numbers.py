"""The numbers that differ between two nodes, and whether one moves with another."""

from __future__ import annotations

import functools
import math
import re

from xlalog.model.graph import Shape

_NUMBER = re.compile(r"(?<![A-Za-z#\d.])-?\d{1,18}(?:\.\d{1,20})?(?:e[+-]?\d{1,2})?", re.IGNORECASE)
_READ_CHARACTERS = 400
_ROUNDING = 0.01

Move = tuple[float, float]
"""A number before and after."""


def follows(move: Move, known: set[Move], offset: float = math.inf) -> bool:
    """Whether a number moved as a known one did: by the same factor, its inverse, or its amount.

    The same amount counts only between numbers that are at most `offset` apart.
    """
    before, after = move
    tolerance = _ROUNDING if after % 1 or before % 1 else 1e-9
    return move in known or any(
        math.isclose(after * a, before * b, rel_tol=tolerance)
        or (abs(after) < 1 and math.isclose(after * b, before * a, rel_tol=_ROUNDING))
        or (abs(after - before) == abs(b - a) and abs(before - a) <= offset)
        for a, b in known
    )


@functools.lru_cache(maxsize=4096)
def size_moves(old: Shape, new: Shape) -> tuple[Move, ...]:
    shapes = zip(old.members or [old], new.members or [new], strict=False)
    pairs = (pair for a, b in shapes for pair in zip(a.dims, b.dims, strict=False))
    return tuple(dict.fromkeys((a or 0, b or 0) for a, b in pairs if a != b))


@functools.lru_cache(maxsize=4096)
def _numbers(text: str) -> list[float]:
    return list(map(float, _NUMBER.findall(text[:_READ_CHARACTERS])))


def number_moves(before: str, after: str) -> tuple[Move, ...]:
    """The numbers that differ between two printed values, taken in order."""
    pairs = zip(_numbers(before), _numbers(after), strict=False)
    return tuple({(a, b): None for a, b in pairs if a != b})
