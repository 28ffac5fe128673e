"""`xlalog diff`: where two graphs start to differ."""

from __future__ import annotations

from typing import Annotated

import typer

from xlalog.cli import inputs as shared
from xlalog.cli import outputs


def diff(
    input: shared.Input,
    before: Annotated[
        str, typer.Argument(metavar="HASH", help="The start of the earlier graph's hash.")
    ],
    after: Annotated[
        str, typer.Argument(metavar="HASH", help="The start of the later graph's hash.")
    ],
) -> None:
    """Show where two graphs start to differ. `xlalog graph` lists the hashes.

    \b
    Example:
      xlalog diff xlalog-capture 3a0ac96f 962b2dd8
    """
    from xlalog.analysis import lookup
    from xlalog.report.terminal.graphs import print_diff

    with shared.loaded([input]) as run:
        context = shared.context_of(run)
        result = lookup.diff(context, before, after)
    print_diff(result, outputs.stdout())
    outputs.say_losses(context)
