"""Charges each compilation, and each second of a mean step, to one observation."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from xlalog.analysis.context import Context
from xlalog.analysis.repeats.counters import estimated_seconds
from xlalog.analysis.repeats.variation import Variation
from xlalog.analysis.time.breakdown import shown_rank, shown_step
from xlalog.analysis.time.means import MeanStep
from xlalog.analysis.time.repeated_work import repeated_work
from xlalog.model.diagnosis import Cost, Seen
from xlalog.model.samples import Doing
from xlalog.model.terms import ROUND_TRIPS, Reason

_Charges = Iterator[tuple[Seen, float]]


def charge(
    context: Context, everything: Sequence[Seen], groups: Sequence[Sequence[Seen]]
) -> dict[Seen, Cost]:
    """The cost of each. A note whose compilations all go to others is left out.

    Compiling, reading and the rest of a step are disjoint. The finders of input waits, slow
    tracing and repeated uploads price their own observations, from the rest.
    """
    costs = _compilations(context, everything, groups)
    rank = shown_rank(context)
    step = shown_step(rank, everything) if rank else None
    readers = [one for one in costs if one.kind in ROUND_TRIPS]
    reads = _sampled_reads(context, readers, step) if step else _counted_reads(context, readers)
    for seen, seconds in (*_compiling(context, costs, step), *reads):
        costs[seen] = costs[seen]._replace(step_seconds=(costs[seen].step_seconds or 0) + seconds)
    return costs


def _compilations(
    context: Context, everything: Sequence[Seen], groups: Sequence[Sequence[Seen]]
) -> dict[Seen, Cost]:
    """Each goes to the first that claims it.

    Problems come first, and of those a missed guard, which also takes those that follow from it.
    """
    claims = {one: dict.fromkeys(one.compiled) for one in everything}
    for group in groups:
        for guard in [one for one in group if one.reason == Reason.GUARD][:1]:
            followers = (one for one in group if isinstance(one.facts, Variation))
            claims[guard] |= dict.fromkeys(key for one in followers for key in one.compiled)
    charged: set[str] = set()
    costs = {}
    for seen in sorted(
        everything, key=lambda one: (not one.is_problem, one.reason != Reason.GUARD)
    ):
        own = [key for key in claims[seen] if key not in charged]
        charged.update(own)
        if not claims[seen]:
            costs[seen] = seen.cost
        elif own or seen.is_problem or seen.reason == Reason.GUARD:
            costs[seen] = _cost(context, seen, own)
    return costs


def _cost(context: Context, seen: Seen, own: list[str]) -> Cost:
    cost = seen.cost
    seconds = context.compile_seconds(own) or estimated_seconds(context, len(own)) or 0
    if seen.reason == Reason.GUARD:  # It counts Dynamo's compilations, and the seconds of both.
        return cost._replace(compile_seconds=seconds + (cost.compile_seconds or 0) or None)
    times = (cost.times or 0) - len(seen.compiled) + len(own)
    per_step = (cost.per_step and context.per_step(times)) or None
    return cost._replace(times=times, per_step=per_step, compile_seconds=seconds or None)


def _compiling(context: Context, costs: Mapping[Seen, Cost], step: MeanStep | None) -> _Charges:
    """A step's compile time is shared by each one's own compile time, and never exceeded."""
    claims = {
        seen: cost.compile_seconds
        for seen, cost in costs.items()
        if cost.compile_seconds and cost.unit == "compilations"
    }
    steps = step.steps if step else context.steps
    if claims and steps:
        claimed = sum(claims.values()) / steps
        whole = step.parts.compile if step else (context.run.totals.compile_seconds or 0) / steps
        scale = min(1, whole / claimed) if step or whole else 1
        yield from ((seen, took / steps * scale) for seen, took in claims.items())


def _sampled_reads(context: Context, readers: Sequence[Seen], step: MeanStep) -> _Charges:
    """A read costs the work that the device does again, and its wait while the device idles.

    The rest of a wait is the step's own work, which would be waited for somewhere else.
    """
    by_line: dict[object, list[Seen]] = defaultdict(list)
    for seen in readers:
        by_line[seen.place.user and seen.place.user[1:]].append(seen)
    seconds = dict.fromkeys(readers, 0.0)
    for stack in step.stacks:
        if stack.doing == Doing.READ:
            user = context.stacks.place(stack.frames).user
            # A read too short to meet a sample has its seconds, and no stack.
            for seen, took in _shared(stack.parts.steady, by_line[user[1:]] if user else readers):
                seconds[seen] += took
    for line, work in context.once(repeated_work).items():
        each_step = work.seconds / (context.steps or step.steps) if work.seconds else 0
        for seen, took in _shared(each_step, by_line[line]):
            seconds[seen] = max(0, seconds[seen] - took)
            yield seen, took
    claimed = sum(seconds.values())
    idle = max(0, step.parts.steady - (step.device_busy or 0))
    scale = min(1, idle / claimed) if claimed else 1
    yield from ((seen, took * scale) for seen, took in seconds.items())


def _counted_reads(context: Context, readers: Sequence[Seen]) -> _Charges:
    """Without samples, each read or fallback is taken to wait as long as the runtime's mean."""
    totals, steps = context.run.totals, context.steps
    if totals.read_seconds and totals.reads and steps:
        claimed = sum(seen.cost.times or 0 for seen in readers)
        yield from _shared(totals.read_seconds * min(1, claimed / totals.reads) / steps, readers)


def _shared(seconds: float, readers: Sequence[Seen]) -> _Charges:
    """By how often each reads."""
    total = sum(seen.cost.times or 1 for seen in readers)
    return ((seen, seconds * (seen.cost.times or 1) / total) for seen in readers)
