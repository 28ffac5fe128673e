"""Puts a graph diff into words, with the few nodes around each origin."""

from __future__ import annotations

import functools

from xlalog.analysis.code.stacks import Stacks
from xlalog.analysis.diff.align import UNPAIRED, Alignment, Indexed, essence
from xlalog.analysis.diff.change import Change, differing_attributes
from xlalog.analysis.diff.changes import Changes
from xlalog.analysis.graph.opened import OpenGraphs
from xlalog.model.diff import DiffNode, DiffOrigin, GraphDiff
from xlalog.model.graph import Graph, Node
from xlalog.model.terms import Reason
from xlalog.model.wording import in_torch_terms, listing, shorten

_EXCERPT_ORIGINS = 3
_NEIGHBOURS = 3
_KEPT_PAIRS = 2

PASSED_OTHERWISE = {
    "shared": "A Python number here sometimes equals another of the step. torch_xla then passes "
    "the two as one input, which makes another graph.",
    "baked": "A Python number here is sometimes 0 or 1. torch_xla compiles those two into the "
    "graph, and passes any other as an input.",
    "rewired": "The same ops run, but in another order or on other tensors.",
}


class Differ:
    """Opens and compares graphs by key. `lenders` says whose source locations a graph borrows."""

    def __init__(self, graphs: OpenGraphs, stacks: Stacks) -> None:
        self._graphs = graphs
        self._stacks = stacks
        self.lenders: dict[str, str] = {}
        self.changes = functools.lru_cache(maxsize=_KEPT_PAIRS)(self._changes)

    def _located(self, key: str, graph: Graph) -> Graph:
        if key in self.lenders:
            pair = self._graphs.pair(self.lenders[key], key)
            if pair and pair[1].form == graph.form:
                return _borrowed(graph, pair[0])
        return graph

    def _changes(self, before: str, after: str) -> Changes | None:
        """None if the input lacks either graph."""
        pair = self._graphs.pair(before, after)
        if pair is None:
            return None
        old, new = Indexed(self._located(before, pair[0])), Indexed(self._located(after, pair[1]))
        hashes = self._graphs.records[before].root_hashes, self._graphs.records[after].root_hashes
        return Changes(Alignment(old, new), self._stacks, hashes)


def _borrowed(graph: Graph, lender: Graph) -> Graph:
    """A node with no frames takes those of its partner, or of the nearest node that feeds it."""
    alignment = Alignment(Indexed(lender), Indexed(graph))
    nodes: list[Node] = []
    for node, partner, operands in zip(
        graph.nodes, alignment.partner, alignment.new.operands, strict=True
    ):
        if partner != UNPAIRED:
            frames = lender.nodes[partner].frames
        else:
            feeding = (nodes[at].frames for at in sorted(operands, reverse=True))
            frames = next(filter(None, feeding), ())
        nodes.append(node._replace(frames=node.frames or frames))
    return graph._replace(nodes=tuple(nodes))


def sentence(change: Change) -> str:
    """One change between two graphs."""
    node = change.node
    values = in_torch_terms(f"{shorten(change.before, 60)} to {shorten(change.after, 60)}")
    if change.reason == Reason.SHAPE:
        return (
            f"{'An input' if node.is_input else f'The result of {node.op}'} changes from {values}."
        )
    if change.passing:
        return PASSED_OTHERWISE[change.passing]
    if change.reason == Reason.CONSTANT and not change.after:
        return f"A constant that text IR hides changes, most likely in {node.op}."
    if change.reason == Reason.CONSTANT:
        return f"{node.op} changes from {values}."
    if change.old and change.new:
        return f"The operands of {node.op} go from {values}."
    verb = "Adds" if change.new else "Drops"
    if change.before == change.after:
        return f"{verb} {listing(change.ops, 4)}."
    return (
        f"{verb} {listing(change.ops, 4)}: this line's count of {change.ops[0]} goes from {values}."
    )


def describe(
    before: str, after: str, changes: Changes, shown: list[Change] | None = None
) -> GraphDiff:
    """The diff of two graphs, around the origins in `shown` or else all of them."""
    alignment = changes.alignment
    origins = [] if before == after else changes.found if shown is None else shown
    changed, added = len(alignment.changed), len(alignment.added)
    return GraphDiff(
        before,
        after,
        len(alignment.new.nodes) - changed - added,
        changed,
        added,
        len(alignment.removed),
        tuple(DiffOrigin(c.reason, c.place.line, sentence(c)) for c in origins),
        _excerpt(alignment, origins[:_EXCERPT_ORIGINS]),
    )


def _excerpt(alignment: Alignment, origins: list[Change]) -> tuple[DiffNode, ...]:
    # Nodes are (is new, position); an old node with a successor is shown as that successor.
    def shown_as(is_new: bool, at: int) -> tuple[bool, int]:
        kept = not is_new and alignment.successor[at] != UNPAIRED
        return (True, alignment.successor[at]) if kept else (is_new, at)

    starts = [(change.new is not None, change.at) for change in origins]
    chosen = dict.fromkeys(starts)
    for is_new, at in starts:
        side = alignment.new if is_new else alignment.old
        users = side.users[at][:_NEIGHBOURS]
        further = [user for near in users[:2] for user in side.users[near][:1]]
        around = [*side.operands[at][:_NEIGHBOURS], *users, *further]
        chosen |= dict.fromkeys(
            shown_as(is_new, other) for other in around if side.ops[other] != "tuple"
        )

    def name(is_new: bool, at: int) -> str:
        return f"%{alignment.new.nodes[at].id}" if is_new else f"old %{alignment.old.nodes[at].id}"

    def in_order(item: tuple[bool, int]) -> tuple[float, int]:
        """A node that was removed goes just after the last that fed it."""
        is_new, at = item
        if is_new:
            return at, at
        feeds = (alignment.successor[operand] for operand in alignment.old.operands[at])
        return max(feeds, default=len(alignment.new.nodes)) + 0.5, at

    changed = set(alignment.changed)
    excerpt = []
    for is_new, at in sorted(chosen, key=in_order):
        side = alignment.new if is_new else alignment.old
        node = side.nodes[at]
        partner = alignment.partner[at] if is_new else at
        old = None if partner == UNPAIRED else alignment.old.nodes[partner]
        texts = [old and old.shape.text(False), node.shape.text(False) if is_new else None]
        if is_new and old and essence(old) != essence(node):
            details = differing_attributes(old, node)
            texts = [
                f"{text} {shorten(more, 60)}" for text, more in zip(texts, details, strict=True)
            ]
        state = "changed" if at in changed else "same"
        if not (is_new and old):
            state = "added" if is_new else "removed"
        operands = (shown_as(is_new, operand) for operand in side.operands[at])
        excerpt.append(
            DiffNode(
                name(is_new, at),
                node.op,
                "origin" if (is_new, at) in starts else state,
                texts[0],
                texts[1],
                node.location,
                tuple(name(*operand) for operand in operands if operand in chosen),
            )
        )
    return tuple(excerpt)
