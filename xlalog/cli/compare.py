"""`xlalog compare`: did the fix work?"""

from __future__ import annotations

import dataclasses
import enum
from typing import TYPE_CHECKING, Annotated

import typer

from xlalog.cli import inputs as shared
from xlalog.cli import outputs

if TYPE_CHECKING:
    from xlalog.model.report import Comparison


class Format(str, enum.Enum):
    text = "text"
    json = "json"
    markdown = "markdown"


def compare(
    before: Annotated[str, typer.Argument(metavar="BEFORE", help="The run before your change.")],
    after: Annotated[str, typer.Argument(metavar="AFTER", help="The run after it.")],
    format: Annotated[Format, typer.Option(help="How to print the result.")] = Format.text,
    fail_on_new: Annotated[
        bool,
        typer.Option(
            "--fail-on-new", help="Exit with 3 if AFTER has a new problem, or is inconclusive."
        ),
    ] = False,
    no_redact: shared.NoRedact = False,
    user_code: shared.UserCode = None,
    library: shared.Library = None,
) -> None:
    """Show which findings a change fixed, which are new and which remain.

    \b
    Examples:
      xlalog compare xlalog-capture xlalog-capture-2
      xlalog compare main.zip xlalog-capture --format markdown --fail-on-new
    """
    from xlalog import api
    from xlalog.analysis.compare import compare as pair_up
    from xlalog.analysis.gates import regressed
    from xlalog.report import comparison

    reports = []
    for name in (before, after):
        with shared.loaded([name]) as run:
            reports.append(api.analyze(run, user_code=user_code or (), library=library or ()))
        outputs.say_warnings(reports[-1].warnings, prefix=f"{name}: ")
    result = pair_up(*reports)
    with outputs.reader_may_leave():
        if format is Format.json:
            outputs.write(comparison.render_json(result), None)
        elif format is Format.markdown:
            shown = result if no_redact else _redacted(result)
            outputs.write(comparison.render_markdown(shown), None)
        else:
            comparison.print_comparison(result, outputs.stdout())
    outputs.exit_if_tripped(regressed(result) if fail_on_new else ())


def _redacted(result: Comparison) -> Comparison:
    from xlalog.report.redact import Redactor

    one, other = result.before.environment, result.after.environment
    names = {key: getattr(one, key) + getattr(other, key) for key in ("homes", "users", "hosts")}
    return Redactor(dataclasses.replace(other, **names)).apply(result)
