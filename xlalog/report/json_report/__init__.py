"""The report as JSON, as docs/json.md and report.schema.json describe it.

Keys are spelled out here rather than taken from the model's field names: a published key can never
change, and a field may be renamed at any time.
"""

from __future__ import annotations

import json
import math
from typing import Any

from xlalog.model.metrics import Metric
from xlalog.model.report import Activity, GraphProfile, Report, Site, Summary
from xlalog.model.run import Environment
from xlalog.model.version import REPORT_SCHEMA, VERSION
from xlalog.report.json_report.device_time import device_time_json
from xlalog.report.json_report.findings import finding_json
from xlalog.report.json_report.memory import peak_memory_json
from xlalog.report.json_report.numbers import values_json
from xlalog.report.json_report.places import Object, frame_json, frames_json, place_json
from xlalog.report.json_report.spmd import spmd_json
from xlalog.report.json_report.time import run_time_json, time_json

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
        "findings": [finding_json(finding) for finding in report.findings],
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
        "time": time_json(report.time) if report.time else None,
        "run_time": report.run_time and run_time_json(report.run_time),
        "device_time": report.device_time and device_time_json(report.device_time),
        "spmd": report.spmd and spmd_json(report.spmd),
        "values": report.values and values_json(report.values),
        "peak_memory": peak_memory_json(report.peak_memory) if report.peak_memory else None,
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
        "programs": summary.programs,
        "steps": summary.steps,
        "compile_seconds": summary.compile_seconds,
    }


def _site(site: Site) -> Object:
    return {
        **place_json(site),
        "cause": site.cause,
        "executions": site.executions,
        "compilations": site.compilations,
        "graphs": site.graphs,
        "compile_seconds": site.compile_seconds,
        "frames": frames_json(site.frames),
        "frames_cut": site.cut,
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
                "location": frame_json(line.location),
                "source": line.source,
                "nodes": line.nodes,
                "bytes": line.bytes,
                "ops": dict(line.ops),
            }
            for line in profile.lines
        ],
    }
