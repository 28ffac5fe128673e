"""Nodes, events, sites, metrics and device time as rows, for a DataFrame or a CSV file."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple, TextIO

from xlalog.analysis.code.stacks import Stacks
from xlalog.api.common import Globs, stack_options, without_collection
from xlalog.model.report import Report
from xlalog.model.run import Run
from xlalog.report import tables
from xlalog.report.tables.csv_export import write_rows

if TYPE_CHECKING:
    import pandas

_WHOLE_NUMBERS = ("line", "library_line", "root", "samples")


class Table(NamedTuple):
    """The rows are made as they are read, once."""

    columns: Sequence[str]
    rows: Iterable[tables.Row]

    def frame(self) -> pandas.DataFrame:
        import pandas

        with without_collection():
            frame = pandas.DataFrame(list(self.rows), columns=list(self.columns))
        return frame.astype({name: "Int64" for name in _WHOLE_NUMBERS if name in self.columns})

    def write_csv(self, file: TextIO) -> None:
        write_rows(self.columns, self.rows, file)


def nodes(run: Run) -> Table:
    return Table(tables.NODE_COLUMNS, tables.node_rows(run))


def events(run: Run, user_code: Globs = (), library: Globs = ()) -> Table:
    options = stack_options(False, None, user_code, library)
    stacks = Stacks(options, run.environment.library_paths, ())
    return Table(tables.EVENT_COLUMNS, tables.event_rows(run, lambda at: stacks.place(at).user))


def sites(report: Report) -> Table:
    return Table(tables.SITE_COLUMNS, tables.site_rows(report))


def device(report: Report) -> Table:
    return Table(tables.DEVICE_COLUMNS, tables.device_rows(report))


def metrics(report: Report) -> Table:
    return Table(tables.METRIC_COLUMNS, tables.metric_rows(report))
