"""`xlalog bundle`: one file to attach to a bug issue."""

from typing import Annotated

import typer

from xlalog.cli import inputs as shared
from xlalog.cli import outputs


def bundle(
    inputs: shared.Inputs,
    output: Annotated[
        str, typer.Option("--output", "-o", metavar="FILE.zip", help="The zip to write.")
    ],
    no_redact: shared.NoRedact = False,
    no_source: shared.NoSource = False,
    user_code: shared.UserCode = None,
    library: shared.Library = None,
    jobs: shared.Jobs = None,
    scheduler: shared.Scheduler = None,
) -> None:
    """Pack the reports and their evidence into a zip that fits a GitHub issue.

    Whoever gets it can run `xlalog analyze`, `graph` and `diff` on it.

    \b
    Example:
      xlalog bundle xlalog-capture -o report.zip
    """
    import xlalog

    outputs.refuse_to_overwrite(output, inputs)
    with shared.loaded(inputs, jobs, scheduler) as run:
        done = xlalog.bundle(
            run,
            outputs.stdout().buffer if output == "-" else output,
            redact=not no_redact,
            source=not no_source,
            user_code=user_code or (),
            library=library or (),
        )
    outputs.say(str(done))
