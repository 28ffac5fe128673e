"""The Python API. This is where reading, analysis and rendering meet."""

from __future__ import annotations

import contextlib
import dataclasses
import gc
import io
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from xlalog.analysis.build import build_report
from xlalog.analysis.code.stacks import StackOptions, Stacks
from xlalog.model import report as report_model
from xlalog.model import run as run_model
from xlalog.model.errors import InputError
from xlalog.model.graph import Graph
from xlalog.read import load as loading
from xlalog.read.files.worktree import Worktree
from xlalog.read.graphs.forms import parse_text
from xlalog.report import json_report

if TYPE_CHECKING:
    import pandas

    from xlalog.report.tables import Row

Path = str | os.PathLike[str]
FORMATS = ("text", "json", "markdown", "html")


def fields_of(value: Any, kind: type) -> dict[str, Any]:
    """The fields that `value` has as a `kind`."""
    return {field.name: getattr(value, field.name) for field in dataclasses.fields(kind)}


@contextlib.contextmanager
def _without_collection() -> Iterator[None]:
    """Millions of tuples and no cycles: the collector would only walk them again and again."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def _frame(columns: Sequence[str], rows: Iterable[Row]) -> pandas.DataFrame:
    import pandas

    with _without_collection():
        frame = pandas.DataFrame(list(rows), columns=list(columns))
    whole = [name for name in ("line", "library_line", "root", "samples") if name in columns]
    return frame.astype(dict.fromkeys(whole, "Int64"))


class Run(run_model.Run):
    """What a job did. docs/python.md lists its fields."""

    def graph(self, hash: str) -> Graph:
        """The nodes of the graph whose hash starts with `hash`."""
        from xlalog.analysis.lookup import find_key

        record = self.graphs[find_key(self, hash)]
        body = record.body or record.detail
        if body is None:
            raise InputError(f"the input has the hash {record.key[:8]} but not its graph.")
        return body.parse()

    def nodes_frame(self) -> pandas.DataFrame:
        """One row for each node of each distinct graph."""
        from xlalog.report import tables

        return _frame(tables.NODE_COLUMNS, tables.node_rows(self))

    def events_frame(self) -> pandas.DataFrame:
        """One row for each execution or compilation, with the user's frame."""
        from xlalog.report import tables

        return _frame(tables.EVENT_COLUMNS, event_rows(self, StackOptions()))

    def sites_frame(self) -> pandas.DataFrame:
        """One row for each site, as `analyze` with no options finds them."""
        return analyze(self).sites_frame()

    def __repr__(self) -> str:
        return (
            f"<xlalog.Run: executions={self.executions}, compilations={self.compilations}, "
            f"graphs={len(self.graphs)}>"
        )


def event_rows(run: run_model.Run, options: StackOptions) -> Iterator[Row]:
    from xlalog.report import tables

    stacks = Stacks(options, run.environment.library_paths, ())
    return tables.event_rows(run, lambda frames: stacks.place(frames).user)


class Report(report_model.Report):
    """The diagnosis. docs/python.md lists its fields."""

    def to_dict(self) -> dict[str, Any]:
        """What `--format json` prints."""
        return json_report.to_dict(self)

    def render(
        self, format: str = "text", *, redact: bool | None = None, source: bool = True
    ) -> str:
        """As text, json, markdown or html. By default the last two are redacted."""
        if format not in FORMATS:
            raise ValueError(f"format must be one of {', '.join(FORMATS)}, not {format!r}")
        report: report_model.Report = self
        if not source:
            from xlalog.report.redact import without_source

            report = without_source(report)
        removed: tuple[str, ...] = ()
        if redact or (redact is None and format in ("markdown", "html")):
            report, removed = _redacted(report)
        if format == "json":
            return json_report.render(report)
        if format == "text":
            from xlalog.report.terminal import print_report

            print_report(report, text := io.StringIO())
            return text.getvalue()
        from xlalog.report import html, markdown

        return (html if format == "html" else markdown).render(report, removed=removed)  # type: ignore[no-any-return]

    def sites_frame(self) -> pandas.DataFrame:
        """One row for each site."""
        from xlalog.report import tables

        return _frame(tables.SITE_COLUMNS, tables.site_rows(self))

    def metrics_frame(self) -> pandas.DataFrame:
        """One row for each metric and counter."""
        from xlalog.report import tables

        return _frame(tables.METRIC_COLUMNS, tables.metric_rows(self))

    def _repr_html_(self) -> str:
        from xlalog.report.html import notebook_html

        report, removed = _redacted(self)
        return notebook_html(report, removed=removed)

    def __str__(self) -> str:
        return self.render()

    def __repr__(self) -> str:
        return f"<xlalog.Report: {self.headline}>"


def _redacted(report: report_model.Report) -> tuple[report_model.Report, tuple[str, ...]]:
    from xlalog.report.redact import Redactor

    redactor = Redactor(report.environment)
    return redactor.apply(report), redactor.removed


def load(path: Path, *more: Path, jobs: int | None = 1, scheduler: str | None = None) -> Run:
    """Read files, folders, archives or URLs as one run. Raises XlalogError if none is usable.

    `jobs` is how many processes read them (None chooses), and `scheduler` a Dask address.
    """
    run = loading.load([os.fspath(one) for one in (path, *more)], jobs, scheduler)
    return Run(**fields_of(run, run_model.Run))


def _globs(globs: str | Iterable[str]) -> tuple[str, ...]:
    return (globs,) if isinstance(globs, str) else tuple(globs)


def analyze(
    path: Path | run_model.Run,
    *more: Path,
    full_stacks: bool = False,
    entry_point: str | None = None,
    user_code: str | Iterable[str] = (),
    library: str | Iterable[str] = (),
    strict: bool = False,
    jobs: int | None = 1,
    scheduler: str | None = None,
) -> Report:
    """Diagnose inputs, or a Run already loaded. The options are those of `xlalog analyze`."""
    if not isinstance(path, run_model.Run):
        path = load(path, *more, jobs=jobs, scheduler=scheduler)
    elif more:
        raise TypeError("analyze() takes either one Run or paths")
    options = StackOptions(full_stacks, entry_point, _globs(user_code), _globs(library))
    with _without_collection():
        report = build_report(path, options, Worktree(os.curdir).text, strict)
    return Report(**fields_of(report, report_model.Report))


def parse_ir(text: str) -> Graph:
    """One graph from text IR, HLO, StableHLO or dot. Raises XlalogError at the first bad line."""
    with _without_collection():
        return parse_text(text)
