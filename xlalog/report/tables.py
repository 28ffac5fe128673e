"""Nodes, events, sites, metrics and device time as rows, for DataFrames and CSV."""

from __future__ import annotations

import csv
import functools
import itertools
import math
import numbers
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple, TextIO

from xlalog.model.graph import Frame, Operand, Shape, Stack
from xlalog.model.patterns import regex
from xlalog.model.report import Report, Site
from xlalog.model.run import Run
from xlalog.model.wording import printable

if TYPE_CHECKING:
    import pandas

Row = tuple[object, ...]
_WHOLE_NUMBERS = ("line", "library_line", "root", "samples")
_NOWHERE = (None, None, None)
# Some locales split cells at semicolons, and some read the full-width signs as formulas too.
_FORMULA_START = regex(r'(^|;)([\s"]*[-=+@\uff1d\uff0b\uff0d\uff20])')


class TableRows(NamedTuple):
    """The rows are made as they are read, once."""

    columns: Sequence[str]
    rows: Iterable[Row]

    def frame(self) -> pandas.DataFrame:
        import pandas

        frame = pandas.DataFrame(list(self.rows), columns=list(self.columns))
        return frame.astype({name: "Int64" for name in _WHOLE_NUMBERS if name in self.columns})

    def write_csv(self, file: TextIO) -> None:
        """A spreadsheet can open it without running anything from a log. NaN is left empty."""
        writer = csv.writer(file, lineterminator="\n")
        writer.writerows(map(_cell, row) for row in itertools.chain([self.columns], self.rows))


def _cell(value: object) -> object:
    if value is None or isinstance(value, int):
        return value
    if isinstance(value, numbers.Real):
        return value if math.isfinite(value) else None
    text = printable(str(value)).replace("\n", "\\n").replace("\t", "\\t")
    return _FORMULA_START.sub(r"\1'\2", text)


def nodes(run: Run) -> TableRows:
    """Every node of every distinct graph. One graph is held at a time."""
    columns = "graph id op shape dtype bytes operands attributes scope function file line root"
    return TableRows(columns.split(), _node_rows(run))


def _node_rows(run: Run) -> Iterator[Row]:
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


def events(run: Run, user_frame: Callable[[Stack], Frame | None]) -> TableRows:
    """Every execution and compilation, in each rank's order."""

    def rows() -> Iterator[Row]:
        for timeline in run.timelines:
            kinds = [
                (e.graph, e.cause, e.executed, e.compiled, *(user_frame(e.frames) or _NOWHERE))
                for e in timeline.kinds
            ]
            for index, kind in enumerate(timeline.order):
                yield (timeline.rank, index, *kinds[kind])

    return TableRows("rank index graph cause executed compiled function file line".split(), rows())


def sites(report: Report) -> TableRows:
    def row(site: Site) -> Row:
        library = (site.library_frame or _NOWHERE)[1:]
        counts = site.executions, site.compilations, site.graphs, site.compile_seconds
        return site.function, site.file, site.line, *library, site.cause, *counts

    place = "function file line library_file library_line"
    columns = f"{place} cause executions compilations graphs compile_seconds"
    return TableRows(columns.split(), map(row, report.sites))


def device(report: Report) -> TableRows:
    columns = "op made_of function file line backward collective seconds peak_share bound"
    rows = (
        (op.name, op.made_of, *(op.location or _NOWHERE), op.backward, op.is_collective, *op.work)
        for op in (report.device_time.ops if report.device_time else ())
    )
    return TableRows(columns.split(), rows)


def metrics(report: Report) -> TableRows:
    """A counter's value is its `total`."""
    timed = [(name, "metric", m.samples, m.total, m.unit) for name, m in report.metrics.items()]
    counted = [(name, "counter", None, value, "") for name, value in report.counters.items()]
    return TableRows("name kind samples total unit".split(), [*timed, *counted])
