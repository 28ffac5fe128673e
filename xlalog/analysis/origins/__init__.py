"""Gives each finding the library lines behind it, the line that the user can change, and a cure."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from xlalog.analysis.advice import libraries
from xlalog.analysis.code import paths
from xlalog.analysis.context import Context
from xlalog.analysis.origins.explainer import Explainer
from xlalog.model.code import Code
from xlalog.model.finding import Finding
from xlalog.model.graph import Frame


def explain(context: Context, findings: Sequence[Finding]) -> list[Finding]:
    """What a finder has set already is kept: its advice, its origin and its library lines."""
    return [_explained(context, finding, findings) for finding in findings]


def cited_versions(context: Context, findings: Sequence[Finding]) -> dict[str, str]:
    """The version of each package whose code lies beneath a finding's line."""
    stacks = context.stacks
    frames = (frame for finding in findings for frame in stacks.library_frames(finding.frames))
    cited = {stacks.short(frame).file.partition("/")[0] for frame in frames}
    known = {name: v for code in context.run.facts(Code) for name, v in code.versions.items()}
    return {name: known[name] for name in sorted(cited & known.keys())}


def _explained(context: Context, finding: Finding, findings: Sequence[Finding]) -> Finding:
    related = [
        other
        for other in findings
        if other is not finding and finding.group and other.group == finding.group
    ]
    found = Explainer(context, finding, related).explanation()
    frame, lines = found.quote or (finding.library_frame, ())
    if finding.library_frame and finding.origin:
        frame = finding.library_frame
        lines = tuple(line for line in lines if line.frame == frame)
    return dataclasses.replace(
        finding,
        advice=finding.advice or found.advice,
        origin=finding.origin or found.origin,
        library_frame=frame,
        library_lines=finding.library_lines or tuple(line for line in lines if line.source),
        evidence=(*finding.evidence, *_unclear_owner(context, finding)),
    )


def _unclear_owner(context: Context, finding: Finding) -> list[str]:
    frame = finding.library_frame
    if not frame or context.stacks.has_seen(frame) or not paths.is_common_name(frame.file):
        return []
    caller = Frame("", finding.file, finding.line or 0).place if finding.file else None
    return [libraries.unclear_owner(frame.place, caller)]
