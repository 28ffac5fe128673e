"""Finds the graph that a job died of. Execution is lazy, so a traceback shows only its trigger."""

import ast
from collections.abc import Iterator
from typing import NamedTuple

from xlalog.analysis.code import statements
from xlalog.analysis.context import Context
from xlalog.analysis.findings.crash.fates import fates
from xlalog.analysis.findings.crash.root_errors import RootError
from xlalog.analysis.repeats.judge import WARM_UP_RUNS
from xlalog.model.crash import Crash, Ending
from xlalog.model.error_family import COMPILE_FAMILIES, RUN_FAMILIES, Family
from xlalog.model.graph import Frame, Stack
from xlalog.model.run import Event, Timeline
from xlalog.model.terms import SYNC_CAUSES, Cause

_NOT_FROM_A_GRAPH = (
    *(Family.FULL_GRAPH, Family.PYTHON, Family.PEER_FAILED, Family.PEER_LOST),
    *(Family.THREADS_TIMED_OUT, Family.EVICTED_GRAPH, Family.PAYLOAD),
)
GRAPHS_AHEAD_OF_TPU = 32
"""torch_xla's default for how many executions the host may queue."""
GRAPHS_AHEAD_OF_CPU = 1
ROUNDING_MARGIN = 0.95
"""Reported sizes are rounded, so a graph this near to an allocation may hold it."""
_LOOPS = (ast.For, ast.While, ast.comprehension)
_FRAMES_SEARCHED = 100


class FailingGraph(NamedTuple):
    """`key` and `worked` are keys of `Run.graphs`. `event` is what triggered the failing graph.

    `worked` is the last graph before it from the same line, or failing that from any line.
    `earlier` holds all the graphs before it, latest first.
    """

    key: str
    worked: str | None
    crash: Crash
    event: Event
    earlier: tuple[str, ...]

    @property
    def is_new(self) -> bool:
        """Whether it failed the first time that it was to run."""
        return self.key not in self.earlier


class CitedGraph(NamedTuple):
    """`frame` is the user's line that ran it. `can_shrink` says that `xlalog repro` can take it."""

    key: str
    nodes: int | None
    frame: Frame | None
    can_shrink: bool


def cited(context: Context, event: Event | None, family: Family | None = None) -> CitedGraph | None:
    if not (event and event.graph):
        return None
    record, frame = context.run.graphs[event.graph], context.stacks.place(event.frames).user
    can_shrink = record.detail or (record.body and family == Family.LOWERING)
    return CitedGraph(event.graph, record.nodes, frame, bool(can_shrink))


def failing_graph(context: Context) -> FailingGraph | None:
    """The graph that was being lowered, compiled or run when the job died, if it died of one."""
    fatal = (fate.root for fate in context.once(fates) if not fate.harmless)
    return next(filter(None, (graph_of(context, root) for root in fatal)), None)


def graph_of(context: Context, root: RootError) -> FailingGraph | None:
    """The graph that one error is about."""
    for timeline in _suspect_ranks(context, root):
        at = _failing_position(context, root, timeline)
        if at is not None and (event := _event(timeline, at)).graph:
            before = dict.fromkeys(reversed(timeline.order[:at]))
            earlier = [one for one in map(timeline.kinds.__getitem__, before) if one.graph]
            same_line = (one for one in earlier if one.frames == event.frames)
            worked = next(same_line, earlier[0] if earlier else None)
            keys = tuple(dict.fromkeys(one.graph for one in earlier if one.graph))
            return FailingGraph(event.graph, worked and worked.graph, root.crash, event, keys)
    return None


def last_event(context: Context, root: RootError | None) -> Event | None:
    """What the rank that failed ran last before the error."""
    for timeline in _suspect_ranks(context, root):
        if end := _end(context, timeline, root):
            return _event(timeline, end - 1)
    return None


def _event(timeline: Timeline, at: int) -> Event:
    return timeline.kinds[timeline.order[at]]


