"""`xlalog compare`: did the fix work?"""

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
    fail_on_slower: Annotated[
        bool,
        typer.Option(
            "--fail-on-slower", help="Exit with 3 if AFTER is slower, beyond the runs' own noise."
        ),
    ] = False,
    fail_on_memory: Annotated[
        bool, typer.Option("--fail-on-memory", help="Exit with 3 if AFTER needs more memory.")
    ] = False,
    fail_on_differ: Annotated[
        bool,
        typer.Option(
            "--fail-on-differ",
            help="Exit with 3 unless the results are the same. Capture both with --numbers.",
        ),
    ] = False,
    no_redact: shared.NoRedact = False,
    user_code: shared.UserCode = None,
    library: shared.Library = None,
) -> None:
    """Show what a change did to a job's problems, time, memory and results.

    \b
    Examples:
      xlalog compare xlalog-capture xlalog-capture-2
      xlalog compare main.zip xlalog-capture --format markdown --fail-on-new
    """
    import xlalog

    runs = []
    for name in (before, after):
        with shared.loaded([name]) as run:
            runs.append(run)
    result = xlalog.compare(*runs, user_code=user_code or (), library=library or ())
    for name, report in ((before, result.before), (after, result.after)):
        outputs.say_warnings(report.warnings, prefix=f"{name}: ")
    with outputs.reader_may_leave():
        if format is Format.text:
            result.print(outputs.stdout())
        else:
            outputs.write(result.render(format.value, redact=False if no_redact else None), None)
    outputs.exit_if_tripped(
        result.failed_gates(
            new=fail_on_new, slower=fail_on_slower, memory=fail_on_memory, differ=fail_on_differ
        )
    )
