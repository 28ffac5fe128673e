"""Ranks that stop doing the same thing. With collectives on a TPU, that is a hang."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator
from typing import NamedTuple

from xlalog.analysis.context import Context, Group, SiteKey
from xlalog.analysis.cures import cure
from xlalog.analysis.diff.change import Change
from xlalog.analysis.diff.compare import comparer
from xlalog.analysis.diff.describe import describe
from xlalog.analysis.finder import Finder
from xlalog.analysis.wording.rank_divergence import word
from xlalog.model.diagnosis import Diagnosis, Observation
from xlalog.model.terms import STEP_CAUSES, SYNC_CAUSES, Kind, Severity

_Step = tuple[SiteKey, str | None]


class Camp(NamedTuple):
    """What some ranks did at the split. `extra` says that they run that site more than the rest."""

    step: _Step | None
    ranks: list[str]
    group: Group
    extra: bool


class Divergence(NamedTuple):
    """`later` counts groups that depart after this. `change` is the graphs' first difference."""

    execution: int
    odd: Camp
    rest: Camp
    later: int
    change: Change | None = None

    @property
    def is_at_one_site(self) -> bool:
        return bool(self.odd.step and self.rest.step and self.odd.step[0] == self.rest.step[0])


class _Split(NamedTuple):
    """The first execution at which a group departs from the majority. None is past its end."""

    execution: int
    ours: _Step | None
    theirs: _Step | None
    group: Group
    is_harmless: bool = False


def _is_harmless(context: Context, theirs: str, ours: str) -> bool:
    """Whether two graphs differ only in a value, such as the rank's own number."""
    difference = comparer(context).difference(theirs, ours)
    return bool(difference and difference.only_values_differ)


def _steps(group: Group) -> Iterator[_Step]:
    return ((site, event.graph) for site, event in group.walk() if event.executed)


def _split(context: Context, group: Group, majority: Group) -> _Split | None:
    """Running another line matters more than running another graph, even if it comes later."""
    other_graph = other_value = None
    for index, (ours, theirs) in enumerate(itertools.zip_longest(_steps(group), _steps(majority))):
        if ours is None or theirs is None:
            return other_graph or _Split(index, ours, theirs, group)
        if ours[0] != theirs[0]:
            return _Split(index, ours, theirs, group)
        if ours[1] and theirs[1] and ours[1] != theirs[1] and not other_graph:
            if _is_harmless(context, theirs[1], ours[1]):
                other_value = other_value or _Split(index, ours, theirs, group, is_harmless=True)
            else:
                other_graph = _Split(index, ours, theirs, group)
    return other_graph or other_value


def find(context: Context) -> Iterator[Observation[Divergence]]:
    jobs: dict[str, list[Group]] = defaultdict(list)
    for group in context.groups:
        if group.runs:
            jobs[group.timeline.job].append(group)
    for groups in (groups for groups in jobs.values() if len(groups) > 1):
        majority, *others = sorted(groups, key=_commonest_first(context, groups))
        splits = [split for group in others if (split := _split(context, group, majority))]
        splits = [split for split in splits if not _is_cut_short(context, split, majority)]
        if harmful := [split for split in splits if not split.is_harmless]:
            departed = {split.group for split in harmful}
            rest = [group for group in groups if group not in departed]
        else:
            rest = [majority]
        if splits := harmful or splits:
            first = min(splits, key=lambda split: split.execution)
            alike = [split.group for split in splits if split.execution == first.execution]
            sides = _sides(first, alike, majority, rest)
            yield _observe(context, first, sides, len(splits) - len(alike))


def _commonest_first(
    context: Context, groups: list[Group]
) -> Callable[[Group], tuple[object, ...]]:
    """Sorts first a group that does what most ranks do, even if each has constants of its own."""
    outline = comparer(context).outline
    behaviour = {
        group: frozenset(Counter((site, outline(graph)) for site, graph in _steps(group)).items())
        for group in groups
    }
    ranks: Counter[Hashable] = Counter()
    for group in groups:
        ranks[behaviour[group]] += len(group.ranks)
    return lambda group: (
        -ranks[behaviour[group]],
        len(behaviour[group]),
        group.runs.total(),
        group.content_order,
    )


def _is_cut_short(context: Context, split: _Split, majority: Group) -> bool:
    """Logs of a job that was stopped, and excerpts of a log, start and end at different points."""
    if split.ours and split.theirs:
        return split.execution == 0 and not (
            split.group.timeline.complete or majority.timeline.complete
        )
    stopped = context.run.crashes or context.run.environment.ended not in (None, "exit")
    shorter = majority if split.ours else split.group
    return bool(stopped) or not shorter.timeline.complete


def _sides(split: _Split, alike: list[Group], majority: Group, rest: list[Group]) -> list[Camp]:
    """The side to name comes first: not always the fewer, as one rank may skip what others do."""
    sides = [
        Camp(
            step,
            [rank for group in groups for rank in group.ranks],
            own,
            bool(step and own.runs[step[0]] > other.runs[step[0]]),
        )
        for step, groups, own, other in (
            (split.ours, alike, split.group, majority),
            (split.theirs, rest, majority, split.group),
        )
    ]
    return sorted(
        sides, key=lambda s: (not s.step, not s.extra, s.step and s.step[0].cause in SYNC_CAUSES)
    )


def _observe(
    context: Context, split: _Split, sides: list[Camp], later: int
) -> Observation[Divergence]:
    odd, rest = sides
    assert odd.step
    facts = Divergence(split.execution, odd, rest, later)
    place, severity, diff = context.sites[odd.step[0]].place, Severity.ERROR, None
    if rest.step is None:
        remaining = itertools.islice(_steps(odd.group), split.execution, None)
        if all(site.cause not in STEP_CAUSES for site, _ in remaining):
            severity = Severity.INFO
    elif facts.is_at_one_site:
        severity = Severity.INFO if split.is_harmless else Severity.WARNING
        keys = rest.step[1] or "", odd.step[1] or ""
        changes = comparer(context).differ.changes(*keys)
        if changes and changes.found:
            first, diff = changes.found[0], describe(*keys, changes)
            place, facts = first.place if first.place.user else place, facts._replace(change=first)
    graphs = tuple(side.step[1] for side in sides if side.step and side.step[1])
    return Observation(Kind.RANK_DIVERGENCE, facts, place, severity, graphs=graphs, diff=diff)


def diagnose(_: Context, seen: Observation[Divergence]) -> Diagnosis:
    id = "same-graph-on-every-rank" if seen.facts.is_at_one_site else "read-on-every-rank"
    if seen.facts.rest.step is None:
        id = "same-number-of-steps"
    return Diagnosis(cures=(cure(id),) if seen.is_problem else ())


def could_show(context: Context) -> bool:
    return context.run.executions is not None and (
        bool(context.run.environment.command) or len(context.run.timelines) > 1
    )


FINDER = Finder(Kind.RANK_DIVERGENCE, find, could_show, rules=(diagnose,), word=word)
