"""Nodes, events, sites, metrics and device time as rows, for DataFrames and CSV."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator

from xlalog.model.graph import Frame, Operand, Shape, Stack
from xlalog.model.report import Report
from xlalog.model.run import Run

Row = tuple[object, ...]

NODE_COLUMNS = (
    *("graph", "id", "op", "shape", "dtype", "bytes", "operands", "attributes", "scope"),
    *("function", "file", "line", "root"),
)
EVENT_COLUMNS = (
    *("rank", "index", "graph", "cause", "executed", "compiled", "function", "file", "line"),
)
SITE_COLUMNS = (
    *("function", "file", "line", "library_file", "library_line", "cause", "executions"),
    *("compilations", "graphs", "compile_seconds"),
)
METRIC_COLUMNS = ("name", "kind", "samples", "total", "unit")
DEVICE_COLUMNS = (
    *("op", "made_of", "function", "file", "line", "backward", "collective", "seconds"),
    *("peak_share", "bound"),
)

_NOWHERE = (None, None, None)


def node_rows(run: Run) -> Iterator[Row]:
    """Every node of every distinct graph. One graph is held at a time."""

    @functools.lru_cache(maxsize=100_000)
    def of_shape(shape: Shape) -> Row:
        return str(shape), shape.dtype, shape.bytes

    @functools.lru_cache(maxsize=100_000)
    def of_operands(operands: tuple[Operand, ...]) -> str:
        return ", ".join(map(str, operands))

    for key, record in run.graphs.items():
        body = record.body or record.detail
        for index, op, shape, operands, attributes, scope, frames, root in (
            body.parse().nodes if body else ()
        ):
            yield (
                key,
                index,
                op,
                *of_shape(shape),
                of_operands(operands),
                ", ".join(map("=".join, attributes)) if attributes else "",
                scope,
                *(frames[0] if frames else _NOWHERE),
                root,
            )


def event_rows(run: Run, user_frame: Callable[[Stack], Frame | None]) -> Iterator[Row]:
    """Every execution and compilation, in each rank's order."""
    for timeline in run.timelines:
        kinds = [
            (e.graph, e.cause, e.executed, e.compiled, *(user_frame(e.frames) or _NOWHERE))
            for e in timeline.kinds
        ]
        for index, kind in enumerate(timeline.order):
            yield (timeline.rank, index, *kinds[kind])


def site_rows(report: Report) -> Iterator[Row]:
    for site in report.sites:
        library = site.library_frame[1:] if site.library_frame else (None, None)
        counts = site.executions, site.compilations, site.graphs, site.compile_seconds
        yield (site.function, site.file, site.line, *library, site.cause, *counts)


def device_rows(report: Report) -> Iterator[Row]:
    for op in report.device_time.ops if report.device_time else ():
        place = op.location or _NOWHERE
        yield (op.name, op.made_of, *place, op.backward, op.is_collective, *op.work)


def metric_rows(report: Report | Run) -> Iterator[Row]:
    """A counter's value is its `total`."""
    for name, metric in report.metrics.items():
        yield name, "metric", metric.samples, metric.total, metric.unit
    for name, value in report.counters.items():
        yield name, "counter", None, value, ""
