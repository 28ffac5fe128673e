"""Lines that read a tensor's value in the middle of a step."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from xlalog.analysis.advice import slow as advice
from xlalog.analysis.code.stacks import Place
from xlalog.analysis.context import Context, Group, SiteKey, count_steps
from xlalog.analysis.finder import Finder
from xlalog.model.finding import Cost, Finding
from xlalog.model.run import SCALAR_READ
from xlalog.model.terms import STEP_CAUSES, Cause, Kind
from xlalog.model.wording import duration, listing, plural

_FEWEST = 3
_HARMLESS = "Reads like these cost little. Nothing to change."
_LOOK_FOR = f"Look for .item(), .cpu(), print() or an `if` on a tensor. {advice.CAPTURE}"


class _Reads(NamedTuple):
    """One site on one rank. `steps` counts those from its first read to its last.

    `has_company` says that other graphs run between its reads.
    """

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
    # One call into a library can read at several lines of one file, and has one cure.
    together: dict[object, list[tuple[SiteKey, _Reads]]] = defaultdict(list)
    for site, reads in sorted(worst.items(), key=lambda item: -item[1].times):
        if not context.sites[site].place.in_step_closure:
            library = site.library and site.library.file
            together[site.user, library, _splits_steps(context, reads)].append((site, reads))
    findings = [_finding(context, *first, rest) for first, *rest in together.values()]
    yield from findings
    logged = sum(tally.executions for tally in context.sites.values())
    too_few = logged < 2 * _FEWEST or (context.run.executions or 0) > 2 * logged
    if too_few and not findings and not context.has_whole_timeline:
        yield from _from_totals(context)
    else:
        yield from _waits(context)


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
        if site.cause in STEP_CAUSES:
            syncs[site] += event.executed
        elif site.cause == Cause.READ and event.executed:
            seen[site] += 1
            if seen[site] == 1:
                first[site] = position, syncs.copy()
            if seen[site] == group.runs[site]:
                last[site] = position, syncs.copy()
    for site in sites:
        between = count_steps(last[site][1] - first[site][1])
        company = last[site][0] - first[site][0] >= 1.5 * group.runs[site]
        reads = _Reads(
            group.runs[site], between and between + 1, last[site][0] >= 0.75 * position, company
        )
        yield site, reads


def _splits_steps(context: Context, reads: _Reads) -> bool:
    """Occasional logging does not. Nor does a loop whose only execution is the read itself."""
    if reads.steps:
        return reads.times > 0.5 * reads.steps and reads.times >= 0.2 * (context.steps or 0)
    if reads.has_company or not context.has_whole_timeline:
        return True
    # Syncs that found nothing left to run, because a read just before had run it all.
    ran_none = not any(group.steps for group in context.groups)
    return ran_none and (context.run.totals.syncs or 0) * 2 >= reads.times


def _finding(
    context: Context, site: SiteKey, reads: _Reads, others: list[tuple[SiteKey, _Reads]]
) -> Finding:
    is_problem = _splits_steps(context, reads)
    reads = reads._replace(times=reads.times + sum(more.times for _, more in others))
    lines = [other.library.place for other, _ in others if other.library]
    place, times = context.sites[site].place, plural(reads.times, "time")
    if reads.steps:
        steps = plural(max(context.steps or 0, reads.steps), "step")
        message = f"Reads a tensor value before the step's sync, {times} in {steps}."
    else:
        message = f"Reads a tensor value {times}, and waits for a graph each time."
    trend = "growing" if reads.lasts_to_the_end else "bounded"
    return context.finding(
        place,
        kind=Kind.HOST_SYNC,
        severity="warning" if is_problem else "info",
        message=message,
        advice=advice.for_read(context, place) if is_problem else _HARMLESS,
        evidence=(f"Some of the reads are at {listing(lines, 5)}.",) if lines else (),
        cost=Cost(reads.times, "reads", context.per_step(reads.times), None, trend),
        graphs=tuple(context.sites[site].graphs)[:2],
    )


def _tracked_reads(context: Context) -> Counter[Place]:
    """`.item()` calls by line. One line is often reached by several stacks."""
    cpu = {call.place for call in context.cpu_calls}
    first: dict[object, Place] = {}
    reads: Counter[Place] = Counter()
    for fallback in context.run.fallbacks:
        place = context.stacks.place(fallback.frames)
        if fallback.op in (SCALAR_READ, None) and place not in cpu:
            line = place.user, place.library, place.in_step_closure
            reads[first.setdefault(line, place)] += fallback.calls
    return reads


def _waits(context: Context) -> Iterator[Finding]:
    """Reads just after the sync run no graph, so only the tracker sees them."""
    forcing = {(site.user, site.library) for site in context.sites if site.cause == Cause.READ}
    steps = context.steps or 0
    for place, calls in _tracked_reads(context).most_common(_FEWEST):
        times = calls // max(1, len(context.run.timelines))
        every_step = times >= max(_FEWEST, 0.5 * steps) and steps
        if every_step and not place.in_step_closure and (place.user, place.library) not in forcing:
            yield context.finding(
                place,
                kind=Kind.HOST_SYNC,
                severity="info",
                message=f"Reads a value after the step's sync, {plural(times, 'time')} in "
                f"{plural(steps, 'step')}. That splits no graph, but the host waits for the device "
                "when it could be tracing the next step.",
                advice=advice.for_read(context, place),
                cost=Cost(times, "reads", context.per_step(times)),
            )


def _from_totals(context: Context) -> Iterator[Finding]:
    """Metrics and profiler lines count reads; the tracker or its summary may say where."""
    run = context.run
    totals, complaint = run.totals, run.totals.frequent_reads
    total = (complaint and complaint.times) or max(totals.reads or 0, totals.scalar_reads or 0)
    steps = (complaint and complaint.steps) or totals.syncs or 0
    executions = run.executions or 0
    tracked = _tracked_reads(context)
    places = [
        (place, times)
        for place, times in tracked.most_common()
        if times >= max(_FEWEST, 0.5 * steps) and not place.in_step_closure
    ]
    frequent = complaint or (total >= 2 * _FEWEST and total > 0.5 * (steps or executions))
    if frequent and not places and tracked.total() < total / 2:
        places = [(Place(), total)]
    # A read after the sync, as in a step closure, runs no graph of its own.
    harmless = 0 < executions <= (1.25 * steps or total / 4)
    waited = totals.read_seconds or 0
    verdict = _HARMLESS
    if waited >= 10:
        verdict = (
            f"They split no graph, but the host waited {duration(waited)} for them, part of it "
            "for the step itself. Read less often, or stack the values and read once."
        )
    for place, times in places:
        cure = advice.for_read(context, place) if place.frames else _LOOK_FOR
        during = f" in {plural(steps, 'step')}" if steps else ""
        yield context.finding(
            place,
            kind=Kind.HOST_SYNC,
            severity="info" if harmless else "warning",
            message=f"Reads from the device {plural(times, 'time')}{during}.",
            advice=verdict if harmless else cure,
            cost=Cost(times, "reads", times / steps if steps else None),
        )


def could_show(context: Context) -> bool:
    return context.run.executions is not None


FINDER = Finder(Kind.HOST_SYNC, find, could_show, unit_seconds=0.05)
