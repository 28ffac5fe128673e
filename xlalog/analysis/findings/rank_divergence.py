"""Ranks that stop doing the same thing. With collectives on a TPU, that is a hang."""

from __future__ import annotations

import functools
import itertools
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from xlalog.analysis.context import Context, Group, SiteKey
from xlalog.analysis.diff.describe import Differ, describe, sentence
from xlalog.analysis.finder import Finder
from xlalog.model.finding import Finding
from xlalog.model.terms import STEP_CAUSES, SYNC_CAUSES, Kind
from xlalog.model.wording import plural, rank_list

_HANG = "On a TPU, ranks that disagree wait for one another's collectives, and the job hangs."
_COMPARISONS = 8
_Step = tuple[SiteKey, str | None]


class _Split(NamedTuple):
    """The first execution at which a group departs from the majority. None is past its end."""

    execution: int
    ours: _Step | None
    theirs: _Step | None
    group: Group
    is_harmless: bool = False


class _Judge:
    """Tells graphs that differ only in a value, such as the rank's own number.

    Past a few comparisons, the rest are taken to be as those were.
    """

    def __init__(self, context: Context) -> None:
        self.changes = functools.cache(Differ(context.graphs, context.stacks).changes)
        self._verdicts: dict[tuple[str, str], bool] = {}

    def is_harmless(self, theirs: str, ours: str) -> bool:
        if (theirs, ours) not in self._verdicts:
            if len(self._verdicts) >= _COMPARISONS:
                return all(self._verdicts.values())
            changes = self.changes(theirs, ours)
            self._verdicts[theirs, ours] = bool(changes and changes.only_values_differ)
        return self._verdicts[theirs, ours]


def _steps(group: Group) -> Iterator[_Step]:
    return ((site, event.graph) for site, event in group.walk() if event.executed)


def _split(group: Group, majority: Group, judge: _Judge) -> _Split | None:
    """Running another line matters more than running another graph, even if it comes later."""
    other_graph = other_value = None
    for index, (ours, theirs) in enumerate(itertools.zip_longest(_steps(group), _steps(majority))):
        if ours is None or theirs is None:
            return other_graph or _Split(index, ours, theirs, group)
        if ours[0] != theirs[0]:
            return _Split(index, ours, theirs, group)
        if ours[1] and theirs[1] and ours[1] != theirs[1] and not other_graph:
            if judge.is_harmless(theirs[1], ours[1]):
                other_value = other_value or _Split(index, ours, theirs, group, is_harmless=True)
            else:
                other_graph = _Split(index, ours, theirs, group)
    return other_graph or other_value


def find(context: Context) -> Iterator[Finding]:
    jobs: dict[str, list[Group]] = defaultdict(list)
    for group in context.groups:
        if group.runs:
            jobs[group.timeline.job].append(group)
    judge = _Judge(context)
    for majority, *others in jobs.values():
        splits = [split for group in others if (split := _split(group, majority, judge))]
        splits = [split for split in splits if not _is_cut_short(context, split, majority)]
        if splits := [split for split in splits if not split.is_harmless] or splits:
            first = min(splits, key=lambda split: split.execution)
            alike = [split.group for split in splits if split.execution == first.execution]
            sides = _sides(first, alike, majority)
            yield _finding(context, judge, first, sides, len(splits) - len(alike))


def _is_cut_short(context: Context, split: _Split, majority: Group) -> bool:
    """Logs of a job that was stopped, and excerpts of a log, start and end at different points."""
    if split.ours and split.theirs:
        return split.execution == 0 and not (
            split.group.timeline.complete or majority.timeline.complete
        )
    stopped = context.run.crashes or context.run.environment.ended not in (None, "exit")
    shorter = majority if split.ours else split.group
    return bool(stopped) or not shorter.timeline.complete


def _who(ranks: list[str]) -> str:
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


def _sides(split: _Split, alike: list[Group], majority: Group) -> list[_Side]:
    """The side to name comes first: not always the fewer, as one rank may skip what others do."""
    ranks = [rank for group in alike for rank in group.ranks]
    sides = [
        _Side(step, _who(names), own, bool(step and own.runs[step[0]] > other.runs[step[0]]))
        for step, names, own, other in (
            (split.ours, ranks, split.group, majority),
            (split.theirs, majority.ranks, majority, split.group),
        )
    ]
    return sorted(
        sides, key=lambda s: (not s.step, not s.extra, s.step and s.step[0].cause in SYNC_CAUSES)
    )


def _finding(
    context: Context, judge: _Judge, split: _Split, sides: list[_Side], later: int
) -> Finding:
    odd, rest = sides
    assert odd.step
    place, severity, diff = context.sites[odd.step[0]].place, "error", None
    if rest.step is None:
        what = f"went on ({odd.action}) after {rest.who} had finished."
        remaining = itertools.islice(_steps(odd.group), split.execution, None)
        if all(site.cause not in STEP_CAUSES for site, _ in remaining):
            severity, cure = "info", "Harmless unless that work needs the other ranks."
        else:
            cure = "Give every rank the same number of steps: use a sampler with drop_last=True."
    elif rest.step[0] != odd.step[0]:
        what = f"did one thing ({odd.action}) and {rest.who} another ({rest.action})."
        cure = (
            "Use tensors in the same way on every rank: compute and read the value on all of them, "
            "or in xm.add_step_closure, and put only the printing or saving under the rank test."
        )
    else:
        what, severity = f"ran a different graph from {rest.who}.", "warning"
        cure = "Give every rank the same shapes and ops; pass what differs as a tensor."
        keys = rest.step[1] or "", odd.step[1] or ""
        changes = judge.changes(*keys)
        if changes and changes.found:
            first, diff = changes.found[0], describe(*keys, changes)
            place = first.place if first.place.user else place
            what += " Only a Python value differs." if split.is_harmless else f" {sentence(first)}"
        if split.is_harmless:
            severity, cure = "info", "Harmless, but each rank compiles a graph of its own."
    message = f"At execution {split.execution + 1:,}, {odd.who} {what}"
    return context.finding(
        place,
        kind=Kind.RANK_DIVERGENCE,
        severity=severity,
        message=message if severity == "info" else f"{message} {_HANG}",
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
