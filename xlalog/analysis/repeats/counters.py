"""Compilations that no difference between graphs explains: repeats, and those only counted."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from xlalog.analysis.context import Context, SiteKey
from xlalog.analysis.repeats import judge
from xlalog.model.diagnosis import Cost, Observation
from xlalog.model.run import Timeline
from xlalog.model.terms import Cause, Kind, Reason


class Evictions(NamedTuple):
    """The job has this many distinct `graphs`, and compiles them again."""

    graphs: int


class Counted(NamedTuple):
    """A job's totals. `last_step` is the last in which it compiled, if it then settled."""

    compilations: int
    steps: int | None
    executions: int | None
    last_step: int | None


def estimated_seconds(context: Context, compilations: int) -> float | None:
    """From the mean in the metrics."""
    totals = context.run.totals
    if not (totals.compile_seconds and totals.compilations):
        return None
    return totals.compile_seconds * min(1, compilations / totals.compilations)


def _compiled_again(context: Context) -> Counter[SiteKey]:
    """How often each site compiled a graph that every rank which ran it could already have."""
    compiles: Counter[str] = Counter()
    ranks: Counter[str] = Counter()
    for counts in context.counts:
        ranks.update({event.graph for event, _ in counts if event.graph})
        for event, times in counts:
            if event.graph and event.compiled:
                compiles[event.graph] += times
    again: Counter[SiteKey] = Counter()
    for site, tally in context.sites.items():
        for graph in tally.compiled:
            again[site] += max(0, compiles.pop(graph, 0) - ranks[graph])
    return +again


def evictions(context: Context) -> Iterator[Observation[Evictions]]:
    """Graphs that were compiled again because the cache had dropped them.

    A loose log may hold several runs or ranks, so it takes a capture, or a process's own metrics.
    """
    run, again = context.run, _compiled_again(context)
    beyond = (run.totals.compilations or 0) - len(context.compiled) * len(run.timelines)
    times = again.total() if run.environment.command else min(again.total(), beyond)
    if not again and _dump_is_whole(context):
        times = beyond
    elif times >= judge.FEWEST_EVICTIONS:
        times = min(times, sum(map(_compiles_after_a_run, run.timelines)))
    if times < judge.FEWEST_EVICTIONS:
        return
    busiest = max(context.sites, key=lambda site: (again[site], context.sites[site].executions))
    seconds = estimated_seconds(context, times)
    yield Observation(
        Kind.RECOMPILE,
        Evictions(len(context.compiled)),
        context.sites[busiest].place,
        reason=Reason.EVICTED,
        cost=Cost(times, "compilations", context.per_step(times), seconds, judge.trend(False)),
    )


def _compiles_after_a_run(timeline: Timeline) -> int:
    """Threads that share a log may all compile a new graph, but only before it has first run."""
    ran: set[str] = set()
    times = 0
    for event in timeline.events():
        times += event.compiled and event.graph in ran
        if event.executed and event.graph:
            ran.add(event.graph)
    return times


def _dump_is_whole(context: Context) -> bool:
    """Whether the logs name the graph of every execution that the metrics count."""
    events = [(event, times) for counts in context.counts for event, times in counts]
    named = sum(times for event, times in events if event.executed and event.graph)
    hashed = all(record.root_hashes for record in context.run.graphs.values())
    return hashed and Cause.EAGER not in context.causes and named == context.run.totals.executions


def only_counted(context: Context, explained: int) -> Iterator[Observation[Counted]]:
    """Metrics and profiler lines count compiles without saying where."""
    run = context.run
    totals, complaint = run.totals, run.totals.frequent_compiles
    compiles = max(totals.compilations or 0, (complaint and complaint.times) or 0)
    logged = sum(tally.compilations for tally in context.sites.values())
    # Logs omit the backward pass and gathers, which can double the count, and add a few.
    if compiles <= 2 * (logged + 1):
        return
    executions = totals.executions or compiles + (totals.cache_hits or 0)
    steps = (complaint and complaint.steps) or totals.syncs
    rises = context.rises("compilations")
    lately = rises[int(judge.last_part(len(rises))) :]
    late_steps, late_compiles = (sum(rise[at] for rise in lately) for at in (0, 1))
    stretches = (compiles, steps or executions), (late_compiles, late_steps)
    if not (complaint or any(judge.counts_too_many(*stretch) for stretch in stretches)):
        return
    since = complaint.steady_since if complaint and complaint.times == compiles else None
    series = judge.VariantSeries(Reason.UNKNOWN, compiles, steps or 0, (steps or 0) - (since or 0))
    since = since if series.has_settled else None
    trend = judge.trend(bool(since) or not late_compiles) if since or lately else None
    times, are_counted = compiles - explained, run.executions or totals.cache_hits is not None
    seconds = estimated_seconds(context, times)
    yield Observation(
        Kind.RECOMPILE,
        Counted(compiles, steps, executions if are_counted else None, since),
        reason=Reason.UNKNOWN,
        cost=Cost(times, "compilations", times / steps if steps else None, seconds, trend),
    )
