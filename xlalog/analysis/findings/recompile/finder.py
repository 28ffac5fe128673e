"""Graphs that are compiled again and again. Each compilation is charged to one finding."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator

from xlalog.analysis import front_ends
from xlalog.analysis.advice import notes as advice
from xlalog.analysis.code.stacks import Place
from xlalog.analysis.context import Context, SiteKey
from xlalog.analysis.diff.changes import Changes
from xlalog.analysis.diff.compare import comparer
from xlalog.analysis.diff.describe import describe
from xlalog.analysis.finder import Finder
from xlalog.analysis.findings.recompile import totals, unsettled
from xlalog.analysis.findings.recompile.cause import RecompileCause
from xlalog.analysis.findings.recompile.causes import gather
from xlalog.analysis.findings.recompile.compiles import Compile, Explained, explain
from xlalog.analysis.findings.recompile.sweeps import sweeps
from xlalog.analysis.findings.recompile.variation import variation
from xlalog.analysis.findings.recompile.wording import what_changes
from xlalog.analysis.thresholds.recompile import HARMLESS_SWEEP
from xlalog.model.diff import GraphDiff
from xlalog.model.finding import Cost, Finding
from xlalog.model.terms import Kind, Reason, Severity
from xlalog.model.wording import listing, plural, rank_list

_CITED = 400


def _compiles(context: Context) -> tuple[list[Explained], dict[SiteKey, list[Explained]]]:
    """The compiles that may have a cause, and those of each sweep."""
    everything = explain(context)
    swept = sweeps(context, everything)
    return [one for one in everything if one.compile.site not in swept], swept


def find(context: Context) -> Iterator[Finding]:
    compiles, swept = context.once(_compiles)
    causes = gather(context, compiles)
    charged: set[Hashable] = set()
    findings = []
    for cause in causes:
        own = _charge((case.compile for case in cause.cases), charged)
        if own or cause.is_problem:
            findings.append(_finding(context, cause, own, causes.index(cause.leader or cause) + 1))
    for site, sweep in swept.items():
        if own := _charge((one.compile for one in sweep), charged):
            findings.append(_sweep(context, site, sweep, own))
    findings += totals.evictions(context)
    findings += front_ends.recompiles(context)
    yield from findings
    if not any(finding.is_problem for finding in findings):
        yield from totals.only_counted(context, len(charged))


def _charge(compiles: Iterable[Compile], charged: set[Hashable]) -> list[Compile]:
    """Those that no earlier finding is charged for. Adds them to `charged`."""
    own = {one.identity: one for one in compiles if one.identity not in charged}
    charged.update(own)
    return list(own.values())


def _graphs(compiles: Iterable[Compile | None]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(one.graph for one in compiles if one and one.graph))


def _sweep(context: Context, site: SiteKey, sweep: list[Explained], own: list[Compile]) -> Finding:
    graphs = _graphs(own)
    per_rank = sum(one.compile.group is sweep[0].compile.group for one in sweep)
    return context.finding(
        context.sites[site].place,
        kind=Kind.RECOMPILE,
        reason=Reason.SHAPE,
        severity=Severity.WARNING if per_rank > HARMLESS_SWEEP else Severity.INFO,
        message=f"{plural(len(own), 'compilation')}. This line runs a graph for each of "
        "many different tensors, as a loop over the parameters does.",
        advice=advice.SWEEP,
        cost=Cost(len(own), "compilations", None, context.compile_seconds(graphs), "bounded"),
        graphs=graphs[:_CITED],
        compiled=graphs,
    )


def _finding(context: Context, cause: RecompileCause, own: list[Compile], group: int) -> Finding:
    evidence = list(_evidence(context, cause, len(own)))
    seconds = context.compile_seconds(_graphs(own))
    if own and seconds is None and (seconds := totals.estimated_seconds(context, len(own))):
        evidence.append("The compile time is an estimate, from the mean in the metrics.")
    example, diff = _example(context, cause)
    compared = [case.explained for case in cause.cases if case.explained.difference]
    cited = _graphs(one for each in compared for one in (each.earlier, each.compile))
    # A single compilation that is too recent to have settled shows no trend.
    trend = "bounded" if cause.measure.has_settled else "growing" if cause.is_problem else None
    place = _place(cause)
    facts = variation(context, cause, example)
    return context.finding(
        front_ends.call_of(context, place) if facts.is_input else place,
        kind=Kind.RECOMPILE,
        reason=cause.reason,
        severity=Severity.WARNING if cause.is_problem else Severity.INFO,
        message=f"{_count(cause, own)}{what_changes(context, cause, facts.sized_by)}",
        advice=_advice(cause),
        evidence=tuple(evidence),
        cost=Cost(len(own), "compilations", context.per_step(len(own)) or None, seconds, trend),
        graphs=(cited or _graphs(case.compile for case in cause.cases))[:_CITED],
        diff=diff,
        variation=facts,
        compiled=_graphs(own),
        group=group,
        is_symptom=cause.leader is not None,
    )


def _count(cause: RecompileCause, own: list[Compile]) -> str:
    if cause.is_problem:
        return f"{plural(len(own), 'avoidable compilation')}. " if own else ""
    steps = [f"{one.step:,}" for one in own if cause.is_late and one.group.steps]
    when = f", in step{'s' * (len(steps) > 1)} {listing(steps, 3)}" if steps else ""
    return f"{plural(len(own), 'extra compilation')}{when}. "


def _advice(cause: RecompileCause) -> str:
    """Empty where the cure depends on the code, and is chosen with the finding's origin."""
    if not cause.is_problem:
        return advice.SINGLE if cause.is_late else advice.SETTLED
    if cause.leader and cause.leader.place.user:
        what = "count" if cause.reason == Reason.STRUCTURE else "value"
        return f"The {what} follows the size at {cause.leader.place.user.place}. Fix that one."
    return ""


