"""The report as JSON, as docs/json.md and report.schema.json describe it.

Keys are spelled out here rather than taken from the model's field names: a published key can never
change, and a field may be renamed at any time.
"""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from typing import Any

from xlalog.model.diff import DiffNode, GraphDiff
from xlalog.model.finding import Finding
from xlalog.model.graph import Frame, Stack
from xlalog.model.memory import Memory, PeakMemory
from xlalog.model.metrics import Metric
from xlalog.model.origin import Origin
from xlalog.model.report import Activity, GraphProfile, Report, Site, Summary
from xlalog.model.run import Environment
from xlalog.model.step_time import Parts, StepTime
from xlalog.model.version import REPORT_SCHEMA, VERSION

Object = dict[str, Any]

_UNITS = {"s": "seconds", "B": "bytes"}


def render(report: Report) -> str:
    """Strict JSON in printable ASCII, ending in a newline."""
    return json.dumps(to_dict(report), indent=2, allow_nan=False) + "\n"


def to_dict(report: Report) -> Object:
    """The report as plain dicts, lists, strings, finite numbers and None."""
    document = {
        "schema_version": REPORT_SCHEMA,
        "xlalog_version": VERSION,
        "verdict": report.verdict,
        "headline": report.headline,
        "summary": _summary(report.summary),
        "findings": [_finding(finding) for finding in report.findings],
        "sites": [_site(site) for site in report.sites],
        "fallback_ops": report.fallback_ops,
        "metrics": {name: _metric(metric) for name, metric in report.metrics.items()},
        "counters": dict(report.counters),
        "warnings": [{"code": note.code, "message": note.message} for note in report.warnings],
        "inputs": report.inputs,
        "environment": _environment(report.environment),
        "rank_groups": [
            {"ranks": group.ranks, "executions_per_rank": group.executions}
            for group in report.rank_groups
        ],
        "timeline": _timeline(report.activity),
        "series": {series.name: series.points for series in report.series},
        "profile": _profile(report.profile) if report.profile else None,
        "complete": report.complete,
        "checked": report.checked,
        "time": _time(report.time) if report.time else None,
        "peak_memory": _peak_memory(report.peak_memory) if report.peak_memory else None,
    }
    return {key: _strict(value) for key, value in document.items()}


def _strict(value: Any) -> Any:
    """The value without what strict parsers reject: NaN, infinities and lone surrogates."""
    if isinstance(value, str):
        return str(value) if value.isascii() else value.encode(errors="backslashreplace").decode()
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, dict):
        return {_strict(key): _strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(item) for item in value]
    return value


def _summary(summary: Summary) -> Object:
    return {
        "executions": summary.executions,
        "compilations": summary.compilations,
        "graphs": summary.graphs,
        "nodes": summary.nodes,
        "ranks": summary.ranks,
        "steps": summary.steps,
        "compile_seconds": summary.compile_seconds,
    }


def _located(frame: Frame) -> Object:
    return {"function": frame.function, "file": frame.file, "line": frame.line}


def _frame(frame: Frame | None) -> Object | None:
    return _located(frame) if frame else None


def _frames(frames: Stack) -> list[Object | None]:
    return [_frame(frame) for frame in frames]


def _place(item: Finding | Site) -> Object:
    return {
        "file": item.file,
        "line": item.line,
        "function": item.function,
        "source": item.source,
        "library_frame": _frame(item.library_frame),
    }


def _site(site: Site) -> Object:
    return {
        **_place(site),
        "cause": site.cause,
        "executions": site.executions,
        "compilations": site.compilations,
        "graphs": site.graphs,
        "compile_seconds": site.compile_seconds,
        "frames": _frames(site.frames),
        "frames_cut": site.cut,
    }


