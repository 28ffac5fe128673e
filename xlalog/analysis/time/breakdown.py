"""The mean step that a report shows."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

from xlalog.analysis.context import Context
from xlalog.analysis.time import from_metrics
from xlalog.analysis.time.means import MeanStep, RankTime, StackMean, judged_ranks, rank_times
from xlalog.model.diagnosis import Seen
from xlalog.model.finding import Finding
from xlalog.model.graph import Frame
from xlalog.model.samples import Doing
from xlalog.model.step_time import Parts, StepTime, Straggler, TimedLine

STRAGGLER_SHARE = 0.25
"""Ranks differ by less than this share of a step from scheduling alone."""
STRAGGLER_SECONDS = 0.02
"""A smaller lead in each step is within what sampling can tell."""
ONE_LINE_SHARE = 0.8
"""A line of the user's that holds this much of the host's time says nothing by itself."""
_MOST_LINES = 10
_LEAST_LINE_SHARE = 0.01
_OWN_WORK = ("input", "host", "upload")


def measure(context: Context, findings: Sequence[Finding] = ()) -> StepTime | None:
    """Of the straggler if there is one, or else of the rank that took the most steps."""
    rank = shown_rank(context)
    if rank is None:
        return from_metrics.mean_step(context, _compiling_is_a_problem(findings))
    step = shown_step(rank, findings)
    lines = _lines(context, rank, step)
    return StepTime(
        steps=step.steps,
        step_seconds=sum(step.parts),
        device_seconds=step.device_busy,
        parts=Parts(*step.parts),
        lines=lines,
        bars=rank.bars,
        straggler=context.once(_straggler),
        library_lines=_library_lines(context, step, lines),
        uploaded_bytes=step.uploaded if step.trails else None,
    )


def shown_rank(context: Context) -> RankTime | None:
    straggler = context.once(_straggler)
    return max(
        rank_times(context),
        key=lambda one: (bool(straggler and one.rank == straggler.rank), one.main_whole.steps),
        default=None,
    )


def shown_step(rank: RankTime, findings: Sequence[Finding | Seen]) -> MeanStep:
    """A step that compiles is warm-up, however late it comes, unless compiling is a problem."""
    return rank.main_whole if _compiling_is_a_problem(findings) else rank.main_settled


def _compiling_is_a_problem(findings: Sequence[Finding | Seen]) -> bool:
    return any(one.is_problem and one.cost.unit == "compilations" for one in findings)


def _host_seconds(stack: StackMean) -> float:
    """Where the host works, or waits for data or for a value. Waiting in a sync is left out."""
    return stack.parts.steady - (stack.parts.device if stack.doing != Doing.READ else 0)


def _lines(context: Context, rank: RankTime, step: MeanStep) -> tuple[TimedLine, ...]:
    """A line that other phases share, as `trainer.train()` is, has only its time in this one."""
    seconds: dict[Frame, float] = defaultdict(float)
    frames: dict[tuple[str, int], Frame] = {}
    for stack in step.stacks:
        user = context.stacks.place(stack.frames).user
        if user and (not step.trails or rank.phases.of(stack.frames) == rank.phases.main):
            seconds[frames.setdefault((user.file, user.line), user)] += _host_seconds(stack)
    for line in seconds if step.trails else ():
        trails = (one for one in step.trails if line[1:] in (frame[1:] for frame in one.frames))
        seconds[line] = min(seconds[line], sum(one.parts.steady for one in trails) or math.inf)
    return _costliest(context, seconds, step)


def _library_lines(
    context: Context, step: MeanStep, lines: Sequence[TimedLine]
) -> tuple[TimedLine, ...]:
    """Below a line that holds all the time, each line that holds most of it is opened in turn."""
    if not lines or lines[0].seconds < ONE_LINE_SHARE * sum(line.seconds for line in lines):
        return ()
    below = [
        (stack.frames[: stack.frames.index(user)][::-1], _host_seconds(stack))
        for stack in step.trails
        if (user := context.stacks.place(stack.frames).user) == lines[0].location and user
    ]
    ways = [(tuple(filter(context.stacks.is_third_party, way)), took) for way, took in below]
    seconds: dict[Frame, float] = defaultdict(float)
    half = sum(took for _, took in ways) / 2
    while ways := [(way, took) for way, took in ways if way]:
        level: dict[Frame, float] = defaultdict(float)
        for way, took in ways:
            level[way[0]] += took
        most = next((frame for frame, took in level.items() if took > half), None)
        for way, took in ways:
            if way[0] != most or len(way) == 1:
                seconds[context.stacks.short(way[0])] += took
        ways = [(way[1:], took) for way, took in ways if way[0] == most]
    return _costliest(context, seconds, step)


def _costliest(
    context: Context, seconds: Mapping[Frame, float], step: MeanStep
) -> tuple[TimedLine, ...]:
    costliest = sorted(seconds.items(), key=lambda item: -item[1])[:_MOST_LINES]
    return tuple(
        TimedLine(frame, took, context.sources.line(frame))
        for frame, took in costliest
        if took > _LEAST_LINE_SHARE * step.parts.steady
    )


def _straggler(context: Context) -> Straggler | None:
    """Ranks wait for one another on the device, so the straggler has the most work of its own."""
    ranks = judged_ranks(context)
    slowest = max(ranks, key=lambda one: _own_work(one.settled), default=None)
    others = [one.settled for one in ranks if slowest and one.job == slowest.job and one != slowest]
    if slowest is None or not others:
        return None
    step = slowest.settled
    import statistics  # Slow to import, and only a capture gets here.

    leads = {
        part: getattr(step.parts, part) - statistics.median(getattr(o.parts, part) for o in others)
        for part in _OWN_WORK
    }
    lead = _own_work(step) - statistics.median(map(_own_work, others))
    if lead < max(STRAGGLER_SHARE * step.parts.steady, STRAGGLER_SECONDS * step.slowdown):
        return None
    part = max(leads, key=leads.__getitem__)
    return Straggler(slowest.rank, part, leads[part])


def _own_work(step: MeanStep) -> float:
    return step.parts.steady - step.parts.device