def _suspect_ranks(context: Context, root: RootError | None) -> list[Timeline]:
    """The ranks that printed the error or that the probe saw die, and otherwise all of them.

    Those that end in a graph that is new to them come first.
    """
    timelines = [timeline for timeline in context.run.timelines if timeline.order]
    endings = context.run.facts_by_rank(Ending)
    printed_by = {crash.rank for crash in root.printings} if root else set()
    raised = {rank for ranks, ending in endings if ending.raised for rank in ranks}
    vanished = {rank for ranks, ending in endings if not ending.finished for rank in ranks}
    for ranks in (printed_by, raised, vanished):
        if named := [timeline for timeline in timelines if timeline.rank in ranks]:
            timelines = named
            break
    return sorted(timelines, key=lambda one: not _is_first_run(one, len(one.order) - 1))


def _end(context: Context, timeline: Timeline, root: RootError | None) -> int:
    """How many events came before the error. A log may go on after it."""
    key = root.crash.last_graph if root else None
    end = _last_position(timeline, [bool(key) and one.graph == key for one in timeline.kinds])
    end = end or len(timeline.order)
    # Clean-up code runs before the traceback is printed. It may have run in earlier steps too.
    passed = list(dict.fromkeys(root.crash.frames if root else ()))[:_FRAMES_SEARCHED]
    cleanups = [one for frame in passed for one in _cleanups(context, frame)]
    seen: set[Stack] = set()
    while end and cleanups:
        frames = _event(timeline, end - 1).frames
        loops = [one.loops for one in cleanups for frame in frames if one.holds(frame)]
        if not loops or (frames in seen and not any(loops)):
            break
        seen.add(frames)
        end -= 1
    return end


class _Cleanup(NamedTuple):
    """Lines that run while an error passes through. `loops` says that they hold a loop."""

    file: str
    lines: range
    loops: bool = False

    def holds(self, frame: Frame) -> bool:
        return frame.file == self.file and frame.line in self.lines


def _cleanups(context: Context, frame: Frame) -> Iterator[_Cleanup]:
    """The `except` and `finally` blocks, and the `with` lines, around a line of a traceback."""
    for node in statements.nodes(statements.tree(context.run.sources.get(frame.file, ""))):
        if not isinstance(node, ast.Try | ast.With):
            continue
        first, last = node.body[0].lineno, node.body[-1].end_lineno or 0
        if first <= frame.line <= last and isinstance(node, ast.With):
            yield _Cleanup(frame.file, range(node.lineno, first))
        elif first <= frame.line <= last and isinstance(node, ast.Try):
            blocks: list[ast.ExceptHandler | ast.stmt] = [*node.handlers, *node.finalbody]
            for block in blocks:
                loops = any(isinstance(one, _LOOPS) for one in ast.walk(block))
                yield _Cleanup(frame.file, range(block.lineno, (block.end_lineno or 0) + 1), loops)


def _last_position(timeline: Timeline, wanted: list[bool]) -> int:
    """The position, counted from 1, of the last event of a wanted kind; 0 if there is none."""
    positions = range(len(timeline.order), 0, -1) if any(wanted) else ()
    return next((at for at in positions if wanted[timeline.order[at - 1]]), 0)


def _is_first_run(timeline: Timeline, at: int) -> bool:
    key = _event(timeline, at).graph
    return all(timeline.kinds[index].graph != key for index in set(timeline.order[:at]))


