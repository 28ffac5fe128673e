"""Findings for reads: from the timelines, the tracker's stacks, or the totals alone."""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator

from xlalog.analysis.advice import notes as advice
from xlalog.analysis.code.stacks import Place
from xlalog.analysis.context import Context, SiteKey
from xlalog.analysis.finder import Finder
from xlalog.analysis.findings.host_sync.reads import Reads, reads_by_site, splits_steps
from xlalog.analysis.thresholds import round_trips as limits
from xlalog.model.finding import Cost, Finding
from xlalog.model.run import SCALAR_READ
from xlalog.model.terms import Cause, Kind, Severity
from xlalog.model.wording import duration, listing, plural

_NOTED_WAITS = 3
_OTHER_STACKS = 8


def find(context: Context) -> Iterator[Finding]:
    on_each_rank: dict[SiteKey, list[Reads]] = defaultdict(list)
    for group in context.groups:
        for site, reads in reads_by_site(group):
            on_each_rank[site].append(reads)
    worst = {
        site: max(each, key=lambda reads: (splits_steps(context, reads), reads))
        for site, each in on_each_rank.items()
    }
    # One call into a library can read at several lines of one file, and has one cure.
    together: dict[object, list[tuple[SiteKey, Reads]]] = defaultdict(list)
    for site, reads in sorted(worst.items(), key=lambda item: -item[1].times):
        if not context.sites[site].place.in_step_closure:
            library = site.library and site.library.file
            together[site.user, library, splits_steps(context, reads)].append((site, reads))
    findings = [_finding(context, *first, rest) for first, *rest in together.values()]
    yield from findings
    logged = sum(tally.executions for tally in context.sites.values())
    is_excerpt = logged < limits.FEWEST_COUNTED_READS or (context.run.executions or 0) > 2 * logged
    if is_excerpt and not findings and not context.has_whole_timeline:
        yield from _from_totals(context)
    else:
        yield from _waits(context)


def _finding(
    context: Context, site: SiteKey, reads: Reads, others: list[tuple[SiteKey, Reads]]
) -> Finding:
    is_problem = splits_steps(context, reads)
    times = reads.times + sum(more.times for _, more in others)
    lines = [other.library.place for other, _ in others if other.library]
    evidence = [f"Some of the reads are at {listing(lines, 5)}."] if lines else []
    if reads.steps:
        steps = plural(max(context.steps or 0, reads.steps), "step")
        message = (
            f"Reads a tensor value before the step's sync, {plural(times, 'time')} in {steps}."
        )
    else:
        message = f"Reads a tensor value {plural(times, 'time')}, and waits for a graph each time."
    dense = reads.densest
    if is_problem and dense.is_a_habit and dense.first > dense.steps:
        evidence.append(f"From step {dense.first:,} on, it reads in most steps.")
    # The reads of a note go on, but what they cost does not build up to a problem.
    trend = "bounded" if not reads.lasts_to_the_end else "growing" if is_problem else None
    place = context.sites[site].place
    stacks = (frames for one, _ in [(site, reads), *others] for frames in context.sites[one].stacks)
    return context.finding(
        place,
        kind=Kind.HOST_SYNC,
        severity=Severity.WARNING if is_problem else Severity.INFO,
        message=message,
        advice="" if is_problem else advice.RARE_READS,
        evidence=tuple(evidence),
        cost=Cost(times, "reads", context.per_step(times), None, trend),
        graphs=tuple(context.sites[site].graphs)[:2],
        other_stacks=tuple(one for one in stacks if one != place.frames)[:_OTHER_STACKS],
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
    for place, calls in _tracked_reads(context).most_common(_NOTED_WAITS):
        times = calls // max(1, len(context.run.timelines))
        every_step = times >= max(limits.FEWEST_READS, limits.READ_SHARE * steps) and steps
        if every_step and not place.in_step_closure and (place.user, place.library) not in forcing:
            yield context.finding(
                place,
                kind=Kind.HOST_SYNC,
                severity=Severity.INFO,
                message=f"Reads a value after the step's sync, {plural(times, 'time')} in "
                f"{plural(steps, 'step')}. That splits no graph, but the host waits for the device "
                "when it could be tracing the next step.",
                advice="",
                after_sync=True,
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
        if times >= max(limits.FEWEST_READS, limits.READ_SHARE * steps)
        and not place.in_step_closure
    ]
    in_most_steps = total > limits.READ_SHARE * (steps or executions)
    frequent = complaint or (total >= limits.FEWEST_COUNTED_READS and in_most_steps)
    if frequent and not places and tracked.total() < total / 2:
        places = [(Place(), total)]
    # A read after the sync, as in a step closure, runs no graph of its own.
    most = limits.SPLIT_STEP_EXECUTIONS * steps or total / limits.READS_PER_EXECUTION
    harmless = 0 < executions <= most
    waited = totals.read_seconds or 0
    note = advice.RARE_READS
    if waited >= limits.NOTABLE_WAIT_SECONDS:
        note = (
            f"They split no graph, but the host waited {duration(waited)} for them, part of it "
            "for the step itself. Read less often, or stack the values and read once."
        )
    for place, times in places:
        cure = "" if place.frames else advice.LOOK_FOR_READS
        during = f" in {plural(steps, 'step')}" if steps else ""
        yield context.finding(
            place,
            kind=Kind.HOST_SYNC,
            severity=Severity.INFO if harmless else Severity.WARNING,
            message=f"Reads from the device {plural(times, 'time')}{during}.",
            advice=note if harmless else cure,
            cost=Cost(times, "reads", times / steps if steps else None),
        )


def could_show(context: Context) -> bool:
    """In eager mode every op runs a graph, so a read looks like any other op."""
    is_eager = any(site.cause == Cause.EAGER for site in context.sites)
    return bool(context.run.executions or context.run.totals.frequent_reads) and not is_eager


def doubt(context: Context) -> str | None:
    """Metrics alone, whose last steps each read and run one more graph. An evaluation may too."""
    rises = [] if context.sites else context.rises("device_reads", "executions")
    reading = [
        steps for steps, _, _ in itertools.takewhile(lambda rise: _splits(*rise), reversed(rises))
    ]
    if len(reading) > 1 and sum(reading) >= limits.LATEST_READING_STEPS:
        return f"the last {sum(reading):,.0f} steps read values. `xlalog capture` says where"
    return None


def _splits(steps: float, reads: float, executions: float) -> bool:
    return reads > limits.READ_SHARE * steps and executions > limits.SPLIT_STEP_EXECUTIONS * steps


FINDER = Finder(Kind.HOST_SYNC, find, could_show, unit_seconds=0.05, doubt=doubt)
