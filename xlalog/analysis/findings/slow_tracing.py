"""One line, or one loop, makes very many small ops, and the host is the bottleneck."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from xlalog.analysis.context import Context, Group
from xlalog.analysis.cures import cure
from xlalog.analysis.finder import Finder
from xlalog.analysis.time.means import MeanStep, judged_ranks
from xlalog.analysis.wording import time as wording
from xlalog.model.diagnosis import Cost, Diagnosis, Observation, Place
from xlalog.model.graph import Frame, Graph, Stack
from xlalog.model.samples import Doing
from xlalog.model.terms import Cause, Kind

HOST_SHARE = 0.5
"""The host is the bottleneck when Python and tracing take more of a step than all else does."""
LOOP_NODES = 1000
"""Tracing this many nodes takes tens of milliseconds on any host, as long as a whole TPU step."""
LOOP_TURNS = 100
"""A line that runs this often in one graph loops over data: models have fewer layers."""
LOOP_LINES = 24
"""Tracing that is spread over more lines than this is a model, even if a loop calls it."""
LOOP_NODE_SHARE = 0.4
"""A loop is to blame when it makes this share of the nodes that the step's Python lines make."""
LOOP_TIME_SHARE = 0.1
"""The samples must agree; a loop's own lines take this much even when its backward takes more."""
_MOST_GRAPHS = 8
_LOOPS_OVER_PARAMETERS = ("/torch/optim/", "/torch/nn/utils/", "/torch_xla/", "/optimization.py")
_RARE_OP = 10  # Fewer nodes of one op come from before or after the loop, as torch.stack does.


class _Line(NamedTuple):
    """The nodes that one stack makes in a mean step."""

    place: Place
    nodes: float


class SlowLoop(NamedTuple):
    """It makes `nodes` in a step. The shares are of all that are traced, and of the step's time."""

    nodes: int
    node_share: float
    time_share: float
    other_lines: list[int]


def find(context: Context) -> Iterator[Observation[SlowLoop]]:
    """Of ranks that run the same graphs, or have the same loop, the slowest speaks for all."""
    steps: dict[Group, MeanStep] = {}
    for rank in sorted(judged_ranks(context), key=lambda rank: -rank.settled.parts.host):
        for step in filter(_is_host_bound, (rank.main_settled, rank.settled)):
            for group in context.groups_of([rank.rank])[:1]:
                steps.setdefault(group, step)
    by_function: dict[object, Observation[SlowLoop]] = {}
    for group, step in steps.items():
        for seen in _slow_loops(context, group, step):
            by_function.setdefault(seen.place.user and seen.place.user[:2], seen)
    yield from by_function.values()


def _slow_loops(context: Context, group: Group, step: MeanStep) -> Iterator[Observation[SlowLoop]]:
    looping, traced = _nodes_in_loops(context, group)
    loops: dict[object, list[_Line]] = defaultdict(list)
    for stack, nodes in looping.items():
        place = context.stacks.node_place(stack)
        if place.user and not _loops_over_parameters(stack, place.user):
            loops[place.user.file, place.user.function].append(_Line(place, nodes))
    for lines in loops.values():
        nodes = sum(line.nodes for line in lines)
        is_large = nodes >= max(LOOP_NODES, LOOP_NODE_SHARE * traced)
        if is_large and len(lines) <= LOOP_LINES:
            seconds = _host_seconds(context, step, {line.place.user for line in lines})
            if seconds >= LOOP_TIME_SHARE * step.parts.steady:
                yield _observed(lines, traced, seconds, step)


def _is_host_bound(step: MeanStep) -> bool:
    others = max(step.parts.steady - step.parts.host - step.parts.input, step.device_busy or 0)
    return step.parts.host >= HOST_SHARE * (step.parts.host + others)


def _nodes_in_loops(context: Context, group: Group) -> tuple[dict[Stack, float], float]:
    """The nodes of a mean step by the looping stack that made them, and all that have a stack."""
    looping: dict[Stack, float] = defaultdict(float)
    traced = 0.0
    for graph, per_step in _graphs_of_a_step(context, group):
        ops: dict[Stack, Counter[str]] = defaultdict(Counter)
        for node in graph.nodes:
            if node.frames and not node.is_input:
                ops[node.frames][node.label] += 1
        for stack, counts in ops.items():
            traced += counts.total() * per_step
            turns = min((count for count in counts.values() if count >= _RARE_OP), default=0)
            if turns >= LOOP_TURNS or counts.total() >= LOOP_NODES:
                looping[stack] += counts.total() * per_step
    return looping, traced


def _graphs_of_a_step(context: Context, group: Group) -> Iterator[tuple[Graph, float]]:
    """The graphs that are traced most, each with how often in a step. Dynamo traces only once."""
    runs: Counter[str] = Counter()
    for event, times in group.counts:
        if event.graph and event.executed and event.cause != Cause.DYNAMO:
            runs[event.graph] += times
    steps = group.steps or context.steps or max(runs.values(), default=1)
    nodes = {key: times * context.graphs.size(key) for key, times in runs.items()}
    if sum(nodes.values()) < LOOP_NODES * steps / 2:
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


def _loops_over_parameters(stack: Stack, user: Frame) -> bool:
    """As an optimizer does. No line of the user's can change that."""
    called = stack[: stack.index(user)] if user in stack else ()
    return any(part in frame.file for frame in called for part in _LOOPS_OVER_PARAMETERS)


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


def _observed(
    lines: list[_Line], traced: float, seconds: float, step: MeanStep
) -> Observation[SlowLoop]:
    worst = max(lines, key=lambda line: line.nodes).place
    nodes = round(sum(line.nodes for line in lines))
    users = {line.place.user for line in lines} - {worst.user}
    others = sorted({user.line for user in users if user})
    facts = SlowLoop(nodes, nodes / traced, seconds / step.parts.steady, others)
    return Observation(Kind.SLOW_TRACING, facts, worst, cost=Cost(step_seconds=seconds))


def _by_whose_loop(context: Context, seen: Observation[SlowLoop]) -> Diagnosis:
    place = seen.place
    if place.inner and place.inner.file.endswith("nn/modules/rnn.py"):
        batched, compiled = [], "compile-recurrent-layer"
    elif place.library:
        batched, compiled = ["batched-call"], "compile-call"
    else:
        batched, compiled = ["whole-tensors"], "compile-loop"
    ids = [*batched, compiled] if can_compile(context) else batched
    return Diagnosis(cures=tuple(map(cure, ids)))


def can_compile(context: Context) -> bool:
    """torch.compile fails where replicas are threads, as under spawn on a TPU v2 or v3."""
    run = context.run
    if run.environment.command and any(len(ranks) > 1 for ranks, _ in run.recorded):
        return False  # One process recorded several ranks.
    chip = run.environment.variables.get("TPU_ACCELERATOR_TYPE", "")
    return not (len(run.timelines) > 1 and re.match(r"v[23]\b", chip))


def could_show(context: Context) -> bool:
    return bool(judged_ranks(context))


FINDER = Finder(
    Kind.SLOW_TRACING, find, could_show, rules=(_by_whose_loop,), word=wording.slow_tracing
)