def _failing_position(context: Context, root: RootError, timeline: Timeline) -> int | None:
    crash, family = root.crash, root.family
    if family in _NOT_FROM_A_GRAPH:
        return None
    trigger = _last_position(timeline, [_raised_by(root, context, one) for one in timeline.kinds])
    last = (trigger or _end(context, timeline, root)) - 1
    if last < 0:
        return None
    event, is_new = _event(timeline, last), _is_first_run(timeline, last)
    phase = crash.memory.phase if crash.memory else None
    if phase == "compile" or family in COMPILE_FAMILIES:
        # With a traceback that matches no trigger, the error came from tracing an op.
        is_placed = trigger or crash.in_runtime_thread or not (root.place.user and event.frames)
        return last if is_placed and is_new else None
    if (trigger or crash.in_runtime_thread) and is_new and _did_not_compile(context, event):
        return last
    if family in RUN_FAMILIES:
        return _failed_as_it_ran(context, crash, timeline, last)
    if crash.in_runtime_thread:
        oldest = max(_since_last_read(timeline, last), last - _graphs_ahead(context))
        in_flight = range(last, oldest - 1, -1)
        started = (at for at in in_flight if _did_start(context, _event(timeline, at)))
        return next((at for at in started if _is_first_run(timeline, at)), None)
    from_runtime = family == Family.XLA or event.cause in SYNC_CAUSES
    return last if trigger and is_new and from_runtime else None


def _graphs_ahead(context: Context) -> int:
    """How many graphs the job can have queued behind the one that the device is running."""
    job = context.run.environment
    chosen = job.variables.get("XLA_TPU_MAX_INFLIGHT_COMPUTATIONS", "")
    if job.device == "CPU":
        return GRAPHS_AHEAD_OF_CPU
    return int(chosen[:6]) if chosen.isdecimal() else GRAPHS_AHEAD_OF_TPU


def _since_last_read(timeline: Timeline, last: int) -> int:
    """The first position after the last read before `last`. A read waits for all before it."""
    reads = [event.cause == Cause.READ for event in timeline.kinds]
    return _last_position(timeline._replace(order=timeline.order[:last]), reads)


def _failed_as_it_ran(context: Context, crash: Crash, timeline: Timeline, last: int) -> int | None:
    """A failed graph passes its error on to all that use its results, until a value is read.

    So any graph since the last read may be the one. The latest is taken that is large enough for
    the memory that was asked for, or else that ran only once, or else at all.
    """
    first = _since_last_read(timeline, last)
    latest_runs = {timeline.order[at]: at for at in range(first, last + 1)}
    first_runs = {_event(timeline, at).graph: at for at in range(last, -1, -1)}
    needed = crash.memory.needed if crash.memory else None

    def suspicion(at: int) -> tuple[bool | int, ...]:
        event = _event(timeline, at)
        sizes = context.run.graphs[event.graph or ""].memory
        could_need_it = bool(needed and sum(size for _, size in sizes) >= needed * ROUNDING_MARGIN)
        is_new = not could_need_it and first_runs[event.graph] == at >= WARM_UP_RUNS
        return could_need_it, is_new and event.cause != Cause.READ, is_new, at

    started = (at for at in latest_runs.values() if _did_start(context, _event(timeline, at)))
    return max(started, key=suspicion, default=None)


def _raised_by(root: RootError, context: Context, event: Event) -> bool:
    """Whether the error came out of the call that triggered this event."""
    place = context.stacks.place(event.frames)
    pairs = (place.user, root.place.user), (place.inner, root.place.inner)
    return all(a and b and (a.file, a.line) == (b.file, b.line) for a, b in pairs)


def _did_not_compile(context: Context, event: Event) -> bool:
    """The compiler took the graph, and never reported its sizes as it does for other graphs."""
    record = context.run.graphs.get(event.graph or "")
    if record is None:
        return False
    has_block = record.inputs is not None
    others_have = any(other.memory for other in context.run.graphs.values())
    is_only = sum(other.inputs is not None for other in context.run.graphs.values()) == 1
    return has_block and event.compiled and not record.memory and (others_have or is_only)


def _did_start(context: Context, event: Event) -> bool:
    """A graph whose trigger raised is dumped, but has no analysis block as the others do."""
    record = context.run.graphs.get(event.graph or "")
    has_blocks = any(other.inputs is not None for other in context.run.graphs.values())
    return bool(record and (record.inputs is not None or record.detail or not has_blocks))
