"""The report as JSON, as docs/json.md and report.schema.json describe it.

Every key is spelled out here: a published key can never change, and a new field of the model is
not published by accident.
"""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from xlalog.model.device_time import Chip, DeviceLine, DeviceOp, DeviceTime
from xlalog.model.diagnosis import Cost, Cure, Edit, Root
from xlalog.model.diff import DiffNode, DiffOrigin, GraphDiff
from xlalog.model.finding import Finding
from xlalog.model.graph import Frame
from xlalog.model.memory import Allocation, Memory, MemoryLine, PeakMemory
from xlalog.model.metrics import Metric
from xlalog.model.numbers import Values
from xlalog.model.origin import LibraryLine, Origin
from xlalog.model.report import (
    EventBuckets,
    GraphProfile,
    Lane,
    RankGroup,
    Report,
    Site,
    SourceLine,
    Summary,
)
from xlalog.model.run import Environment, Notice
from xlalog.model.sharding import Parameter, Spmd, Traffic
from xlalog.model.step_time import Parts, Phase, RunTime, StepBar, StepTime, Straggler, TimedLine
from xlalog.model.version import REPORT_SCHEMA, VERSION

Object = dict[str, Any]
_UNITS = {"s": "seconds", "B": "bytes"}
_PLACE = "file line function source library_frame"


def render(report: Report) -> str:
    """Strict JSON in printable ASCII, ending in a newline."""
    return json.dumps(to_dict(report), indent=2, allow_nan=False) + "\n"


def to_dict(report: Report) -> Object:
    """The report as plain dicts, lists, strings, finite numbers and None."""
    document = {"schema_version": REPORT_SCHEMA, "xlalog_version": VERSION} | _object(
        report,
        "verdict headline summary findings sites fallback_ops metrics counters warnings inputs "
        "environment rank_groups profile complete checked time run_time device_time spmd values "
        "peak_memory",
        timeline=report.activity,
        series={series.name: series.points for series in report.series},
    )
    return {key: plain(value) for key, value in document.items()}


def plain(value: Any) -> Any:
    """Part of a report, without what strict parsers reject: NaN, infinities, lone surrogates."""
    if isinstance(value, str):
        return str(value) if value.isascii() else value.encode(errors="backslashreplace").decode()
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if value is None or isinstance(value, int):
        return value
    if type(value) in (list, tuple):
        return [plain(item) for item in value]
    members = value if isinstance(value, Mapping) else _OBJECTS[type(value)](value)
    return {plain(key): plain(item) for key, item in members.items()}


def _object(record: object, fields: str, /, **others: object) -> Object:
    """The `fields` under their own names, which are null if the record is None, and `others`."""
    return {name: record and getattr(record, name) for name in fields.split()} | others


def _pairs(pairs: Iterable[tuple[object, object]], first: str, second: str) -> list[Object]:
    return [{first: one, second: other} for one, other in pairs]


def _device_work(entry: DeviceOp | DeviceLine) -> Object:
    work = _object(entry.work, "seconds peak_share bound")
    return _object(entry.location, "file line") | _object(entry, "backward made_of") | work


def _values(values: Values) -> Object:
    points = {curve.name: _pairs(curve.points, "step", "value") for curve in values.curves}
    loss, norm = points.get("loss", []), points.get("gradient norm", [])
    return _object(values, "went_wrong", loss=loss, gradient_norm=norm)


