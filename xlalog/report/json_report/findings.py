"""A finding as JSON."""

from __future__ import annotations

from collections.abc import Sequence

from xlalog.model.diagnosis import Cure, Root
from xlalog.model.diff import DiffNode, GraphDiff
from xlalog.model.finding import Finding
from xlalog.model.origin import Origin
from xlalog.report.json_report.memory import memory_json
from xlalog.report.json_report.places import Object, frame_json, frames_json, located, place_json


def finding_json(finding: Finding) -> Object:
    cost = finding.cost
    return {
        "kind": finding.kind,
        "reason": finding.reason,
        "severity": finding.severity,
        **place_json(finding),
        "message": finding.message,
        "advice": finding.advice,
        "evidence": finding.evidence,
        "cost": {
            "count": cost.times,
            "unit": cost.unit or None,
            "per_step": cost.per_step,
            "compile_seconds": cost.compile_seconds,
            "trend": cost.trend,
            "step_seconds": cost.step_seconds,
        },
        "excerpt": _excerpt(finding.excerpt),
        "frames": frames_json(finding.frames),
        "frames_cut": finding.cut,
        "graph_hashes": finding.graphs,
        "diff": _diff(finding.diff) if finding.diff else None,
        "memory": memory_json(finding.memory) if finding.memory else None,
        "group": finding.group,
        "is_symptom": finding.is_symptom,
        "origin": _origin(finding.origin) if finding.origin else None,
        "library_lines": [
            {**located(line.frame), "source": line.source, "class": line.owner}
            for line in finding.library_lines
        ],
        "ops": finding.ops,
        "root": _root(finding.root) if finding.root else None,
        "cure": _cure(finding.cure) if finding.cure else None,
    }


def _root(root: Root) -> Object:
    return {"kind": root.kind, "name": root.name, "location": frame_json(root.frame)}


def _cure(cure: Cure) -> Object:
    edit = cure.edit
    return {
        "id": cure.id,
        "keeps_results": cure.keeps_results,
        "tried": cure.tried,
        "edit": edit and {"file": edit.file, "line": edit.line, "text": edit.text},
    }


def _origin(origin: Origin) -> Object:
    return {
        "file": origin.file,
        "line": origin.line,
        "function": origin.function,
        "source": origin.source,
        "name": origin.name,
        "excerpt": _excerpt(origin.excerpt),
    }


def _excerpt(lines: Sequence[tuple[int, str]]) -> list[Object]:
    return [{"line": line, "text": text} for line, text in lines]


def _diff(diff: GraphDiff) -> Object:
    return {
        "before": diff.before,
        "after": diff.after,
        "same": diff.same,
        "changed": diff.changed,
        "added": diff.added,
        "removed": diff.removed,
        "origins": [
            {
                "reason": start.reason,
                "location": frame_json(start.location),
                "message": start.message,
            }
            for start in diff.origins
        ],
        "excerpt": [_diff_node(node) for node in diff.excerpt],
    }


def _diff_node(node: DiffNode) -> Object:
    return {
        "id": node.id,
        "op": node.op,
        "state": node.state,
        "before": node.before,
        "after": node.after,
        "location": frame_json(node.location),
        "operands": node.operands,
    }