def _example(context: Context, cause: RecompileCause) -> tuple[Changes | None, GraphDiff | None]:
    """The opened pair behind the last typical case, which is past any warm-up."""
    cases = [case for case in (*cause.cases, *cause.typical) if case.explained.difference]
    if not cases:
        return None, None
    explained, change = cases[-1]
    assert explained.difference
    pair = explained.difference.example
    changes = comparer(context).differ.changes(*pair)
    if changes is None:
        return None, None
    alike = [c for c in changes.found if change and (c.reason, c.at) == (change.reason, change.at)]
    return changes, describe(*pair, changes, alike or None)


def _place(cause: RecompileCause) -> Place:
    """The first change may be a one-off, so the stack is that of the commonest typical one."""
    places = [change.place for change in cause.typical_changes]
    if cause.at_trigger:
        library = places[0].library if places else None
        return cause.place._replace(library=library or cause.place.library)
    same_line = Counter(place for place in places if place.user == cause.place.user)
    return same_line.most_common(1)[0][0] if same_line else cause.place


def _evidence(context: Context, cause: RecompileCause, charged: int) -> Iterator[str]:
    user = cause.place.user
    if shared := len({case.compile.identity for case in cause.cases}) - charged:
        yield f"It also changes in {plural(shared, 'compilation')} charged to another finding."
    lines = dict.fromkeys(place.user for place in cause.also)
    if others := [line.place for line in lines if line and line != user]:
        hidden = cause.reason == Reason.CONSTANT and not any(c.after for c in cause.changes)
        yield f"{'Other suspects' if hidden else 'The same happens at'}: {listing(others, 5)}."
    if cause.at_trigger and cause.changes:
        if any(change.node.frames for change in cause.changes):
            yield (
                "The log does not tie the change to a line of yours, and this line only runs the "
                "graph. "
                "`xlalog capture` records whole stacks, which lead to the line that calls it."
            )
        else:
            yield "The changing node has no source location; this line only runs the graph."
    differences = [case.explained.difference for case in cause.cases]
    if not cause.at_trigger and all(one and one.borrows_lines for one in differences):
        yield (
            "This graph was traced without source locations, so the line is that of an earlier "
            "one. A new op is placed at the op that feeds it."
        )
    trigger = cause.cases[0].compile.site.user
    if user and trigger and not context.stacks.has_seen(user):
        yield (
            f"No stack passes through {user.basename}, so it may be a library's. "
            f"The graph runs from {trigger.place}."
        )
    if any(differences) and not cause.is_mixed and (textless := differences.count(None)):
        yield f"{textless:,} of the graphs are counted here though their text was not kept."
    yield from _ranks(context, cause)


def _ranks(context: Context, cause: RecompileCause) -> Iterator[str]:
    groups = {case.compile.group for case in cause.cases}
    ranks = [rank for group in context.groups if group in groups for rank in group.ranks]
    if len(ranks) < len(context.run.timelines):
        order = [line.rank for line in context.run.timelines]
        ranks.sort(key=order.index)
        yield f"Only on {'ranks' if len(ranks) > 1 else 'rank'} {rank_list(ranks)}."


def could_show(context: Context) -> bool:
    return context.run.compilations is not None


def doubt(context: Context) -> str | None:
    return unsettled.doubt(context, context.once(_compiles)[0])


FINDER = Finder(Kind.RECOMPILE, find, could_show, unit_seconds=10, doubt=doubt)
