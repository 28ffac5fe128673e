"""Comparing two runs."""

from __future__ import annotations

import dataclasses
from typing import Any, TextIO

from xlalog.analysis import gates
from xlalog.analysis.compare import pair_up
from xlalog.analysis.results import compare_results
from xlalog.api.common import Globs, Printable, fields_of
from xlalog.api.reports import analyze
from xlalog.api.runs import Input, as_run
from xlalog.model import report as model
from xlalog.model.results import Agreement, Results
from xlalog.model.run import Run
from xlalog.report import comparison as formats
from xlalog.report.redact import Redactor

FORMATS = ("text", "json", "markdown")
_OF_REPORTS = Results(Agreement.UNCHECKED, "A report holds no results. Compare the captures.")


class Comparison(model.Comparison, Printable):
    """Two reports' problems, paired. docs/python.md lists its fields."""

    def to_dict(self) -> dict[str, Any]:
        """What `--format json` prints."""
        return formats.to_dict(self)

    def print(self, file: TextIO) -> None:
        formats.print_comparison(self, file)

    def render(self, format: str = "text", *, redact: bool | None = None) -> str:
        """As text, json or markdown. By default the last is redacted."""
        if format not in FORMATS:
            raise ValueError(f"format must be one of {', '.join(FORMATS)}, not {format!r}")
        shown = self._redacted() if redact or (redact is None and format == "markdown") else self
        if format == "text":
            return str(shown)
        return formats.render_json(shown) if format == "json" else formats.render_markdown(shown)

    def failed_gates(
        self, *, new: bool = True, slower: bool = False, memory: bool = False, differ: bool = False
    ) -> list[str]:
        """Why `--fail-on-new`, `--fail-on-slower` and so on would fail; empty if they pass."""
        return list(gates.regressed(self, new, slower, memory, differ))

    def _redacted(self) -> Comparison:
        redactor = Redactor(self.before.environment, self.after.environment)
        before, after, results = redactor.apply((self.before, self.after, self.results))
        return dataclasses.replace(compare(before, after), results=results)

    def __repr__(self) -> str:
        return f"<xlalog.Comparison: {formats.headline(self)}>"


def compare(
    before: Input | model.Report,
    after: Input | model.Report,
    *,
    user_code: Globs = (),
    library: Globs = (),
) -> Comparison:
    """Which problems a change fixed, what it did to the time, and whether the results held.

    A Report holds no results, so give the captures themselves to have those compared.
    """
    sides = [side if isinstance(side, model.Report) else as_run(side) for side in (before, after)]
    one, other = (
        analyze(side, user_code=user_code, library=library) if isinstance(side, Run) else side
        for side in sides
    )
    runs = [side for side in sides if isinstance(side, Run)]
    results = compare_results(*runs) if len(runs) == 2 else _OF_REPORTS
    paired = dataclasses.replace(pair_up(one, other), results=results)
    return Comparison(**fields_of(paired, model.Comparison))
