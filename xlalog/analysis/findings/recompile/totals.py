"""Compilations that no difference between graphs explains: repeats, and those only counted."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from xlalog.analysis.advice import notes as advice
from xlalog.analysis.code.stacks import Place
from xlalog.analysis.context import Context, SiteKey
from xlalog.analysis.thresholds import recompile as limits
from xlalog.analysis.thresholds.round_trips import LAST_PART
from xlalog.model.finding import Cost, Finding
from xlalog.model.run import Timeline
from xlalog.model.terms import Cause, Kind, Reason, Severity
from xlalog.model.wording import plural

# The cache's size unless XLA_COMPILATION_CACHE_SIZE is set.
_DEFAULT_CACHE = 2048


def estimated_seconds(context: Context, compilations: int) -> float | None:
    """From the mean in the metrics."""
    totals = context.run.totals
    if not (totals.compile_seconds and totals.compilations):
        return None
    return totals.compile_seconds * min(1, compilations / totals.compilations)


def repeats(context: Context) -> Counter[SiteKey]:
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


def evictions(context: Context) -> Iterator[Finding]:
    """Graphs that were compiled again because the cache had dropped them.

    A loose log may hold several runs or ranks, so it takes a capture, or a process's own metrics.
    """
    run, again = context.run, repeats(context)
    beyond = (run.totals.compilations or 0) - len(context.compiled) * len(run.timelines)
    times = again.total() if run.environment.command else min(again.total(), beyond)
    if not again and _dump_is_whole(context):
        times = beyond
    elif times >= limits.FEWEST_EVICTIONS:
        times = min(times, sum(map(_compiles_after_a_run, run.timelines)))
    if times < limits.FEWEST_EVICTIONS:
        return
    busiest = max(context.sites, key=lambda site: (again[site], context.sites[site].executions))
    graphs = len(context.compiled)
    yield context.finding(
        context.sites[busiest].place if context.sites else Place(),
        kind=Kind.RECOMPILE,
        reason=Reason.EVICTED,
        severity=Severity.WARNING,
        message=f"{plural(times, 'avoidable compilation')}. The job has "
        f"{plural(graphs, 'distinct graph')}, and compiles them again after the cache drops them.",
        advice=advice.EVICTED.format(graphs=max(_DEFAULT_CACHE, 2 * graphs)),
        cost=Cost(
            times,
            "compilations",
            context.per_step(times),
            estimated_seconds(context, times),
            "growing",
        ),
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
    is_eager = any(site.cause == Cause.EAGER for site in context.sites)
    return hashed and not is_eager and named == context.run.totals.executions


def only_counted(context: Context, charged: int) -> Iterator[Finding]:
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
    lately = _in_last_part(context)
    frequent = _is_frequent(compiles, steps or executions) or (
        lately and _is_frequent(lately[1], lately[0])
    )
    if not (complaint or frequent or compiles >= limits.COUNTED_MANY):
        return
    trend = None if lately is None else "growing" if lately[1] else "bounded"
    evidence = []
    since = complaint.steady_since if complaint and complaint.times == compiles else None
    if since and steps and steps - since >= max(limits.COUNTED_SETTLED, LAST_PART * steps):
        trend = "bounded"
        evidence.append(f"None came after step {since:,}, so they may all be start-up.")
    during = plural(steps, "step") if steps else ""
    if not during and (run.executions or totals.cache_hits is not None):
        during = plural(executions, "execution")
    times = compiles - charged
    yield Finding(
        kind=Kind.RECOMPILE,
        reason=Reason.UNKNOWN,
        severity=Severity.WARNING,
        message=f"{plural(compiles, 'compilation')}{during and f' in {during}'}. "
        "A healthy job compiles a few times at the start and then no more.",
        advice=advice.USUAL_CAUSE,
        evidence=tuple(evidence),
        cost=Cost(
            times,
            "compilations",
            times / steps if steps else None,
            estimated_seconds(context, times),
            trend,
        ),
    )


def _in_last_part(context: Context) -> tuple[float, float] | None:
    """The steps and the compilations of the last metrics reports, if there are several."""
    rises = context.rises("compilations")
    last = rises[int(len(rises) * (1 - LAST_PART)) :]
    return (sum(one[0] for one in last), sum(one[1] for one in last)) if last else None


def _is_frequent(compiles: float, steps: float) -> bool:
    return compiles >= limits.COUNTED_FEWEST and compiles > limits.COUNTED_SHARE * steps
