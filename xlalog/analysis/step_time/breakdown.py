"""The mean step that a report shows."""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Sequence

from xlalog.analysis.context import Context
from xlalog.analysis.step_time.means import MeanStep, RankTime, judged_ranks, rank_times
from xlalog.analysis.thresholds.time import STRAGGLER_SECONDS, STRAGGLER_SHARE
from xlalog.model.finding import Finding
from xlalog.model.graph import Frame
from xlalog.model.samples import Doing
from xlalog.model.step_time import Parts, StepTime, Straggler, TimedLine

_MOST_LINES = 10
_LEAST_LINE_SHARE = 0.01
_OWN_WORK = ("input", "host", "upload")


def measure(context: Context, findings: Sequence[Finding] = ()) -> StepTime | None:
    """Of the straggler if there is one, or else of the rank that took the most steps."""
    rank = shown_rank(context)
    if rank is None:
        return _from_metrics(context, findings)
    step = shown_step(rank, findings)
    return StepTime(
        steps=step.steps,
        step_seconds=sum(step.parts),
        device_seconds=step.device_busy,
        parts=Parts(*step.parts),
        lines=_lines(context, step),
        bars=rank.bars,
        straggler=context.once(_straggler),
    )


def shown_rank(context: Context) -> RankTime | None:
    straggler = context.once(_straggler)
    return max(
        rank_times(context),
        key=lambda one: (bool(straggler and one.rank == straggler.rank), one.whole.steps),
        default=None,
    )


def shown_step(rank: RankTime, findings: Sequence[Finding]) -> MeanStep:
    """A step that compiles is warm-up, however late it comes, unless compiling is a problem."""
    return rank.whole if _compiling_is_a_problem(findings) else rank.settled


def _compiling_is_a_problem(findings: Sequence[Finding]) -> bool:
    return any(one.is_problem and one.cost.unit == "compilations" for one in findings)


def _lines(context: Context, step: MeanStep) -> tuple[TimedLine, ...]:
    """Where the host works, or waits for data or for a value. Waiting in a sync is not listed."""
    seconds: dict[tuple[str, int], float] = defaultdict(float)
    frames: dict[tuple[str, int], Frame] = {}
    for stack in step.stacks:
        if user := context.stacks.place(stack.frames).user:
            waited = stack.parts.device if stack.doing != Doing.READ else 0
            seconds[user.file, user.line] += stack.parts.steady - waited
            frames.setdefault((user.file, user.line), user)
    costliest = sorted(seconds.items(), key=lambda item: -item[1])[:_MOST_LINES]
    return tuple(
        TimedLine(frames[line], took, context.sources.line(frames[line]))
        for line, took in costliest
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


def _from_metrics(context: Context, findings: Sequence[Finding]) -> StepTime | None:
    """The runtime's totals over its count of syncs. They hold no wall time, and include warm-up."""
    totals, steps = context.run.totals, context.steps
    if not steps or not totals.execute_seconds or not totals.syncs:
        return None
    if context.run.environment.command:
        return None  # A capture with no samples is too short for these means to say anything.
    # Replica threads share their process's totals.
    steps = max(steps, totals.syncs) if len(context.run.timelines) != 1 else steps

    def mean(seconds: float | None) -> float | None:
        return None if seconds is None else seconds / steps

    # The tracing timer also runs through a read, with all that the read compiles and waits for.
    tracing = None if (totals.reads or 0) * 2 > steps else totals.trace_seconds
    compiling = totals.compile_seconds if _compiling_is_a_problem(findings) else None
    return StepTime(
        steps=steps,
        step_seconds=None,
        device_seconds=mean(totals.execute_seconds),
        parts=Parts(
            host=mean(tracing),
            upload=mean(totals.upload_seconds),
            compile=mean(compiling),
            device=mean(totals.read_seconds),
        ),
    )
