"""One place where a difference between two graphs starts, and the numbers that move there."""

import functools
import math
import re
from typing import Literal, NamedTuple

from xlalog.analysis.diff.align import essence
from xlalog.model.diagnosis import Place
from xlalog.model.graph import Node, Shape
from xlalog.model.patterns import regex
from xlalog.model.terms import Reason

_NUMBER = regex(r"(?<![A-Za-z#\d.])-?\d{1,18}(?:\.\d{1,20})?(?:e[+-]?\d{1,2})?", re.IGNORECASE)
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


class Change(NamedTuple):
    """Where a difference starts.

    `at` is a position in the new graph, or in the old one if `new` is None. For a shape or a
    constant, `before` and `after` are the values; for structure, how many of `ops[0]` the line
    made, and `counted` holds the hashes of their frames. `also` holds other places that change
    alike. `passing` is set, in place of values, for an operand that is passed in another way.
    """

    reason: str
    place: Place
    at: int
    old: Node | None
    new: Node | None
    before: str = ""
    after: str = ""
    moves: tuple[Move, ...] = ()
    ops: tuple[str, ...] = ()
    also: tuple[Place, ...] = ()
    counted: frozenset[int] = frozenset()
    passing: Literal["shared", "baked", "rewired"] | None = None

    @property
    def node(self) -> Node:
        node = self.new or self.old
        assert node is not None
        return node


def differing_attributes(old: Node, new: Node) -> tuple[str, str]:
    """The attributes that differ, as each node has them."""
    was, now = dict(essence(old)), dict(essence(new))
    keys = [key for key in was | now if was.get(key) != now.get(key)]
    keys = [key for key in keys if key != "other"] or keys

    def text(values: dict[str, str]) -> str:
        named = len(keys) > 1 or keys[:1] not in (["value"], ["with"], ["slice"])
        return ", ".join(f"{key}=" * named + values.get(key, "none") for key in keys)

    return text(was), text(now)


def with_values(change: Change, old: Node, new: Node) -> Change:
    """A change of shape or of constant between two nodes."""
    if change.reason == Reason.SHAPE:
        before, after = old.shape.text(layout=False), new.shape.text(layout=False)
        moves = size_moves(old.shape, new.shape)
    else:
        before, after = differing_attributes(old, new)
        moves = number_moves(before, after)
    return change._replace(old=old, new=new, before=before, after=after, moves=moves)
