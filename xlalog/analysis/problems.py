"""From observations to ranked problems: one for each root, with each compilation charged once."""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Sequence

from xlalog.analysis.context import Context
from xlalog.analysis.finder import finders
from xlalog.analysis.repeats.counters import estimated_seconds
from xlalog.analysis.repeats.repeat import families
from xlalog.analysis.repeats.variation import Variation
from xlalog.analysis.roots import diagnose
from xlalog.analysis.roots.links import Seen, links
from xlalog.analysis.time.charging import charge
from xlalog.analysis.wording import worded
from xlalog.model.diagnosis import Cost, Diagnosis, RootKind
from xlalog.model.finding import Finding
from xlalog.model.terms import Kind, Reason, Severity

_SEVERITIES: list[str] = list(Severity)
_KINDS: dict[str, int] = {kind: at for at, kind in enumerate(Kind)}
# Who leads a problem, after any other kind: what ends the job, then what the user can act on.
_LEADS: list[str] = [
    Kind.CRASH,
    Kind.OUT_OF_MEMORY,
    Kind.GRAPH_BREAK,
    Kind.RECOMPILE,
    Kind.RANK_DIVERGENCE,
    Kind.CPU_FALLBACK,
    Kind.HOST_SYNC,
    Kind.SLOW_COMPILE,
]


def findings(context: Context) -> list[Finding]:
    """Problem by problem, costliest first. Each is led by its cause, whose root the rest take."""
    everything = [one for finder in finders().values() for one in finder.find(context)]
    diagnoses = {one: diagnose(context, one, finders()[one.kind].rules) for one in everything}
    groups = grouped(context, diagnoses)
    costs = ledger(context, everything, groups)
    found = []
    for number, group in enumerate(groups):
        for seen in (one for one in group if one in costs):
            charged, why = dataclasses.replace(seen, cost=costs[seen]), diagnoses[seen]
            finding = worded(context, charged, why, finders()[seen.kind].word(charged, why))
            found.append(dataclasses.replace(finding, group=number, root=diagnoses[group[0]].root))
    return ranked(charge(context, found), context.steps)


def grouped(context: Context, diagnoses: dict[Seen, Diagnosis]) -> list[list[Seen]]:
    """Those that have equal roots, or of which one leads to another. A cause comes first."""
    rooted = (
        (why.root, seen)
        for seen, why in diagnoses.items()
        # Two things that are wrong at no known line are not known to be one.
        if why.root and (why.root.frame or why.root.kind != RootKind.LINE)
    )
    heads = families([*rooted, *links(context, list(diagnoses))])
    groups: dict[object, list[Seen]] = defaultdict(list)
    for seen in diagnoses:
        groups[heads.get(seen, seen)].append(seen)
    for group in groups.values():
        if any(one.kind == Kind.GRAPH_BREAK for one in group):
            # Such a read runs no lazy graph, but it is not harmless: it splits Dynamo's.
            group[:] = [one for one in group if one.is_problem or one.kind != Kind.HOST_SYNC]
    return [sorted(group, key=_lead) for group in groups.values()]


def _lead(seen: Seen) -> tuple[object, ...]:
    return (
        not seen.is_problem,
        isinstance(seen.facts, Variation) and seen.facts.repeat.leader is not None,
        _LEADS.index(seen.kind) if seen.kind in _LEADS else -1,
        seen.reason != Reason.GUARD,
        -(seen.cost.times or 0),
    )


def ledger(
    context: Context, everything: Sequence[Seen], groups: Sequence[Sequence[Seen]]
) -> dict[Seen, Cost]:
    """Charges each compilation to the first that claims it. A note with none left is dropped.

    Problems come first, and of those a missed guard, which also takes those that follow from it.
    """
    claims = {one: dict.fromkeys(one.compiled) for one in everything}
    for group in groups:
        for guard in [one for one in group if one.reason == Reason.GUARD][:1]:
            followers = (one for one in group if isinstance(one.facts, Variation))
            claims[guard] |= dict.fromkeys(key for one in followers for key in one.compiled)
    charged: set[str] = set()
    costs = {}
    for seen in sorted(
        everything, key=lambda one: (not one.is_problem, one.reason != Reason.GUARD)
    ):
        own = [key for key in claims[seen] if key not in charged]
        charged.update(own)
        if not claims[seen]:
            costs[seen] = seen.cost
        elif own or seen.is_problem or seen.reason == Reason.GUARD:
            costs[seen] = _cost(context, seen, own)
    return costs


def _cost(context: Context, seen: Seen, own: list[str]) -> Cost:
    cost = seen.cost
    seconds = context.compile_seconds(own) or estimated_seconds(context, len(own)) or 0
    if seen.reason == Reason.GUARD:  # It counts Dynamo's compilations, and the seconds of both.
        return cost._replace(compile_seconds=seconds + (cost.compile_seconds or 0) or None)
    times = (cost.times or 0) - len(seen.compiled) + len(own)
    per_step = (cost.per_step and context.per_step(times)) or None
    return cost._replace(times=times, per_step=per_step, compile_seconds=seconds or None)


def ranked(found: Sequence[Finding], steps: int | None) -> list[Finding]:
    """Numbers the groups from 1, costliest first. Each keeps its order, and its first leads it."""
    groups: dict[int, list[Finding]] = defaultdict(list)
    for finding in found:
        groups[finding.group].append(finding)

    def precedence(group: list[Finding]) -> tuple[float, ...]:
        # Measured seconds decide. The finders' rough weights only order what was not measured.
        return (
            min(_SEVERITIES.index(one.severity) for one in group),
            not any(finders()[one.kind].ends_job for one in group),
            -sum(_seconds(one.cost, steps) for one in group),
            -sum((one.cost.times or 1) * finders()[one.kind].unit_seconds for one in group),
            _KINDS.get(group[0].kind, len(_KINDS)),
        )

    return [
        dataclasses.replace(finding, group=number, is_symptom=at > 0)
        for number, group in enumerate(sorted(groups.values(), key=precedence), 1)
        for at, finding in enumerate(group)
    ]


def _seconds(cost: Cost, steps: int | None) -> float:
    """Over the whole run. Dynamo's compiling, or another process's, is no part of the mean step."""
    return max((cost.step_seconds or 0) * (steps or 1), cost.compile_seconds or 0)