_OBJECTS: dict[type, Callable[[Any], Object]] = {
    Frame: lambda it: _object(it, "function file line"),
    Notice: lambda it: _object(it, "code message"),
    Summary: lambda it: _object(
        it, "executions compilations graphs nodes ranks programs steps compile_seconds"
    ),
    # Host names, user names and homes are recorded only so that they can be redacted.
    Environment: lambda it: _object(
        it, "command cwd versions device variables ended exit_status signal"
    ),
    Metric: lambda it: _object(it, "samples total peak", unit=_UNITS.get(it.unit)),
    Values: _values,
    # Findings.
    Finding: lambda it: _object(
        it,
        f"kind reason severity {_PLACE} message advice evidence cost diff memory group is_symptom "
        "origin library_lines ops root cure frames",
        frames_cut=it.cut,
        excerpt=_pairs(it.excerpt, "line", "text"),
        graph_hashes=it.graphs,
    ),
    Cost: lambda it: _object(
        it, "per_step compile_seconds trend step_seconds", count=it.times, unit=it.unit or None
    ),
    Origin: lambda it: _object(
        it, "file line function source name", excerpt=_pairs(it.excerpt, "line", "text")
    ),
    LibraryLine: lambda it: plain(it.frame) | {"source": it.source, "class": it.owner},
    Root: lambda it: _object(it, "kind name", location=it.frame),
    Cure: lambda it: _object(it, "id keeps_results tried edit"),
    Edit: lambda it: _object(it, "file line text"),
    GraphDiff: lambda it: _object(it, "before after same changed added removed origins excerpt"),
    DiffOrigin: lambda it: _object(it, "reason location message"),
    DiffNode: lambda it: _object(it, "id op state before after location operands"),
    # What ran, and from where.
    Site: lambda it: _object(
        it,
        f"{_PLACE} cause executions compilations graphs compile_seconds frames",
        frames_cut=it.cut,
    ),
    RankGroup: lambda it: _object(it, "ranks", executions_per_rank=it.executions),
    EventBuckets: lambda it: _object(it, "total_lanes lanes", events_per_bucket=it.bucket),
    Lane: lambda it: _object(it, "site executions compilations", rank_group=it.group),
    GraphProfile: lambda it: _object(it, "lines", graph_hash=it.key),
    SourceLine: lambda it: _object(it, "location source nodes bytes", ops=dict(it.ops)),
    # Time.
    StepTime: lambda it: _object(
        it,
        "steps step_seconds device_seconds parts lines library_lines uploaded_bytes bars straggler",
    ),
    Parts: lambda it: _object(it, "input host upload compile device capture"),
    TimedLine: lambda it: plain(it.location) | _object(it, "seconds source"),
    StepBar: lambda it: _object(it, "steps parts", first_step=it.first),
    Straggler: lambda it: _object(it, "rank part seconds"),
    RunTime: lambda it: _object(it, "seconds phases noise"),
    Phase: lambda it: _object(it, "name seconds source") | _object(it.location, "file line"),
    DeviceTime: lambda it: _object(it, "seconds steps devices collective_seconds chip ops lines"),
    Chip: lambda it: _object(it, "name", peak_flops=it.flops, peak_bytes=it.bytes),
    DeviceOp: lambda it: _object(it, "name", collective=it.is_collective) | _device_work(it),
    DeviceLine: lambda it: _device_work(it) | _object(it, "source"),
    # Memory and sharding.
    Memory: lambda it: _object(
        it,
        "phase space allocations",
        needed_bytes=it.needed,
        available_bytes=it.available,
        breakdown=_pairs(it.breakdown, "name", "bytes"),
    ),
    Allocation: lambda it: _object(
        it, "shape label frames", bytes=it.size, unpadded_bytes=it.unpadded
    ),
    PeakMemory: lambda it: _object(
        it,
        "bytes estimated basis lines curve",
        graph_hash=it.graph,
        parts=_pairs(it.parts, "name", "bytes"),
    ),
    MemoryLine: lambda it: plain(it.location) | _object(it, "bytes backward library_frame source"),
    Spmd: lambda it: _object(
        it,
        "devices parameter_bytes sharded_bytes collective_bytes parameters",
        batch_sharded=it.is_batch_sharded,
        collectives=it.collectives or (),
    ),
    Traffic: lambda it: _object(it, "op bytes", count=it.times),
    Parameter: lambda it: _object(it, "name bytes splits"),
}
