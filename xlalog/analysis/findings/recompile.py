"""Graphs and functions that are compiled again and again."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from xlalog.analysis.context import Context, SiteKey
from xlalog.analysis.diff.changes import Changes
from xlalog.analysis.diff.compare import comparer
from xlalog.analysis.diff.describe import describe
from xlalog.analysis.finder import Finder
from xlalog.analysis.repeats import counters, guards, jax, unsettled
from xlalog.analysis.repeats.compiles import Compile, Explained, explain
from xlalog.analysis.repeats.graphs import gather
from xlalog.analysis.repeats.judge import severity, trend
from xlalog.analysis.repeats.repeat import Repeat
from xlalog.analysis.repeats.sweeps import HARMLESS_SWEEP, Sweep, sweeps
from xlalog.analysis.repeats.variation import Variation, variation
from xlalog.analysis.roots.rules import FOR_RECOMPILES
from xlalog.analysis.wording.recompile import word
from xlalog.model.diagnosis import Cost, Observation, Place
from xlalog.model.diff import GraphDiff
from xlalog.model.dynamo import DynamoLog, as_written, resumed_at
from xlalog.model.samples import Unsynced
from xlalog.model.terms import Cause, Kind, Reason, Severity

_CITED = 400


def _compiles(context: Context) -> tuple[list[Explained], dict[SiteKey, list[Explained]]]:
    """The compilations that may have a cause, and those of each sweep."""
    everything = explain(context)
    swept = sweeps(context, everything)
    return [one for one in everything if one.compile.site not in swept], swept


def find(context: Context) -> Iterator[Observation[Any]]:
    """Several may claim one compilation. The ledger charges it to the first."""
    compiles, swept = context.once(_compiles)
    found: list[Observation[Any]] = [_repeated(context, one) for one in gather(context, compiles)]
    found += [_swept(context, site, sweep) for site, sweep in swept.items()]
    explained = {key for one in found for key in one.compiled}
    # A guard whose few versions keep XLA compiling is the cause of that problem, and so no note.
    costly = {key for one in found if one.is_problem for key in one.compiled}
    missed = [
        one if costly.isdisjoint(one.compiled) else replace(one, severity=Severity.WARNING)
        for one in context.once(guards.find)
    ]
    found += [*counters.evictions(context), *missed, *jax.find(context)]
    if not any(one.is_problem and one.reason == Reason.GROWTH for one in found):
        found += _never_synced(context)
    yield from found
    if not any(one.is_problem for one in found):
        yield from counters.only_counted(context, len(explained))


def _never_synced(context: Context) -> Iterator[Observation[Unsynced]]:
    """Too few of its graphs may have run to show them grow. Eager mode and Dynamo need no sync."""
    for fact in context.run.facts(Unsynced)[:1]:
        if fact.steps > 1 and context.causes.isdisjoint({Cause.EAGER, Cause.DYNAMO}):
            place = context.stacks.place(fact.frames)
            yield Observation(Kind.RECOMPILE, fact, place, reason=Reason.GROWTH)


def _graphs(compiles: Iterable[Compile | None]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(one.graph for one in compiles if one and one.graph))[:_CITED]


def _swept(context: Context, site: SiteKey, sweep: list[Explained]) -> Observation[Sweep]:
    compiled = tuple(dict.fromkeys(one.compile.identity for one in sweep))
    per_rank = sum(one.compile.group is sweep[0].compile.group for one in sweep)
    return Observation(
        Kind.RECOMPILE,
        Sweep(),
        context.sites[site].place,
        severity(per_rank > HARMLESS_SWEEP),
        Reason.SHAPE,
        Cost(len(compiled), "compilations", trend=trend(has_stopped=True)),
        graphs=_graphs(one.compile for one in sweep),
        compiled=compiled,
    )


def _repeated(context: Context, repeat: Repeat) -> Observation[Variation]:
    compiled = tuple(dict.fromkeys(case.compile.identity for case in repeat.cases))
    times = len(compiled)
    example, diff = _example(context, repeat)
    facts, place = variation(context, repeat, example), _place(repeat)
    compared = [case.explained for case in repeat.cases if case.explained.difference]
    cited = _graphs(one for each in compared for one in (each.earlier, each.compile))
    causes = facts.read_at, facts.grown_by.frames if facts.grown_by else ()
    return Observation(
        Kind.RECOMPILE,
        facts,
        _call_of(context, place) if facts.is_input else place,
        severity(repeat.is_problem),
        repeat.reason,
        Cost(
            times,
            "compilations",
            context.per_step(times),
            trend=repeat.series.trend(repeat.is_problem),
        ),
        stacks=tuple(filter(None, (*causes, *facts.stacks))),
        graphs=cited or _graphs(case.compile for case in repeat.cases),
        compiled=compiled,
        diff=diff,
    )


def _example(context: Context, repeat: Repeat) -> tuple[Changes | None, GraphDiff | None]:
    if not (example := repeat.example):
        return None, None
    pair, change = example
    changes = comparer(context).differ.changes(*pair)
    if changes is None:
        return None, None
    alike = [c for c in changes.found if change and (c.reason, c.at) == (change.reason, change.at)]
    return changes, describe(*pair, changes, alike or None)


def _place(repeat: Repeat) -> Place:
    """The first change may be a one-off, so the stack is that of the commonest typical one."""
    places = [change.place for change in repeat.typical_changes]
    if repeat.at_trigger:
        library = places[0].library if places else None
        return repeat.place._replace(library=library or repeat.place.library)
    same_line = Counter(place for place in places if place.user == repeat.place.user)
    return same_line.most_common(1)[0][0] if same_line else repeat.place


def _call_of(context: Context, place: Place) -> Place:
    """The call, if `place` is the `def` of a compiled function, as it is for all of its ops."""
    for one in (one for log in context.run.facts(DynamoLog) for one in log.compiles):
        if one.function == place.user and not resumed_at(one.function):
            call = context.stacks.place(tuple(map(as_written, one.callers)))
            return call if call.user else place
    return place


def could_show(context: Context) -> bool:
    return context.run.compilations is not None


def doubt(context: Context) -> str | None:
    return unsettled.doubt(context, context.once(_compiles)[0])


FINDER = Finder(
    Kind.RECOMPILE, find, could_show, unit_seconds=10, doubt=doubt, rules=FOR_RECOMPILES, word=word
)
