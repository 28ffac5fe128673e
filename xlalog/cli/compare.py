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


def compare(
    before: Annotated[str, typer.Argument(metavar="BEFORE", help="The run before your change.")],
    after: Annotated[str, typer.Argument(metavar="AFTER", help="The run after it.")],
    format: Annotated[Format, typer.Option(help="How to print the result.")] = Format.text,
    user_code: shared.UserCode = None,
    library: shared.Library = None,
) -> None:
    """Show which findings a change fixed, which are new and which remain.

    \b
    Example:
      xlalog compare xlalog-capture xlalog-capture-2
    """
    from xlalog import api
    from xlalog.analysis.compare import compare as pair_up
    from xlalog.report import comparison

    reports = []
    for name in (before, after):
        with shared.loaded([name]) as run:
            reports.append(api.analyze(run, user_code=user_code or (), library=library or ()))
        outputs.say_warnings(reports[-1].warnings, prefix=f"{name}: ")
    if format is Format.json:
        outputs.write(comparison.render_json(pair_up(*reports)), None)
    else:
        comparison.print_comparison(pair_up(*reports), outputs.stdout())
