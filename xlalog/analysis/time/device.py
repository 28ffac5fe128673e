"""The device's time by op and by the user's line, from a profile."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from xlalog.analysis.context import Context
from xlalog.analysis.graph.forward_lines import (
    PRODUCTS,
    Attribution,
    attributions,
    is_view,
    with_products_located,
)
from xlalog.model.device_time import (
    Bound,
    Chip,
    DeviceLine,
    DeviceOp,
    DeviceTime,
    Profile,
    ProfiledOp,
    ProfiledSteps,
    ProfileOutcome,
    Work,
)
from xlalog.model.graph import Frame, Graph, Node
from xlalog.model.patterns import regex
from xlalog.model.run import Notice

_COLLECTIVE = regex(r"all-(?:reduce|gather|to-all)|reduce-scatter|collective-")
_COSTLY = PRODUCTS | {"sort", "scatter", "reduce-window", "select-and-scatter", "custom-call"}
"""Where one of these is fused with other ops, the time is its own."""

_WHY_NO_PROFILE = {
    ProfileOutcome.UNSETTLED: "the job ended before it ran two steps in a row that compiled "
    "nothing. Cure its recompiles, or run more steps",
    ProfileOutcome.JOB_PROFILES: "the job uses the profiler itself. Add the folder that it writes "
    "to the inputs of `xlalog analyze`",
    ProfileOutcome.REPLICA_THREADS: "replicas share a process, as on TPU v2 and v3, and waiting "
    "for one could block the others. Profile one replica: torch_xla.launch(..., "
    "debug_single_process=True)",
}


class _Placed(NamedTuple):
    """An op with the line that it is charged to."""

    op: ProfiledOp
    location: Frame | None
    backward: bool
    made_of: str


def device_time(context: Context) -> DeviceTime | None:
    profiles = context.run.facts(Profile)
    if not profiles:
        return None
    taken = [one for one in context.run.facts(ProfiledSteps) if one.steps]
    is_ours = len(taken) == len(profiles)
    devices = sum(profile.devices or 0 for profile in profiles)
    devices = devices or max(1, sum(one.devices for one in taken) if is_ours else len(profiles))
    chip = next((profile.chip for profile in profiles if profile.chip), None)
    by_op: dict[tuple[str | None, str], list[_Placed]] = defaultdict(list)
    by_line: dict[tuple[Frame, bool], list[_Placed]] = defaultdict(list)
    for one in _placed(context, [op for profile in profiles for op in profile.ops]):
        by_op[one.op.graph or one.op.program, one.op.name].append(one)
        if one.location and not _is_collective(one):
            by_line[one.location, one.backward].append(one)
    ops = [
        DeviceOp(name, first.made_of, work, first.location, first.backward, _is_collective(first))
        for (_, name), same in by_op.items()
        for first, work in [(same[0], _work(same, devices, chip))]
    ]
    lines = [
        DeviceLine(
            frame,
            backward,
            _work(same, devices, chip),
            _costliest(same),
            context.sources.line(frame),
        )
        for (frame, backward), same in by_line.items()
    ]
    return DeviceTime(
        sum(op.work.seconds for op in ops),
        max(one.steps for one in taken) if is_ours else None,
        devices,
        tuple(sorted(ops, key=lambda op: -op.work.seconds)),
        tuple(sorted(lines, key=lambda line: -line.work.seconds)),
        chip,
    )


def warnings(context: Context) -> Iterator[Notice]:
    """Why `--profile` gave nothing."""
    tries = context.run.facts(ProfiledSteps)
    if tries and all(one.outcome != ProfileOutcome.TAKEN for one in tries):
        worst = max(tries, key=lambda one: one.outcome != ProfileOutcome.UNSETTLED)
        why = _WHY_NO_PROFILE.get(worst.outcome, f"the profiler failed ({worst.error})")
        yield Notice("no-profile", f"No profile was taken: {why}.")


def _is_collective(one: _Placed) -> bool:
    return any(map(_COLLECTIVE.match, (one.op.name, one.op.opcode, one.made_of)))


def _costliest(ops: Sequence[_Placed]) -> str:
    seconds: dict[str, float] = defaultdict(float)
    for one in ops:
        seconds[one.made_of] += one.op.seconds
    return max(seconds, key=seconds.__getitem__)


def _work(ops: Sequence[_Placed], devices: int, chip: Chip | None) -> Work:
    seconds = sum(one.op.seconds for one in ops)
    flops, moved = sum(one.op.flops for one in ops), sum(one.op.bytes for one in ops)
    if not (chip and chip.flops > 0 and chip.bytes > 0 and seconds > 0 and (flops or moved)):
        return Work(seconds / devices)
    share, bound = max(
        (flops / seconds / chip.flops, Bound.COMPUTE), (moved / seconds / chip.bytes, Bound.MEMORY)
    )
    # A copy that runs in the background is booked to the instant in which it starts.
    return Work(seconds / devices, share, bound) if share <= 1 else Work(seconds / devices)


def _placed(context: Context, ops: Sequence[ProfiledOp]) -> Iterator[_Placed]:
    by_graph: dict[str | None, list[ProfiledOp]] = defaultdict(list)
    for op in ops:
        by_graph[op.graph].append(op)
    for key, own in by_graph.items():
        graph = _optimised(context, key)
        lines = attributions(graph)
        nodes_of = {name: range(id, id + 1) for id, name in enumerate(graph.names)}
        nodes_of.update(graph.written_out)
        for op in own:
            node, line = _main_node([graph.nodes[id] for id in nodes_of.get(op.name, ())], lines)
            place = context.stacks.node_place(line.frames or op.frames)
            made_of = _torch_name(node) if node else op.opcode or op.name.partition(".")[0]
            yield _Placed(op, place.line, line.backward, made_of)


def _optimised(context: Context, key: str | None) -> Graph:
    record = context.run.graphs.get(key or "")
    graph = context.graphs.parse(record.optimised) if record and record.optimised else None
    traced = context.graphs.best(key) if graph else None
    return with_products_located(graph, traced) if graph and traced else graph or Graph(())


def _main_node(nodes: list[Node], lines: dict[int, Attribution]) -> tuple[Node | None, Attribution]:
    """The node that does most of a fusion's work, and its line.

    Cheap ops all pass over the same data, so the line that has most of them speaks for the rest.
    """
    working = [node for node in nodes if node.operands and not is_view(node)] or nodes
    working = [node for node in working if node.op in _COSTLY] or working
    weights = Counter[Attribution]()
    for node in reversed(working):
        if line := lines.get(node.id):
            weights[line] += max(node.shape.elements, 1)
    line = max(weights, key=weights.__getitem__, default=Attribution())
    on_line = [node for node in working if lines.get(node.id, line) == line]
    return (on_line[-1] if on_line else None), line


def _torch_name(node: Node) -> str:
    """`gelu` for an instruction that was lowered from aten::gelu, or else its own opcode."""
    is_plain = node.op == "sort" or _COLLECTIVE.match(node.op)
    return node.op if is_plain else node.label.rpartition("::")[2]
