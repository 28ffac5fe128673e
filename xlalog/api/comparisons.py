"""Comparing two runs."""

from __future__ import annotations

from typing import Any, TextIO

from xlalog.analysis import gates
from xlalog.analysis.compare import pair_up
from xlalog.api.common import Globs, Printable, fields_of
from xlalog.api.reports import analyze
from xlalog.api.runs import Input, as_run
from xlalog.model import report as model
from xlalog.report import comparison as formats
from xlalog.report.redact import Redactor

FORMATS = ("text", "json", "markdown")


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

    def failed_gates(self) -> list[str]:
        """Why `--fail-on-new` would fail; empty if it would pass."""
        return list(gates.regressed(self))

    def _redacted(self) -> Comparison:
        redactor = Redactor(self.before.environment, self.after.environment)
        return compare(*redactor.apply((self.before, self.after)))

    def __repr__(self) -> str:
        return f"<xlalog.Comparison: {formats.headline(self)}>"


def compare(
    before: Input | model.Report,
    after: Input | model.Report,
    *,
    user_code: Globs = (),
    library: Globs = (),
) -> Comparison:
    """Which problems a change fixed, which are new and which remain."""
    one, other = (
        side
        if isinstance(side, model.Report)
        else analyze(as_run(side), user_code=user_code, library=library)
        for side in (before, after)
    )
    return Comparison(**fields_of(pair_up(one, other), model.Comparison))
