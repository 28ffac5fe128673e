"""Reduces the differences between two graphs to the places where they start."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator

from xlalog.analysis.code.stacks import Stacks
from xlalog.analysis.diff import scalars
from xlalog.analysis.diff.align import UNPAIRED, Alignment, Indexed
from xlalog.analysis.diff.change import (
    Change,
    Move,
    differing_attributes,
    follows,
    number_moves,
    size_moves,
    with_values,
)
from xlalog.model.census import label_of
from xlalog.model.diagnosis import Place
from xlalog.model.graph import INPUT_OPS, Node
from xlalog.model.patterns import regex
from xlalog.model.terms import Reason

REPLAY_LOSS_SHARE = 0.3
"""A graph that replays the last one lacks only what fed that read, at most this share of it."""
REPLAY_LOSS_NODES = 3
"""In a tiny graph, what feeds the read alone can be this many nodes."""
# Ops that only carry a value into place. A new size alone can add or remove them.
_PLUMBING = frozenset(
    "Constant constant expand view cast broadcast broadcast_in_dim reshape convert tuple "
    "device_data parameter get-tuple-element".split()
)
# These divide by a count of elements, which no Python number chose.
_COUNTS_ELEMENTS = regex(r"constant in \w+::\w*(?:mean|var|std|avg_pool|_norm|_loss)")
# Layers repeat, so a graph of any size has few distinct changes. This bounds a hostile one.
_MOST_CANDIDATES = 2000
# How many ops that only carry a value may lie between an input and its first real use.
_PLUMBING_DEPTH = 4
_OTHER_SUSPECTS = 20


def _is_plumbing(op: str) -> bool:
    return op.rpartition(":")[2] in _PLUMBING


class Changes:
    """`found` lists the origins. It is empty if nothing that was printed tells the two apart."""

    def __init__(self, alignment: Alignment, stacks: Stacks, root_hashes: tuple[str, str]) -> None:
        self.alignment = alignment
        self._stacks = stacks
        self._old, self._new = alignment.old, alignment.new
        self._reshaped = set(alignment.reshaped)
        structure = self._structure()
        shapes = self._shapes(structure_differs=structure is not None)
        self.found = [*shapes, *self._constants(shapes, structure is not None)]
        if structure:
            self.found.append(structure)
        if not self.found:
            self.found = list(self._last_resort(root_hashes))
        elif shapes and alignment.same_structure and self._new.graph.hides_constants:
            self.found += [c for c in self._hidden_constant(root_hashes) if c.place.user]

    def _both(self, at: int) -> tuple[Node, Node]:
        return self._old.nodes[self.alignment.partner[at]], self._new.nodes[at]

    def _place(self, side: Indexed, at: int) -> Place:
        """A node made off the user's stack, as a loader's batch is, is placed where it is used."""
        own = self._stacks.node_place(side.nodes[at].frames)
        for _ in range(_PLUMBING_DEPTH):
            frames = side.nodes[at].frames
            if len(frames) == 1 or self._stacks.node_place(frames).user or not side.users[at]:
                break
            at = side.users[at][0]
            if (used := self._stacks.node_place(side.nodes[at].frames)).user:
                return used
            if not side.nodes[at].is_input and not _is_plumbing(side.ops[at]):
                break
        return own

    def _shapes(self, structure_differs: bool) -> list[Change]:
        candidates = []
        # A node whose operand is new, or has another shape, only passes the change on.
        passing_on = self._reshaped.union(self.alignment.added)
        for at in self.alignment.reshaped:
            is_origin = not structure_differs and passing_on.isdisjoint(self._new.operands[at])
            if not (is_origin or self._new.ops[at] in INPUT_OPS):
                continue
            old, new = self._both(at)
            # Across different structures, such a pair is more likely two unrelated inputs.
            if structure_differs and (old.shape.dtype, len(old.shape.dims)) != (
                new.shape.dtype,
                len(new.shape.dims),
            ):
                continue
            place = (
                self._place(self._new, at) if new.is_input else self._stacks.node_place(new.frames)
            )
            candidates.append(with_values(Change(Reason.SHAPE, place, at, old, new), old, new))

        def precedence(change: Change) -> tuple[object, ...]:
            node = change.node
            size = node.shape.elements if node.is_input else 0
            return (
                not node.is_input,
                not change.place.user,
                not node.frames,
                not node.operands and not node.is_input,
                -size,
            )

        return self._independent(sorted(candidates, key=precedence), math.inf)

    def _constants(self, shapes: list[Change], structure_differs: bool) -> list[Change]:
        sizes = {move for change in shapes for move in change.moves}
        if not self.alignment.revalued:
            return []
        pairs = {(old.shape, new.shape) for old, new in map(self._both, self._reshaped)}
        exact = {move for pair in pairs for move in size_moves(*pair)}
        sizes_move = bool(self._reshaped) or not self.alignment.same_structure
        candidates = []
        seen = set()
        for at in self.alignment.revalued:
            old, new = self._both(at)
            if any(change.at == at for change in shapes):
                continue
            if sizes_move and _COUNTS_ELEMENTS.match(new.label):
                continue
            before, after = differing_attributes(old, new)
            moves = number_moves(before, after)
            near = at in self._reshaped or not self._reshaped.isdisjoint(self._new.operands[at])
            if (repeated := (old.frames[:1], new.frames, before, after, near)) in seen:
                continue
            seen.add(repeated)
            offset = math.inf if near else 1
            unexplained = [s for s in moves if s not in exact and not follows(s, sizes, offset)]
            if not unexplained and (moves or near):
                continue
            place = self._place(self._new, at)
            if not structure_differs or (place.user and old.frames[:1] == new.frames[:1]):
                candidates.append(
                    Change(Reason.CONSTANT, place, at, old, new, before, after, moves)
                )
            if len(candidates) >= _MOST_CANDIDATES:
                break
        candidates.sort(
            key=lambda c: (
                not c.place.user,
                not c.node.frames,
                c.place.user.line if c.place.user else 0,
            )
        )
        if shapes:
            candidates = [change for change in candidates if change.place.user]
        return self._independent(candidates, 0)

    @staticmethod
    def _independent(candidates: list[Change], offset: float) -> list[Change]:
        """Leave out those that follow from an earlier one, as the backward pass does."""
        found: list[Change] = []
        known: set[Move] = set()
        distinct: dict[object, Change] = {}
        for change in candidates:
            distinct.setdefault((change.place, change.moves, change.node.is_input), change)
        for change in itertools.islice(distinct.values(), _MOST_CANDIDATES):
            derived = found and (
                not (change.node.frames or change.node.is_input)
                or all(follows(move, known, offset) for move in change.moves)
                or any(change.place.user == other.place.user for other in found)
            )
            if not derived:
                found.append(change)
                known.update(change.moves)
            elif change.place.user and (change.node.is_input or change.reason == Reason.CONSTANT):
                found[0] = found[0]._replace(also=(*found[0].also, change.place))
        return found

    def _structure(self, minor: bool = False) -> Change | None:
        """The first line that made more or fewer nodes. `minor` looks at plumbing too."""
        if self.alignment.same_structure:
            return None
        unpaired = [
            (side, at, sign)
            for side, positions, sign in (
                (self._new, self.alignment.added, 1),
                (self._old, self.alignment.removed, -1),
            )
            for at in positions
            if minor or not _is_plumbing(side.ops[at])
        ]
        if not unpaired:
            return None
        net: Counter[tuple[object, str]] = Counter()
        for side, at, sign in unpaired:
            net[side.nodes[at].frames[:1], side.ops[at]] += sign

        def precedence(item: tuple[Indexed, int, int]) -> tuple[object, ...]:
            node = item[0].nodes[item[1]]
            placed = self._stacks.node_place(node.frames)
            recounted = bool(net[node.frames[:1], node.op])
            # An op that only moved still beats one of the backward pass, which has no line.
            return not node.frames, not recounted, not placed.user, item[1]

        side, at, sign = min(unpaired, key=precedence)
        return self._line_change(side, at, sign > 0, [s.nodes[a] for s, a, _ in unpaired])

    def _line_change(self, side: Indexed, at: int, is_new: bool, differing: list[Node]) -> Change:
        node, place = side.nodes[at], self._place(side, at)

        def is_there(other: Node) -> bool:
            there = self._stacks.node_place(other.frames)
            return there.user == place.user if place.user else there.inner == place.inner

        # In a fixed order, so that the same op is counted whichever one a diff meets first.
        ops = tuple(sorted({other.op for other in differing if is_there(other)} or {node.op}))
        was, now = (
            [other for other in graph.nodes if other.op == ops[0] and is_there(other)]
            for graph in (self._old, self._new)
        )
        by_stack = {other.frames: other for other in (*was, *now)}
        counted = frozenset(label_of(other)[1] for other in by_stack.values())
        old, new = (None, node) if is_new else (node, None)
        counts = str(len(was)), str(len(now))
        return Change(Reason.STRUCTURE, place, at, old, new, *counts, ops=ops, counted=counted)

    def _last_resort(self, root_hashes: tuple[str, str]) -> Iterator[Change]:
        for at, partner in enumerate(self.alignment.partner):
            old, new = self._both(at) if partner != UNPAIRED else (None, None)
            if old and new and len(old.operands) != len(new.operands) and new.op != "tuple":
                place, was, now = self._place(self._new, at), len(old.operands), len(new.operands)
                yield Change(
                    Reason.STRUCTURE, place, at, old, new, str(was), str(now), ops=(new.op,)
                )
                return
        if passing := scalars.passed_otherwise(self.alignment):
            yield self._scalar(passing)
        elif minor := self._structure(minor=True):
            yield minor
        elif self.alignment.same_structure and self._new.graph.hides_constants:
            yield from self._hidden_constant(root_hashes)
        elif rewired := [at for at, _ in self.alignment.rewired() if self._new.ops[at] != "tuple"]:
            at = min(rewired, key=lambda at: not self._place(self._new, at).user)
            place, op = self._place(self._new, at), self._new.ops[at]
            yield Change(Reason.STRUCTURE, place, at, *self._both(at), ops=(op,), passing="rewired")

    def _scalar(self, passing: scalars.Passing) -> Change:
        side, at = passing
        node = side.nodes[at]
        old, new = (None, node) if side is self._new else (node, None)
        users = (self._stacks.node_place(side.nodes[user].frames) for user in side.users[at])
        return Change(
            Reason.CONSTANT,
            self._place(side, at),
            at,
            old,
            new,
            also=tuple(dict.fromkeys(place for place in users if place.user)),
            passing="shared" if passing.is_shared else "baked",
        )

    def _hidden_constant(self, root_hashes: tuple[str, str]) -> Iterator[Change]:
        if [node.root for node in self._old.nodes] != [node.root for node in self._new.nodes]:
            return
        weighed = []
        for at, weight in scalars.suspects(self._new, *root_hashes, self._reshaped):
            place = self._stacks.node_place(self._new.nodes[at].frames)
            weighed.append(
                (-weight - scalars.IN_USER_CODE * bool(place.user) - bool(place.inner), at, place)
            )
        if weighed:
            weighed.sort(key=lambda item: item[:2])
            best, at, place = weighed[0]
            also = tuple(
                other
                for weight, _, other in weighed[1:_OTHER_SUSPECTS]
                if weight == best and other.user
            )
            yield Change(Reason.CONSTANT, place, at, *self._both(at), also=also)

    @property
    def only_values_differ(self) -> bool:
        """Whether the same ops run on the same shapes. A 0 or a 1 is baked in; a 2 is an input."""
        return bool(self.found) and all(
            change.reason == Reason.CONSTANT
            or (change.reason == Reason.STRUCTURE and all(map(_is_plumbing, change.ops)))
            for change in self.found
        )

    @property
    def replays(self) -> bool:
        """Whether the new graph holds nearly all of the old one, and more."""
        old, new = len(self._old.nodes), len(self._new.nodes)
        return new > old and len(self.alignment.removed) <= max(
            REPLAY_LOSS_NODES, REPLAY_LOSS_SHARE * old
        )
