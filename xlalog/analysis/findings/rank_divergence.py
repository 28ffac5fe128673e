"""Ranks that stop doing the same thing. With collectives on a TPU, that is a hang."""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator
from typing import NamedTuple

from xlalog.analysis.context import Context, Group, SiteKey
from xlalog.analysis.diff.compare import comparer
from xlalog.analysis.diff.describe import describe, sentence
from xlalog.analysis.finder import Finder
from xlalog.model.finding import Finding
from xlalog.model.terms import STEP_CAUSES, SYNC_CAUSES, Kind, Severity
from xlalog.model.wording import plural, rank_list

_HANG = "On a TPU, ranks that disagree wait for one another's collectives, and the job hangs."
_Step = tuple[SiteKey, str | None]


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


def find(context: Context) -> Iterator[Finding]:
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
            sides = _sides(context, first, alike, majority, rest)
            yield _finding(context, first, sides, len(splits) - len(alike))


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


def _who(context: Context, groups: list[Group]) -> str:
    members = {rank for group in groups for rank in group.ranks}
    ranks = list(dict.fromkeys(one.rank for one in context.run.timelines if one.rank in members))
    return f"rank {ranks[0]}" if len(ranks) == 1 else f"ranks {rank_list(ranks)}"


class _Side(NamedTuple):
    """What some ranks did at the split. `extra` says that they run that site more than the rest."""

    step: _Step | None
    who: str
    group: Group
    extra: bool

    @property
    def action(self) -> str:
        assert self.step
        site = self.step[0]
        frame = site.user or site.library
        return f"{site.cause} at {frame.place}" if frame else site.cause


def _sides(
    context: Context, split: _Split, alike: list[Group], majority: Group, rest: list[Group]
) -> list[_Side]:
    """The side to name comes first: not always the fewer, as one rank may skip what others do."""
    sides = [
        _Side(
            step, _who(context, groups), own, bool(step and own.runs[step[0]] > other.runs[step[0]])
        )
        for step, groups, own, other in (
            (split.ours, alike, split.group, majority),
            (split.theirs, rest, majority, split.group),
        )
    ]
    return sorted(
        sides, key=lambda s: (not s.step, not s.extra, s.step and s.step[0].cause in SYNC_CAUSES)
    )


def _finding(context: Context, split: _Split, sides: list[_Side], later: int) -> Finding:
    odd, rest = sides
    assert odd.step
    place, severity, diff = context.sites[odd.step[0]].place, Severity.ERROR, None
    if rest.step is None:
        what = f"went on ({odd.action}) after {rest.who} had finished."
        remaining = itertools.islice(_steps(odd.group), split.execution, None)
        if all(site.cause not in STEP_CAUSES for site, _ in remaining):
            severity, cure = Severity.INFO, "Harmless unless that work needs the other ranks."
        else:
            cure = "Give every rank the same number of steps: use a sampler with drop_last=True."
    elif rest.step[0] != odd.step[0]:
        what = f"did one thing ({odd.action}) and {rest.who} another ({rest.action})."
        cure = (
            "Use tensors in the same way on every rank: compute and read the value on all of them, "
            "or in xm.add_step_closure, and put only the printing or saving under the rank test."
        )
    else:
        what, severity = f"ran a different graph from {rest.who}.", Severity.WARNING
        cure = "Give every rank the same shapes and ops; pass what differs as a tensor."
        keys = rest.step[1] or "", odd.step[1] or ""
        changes = comparer(context).differ.changes(*keys)
        if changes and changes.found:
            first, diff = changes.found[0], describe(*keys, changes)
            place = first.place if first.place.user else place
            what += " Only a Python value differs." if split.is_harmless else f" {sentence(first)}"
        if split.is_harmless:
            severity, cure = Severity.INFO, "Harmless, but each rank compiles a graph of its own."
    message = f"At execution {split.execution + 1:,}, {odd.who} {what}"
    return context.finding(
        place,
        kind=Kind.RANK_DIVERGENCE,
        severity=severity,
        message=message if severity == Severity.INFO else f"{message} {_HANG}",
        advice=cure,
        evidence=(f"{plural(later, 'more group')} of ranks depart later.",) if later else (),
        graphs=tuple(side.step[1] for side in sides if side.step and side.step[1]),
        diff=diff,
    )


def could_show(context: Context) -> bool:
    return context.run.executions is not None and (
        bool(context.run.environment.command) or len(context.run.timelines) > 1
    )


FINDER = Finder(Kind.RANK_DIVERGENCE, find, could_show)
