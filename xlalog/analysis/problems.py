"""From observations to ranked problems: one for each root."""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Sequence

from xlalog.analysis.context import Context
from xlalog.analysis.finder import finders
from xlalog.analysis.ledger import charge
from xlalog.analysis.repeats.repeat import families
from xlalog.analysis.repeats.variation import Variation
from xlalog.analysis.roots import diagnose
from xlalog.analysis.roots.shared import shared_roots
from xlalog.analysis.wording import worded
from xlalog.model.diagnosis import Cost, Diagnosis, RootKind, Seen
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
    kept = {one for group in groups for one in group}
    costs = charge(context, [one for one in everything if one in kept], groups)
    found = []
    for number, group in enumerate(groups):
        for seen in (one for one in group if one in costs):
            charged, why = dataclasses.replace(seen, cost=costs[seen]), diagnoses[seen]
            finding = worded(context, charged, why, finders()[seen.kind].word(charged, why))
            found.append(dataclasses.replace(finding, group=number, root=diagnoses[group[0]].root))
    return ranked(found, context.steps)


def grouped(context: Context, diagnoses: dict[Seen, Diagnosis]) -> list[list[Seen]]:
    """Those that have a root in common. A cause comes first."""
    rooted = (
        (why.root, seen)
        for seen, why in diagnoses.items()
        # Two things that are wrong at no known line are not known to be one.
        if why.root and (why.root.frame or why.root.kind != RootKind.LINE)
    )
    heads = families([*rooted, *shared_roots(context, list(diagnoses))])
    groups: dict[object, list[Seen]] = defaultdict(list)
    for seen in diagnoses:
        groups[heads.get(seen, seen)].append(seen)
    for group in groups.values():
        if any(one.kind == Kind.GRAPH_BREAK or one.reason == Reason.GROWTH for one in group):
            # A note would call the read harmless, but it splits Dynamo's graph or replays the job.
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
