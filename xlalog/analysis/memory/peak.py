"""One graph's memory at its peak, by part and by source line."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Sequence, Set
from typing import NamedTuple

from xlalog.analysis.context import Context
from xlalog.analysis.graph.forward_lines import Attribution, attributions, with_products_located
from xlalog.analysis.graph.weights import weights
from xlalog.analysis.memory.estimate import estimate
from xlalog.model.diagnosis import Place
from xlalog.model.graph import Buffer, Frame, Graph, Shape
from xlalog.model.memory import Basis, Memory, MemoryLine, MemoryPart, PeakMemory
from xlalog.model.run import GraphRecord

_CURVE_POINTS = 120
_NEGLIGIBLE_SHARE = 0.001
_REPORTED = ("Graph input size", "Graph output size", "Intermediate tensor size")
_PRECISELY_REPORTED = 1 << 20
"""The runtime rounds each size to about a KiB."""


class Held(NamedTuple):
    """A buffer that is alive at the peak. `shape` is None where the compiler names no op."""

    bytes: int
    part: MemoryPart
    shape: Shape | None
    place: Place
    backward: bool


class Peak(NamedTuple):
    """`held` has the buffers behind `memory`, largest first."""

    memory: PeakMemory
    held: tuple[Held, ...]


def peak_of(context: Context, key: str, refused: Memory | None = None) -> Peak | None:
    """None if the graph's text is not on record. `refused` is the error of its failed compile."""
    record = context.run.graphs[key]
    traced = context.graphs.best(key)
    graph = _nearest_to_the_device(context, record, traced)
    if graph is None or not (graph.nodes or graph.assignment):
        return None
    assignment = graph.assignment or estimate(graph)
    basis, known = (
        (Basis.PLAN, assignment.bytes) if graph.assignment else _basis(context, record, refused)
    )
    buffers = _within(assignment.buffers, known) if known else assignment.buffers
    in_use = _bytes_over_time(buffers)
    when = in_use.index(max(in_use))
    alive = [one for one in buffers if one.start <= when < one.end and one.bytes]
    held = _described(context, alive, graph, traced or graph)
    total = known or in_use[when]
    parts = Counter[MemoryPart]()
    for one in held:
        parts[one.part] += one.bytes
    # The gaps that the compiler leaves between temporaries belong to no line.
    parts[MemoryPart.TEMPORARIES] += total - in_use[when]
    memory = PeakMemory(
        key,
        total,
        estimated=basis not in (Basis.PLAN, Basis.PLAN_TOTAL, Basis.RUNTIME, Basis.ERROR),
        lines=_lines(context, held),
        parts=tuple((part, parts[part]) for part in MemoryPart),
        curve=_curve(in_use),
        basis=basis,
    )
    return Peak(memory, held)


def _nearest_to_the_device(
    context: Context, record: GraphRecord, traced: Graph | None
) -> Graph | None:
    """The graph with the compiler's plan; failing that as optimised text, or else as traced."""
    optimised = context.graphs.parse(record.optimised) if record.optimised else None
    planned = context.graphs.parse(record.plan) if record.plan else optimised
    if optimised and optimised.assignment:
        graph = optimised
    elif planned and planned.assignment and any(planned.names):
        graph = _located_by_name(planned, optimised) if optimised else planned
    elif optimised and optimised.form == "hlo":
        graph = optimised
    else:
        return traced
    return with_products_located(graph, traced) if traced else graph


def _located_by_name(plan: Graph, optimised: Graph) -> Graph:
    """Newer releases keep an op's stack in tables that only the module itself has."""
    frames = dict(zip(optimised.names, (node.frames for node in optimised.nodes), strict=True))
    named = zip(plan.names, plan.nodes, strict=True)
    nodes = (node._replace(frames=frames.get(name) or node.frames) for name, node in named)
    return plan._replace(nodes=tuple(nodes))


def reported_bytes(record: GraphRecord) -> int:
    """The total of the sizes that the runtime printed after the graph's compile."""
    sizes = dict(record.memory)
    total = sum(sizes.get(name, 0) for name in _REPORTED) - sizes.get("Aliased Input size", 0)
    return max(0, round(total))


