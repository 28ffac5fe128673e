"""`xlalog compare`: did the fix work?"""

from __future__ import annotations

import enum
from typing import Annotated

import typer

from xlalog.cli import inputs as shared
from xlalog.cli import outputs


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
    import xlalog

    reports = []
    for name in (before, after):
        with shared.loaded([name]) as run:
            reports.append(xlalog.analyze(run, user_code=user_code or (), library=library or ()))
        outputs.say_warnings(reports[-1].warnings, prefix=f"{name}: ")
    result = xlalog.compare(*reports)
    with outputs.reader_may_leave():
        if format is Format.text:
            result.print(outputs.stdout())
        else:
            outputs.write(result.render(format.value, redact=False if no_redact else None), None)
    outputs.exit_if_tripped(result.failed_gates() if fail_on_new else ())
