"""How a job is spread over its devices, whether or not anything is wrong with that."""

from __future__ import annotations

import itertools
from collections.abc import Collection

from xlalog.analysis.context import Context
from xlalog.analysis.findings.sharding.graphs import inputs_of, spmd_graphs
from xlalog.analysis.graph.collectives import collectives_of
from xlalog.analysis.graph.weights import layer_weights, weights
from xlalog.model.graph import Graph
from xlalog.model.sharding import Parameter, Spmd, SpmdModel, Traffic, is_mark, sharding_of
from xlalog.model.wording import in_torch_terms

_MOST_GRAPHS = 8


def spmd(context: Context) -> Spmd | None:
    """The largest of the graphs that run most is taken for the step's own."""
    graphs = dict(itertools.islice(spmd_graphs(context), _MOST_GRAPHS))
    if not graphs:
        return None
    graph = max(graphs.values(), key=lambda one: len(one.nodes))
    model = next(iter(context.run.facts(SpmdModel)), SpmdModel(()))
    if not model.parameters:
        model = _from_shapes(graph, model)
    marks = filter(None, map(sharding_of, graph.nodes))
    devices = model.devices or max((one.devices for one in marks if one.pieces > 1), default=None)
    return Spmd(
        devices,
        model.parameter_bytes,
        model.sharded_bytes,
        None if model.is_automatic else _is_batch_sharded(graph),
        _traffic(context, graphs),
        model.parameters,
    )


def _from_shapes(graph: Graph, model: SpmdModel) -> SpmdModel:
    """Without the probe's names, the weights of the graph's layers stand for the parameters."""
    matrices, tables = layer_weights(graph)
    found = [
        Parameter(
            in_torch_terms(node.shape.text(layout=False)),
            node.shape.bytes,
            sharding.splits if sharding.pieces > 1 else (),
        )
        for node, sharding in inputs_of(graph)
        if node.id in matrices or node.id in tables
    ]
    return model._replace(
        parameters=tuple(sorted(found, key=lambda one: -one.bytes)),
        parameter_bytes=sum(one.bytes for one in found),
        sharded_bytes=sum(one.bytes for one in found if one.splits),
    )


def _is_batch_sharded(graph: Graph) -> bool | None:
    """It may be marked as an input, or after some work on it, before it meets any weight."""
    after_weights = weights(graph)
    after_weights.update(  # The optimizer's state is split as they are.
        node.id for node in graph.nodes if any("/optim" in one.file for one in node.frames[:2])
    )
    shardings = []
    for node in graph.nodes:
        if any(one.node in after_weights for one in node.operands):
            after_weights.add(node.id)
        elif node.id not in after_weights and node.shape.dims and (node.is_input or is_mark(node)):
            shardings.append(sharding_of(node))
    return any(one and one.pieces > 1 for one in shardings) if shardings else None


def _traffic(context: Context, keys: Collection[str]) -> tuple[Traffic, ...] | None:
    """None unless the compiler's form of each graph is on record."""
    group = max(context.groups, key=lambda one: sum(one.graph_runs[key] for key in keys))
    runs = group.graph_runs
    # A warm-up graph is not among these, so their own steps are fewer than the job's.
    each_runs = [runs[key] for key in keys]
    steps = (
        min(
            (context.steps if len(context.groups) == 1 else group.steps) or max(each_runs),
            sum(each_runs),
        )
        or 1
    )
    traffic: dict[str, Traffic] = {}
    for key in keys:
        body = context.run.graphs[key].optimised
        if not (optimised := body and context.graphs.parse(body)):
            return None
        for node in collectives_of(optimised):
            op, each = node.op.removesuffix("-done"), runs[key] / steps
            _, count, size = traffic.get(op, Traffic(op, 0, 0))
            traffic[op] = Traffic(op, count + each, size + each * node.shape.bytes)
    return tuple(sorted(traffic.values(), key=lambda one: -one.bytes))