def _basis(context: Context, record: GraphRecord, refused: Memory | None) -> tuple[Basis, int]:
    """Where no plan names the ops: the device's own total, or else why there is none, and 0."""
    if record.planned:
        return Basis.PLAN_TOTAL, record.planned.planned_bytes or 0
    if refused:
        return (Basis.ERROR, refused.whole) if refused.whole else (Basis.FAILED, 0)
    if reported_bytes(record) >= _PRECISELY_REPORTED:
        return Basis.RUNTIME, reported_bytes(record)
    has_plans = any(other.planned for other in context.run.graphs.values())
    return Basis.NOT_KEPT if has_plans else Basis.NO_PLANS, 0


def _within(buffers: Sequence[Buffer], total: int) -> Sequence[Buffer]:
    """Shrinks buffers that come to more than a known total: temporaries, if that is enough."""
    most = max(_bytes_over_time(buffers))
    if most <= total:
        return buffers
    fixed = sum(one.bytes for one in buffers if one.is_input or one.is_output)
    fixed = fixed if fixed <= total else 0
    return [
        one
        if fixed and (one.is_input or one.is_output)
        else one._replace(bytes=one.bytes * (total - fixed) // (most - fixed))
        for one in buffers
    ]


def _bytes_over_time(buffers: Sequence[Buffer]) -> list[int]:
    changes = [0] * (max((one.end for one in buffers), default=1) + 1)
    for one in buffers:
        changes[one.start] += one.bytes
        changes[one.end] -= one.bytes
    return list(itertools.accumulate(changes[:-1])) or [0]


def _curve(in_use: list[int]) -> tuple[int, ...]:
    """The most in each stretch of the program, so that the peak is never skipped."""
    stride = -(-len(in_use) // _CURVE_POINTS)
    return tuple(max(in_use[at : at + stride]) for at in range(0, len(in_use), stride))


def _described(
    context: Context, buffers: list[Buffer], graph: Graph, traced: Graph
) -> tuple[Held, ...]:
    """Inputs are looked up in the graph as traced, since the compiler rewrites their uses."""
    nodes = {node.id: node for node in graph.nodes}
    lines = _lines_of(graph, buffers)
    traced_lines = lines if traced is graph else _own_lines(traced, set(traced.inputs))
    as_traced = dict(zip(graph.inputs, traced.inputs, strict=False))
    weight_ids = weights(traced)
    held = []
    for buffer in buffers:
        node = -1 if buffer.node is None else buffer.node
        line = lines.get(node, Attribution())
        part = MemoryPart.OUTPUTS if buffer.is_output else MemoryPart.TEMPORARIES
        if buffer.is_input:
            original = node if traced is graph else as_traced.get(node, -1)
            line = traced_lines.get(original, line)
            part = MemoryPart.WEIGHTS if original in weight_ids else MemoryPart.INPUTS
        place = context.stacks.node_place(line.frames)
        shape = nodes[node].shape if node in nodes else None
        held.append(Held(buffer.bytes, part, shape, place, line.backward))
    return tuple(sorted(held, key=lambda one: -one.bytes))


def _own_lines(graph: Graph, wanted: Set[int | None]) -> dict[int, Attribution]:
    return {
        node.id: Attribution(node.frames)
        for node in graph.nodes
        if node.id in wanted and node.frames
    }


def _lines_of(graph: Graph, buffers: list[Buffer]) -> dict[int, Attribution]:
    """The whole graph is worked through only for buffers that add up to something."""
    own = _own_lines(graph, {buffer.node for buffer in buffers})
    without = sum(buffer.bytes for buffer in buffers if buffer.node not in own)
    is_negligible = without <= _NEGLIGIBLE_SHARE * sum(buffer.bytes for buffer in buffers)
    return own if is_negligible else attributions(graph)


def _lines(context: Context, held: Sequence[Held]) -> tuple[MemoryLine, ...]:
    """A buffer counts for the user's line where its stack has one, else for its own location."""
    by_line: dict[tuple[Frame, bool], list[Held]] = defaultdict(list)
    for one in held:
        if frame := one.place.line:
            by_line[frame, one.backward].append(one)
    lines = [
        MemoryLine(
            frame,
            sum(one.bytes for one in buffers),
            backward,
            context.sources.line(buffers[0].place.user),
            buffers[0].shape.text(layout=False) if buffers[0].shape else None,
            buffers[0].place.library,
        )
        for (frame, backward), buffers in by_line.items()
    ]
    return tuple(sorted(lines, key=lambda line: -line.bytes))
