"""Large inputs of which every device holds a whole copy, while those beside them are split."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from xlalog.analysis.context import Context
from xlalog.analysis.cures import cure
from xlalog.analysis.findings.sharding.graphs import ShardedInput, inputs_of
from xlalog.analysis.graph.weights import layer_weights, weights
from xlalog.model.diagnosis import Diagnosis, Observation, Root, RootKind
from xlalog.model.graph import Frame, Graph, Node
from xlalog.model.sharding import Sharding, SpmdModel, UnshardedWeight
from xlalog.model.terms import Kind, Reason

REPLICATED_BYTES = 2 * 1024 * 1024
"""Biases, norms and small tables stay below this, and splitting them costs more than it saves."""
REPLICATED_SHARE = 0.1
"""Under a tenth of a device's weights, or of its batch, a full copy is not worth a change."""


class Replicated(NamedTuple):
    """`nodes`, largest first, are `share` of the weights or of the batch on each device.

    Beside them are `split` others, most of them split as `usual`. `named` are the parameters that
    have their shapes.
    """

    nodes: list[Node]
    are_weights: bool
    share: float
    split: int
    usual: Sharding
    named: list[UnshardedWeight]


def find(context: Context, key: str, graph: Graph) -> Iterator[Observation[Replicated]]:
    inputs = inputs_of(graph)
    layers, weight_ids = layer_weights(graph), weights(graph)
    # Plain data parallelism splits no weight. A recommender splits only its tables, on purpose.
    if any(one.sharding.pieces > 1 for one in inputs if one.node.id in layers.matrices):
        used = [one for one in inputs if one.node.id in layers.matrices | layers.tables]
        yield from _copies(context, key, used, are_weights=True)
    data = [one for one in inputs if one.node.id not in weight_ids and one.node.shape.dims]
    for rows in {one.node.shape.dims[0] for one in data if one.sharding.splits[:1] > (1,)}:
        batch = [one for one in data if one.node.shape.dims[0] == rows]
        yield from _copies(context, key, batch, are_weights=False)


def _copies(
    context: Context, key: str, neighbours: list[ShardedInput], are_weights: bool
) -> Iterator[Observation[Replicated]]:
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
        nodes.sort(key=lambda node: -node.shape.bytes)
        usual = Counter(one.sharding for one in split).most_common(1)[0][0]
        named = _names(context, nodes) if are_weights else []
        facts = Replicated(nodes, are_weights, copied / total, len(split), usual, named)
        place = context.stacks.node_place(nodes[0].frames)
        yield Observation(Kind.SHARDING, facts, place, reason=Reason.REPLICATED, graphs=(key,))


def diagnose(context: Context, seen: Observation[Replicated]) -> Diagnosis:
    facts, largest = seen.facts, seen.facts.nodes[0]
    spec = _suggestion(largest, facts.usual, facts.are_weights).spec(len(largest.shape.dims))
    cures = (cure("shard-this-weight" if facts.are_weights else "shard-this-input", spec=spec),)
    for weight in facts.named[:1]:
        if built := context.stacks.place(weight.frames).user:
            return Diagnosis(Root(RootKind.INPUT, weight.name, built), cures, origin=built)
    return Diagnosis(cures=cures)


def _suggestion(node: Node, usual: Sharding, is_weight: bool) -> Sharding:
    """The first dimension that divides evenly."""
    even = (at for at, length in enumerate(node.shape.dims) if (length or 1) % usual.pieces == 0)
    axis = next(even, 0) if is_weight else 0
    return usual._replace(splits=(*[1] * axis, usual.pieces))


def _names(context: Context, nodes: list[Node]) -> list[UnshardedWeight]:
    """The parameters that have these nodes' shapes, largest first."""
    sizes = {node.shape.dims: node.shape.bytes for node in nodes}
    recorded = (one for fact in context.run.facts(SpmdModel)[:1] for one in fact.weights)
    return sorted((one for one in recorded if one.dims in sizes), key=lambda one: -sizes[one.dims])
