"""Ranks that stop doing the same thing. With collectives on a TPU, that is a hang."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from xlalog.analysis.context import Context, Group, SiteKey
from xlalog.analysis.diff.describe import Differ, describe, sentence
from xlalog.analysis.stacks import Place
from xlalog.model.report import Finding, Kind
from xlalog.model.run import Cause
from xlalog.model.wording import rank_list

_HANG = "On a TPU, ranks that disagree wait for one another's collectives, and the job hangs."
_Step = tuple[SiteKey, str | None]


class _Split(NamedTuple):
    """The first execution at which a group departs from the majority. None is past its end."""

    index: int
    ours: _Step | None
    theirs: _Step | None
    group: Group


def _steps(group: Group) -> Iterator[_Step]:
    return ((site, event.graph) for site, event in group.walk() if event.executed)


def _split(group: Group, majority: Group) -> _Split | None:
    """Running another line matters more than running another graph, even if it comes later."""
    other_graph = None
    for index, (ours, theirs) in enumerate(itertools.zip_longest(_steps(group), _steps(majority))):
        if ours is None or theirs is None:
            return other_graph or _Split(index, ours, theirs, group)
        if ours[0] != theirs[0]:
            return _Split(index, ours, theirs, group)
        if ours[1] != theirs[1] and None not in (ours[1], theirs[1]):
            other_graph = other_graph or _Split(index, ours, theirs, group)
    return other_graph


def find(context: Context) -> Iterator[Finding]:
    jobs: dict[str, list[Group]] = defaultdict(list)
    for group in context.groups:
        if group.runs:
            jobs[group.timeline.job].append(group)
    for majority, *others in jobs.values():
        splits = [split for group in others if (split := _split(group, majority))]
        splits = [split for split in splits if not _is_cut_short(context, split, majority)]
        if splits:
            first = min(splits, key=lambda split: split.index)
            alike = [split.group for split in splits if split.index == first.index]
            yield _finding(context, first, alike, majority, len(splits) - len(alike))


def _is_cut_short(context: Context, split: _Split, majority: Group) -> bool:
    """Logs of a job that was stopped, and excerpts of a log, start and end at different points."""
    if split.ours and split.theirs:
        return split.index == 0 and not (
            split.group.timeline.complete or majority.timeline.complete
        )
    stopped = context.run.crashes or context.run.environment.ended not in (None, "exit")
    shorter = majority if split.ours else split.group
    return bool(stopped) or not shorter.timeline.complete


def _who(ranks: list[str]) -> str:
    return f"rank {ranks[0]}" if len(ranks) == 1 else f"ranks {rank_list(ranks)}"


def _action(step: _Step | None) -> str:
    if step is None:
        return "has finished"
    site = step[0]
    frame = site.user or site.library
    return f"{site.cause}{f' at {frame.place}' if frame else ''}"


def _finding(
    context: Context, split: _Split, alike: list[Group], majority: Group, later: int
) -> Finding:
    sides = [
        (split.ours, [rank for group in alike for rank in group.ranks], split.group, majority),
        (split.theirs, majority.ranks, majority, split.group),
    ]

    def oddness(side: tuple[_Step | None, list[str], Group, Group]) -> tuple[object, ...]:
        step, _, own, other = side
        if step is None:
            return (-1,)
        return 0, own.runs[step[0]] > other.runs[step[0]], step[0].cause not in Cause.SYNCS

    (step, ranks, own, _), (other_step, other_ranks, _, _) = sorted(
        sides, key=oddness, reverse=True
    )
    assert step is not None
    place = context.sites[step[0]].place
    at = f"At execution {split.index + 1:,}"
    fields: dict[str, object] = {"severity": "error"}
    if other_step is None:
        rest = itertools.islice(_steps(own), split.index, None)
        if all(site.cause not in Cause.STEPS for site, _ in rest):
            fields["severity"] = "info"
        message = f"{at}, {_who(ranks)} went on with {_action(step)} after {_who(other_ranks)} had finished."
        cure = "Give every rank the same number of steps: a DistributedSampler with drop_last=True."
    elif other_step[0] != step[0]:
        message = f"{at}, {_who(ranks)} ran {_action(step)} while {_who(other_ranks)} ran {_action(other_step)}."
        cure = (
            "Use tensors in the same way on every rank: compute and read the value on all of them, "
            "or in xm.add_step_closure, and put only the printing or saving under the rank test."
        )
    else:
        message = f"{at}, {_who(ranks)} ran a different graph from {_who(other_ranks)}."
        place, detail = _difference(context, other_step[1] or "", step[1] or "", fields) or (
            place,
            "",
        )
        message += detail
        fields["severity"] = "warning"
        cure = (
            "Give every rank the same shapes and ops; pass what differs between them as a tensor."
        )
    evidence = [f"{later:,} more groups of ranks depart later."] if later else []
    harmless = fields["severity"] == "info"
    return context.finding(
        place,
        kind=Kind.RANK_DIVERGENCE,
        message=message if harmless else f"{message} {_HANG}",
        advice="Harmless unless that work needs the other ranks." if harmless else cure,
        evidence=tuple(evidence),
        graphs=tuple(one[1] for one in (step, other_step) if one and one[1]),
        **fields,
    )


def _difference(
    context: Context, before: str, after: str, fields: dict[str, object]
) -> tuple[Place, str] | None:
    changes = Differ(context.graphs, context.stacks).changes(before, after)
    if not changes or not changes.found:
        return None
    fields["diff"] = describe(before, after, changes)
    change = changes.found[0]
    return (change.place, f" {sentence(change)}") if change.place.user else None
