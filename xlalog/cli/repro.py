"""`xlalog repro`: a small script that fails as the job did."""

from __future__ import annotations

import sys
from typing import Annotated

import typer

from xlalog.cli import inputs as shared
from xlalog.cli import outputs
from xlalog.cli.capture import Python
from xlalog.model.wording import plural

_INTERRUPTED = 130


def repro(
    inputs: shared.Inputs,
    output: Annotated[
        str, typer.Option("--output", "-o", metavar="DIR", help="The folder to write.")
    ],
    python: Python = None,
    time_limit: Annotated[
        float,
        typer.Option(metavar="SECONDS", min=1, help="Then keep the smallest graph so far."),
    ] = 600,
    no_redact: shared.NoRedact = False,
    user_code: shared.UserCode = None,
    library: shared.Library = None,
) -> None:
    """Shrink the graph that a job died of to a script for a bug report.

    Replays the graph on your device, and drops ops while the error stays
    the same. DIR/repro.py needs none of your code, data or weights. Ctrl-C
    keeps the smallest graph so far. Exits with 1 if no graph failed, or if
    the error does not come back.

    \b
    Example:
      xlalog repro xlalog-capture -o repro
    """
    import xlalog

    with shared.loaded(inputs) as run:
        pass
    with _Progress() as progress:
        found = xlalog.repro(
            run,
            output,
            python=python,
            time_limit=time_limit,
            redact=not no_redact,
            user_code=user_code or (),
            library=library or (),
            progress=progress.show,
        )
    found.print(outputs.stdout())
    if found.stopped == "interrupted":
        raise typer.Exit(_INTERRUPTED)


class _Progress:
    """One line that a terminal redraws at each try. A log gets one for each smaller graph."""

    def __init__(self) -> None:
        self._ops: int | None = None

    def __enter__(self) -> _Progress:
        return self

    def __exit__(self, *_: object) -> None:
        self._redraw("")

    def show(self, tries: int, ops: int | None) -> None:
        state = (
            "replaying the graph" if ops is None else f"the error needs {plural(ops, 'op')} at most"
        )
        if sys.stderr.isatty():
            self._redraw(f"xlalog: try {tries + 1}: {state} (Ctrl-C to stop)")
        elif ops != self._ops:
            outputs.say(f"try {tries}: {state}")
        self._ops = ops

    def _redraw(self, line: str) -> None:
        if sys.stderr.isatty():
            print(f"\r\x1b[K{line}", end="", file=sys.stderr, flush=True)
