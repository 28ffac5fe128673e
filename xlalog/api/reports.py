"""Diagnosing a run."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, TextIO

from xlalog.analysis import gates
from xlalog.api.common import (
    Globs,
    Path,
    diagnosed,
    fields_of,
    printed,
    stack_options,
)
from xlalog.api.runs import load
from xlalog.model import report as model
from xlalog.model.run import Run
from xlalog.report import json_report, tables

if TYPE_CHECKING:
    import pandas

FORMATS = ("text", "json", "markdown", "html")
gate_names = gates.names


class Report(model.Report):
    """The diagnosis. docs/python.md lists its fields."""

    def to_dict(self) -> dict[str, Any]:
        """What `--format json` prints."""
        return json_report.to_dict(self._with_masked_command())

    def print(self, file: TextIO, *, brief: bool = False, source: bool = True) -> None:
        """Write the text, in colour if `file` is a terminal. `brief` stops after the problems."""
        from xlalog.report.terminal import print_report

        print_report(self._shown(source), file, brief)

    def render(
        self, format: str = "text", *, redact: bool | None = None, source: bool = True
    ) -> str:
        """As text, json, markdown or html. By default the last two are redacted.

        The values in the job's command are masked in all four, unless `redact` is false.
        """
        if format not in FORMATS:
            raise ValueError(f"format must be one of {', '.join(FORMATS)}, not {format!r}")
        report = self._shown(source)
        removed: tuple[str, ...] = ()
        if redact or (redact is None and format in ("markdown", "html")):
            report, removed = report._redacted()
        elif redact is None:
            report = report._with_masked_command()
        if format == "json":
            return json_report.render(report)
        if format == "text":
            return printed(report.print)
        from xlalog.report import html, markdown

        return (html.render if format == "html" else markdown.render)(report, removed=removed)

    def failed_gates(
        self, fail_on: str | Iterable[str] = (), max_compilations: int | None = None
    ) -> list[str]:
        """Why `--fail-on` and `--max-compilations` would fail; empty if they would pass."""
        kinds = [fail_on] if isinstance(fail_on, str) else list(dict.fromkeys(fail_on))
        if unknown := set(kinds) - set(gate_names()):
            raise ValueError(f"{min(unknown)!r} is not one of {', '.join(gate_names())}")
        return list(gates.tripped(self, kinds, max_compilations))

    def sites_frame(self) -> pandas.DataFrame:
        """One row for each site."""
        return tables.sites(self).frame()

    def metrics_frame(self) -> pandas.DataFrame:
        """One row for each metric and counter."""
        return tables.metrics(self).frame()

    def device_frame(self) -> pandas.DataFrame:
        """One row for each op of a profile."""
        return tables.device(self).frame()

    def _shown(self, source: bool) -> Report:
        if source:
            return self
        from xlalog.report.copier import without_source

        return without_source(self)

    def _with_masked_command(self) -> Report:
        if len(self.environment.command) < 2:
            return self
        from xlalog.report.redact.command import with_masked_command

        return dataclasses.replace(self, environment=with_masked_command(self.environment))

    def _redacted(self) -> tuple[Report, tuple[str, ...]]:
        from xlalog.report.redact import Redactor

        redactor = Redactor(self.environment)
        return redactor.apply(self), redactor.removed

    def _repr_html_(self) -> str:
        from xlalog.report.html import notebook_html

        report, removed = self._redacted()
        return notebook_html(report, removed=removed)

    def __str__(self) -> str:
        return self.render()

    def __repr__(self) -> str:
        return f"<xlalog.Report: {self.headline}>"


def analyze(
    path: Path | Run,
    *more: Path,
    full_stacks: bool = False,
    entry_point: str | None = None,
    user_code: Globs = (),
    library: Globs = (),
    strict: bool = False,
    jobs: int | None = 1,
    scheduler: str | None = None,
) -> Report:
    """Diagnose inputs, or a Run already loaded. The options are those of `xlalog analyze`."""
    if not isinstance(path, Run):
        path = load(path, *more, jobs=jobs, scheduler=scheduler)
    elif more:
        raise TypeError("analyze() takes either one Run or paths")
    options = stack_options(full_stacks, entry_point, user_code, library)
    return Report(**fields_of(diagnosed(path, options, strict), model.Report))
