"""One place where a difference between two graphs starts."""

from typing import Literal, NamedTuple

from xlalog.analysis.diff.align import essence
from xlalog.analysis.diff.numbers import Move, number_moves, size_moves
from xlalog.model.diagnosis import Place
from xlalog.model.graph import Node
from xlalog.model.terms import Reason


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
