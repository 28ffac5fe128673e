"""Puts findings in the order in which to fix them, and numbers their groups."""

import dataclasses
from collections import defaultdict

from xlalog.analysis.finder import finders
from xlalog.model.finding import Finding
from xlalog.model.terms import Kind, Severity

_SEVERITIES: list[str] = list(Severity)
_KINDS: dict[str, int] = {kind: at for at, kind in enumerate(Kind)}


def ranked(findings: list[Finding]) -> list[Finding]:
    """Group by group, costliest first, each led by its cause. Group 0 stands for one of its own."""
    groups: dict[object, list[Finding]] = defaultdict(list)
    for finding in findings:
        groups[finding.group or (id(finding),)].append(finding)
    for group in groups.values():
        group.sort(key=lambda one: (not one.is_problem, one.is_symptom, _precedence([one])))
    return [
        dataclasses.replace(finding, group=number, is_symptom=at > 0)
        for number, group in enumerate(sorted(groups.values(), key=_precedence), 1)
        for at, finding in enumerate(group)
    ]


def _precedence(group: list[Finding]) -> tuple[float, ...]:
    """Measured seconds decide. The finders' rough weights only order what was not measured."""
    return (
        min(_SEVERITIES.index(one.severity) for one in group),
        not any(finders()[one.kind].ends_job for one in group),
        -sum(one.cost.step_seconds or 0 for one in group),
        -sum(map(_rough_seconds, group)),
        _KINDS.get(group[0].kind, len(_KINDS)),
    )


def _rough_seconds(finding: Finding) -> float:
    guess = (finding.cost.times or 1) * finders()[finding.kind].unit_seconds
    return max(guess, finding.cost.compile_seconds or 0)
