"""Graphs that are compiled again and again."""

from __future__ import annotations

from collections.abc import Iterator

from xlalog.analysis.advice import slow as advice
from xlalog.analysis.code.stacks import Place
from xlalog.analysis.context import Context, SiteKey
from xlalog.analysis.diff.describe import describe
from xlalog.analysis.finder import Finder
from xlalog.analysis.findings.recompile.causes import RecompileCause, driver, gather
from xlalog.analysis.findings.recompile.compiles import Explained, explain
from xlalog.analysis.findings.recompile.sweeps import sweeps
from xlalog.analysis.findings.recompile.variation import variation
from xlalog.analysis.findings.recompile.wording import what_changes
from xlalog.model.finding import Cost, Finding
from xlalog.model.terms import Kind
from xlalog.model.wording import listing, plural

_CITED = 400
_HARMLESS_SWEEP = 30


def find(context: Context) -> Iterator[Finding]:
    everything = explain(context)
    swept = sweeps(context, everything)
    causes = gather(context, [one for one in everything if one.compile.site not in swept])
    findings = [_finding(context, cause, driver(cause, causes)) for cause in causes]
    findings += [_sweep(context, site, compiles) for site, compiles in swept.items()]
    yield from findings
    if not any(finding.is_problem for finding in findings):
        yield from _from_totals(context)


def _sweep(context: Context, site: SiteKey, compiles: list[Explained]) -> Finding:
    graphs = tuple(filter(None, (one.compile.graph for one in compiles)))
    return context.finding(
        context.sites[site].place,
        kind=Kind.RECOMPILE,
        reason="shape",
        severity="warning" if len(compiles) > _HARMLESS_SWEEP else "info",
        message=f"{plural(len(compiles), 'compilation')}. This line runs a graph for each of "
        "many different tensors, as a loop over the parameters does.",
        advice=advice.SWEEP,
        cost=Cost(len(compiles), "compilations", None, context.compile_seconds(graphs), "bounded"),
        graphs=graphs[:_CITED],
    )


def _finding(context: Context, cause: RecompileCause, driven_by: RecompileCause | None) -> Finding:
    compiles = [case.explained.compile for case in cause.cases]
    graphs = [one.graph for one in compiles if one.graph]
    evidence = list(_evidence(context, cause))
    seconds = context.compile_seconds(graphs)
    totals = context.run.totals
    if seconds is None and totals.compile_seconds and totals.compilations:
        seconds = totals.compile_seconds * min(1, len(compiles) / totals.compilations)
        evidence.append("The compile time is an estimate, from the mean in the metrics.")
    compared = [case for case in cause.cases if case.explained.changes]
    shown = [case for case in cause.busiest() if case.explained.changes] or compared
    diff = None
    if compared:
        # The last pair is past any warm-up, so it shows this cause alone.
        explained, change = next((c for c in reversed(shown) if c.change), shown[-1])
        assert explained.earlier and explained.changes
        before, after = explained.earlier.graph or "", explained.compile.graph or ""
        diff = describe(before, after, explained.changes, [change] if change else None)
    cited = [
        one.graph for c in compared for one in (c.explained.earlier, c.explained.compile) if one
    ]
    severity = cause.severity or "warning"
    count = plural(
        len(compiles), "avoidable compilation" if severity != "info" else "extra compilation"
    )
    cure = advice.for_recompile(context, cause) if severity != "info" else advice.SETTLED
    if driven_by and driven_by.place.user:
        cure = f"The count follows the size at {driven_by.place.user.place}. Fix that one."
    return context.finding(
        _place(cause),
        kind=Kind.RECOMPILE,
        reason=cause.reason,
        severity=severity,
        message=f"{count}. {what_changes(context, cause)}",
        advice=cure,
        evidence=tuple(evidence),
        cost=Cost(
            len(compiles),
            "compilations",
            context.per_step(len(compiles)),
            seconds,
            "bounded" if cause.has_stopped else "growing",
        ),
        graphs=tuple(dict.fromkeys(filter(None, cited or graphs)))[:_CITED],
        diff=diff,
        variation=variation(context, cause),
        compiled=tuple(graphs),
    )


def _place(cause: RecompileCause) -> Place:
    """The first change may be a one-off, so the library frame is that of a typical one."""
    if cause.at_trigger and (changes := cause.typical_changes):
        return cause.place._replace(library=changes[0].place.library or cause.place.library)
    return cause.place


def _places(places: list[Place], but: Place) -> list[str]:
    users = dict.fromkeys(place.user for place in places)
    return [user.place for user in users if user and user != but.user]


def _evidence(context: Context, cause: RecompileCause) -> Iterator[str]:
    if others := _places(cause.also, cause.place):
        hidden = cause.reason == "constant" and not any(change.after for change in cause.changes)
        yield f"{'Other suspects' if hidden else 'The same happens at'}: {listing(others, 5)}."
    if cause.at_trigger and cause.changes:
        if any(change.node.frames for change in cause.changes):
            yield (
                "The change starts in library code, and this line only runs the graph. "
                "`xlalog capture` records whole stacks, which lead to the line that calls it."
            )
        else:
            yield "The changing node has no source location; this line only runs the graph."
    user = cause.place.user
    trigger = cause.cases[0].explained.compile.site.user
    if user and trigger and not context.stacks.has_seen(user):
        yield (
            f"No stack passes through {user.basename}, so it may be a library's. "
            f"The graph runs from {trigger.place}."
        )
    examined = sum(case.explained.examined for case in cause.cases)
    if examined < len(cause.cases):
        yield f"Compared {examined:,} of the {len(cause.cases):,} graphs, as a sample."


def _from_totals(context: Context) -> Iterator[Finding]:
    """Metrics and profiler lines count compiles without saying where."""
    run = context.run
    totals, complaint = run.totals, run.totals.frequent_compiles
    compiles = max(totals.compilations or 0, (complaint and complaint.times) or 0)
    logged = sum(tally.compilations for tally in context.sites.values())
    if compiles <= 2 * logged + 2:
        return
    executions = totals.executions or compiles + (totals.cache_hits or 0)
    steps = (complaint and complaint.steps) or totals.syncs
    frequent = compiles >= 6 and compiles > 0.4 * (steps or executions)
    if not (complaint or frequent or compiles >= 100):
        return
    counts = next((series.points for series in run.series if series.name == "compilations"), ())
    trend = None
    if len(counts) > 1:
        trend = "growing" if counts[-1][1] > counts[(len(counts) - 1) * 3 // 4][1] else "bounded"
    evidence = []
    since = complaint.steady_since if complaint and complaint.times == compiles else None
    if since and steps and steps - since >= max(5, steps / 4):
        trend = "bounded"
        evidence.append(f"None came after step {since:,}, so they may all be start-up.")
    during = plural(steps, "step") if steps else ""
    if not during and (run.executions or totals.cache_hits is not None):
        during = plural(executions, "execution")
    yield Finding(
        kind=Kind.RECOMPILE,
        reason="unknown",
        severity="warning",
        message=f"{plural(compiles, 'compilation')}{during and f' in {during}'}. "
        "A healthy job compiles a few times at the start and then no more.",
        advice=advice.USUAL_CAUSE,
        evidence=tuple(evidence),
        cost=Cost(
            compiles,
            "compilations",
            compiles / steps if steps else None,
            totals.compile_seconds,
            trend,
        ),
    )


def could_show(context: Context) -> bool:
    return context.run.compilations is not None


FINDER = Finder(Kind.RECOMPILE, find, could_show, unit_seconds=10)