def _finding(finding: Finding) -> Object:
    cost = finding.cost
    return {
        "kind": finding.kind,
        "reason": finding.reason,
        "severity": finding.severity,
        **_place(finding),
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
        "frames": _frames(finding.frames),
        "frames_cut": finding.cut,
        "graph_hashes": finding.graphs,
        "diff": _diff(finding.diff) if finding.diff else None,
        "memory": _memory(finding.memory) if finding.memory else None,
        "group": finding.group,
        "is_symptom": finding.is_symptom,
        "origin": _origin(finding.origin) if finding.origin else None,
        "library_lines": [
            {**_located(line.frame), "source": line.source, "class": line.owner}
            for line in finding.library_lines
        ],
        "ops": finding.ops,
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


def _parts(parts: Parts) -> Object:
    return {
        "input": parts.input,
        "host": parts.host,
        "upload": parts.upload,
        "compile": parts.compile,
        "device": parts.device,
        "capture": parts.capture,
    }


def _time(time: StepTime) -> Object:
    slow = time.straggler
    return {
        "steps": time.steps,
        "step_seconds": time.step_seconds,
        "device_seconds": time.device_seconds,
        "parts": _parts(time.parts),
        "lines": [
            {**_located(line.location), "seconds": line.seconds, "source": line.source}
            for line in time.lines
        ],
        "bars": [
            {"first_step": bar.first, "steps": bar.steps, "parts": _parts(bar.parts)}
            for bar in time.bars
        ],
        "straggler": slow and {"rank": slow.rank, "part": slow.part, "seconds": slow.seconds},
    }


def _peak_memory(peak: PeakMemory) -> Object:
    return {
        "graph_hash": peak.graph,
        "bytes": peak.bytes,
        "estimated": peak.estimated,
        "lines": [
            {
                **_located(line.location),
                "bytes": line.bytes,
                "backward": line.backward,
                "library_frame": _frame(line.library_frame),
                "source": line.source,
            }
            for line in peak.lines
        ],
        "parts": [{"name": name, "bytes": size} for name, size in peak.parts],
        "curve": peak.curve,
    }


def _diff(diff: GraphDiff) -> Object:
    return {
        "before": diff.before,
        "after": diff.after,
        "same": diff.same,
        "changed": diff.changed,
        "added": diff.added,
        "removed": diff.removed,
        "origins": [
            {"reason": start.reason, "location": _frame(start.location), "message": start.message}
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
        "location": _frame(node.location),
        "operands": node.operands,
    }


def _memory(memory: Memory) -> Object:
    return {
        "phase": memory.phase,
        "space": memory.space,
        "needed_bytes": memory.needed,
        "available_bytes": memory.available,
        "breakdown": [{"name": name, "bytes": size} for name, size in memory.breakdown],
        "allocations": [
            {
                "bytes": allocation.size,
                "unpadded_bytes": allocation.unpadded,
                "shape": allocation.shape,
                "label": allocation.label,
                "frames": _frames(allocation.frames),
            }
            for allocation in memory.allocations
        ],
    }


def _metric(metric: Metric) -> Object:
    return {
        "samples": metric.samples,
        "total": metric.total,
        "unit": _UNITS.get(metric.unit),
        "peak": metric.peak,
    }


def _environment(environment: Environment) -> Object:
    # Host names, user names and homes are recorded only so that they can be redacted.
    return {
        "command": environment.command,
        "cwd": environment.cwd,
        "versions": dict(environment.versions),
        "device": environment.device,
        "variables": dict(environment.variables),
        "ended": environment.ended,
        "exit_status": environment.exit_status,
        "signal": environment.signal,
    }


def _timeline(activity: Activity) -> Object:
    return {
        "events_per_bucket": activity.bucket,
        "total_lanes": activity.total_lanes,
        "lanes": [
            {
                "site": lane.site,
                "rank_group": lane.group,
                "executions": lane.executions,
                "compilations": lane.compilations,
            }
            for lane in activity.lanes
        ],
    }


def _profile(profile: GraphProfile) -> Object:
    return {
        "graph_hash": profile.key,
        "lines": [
            {
                "location": _frame(line.location),
                "source": line.source,
                "nodes": line.nodes,
                "bytes": line.bytes,
                "ops": dict(line.ops),
            }
            for line in profile.lines
        ],
    }
