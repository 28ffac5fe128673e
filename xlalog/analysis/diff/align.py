"""Pairs the nodes of two graphs in near-linear time, blind to ids, scopes and locations.

Subgraphs that occur once in each graph are paired first. Pairs then spread to operands and to
users, as far as the ops agree. Nothing recurses: graphs are far deeper than Python's stack.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

from xlalog.model.graph import Graph, Node, Shape

UNPAIRED = -1

INCIDENTAL = frozenset({"device", "channel_id"})
"""Attributes that differ between ranks or runs of the same graph."""


def essence(node: Node) -> tuple[tuple[str, str], ...]:
    """The attributes that make a difference to the compiled program."""
    return tuple([pair for pair in node.attributes if pair[0] not in INCIDENTAL])


class Indexed:
    """A graph whose operands are positions. A pasted fragment may lack some operands."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.nodes = graph.nodes
        self.ops = [node.op for node in graph.nodes]
        position = {node.id: at for at, node in enumerate(graph.nodes)}.get
        self.operands = [
            [to for operand in node.operands if (to := position(operand.node, at)) < at]
            for at, node in enumerate(graph.nodes)
        ]

    @cached_property
    def users(self) -> list[list[int]]:
        users: list[list[int]] = [[] for _ in self.nodes]
        for at, operands in enumerate(self.operands):
            for operand in operands:
                users[operand].append(at)
        return users

    def inputs_of(self, positions: Iterable[int]) -> list[Node]:
        """The input tensors, other than scalars, from which some nodes are computed."""
        needed = set(positions)
        for at in reversed(range(max(needed, default=-1) + 1)):
            if at in needed:
                needed.update(self.operands[at])
        return [node for at in needed if (node := self.nodes[at]).is_input and node.shape.dims]

    def _digests(self, labels: Sequence[object]) -> list[int]:
        digests: list[int] = []
        of = digests.__getitem__
        for label, operands in zip(labels, self.operands, strict=True):
            digests.append(hash((label, *map(of, operands))))
        return digests

    @cached_property
    def exact(self) -> list[int]:
        """A digest of each node with all that feeds it."""
        return self._digests(
            [(n.op, n.shape.dtype, n.shape.dims, n.attributes and essence(n)) for n in self.nodes]
        )

    @cached_property
    def outline(self) -> list[int]:
        """The same, of ops alone."""
        return self._digests(self.ops)


def _unique(digests: list[int]) -> dict[int, int]:
    counts = Counter(digests)
    return {digest: at for at, digest in enumerate(digests) if counts[digest] == 1}


class Alignment:
    """`partner[i]` is the old position of new node i, and `successor` is the reverse."""

    def __init__(self, old: Indexed, new: Indexed) -> None:
        self.old, self.new = old, new
        self.same_structure = old.ops == new.ops and old.operands == new.operands
        if self.same_structure:
            self.partner = self.successor = list(range(len(new.nodes)))
            return
        self.partner = [UNPAIRED] * len(new.nodes)
        self.successor = [UNPAIRED] * len(old.nodes)
        self._pair_unique(old.exact, new.exact)
        if UNPAIRED in self.partner and UNPAIRED in self.successor:
            self._pair_unique(old.outline, new.outline)
            self._spread_to_users()
            self._pair_in_order(sinks_only=True)
            self._pair_in_order(sinks_only=False)

    def _pair(self, old: int, new: int) -> None:
        partner, successor = self.partner, self.successor
        old_ops, new_ops = self.old.ops, self.new.ops
        old_operands, new_operands = self.old.operands, self.new.operands
        waiting = [(old, new)]
        while waiting:
            old, new = waiting.pop()
            if partner[new] == successor[old] == UNPAIRED and old_ops[old] == new_ops[new]:
                partner[new], successor[old] = old, new
                waiting += zip(old_operands[old], new_operands[new], strict=False)

    def _pair_unique(self, old: list[int], new: list[int]) -> None:
        in_old = _unique(old)
        # Last first, so that the largest subgraphs claim their leaves.
        for digest, at in reversed(_unique(new).items()):
            if self.partner[at] == UNPAIRED and digest in in_old and self.new.operands[at]:
                self._pair(in_old[digest], at)

    def _spread_to_users(self) -> None:
        free: dict[tuple[int, str], list[int]] = defaultdict(list)
        for old in reversed(range(len(self.old.nodes))):
            if self.successor[old] == UNPAIRED:
                for operand in self.old.operands[old]:
                    free[operand, self.old.ops[old]].append(old)
        for new, op in enumerate(self.new.ops):
            for operand in self.new.operands[new] if self.partner[new] == UNPAIRED else ():
                users = free.get((self.partner[operand], op), [])
                while users and self.partner[new] == UNPAIRED:
                    self._pair(users.pop(), new)

    def _pair_in_order(self, sinks_only: bool) -> None:
        """What is left: outputs by their op, then anything else that is exactly alike."""

        def left(side: Indexed, pairs: list[int]) -> list[tuple[object, int]]:
            labels: Sequence[object] = side.ops if sinks_only else side.exact
            return [
                (labels[at], at)
                for at in range(len(pairs))
                if pairs[at] == UNPAIRED and not (sinks_only and side.users[at])
            ]

        free: dict[object, list[int]] = defaultdict(list)
        for label, old in left(self.old, self.successor):
            free[label].append(old)
        for label, new in reversed(left(self.new, self.partner)):
            while free[label] and self.partner[new] == UNPAIRED:
                self._pair(free[label].pop(), new)

    @cached_property
    def added(self) -> list[int]:
        return [at for at, old in enumerate(self.partner) if old == UNPAIRED]

    @cached_property
    def removed(self) -> list[int]:
        return [at for at, new in enumerate(self.successor) if new == UNPAIRED]

    def rewired(self) -> Iterator[tuple[int, int]]:
        """New nodes, each with an operand that its partner did not have in that place."""
        for at, partner in enumerate(self.partner):
            before = self.old.operands[partner] if partner != UNPAIRED else []
            for was, now in zip(before, self.new.operands[at], strict=False):
                if self.partner[now] != was:
                    yield at, now

    def _pairs(self) -> Iterator[tuple[int, Node, Node]]:
        old = self.old.nodes
        paired = enumerate(zip(self.partner, self.new.nodes, strict=True))
        return ((at, old[partner], node) for at, (partner, node) in paired if partner != UNPAIRED)

    @cached_property
    def reshaped(self) -> list[int]:
        """New nodes whose partner has another shape."""
        return [at for at, was, now in self._pairs() if _differ(was.shape, now.shape)]

    @cached_property
    def revalued(self) -> list[int]:
        """New nodes whose partner has other attributes."""
        return [
            at
            for at, was, now in self._pairs()
            if was.attributes != now.attributes and essence(was) != essence(now)
        ]

    @cached_property
    def changed(self) -> list[int]:
        return sorted({*self.reshaped, *self.revalued})


def _differ(old: Shape, new: Shape) -> bool:
    """Layouts are the compiler's choice, and follow from the rest."""
    if old.members:
        return old.text(layout=False) != new.text(layout=False)
    return old.dims != new.dims or old.dtype != new.dtype
