"""One line, or one loop, makes very many small ops, and the host is the bottleneck."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from xlalog.analysis.advice import time as advice
from xlalog.analysis.code.stacks import Place
from xlalog.analysis.context import Context
from xlalog.analysis.finder import Finder
from xlalog.analysis.step_time.means import MeanStep, judged_ranks
from xlalog.analysis.thresholds import time as thresholds
from xlalog.model.finding import Cost, Finding
from xlalog.model.graph import Frame, Graph, Stack
from xlalog.model.samples import Doing
from xlalog.model.terms import Cause, Kind, Severity
from xlalog.model.wording import duration, listing

_MOST_GRAPHS = 8
_LOOPS_OVER_PARAMETERS = ("/torch/optim/", "/torch/nn/utils/", "/torch_xla/", "/optimization.py")
_RARE_OP = 10  # Fewer nodes of one op come from before or after the loop, as torch.stack does.


class _Line(NamedTuple):
    """The nodes that one stack makes in a step, and how often it runs."""

    place: Place
    nodes: float
    turns: float


def find(context: Context) -> Iterator[Finding]:
    host_bound = [rank.settled for rank in judged_ranks(context) if _is_host_bound(rank.settled)]
    if not host_bound:
        return
    step = max(host_bound, key=lambda one: one.parts.host)
    ops = _ops_by_stack(context)
    traced = sum(sum(counts.values()) for counts in ops.values())
    loops: dict[object, list[_Line]] = defaultdict(list)
    for stack, counts in ops.items():
        line = _line(context, stack, counts)
        if line and line.place.user:
            loops[line.place.user.file, line.place.user.function].append(line)
    for lines in loops.values():
        nodes = sum(line.nodes for line in lines)
        if nodes >= max(thresholds.LOOP_NODES, thresholds.LOOP_NODE_SHARE * traced):
            seconds = _host_seconds(context, step, {line.place.user for line in lines})
            if seconds >= thresholds.LOOP_TIME_SHARE * step.parts.steady:
                yield _finding(context, lines, traced, seconds, step)


def _is_host_bound(step: MeanStep) -> bool:
    others = max(step.parts.steady - step.parts.host - step.parts.input, step.device_busy or 0)
    return step.parts.host >= thresholds.HOST_SHARE * (step.parts.host + others)


def _ops_by_stack(context: Context) -> dict[Stack, dict[str, float]]:
    """The nodes of a mean step, by where they were made. The backward pass's have no stack."""
    ops: dict[Stack, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    for graph, per_step in _graphs_of_a_step(context):
        made = Counter((node.frames, node.label) for node in graph.nodes if not node.is_input)
        for (stack, op), count in made.items():
            if stack:
                ops[stack][op] += count * per_step
    return ops


def _graphs_of_a_step(context: Context) -> Iterator[tuple[Graph, float]]:
    """The graphs that are traced most, each with how often in a step. Dynamo traces only once."""
    runs: Counter[str] = Counter()
    for event, times in context.groups[0].counts if context.groups else ():
        if event.graph and event.executed and event.cause != Cause.DYNAMO:
            runs[event.graph] += times
    steps = context.steps or max(runs.values(), default=1)
    nodes = {key: times * context.graphs.size(key) for key, times in runs.items()}
    if sum(nodes.values()) < thresholds.LOOP_NODES * steps / 2:
        return
    busiest = sorted(nodes, key=lambda key: -nodes[key])[:_MOST_GRAPHS]
    # Where graphs keep changing, the ones that are opened stand for the others.
    scale = sum(nodes.values()) / sum(nodes[key] for key in busiest)
    for key in busiest:
        if graph := _located(context, key):
            yield graph, scale * runs[key] / steps


def _located(context: Context, key: str) -> Graph | None:
    """The compiler's copy has whole stacks, unless the graph has thousands of inputs."""
    graph, body = context.graphs.best(key), context.run.graphs[key].body
    if graph and body and not any(node.frames for node in graph.nodes):
        return context.graphs.parse(body)
    return graph


def _line(context: Context, stack: Stack, counts: dict[str, float]) -> _Line | None:
    """None unless the stack is in a loop over data, or makes a loop's worth of nodes by itself."""
    nodes = sum(counts.values())
    turns = min((count for count in counts.values() if count >= _RARE_OP), default=0)
    if turns < thresholds.LOOP_TURNS and nodes < thresholds.LOOP_NODES:
        return None
    place = context.stacks.node_place(stack)
    called = stack[: stack.index(place.user)] if place.user in stack else ()
    if any(part in frame.file for frame in called for part in _LOOPS_OVER_PARAMETERS):
        return None
    return _Line(place, nodes, turns)


def _host_seconds(context: Context, step: MeanStep, lines: set[Frame | None]) -> float:
    """A comprehension is a function of its own, so samples are matched by file and line."""
    wanted = {(frame.file, frame.line) for frame in lines if frame}
    return sum(
        stack.parts.host
        for stack in step.stacks
        if stack.doing == Doing.OTHER
        and (user := context.stacks.place(stack.frames).user)
        and (user.file, user.line) in wanted
    )


def _finding(
    context: Context, lines: list[_Line], traced: float, seconds: float, step: MeanStep
) -> Finding:
    worst = max(lines, key=lambda line: line.nodes)
    nodes = round(sum(line.nodes for line in lines))
    users = dict.fromkeys(line.place.user for line in lines)
    others = sorted({user.line for user in users if user and user != worst.place.user})
    is_own_loop = worst.place.library is None and not _is_one_call(worst.place)
    return context.finding(
        worst.place,
        kind=Kind.SLOW_TRACING,
        severity=Severity.WARNING,
        message=f"{'This loop' if others else 'This line'} makes {nodes:,} small ops in each step, "
        f"{nodes / traced:.0%} of those traced. That takes the host {duration(seconds)}, "
        f"{seconds / step.parts.steady:.0%} of the job's time, and the device waits.",
        advice=advice.FOR_LOOP if is_own_loop else advice.FOR_LIBRARY_LOOP,
        evidence=(f"The loop's other lines: {listing(others)}.",) if others else (),
        cost=Cost(step_seconds=seconds),
    )


def _is_one_call(place: Place) -> bool:
    """torch unrolls a recurrent layer over its sequence."""
    return bool(place.inner and place.inner.file.endswith("nn/modules/rnn.py"))


def could_show(context: Context) -> bool:
    return bool(judged_ranks(context))


FINDER = Finder(Kind.SLOW_TRACING, find, could_show)
