"""Lines that read a tensor's value in the middle of a step."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from xlalog.analysis import advice
from xlalog.analysis.context import Context, Group, SiteKey
from xlalog.analysis.stacks import Place
from xlalog.model.report import Cost, Finding, Kind
from xlalog.model.run import SCALAR_READ, Cause
from xlalog.model.wording import plural

_TRANSFERS = ("TransferFromDeviceTime", "TransferFromServerTime")
_FEWEST = 3


class _Reads(NamedTuple):
    """One site on one rank. `steps` counts those from its first read to its last."""

    times: int
    steps: int
    lasts_to_the_end: bool
    has_company: bool


def find(context: Context) -> Iterator[Finding]:
    worst: dict[SiteKey, _Reads] = {}
    for group in context.examined_groups:
        for site, reads in _reads(group):
            if site not in worst or reads.times > worst[site].times:
                worst[site] = reads
    findings = [
        _finding(context, site, reads)
        for site, reads in worst.items()
        if not _is_closure(context.sites[site].place)
    ]
    yield from findings
    logged = sum(tally.executions for tally in context.sites.values())
    whole = any(timeline.complete for timeline in context.run.timelines)
    if (
        not findings
        and not whole
        and (not logged or (context.run.executions or 0) > 2 * logged or logged < 2 * _FEWEST)
    ):
        yield from _from_totals(context)


def _is_closure(place: Place) -> bool:
    return any(
        frame.function == "_run_step_closures" or frame.basename == "closures.py"
        for frame in place.frames
    )


def _reads(group: Group) -> Iterator[tuple[SiteKey, _Reads]]:
    sites = [
        site for site, runs in group.runs.items() if site.cause == Cause.READ and runs >= _FEWEST
    ]
    if not sites:
        return
    first: dict[SiteKey, tuple[int, Counter[SiteKey]]] = {}
    last: dict[SiteKey, tuple[int, Counter[SiteKey]]] = {}
    seen: Counter[SiteKey] = Counter()
    syncs: Counter[SiteKey] = Counter()
    position = 0
    for position, (site, event) in enumerate(group.walk()):
        if site.cause in Cause.STEPS:
            syncs[site] += event.executed
        elif site.cause == Cause.READ and event.executed:
            seen[site] += 1
            if seen[site] == 1:
                first[site] = position, syncs.copy()
            if seen[site] == group.runs[site]:
                last[site] = position, syncs.copy()
    for site in sites:
        between = max((last[site][1] - first[site][1]).values(), default=0)
        company = last[site][0] - first[site][0] >= 1.5 * group.runs[site]
        reads = _Reads(
            group.runs[site], between and between + 1, last[site][0] >= 0.75 * position, company
        )
        yield site, reads


def _finding(context: Context, site: SiteKey, reads: _Reads) -> Finding:
    place = context.sites[site].place
    steps = context.steps or 0
    whole = any(timeline.complete for timeline in context.run.timelines)
    if reads.steps:
        is_problem = reads.times > 0.5 * reads.steps and reads.times >= 0.2 * steps
        message = f"Reads a tensor value before the step's sync, {reads.times:,} times in {plural(max(steps, reads.steps), 'step')}."
    else:
        # A loop whose one execution is the read of its result is not split in two by it.
        empty_syncs = context.run.counters.get("MarkStep", 0) - sum(
            t.executions for s, t in context.sites.items() if s.cause in Cause.SYNCS
        )
        is_problem = (
            reads.has_company
            or not whole
            or (not context.groups[0].steps and empty_syncs * 2 >= reads.times)
        )
        message = f"Reads a tensor value {reads.times:,} times with no sync in between, and waits for a graph each time."
    return context.finding(
        place,
        kind=Kind.HOST_SYNC,
        severity="warning" if is_problem else "info",
        message=message,
        advice=advice.for_read(context, place)
        if is_problem
        else "Reads like these cost little. Nothing to change.",
        cost=Cost(
            reads.times,
            "reads",
            context.per_step(reads.times),
            None,
            "growing" if reads.lasts_to_the_end else "bounded",
        ),
        graphs=tuple(context.sites[site].graphs)[:2],
    )


def _from_totals(context: Context) -> Iterator[Finding]:
    """Metrics and profiler lines count reads; the tracker's summary may say where."""
    run = context.run
    complaint = next((s for s in run.symptoms if s.metric in _TRANSFERS and s.times), None)
    transfers = sum(run.metrics[name].samples for name in _TRANSFERS if name in run.metrics)
    reads = (complaint and complaint.times) or max(transfers, run.counters.get(SCALAR_READ, 0))
    steps = (complaint and complaint.steps) or run.counters.get("MarkStep") or 0
    cpu = {call.place for call in context.cpu_calls}
    placed: Counter[Place] = Counter()
    for fallback in run.fallbacks:
        place = context.stacks.place(fallback.frames)
        if fallback.op in (SCALAR_READ, None) and place not in cpu and not _is_closure(place):
            placed[place] += fallback.calls
    frequent = [(place, n) for place, n in placed.most_common() if n >= max(_FEWEST, 0.5 * steps)]
    executions = run.executions or 0
    # A read after the sync, as in a step closure, runs no graph of its own.
    harmless = bool(steps and executions) and executions <= 1.25 * steps
    if (
        not complaint
        and not frequent
        and (reads < 2 * _FEWEST or reads <= 0.5 * (steps or executions))
    ):
        return
    for place, times in frequent or (
        [] if run.fallbacks and not placed and not cpu else [(Place(), reads)]
    ):
        yield context.finding(
            place,
            kind=Kind.HOST_SYNC,
            severity="info" if harmless else "warning",
            message=f"Reads from the device {plural(times, 'time')}"
            + (f" in {plural(steps, 'step')}." if steps else "."),
            advice="The reads run no graph of their own, so they cost little."
            if harmless
            else advice.for_read(context, place)
            if place.frames
            else f"Look for .item(), .cpu(), print() or an `if` on a tensor inside the step. {advice.CAPTURE}",
            cost=Cost(times, "reads", times / steps if steps else None),
        )
