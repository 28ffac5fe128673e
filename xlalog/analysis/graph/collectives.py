"""The ops that the compiler added to a graph to move data between devices."""

from __future__ import annotations

from collections import Counter

from xlalog.analysis.context import Context
from xlalog.analysis.graph.forward_lines import Attribution, attributions, with_products_located
from xlalog.model.graph import Graph, Node
from xlalog.model.sharding import Collective

SUMS = frozenset({"all-reduce", "reduce-scatter"})
"""Collectives that add up partial results, which any split of the work needs."""

_COLLECTIVES = SUMS | {"all-gather", "all-to-all", "ragged-all-to-all", "collective-permute"}


def collectives_of(optimised: Graph) -> list[Node]:
    """An asynchronous one is a `-start` and a `-done`, and the second has the result's shape."""
    return [node for node in optimised.nodes if node.op.removesuffix("-done") in _COLLECTIVES]


def added_collectives(context: Context, key: str) -> tuple[Collective, ...] | None:
    """In the order in which they run. None if the optimised graph is not on record."""
    body = context.run.graphs[key].optimised
    optimised = context.graphs.parse(body) if body else None
    if optimised is None:
        return None
    nodes = collectives_of(optimised)
    traced = context.graphs.best(key) if nodes else None
    asked_for = Counter((node.op, node.frames) for node in traced.nodes) if traced else Counter()
    lines = attributions(with_products_located(optimised, traced)) if traced else {}
    added = []
    for node in nodes:
        op, line = node.op.removesuffix("-done"), lines.get(node.id, Attribution())
        if not asked_for[op, node.frames]:
            place = context.stacks.node_place(line.frames)
            source = context.sources.line(place.user)
            added.append(Collective(op, node.shape, place.line, line.backward, source))
    return tuple(added)
