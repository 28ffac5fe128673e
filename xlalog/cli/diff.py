"""`xlalog diff`: where two graphs start to differ."""

from typing import Annotated

import typer

from xlalog.cli import inputs as shared
from xlalog.cli import outputs


def diff(
    inputs: shared.Inputs,
    before: Annotated[
        str, typer.Argument(metavar="HASH", help="The start of the earlier graph's hash.")
    ],
    after: Annotated[
        str, typer.Argument(metavar="HASH", help="The start of the later graph's hash.")
    ],
    user_code: shared.UserCode = None,
    library: shared.Library = None,
    jobs: shared.Jobs = None,
    scheduler: shared.Scheduler = None,
) -> None:
    """Show where two graphs start to differ. `xlalog graph` lists the hashes.

    \b
    Example:
      xlalog diff xlalog-capture 3a0ac96f 962b2dd8
    """
    import xlalog

    with shared.loaded(inputs, jobs, scheduler) as run:
        result = xlalog.diff(run, before, after, user_code=user_code or (), library=library or ())
    result.print(outputs.stdout())
    outputs.say_warnings(result.warnings)
