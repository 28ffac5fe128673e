"""`xlalog fix`: try cures on the job, and write a patch for those that are proved."""

from __future__ import annotations

import signal
from typing import Annotated

import typer

from xlalog.cli import capture, outputs
from xlalog.model.wording import plural

_INTERRUPTED = 130

Command = capture.Command


def fix(
    job: capture.Job,
    output: Annotated[
        str, typer.Option("--output", "-o", metavar="DIR", help="Where to write the patch.")
    ] = "xlalog-fix",
    python: capture.Python = None,
    steps: Annotated[int, typer.Option(metavar="N", min=2, help="The steps in each run.")] = 12,
    allow_changes: Annotated[
        bool,
        typer.Option("--allow-changes", help="Also try cures that change what the job computes."),
    ] = False,
    time_limit: Annotated[
        float, typer.Option(metavar="SECONDS", min=1, help="Then keep what is proved so far.")
    ] = 3600,
) -> None:
    """Try cures on a scratch copy of a job, and write a patch.

    A cure is kept only if the job then does less and computes the same.
    Your files stay as they are until you apply DIR/fix.patch. Ctrl-C keeps
    what is proved so far. Exits with 3 if a problem is left. Options of
    xlalog go before the script.

    \b
    Examples:
      PJRT_DEVICE=CPU xlalog fix train.py --batch-size 8
      patch -p1 < xlalog-fix/fix.patch
    """
    from xlalog.api import fixes
    from xlalog.model.fix import Stop

    if job in (["--"], ["-m"]):
        raise typer.BadParameter(f"{job[0]} must be followed by what to run.")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    result = fixes.fix(
        job,
        output,
        python=python,
        steps=steps,
        allow_changes=allow_changes,
        time_limit=time_limit,
        progress=outputs.say,
    )
    with outputs.reader_may_leave():
        result.print(outputs.stdout())
    if result.stopped == Stop.INTERRUPTED:
        raise typer.Exit(_INTERRUPTED)
    outputs.exit_if_tripped([f"{plural(len(result.left), 'problem')} left"] * bool(result.left))
