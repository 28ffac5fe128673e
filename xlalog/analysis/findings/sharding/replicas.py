"""Large inputs of which every device holds a whole copy, while those beside them are split."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from xlalog.analysis.advice import sharding as advice
from xlalog.analysis.context import Context
from xlalog.analysis.findings.sharding.wording import partition_spec
from xlalog.analysis.thresholds.sharding import REPLICATED_BYTES, REPLICATED_SHARE
from xlalog.analysis.weights import layer_weights, weights
from xlalog.model.finding import Finding
from xlalog.model.graph import Frame, Graph, Node
from xlalog.model.origin import Origin
from xlalog.model.sharding import Sharding, UnshardedWeight, UnshardedWeights, is_mark, sharding_of
from xlalog.model.terms import Kind, Reason, Severity
from xlalog.model.wording import listing, plural, size


class _Input(NamedTuple):
    node: Node
    sharding: Sharding

    @property
    def bytes_on_a_device(self) -> int:
        return self.node.shape.bytes // self.sharding.pieces


def find(context: Context, key: str, graph: Graph) -> Iterator[Finding]:
    inputs = _inputs(graph)
    layers, weight_ids = layer_weights(graph), weights(graph)
    # Plain data parallelism splits no weight. A recommender splits only its tables, on purpose.
    if any(one.sharding.pieces > 1 for one in inputs if one.node.id in layers.matrices):
        used = [one for one in inputs if one.node.id in layers.matrices | layers.tables]
        yield from _findings(context, key, used, are_weights=True)
    data = [one for one in inputs if one.node.id not in weight_ids and one.node.shape.dims]
    for rows in {one.node.shape.dims[0] for one in data if one.sharding.splits[:1] > (1,)}:
        batch = [one for one in data if one.node.shape.dims[0] == rows]
        yield from _findings(context, key, batch, are_weights=False)


def _inputs(graph: Graph) -> list[_Input]:
    """Those with a sharding. One that is marked as soon as it is read counts as so marked."""
    marks = {node.operands[0].node: node for node in graph.nodes if is_mark(node) and node.operands}
    marked = (
        (node, sharding_of(marks.get(node.id, node))) for node in graph.nodes if node.is_input
    )
    return [_Input(node, sharding) for node, sharding in marked if sharding]


def _findings(
    context: Context, key: str, neighbours: list[_Input], are_weights: bool
) -> Iterator[Finding]:
    total = sum(one.bytes_on_a_device for one in neighbours)
    split = [one for one in neighbours if one.sharding.pieces > 1]
    by_line: dict[Frame | None, list[Node]] = defaultdict(list)
    for node, sharding in neighbours:
        if sharding.pieces == 1 and node.shape.bytes >= REPLICATED_BYTES:
            by_line[context.stacks.node_place(node.frames).user].append(node)
    for nodes in by_line.values():
        copied = sum(node.shape.bytes for node in nodes)
        if copied < REPLICATED_SHARE * total:
            continue
        largest = max(nodes, key=lambda node: node.shape.bytes)
        usual = Counter(one.sharding for one in split).most_common(1)[0][0]
        named = _names(context, nodes) if are_weights else []
        name = named[0].name if named else None
        what = " ".join(filter(None, [name, largest.shape.text(layout=False)]))
        what += f" and {len(nodes) - 1:,} more are" if len(nodes) > 1 else " is"
        noun = "weight" if are_weights else "input"
        spec = partition_spec(_suggestion(largest, usual, are_weights), len(largest.shape.dims))
        cure = advice.REPLICATED_WEIGHT if are_weights else advice.REPLICATED_INPUT
        yield context.finding(
            context.stacks.node_place(largest.frames),
            kind=Kind.SHARDING,
            reason=Reason.REPLICATED,
            severity=Severity.WARNING,
            message=f"{what} copied whole to all {usual.devices:,} devices: {size(copied)}, "
            f"{copied / total:.0%} of the {noun}s on each.",
            advice=cure.format(name="weight", spec=spec),
            evidence=(
                f"The graph has {plural(len(split), f'sharded {noun}')} beside it. Split "
                f"{usual.pieces:,} ways, it would take {size(copied / usual.pieces)} a device.",
                *([f"Not sharded: {listing([one.name for one in named], 4)}."] * (len(named) > 1)),
            ),
            origin=_origin(context, named[0]) if named else None,
            graphs=(key,),
        )


def _suggestion(node: Node, usual: Sharding, is_weight: bool) -> Sharding:
    """The first dimension that divides evenly."""
    even = (at for at, length in enumerate(node.shape.dims) if (length or 1) % usual.pieces == 0)
    axis = next(even, 0) if is_weight else 0
    return usual._replace(splits=(*[1] * axis, usual.pieces))


def _names(context: Context, nodes: list[Node]) -> list[UnshardedWeight]:
    """The parameters that have these nodes' shapes, largest first."""
    sizes = {node.shape.dims: node.shape.bytes for node in nodes}
    recorded = (one for fact in context.run.facts(UnshardedWeights)[:1] for one in fact.weights)
    return sorted((one for one in recorded if one.dims in sizes), key=lambda one: -sizes[one.dims])


def _origin(context: Context, weight: UnshardedWeight) -> Origin | None:
    frame = context.stacks.place(weight.frames).user
    if frame is None:
        return None
    return context.origin(frame, weight.name)
