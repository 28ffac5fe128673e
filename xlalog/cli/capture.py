"""`xlalog capture`: run a job with the runtime's debug output on."""

from __future__ import annotations

import contextlib
import enum
import io
import os
import shlex
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer
from typer.core import TyperCommand

from xlalog.model.errors import XlalogError
from xlalog.model.wording import plural, printable

if TYPE_CHECKING:
    from xlalog.capture.supervisor import Outcome

_OPTIONS_WITH_A_VALUE = {"-o", "--output", "--python", "--ir", "--steps", "--time-limit"}

Job = Annotated[
    list[str],
    typer.Argument(
        metavar="JOB",
        help="SCRIPT, or -m MODULE, or -- COMMAND, followed by its arguments.",
        show_default=False,
    ),
]
Python = Annotated[
    str | None,
    typer.Option(
        metavar="PY",
        help="The job's interpreter, which need not have xlalog. "
        "Default: xlalog's own if it has torch_xla, else python on PATH.",
    ),
]


class GraphFormat(str, enum.Enum):
    text = "text"
    hlo = "hlo"
    stablehlo = "stablehlo"
    dot = "dot"


class Command(TyperCommand):
    """Our options end where the job begins, so that the job may have a `-o` or `--help` too."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        at = 0
        while at < len(args) and args[at].startswith("-") and args[at] not in ("--", "-m"):
            at += 2 if args[at] in _OPTIONS_WITH_A_VALUE else 1
        # The parser drops the first `--`; one of the user's own then reaches us as a word.
        words = [*args[:at], "--", *args[at:]] if at < len(args) else args
        return super().parse_args(ctx, words)


def capture(
    job: Job,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            metavar="DIR",
            help="A new or empty folder. Default: xlalog-capture, then xlalog-capture-2, ...",
        ),
    ] = None,
    python: Python = None,
    ir: Annotated[
        GraphFormat, typer.Option(help="The format of the graph dump.")
    ] = GraphFormat.text,
    light: Annotated[
        bool,
        typer.Option(
            "--light", help="Save each graph when it compiles, not each time it runs: much faster."
        ),
    ] = False,
    steps: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Stop the job cleanly after N steps.")
    ] = None,
    numbers: Annotated[
        bool,
        typer.Option(
            "--numbers",
            help="Find the op where NaN starts, and record the job's results for `compare`.",
        ),
    ] = False,
    profile: Annotated[
        bool,
        typer.Option("--profile", help="Profile a few settled steps, for device time by line."),
    ] = False,
) -> None:
    """Run a PyTorch/XLA job and record what it compiles and executes.

    The job's output and exit status are its own; xlalog writes only to stderr.
    Options of xlalog go before the script.

    \b
    Examples:
      xlalog capture train.py --epochs 1
      xlalog capture --light --steps 50 -o before train.py
      xlalog capture --python .venv/bin/python -m mypackage.train
      xlalog capture -- torchrun --nproc-per-node 4 train.py
    """
    from xlalog.capture import command, supervisor

    # A closed stream is None, and `print(file=None)` would write into the job's stdout.
    sys.stdout, sys.stderr = sys.stdout or io.StringIO(), sys.stderr or io.StringIO()
    if job in (["--"], ["-m"]):
        raise typer.BadParameter(f"{job[0]} must be followed by what to run.")
    if numbers and profile:
        raise typer.BadParameter("--profile would time the checks of --numbers. Use one at a time.")
    words = command.job_command(job, python)
    for hint in command.argument_hints(job):
        _say(hint)
    outcome = supervisor.capture(
        words,
        output,
        say=_say,
        ir=ir.value,
        light=light,
        steps=steps,
        results=numbers,
        numbers=numbers,
        profile=profile,
    )
    with contextlib.suppress(KeyboardInterrupt, OSError):
        _summarize(outcome, steps, [*(["--python", python] if python else []), *job])
    _exit_like(outcome.status)


def _say(message: str) -> None:
    with contextlib.suppress(OSError):
        print(f"xlalog: {printable(message)}", file=sys.stderr, flush=True)


def _summarize(outcome: Outcome, steps: int | None, job: list[str]) -> None:
    """`job` holds the words that name the job to `xlalog fix`."""
    from xlalog.capture.folder import unsynced_steps

    folder = shlex.quote(str(outcome.folder))
    if steps and outcome.ended == "steps":
        done = min(steps, unsynced_steps(outcome.folder) or steps)
        ending = f"was stopped after {plural(done, 'step')}"
        if done < steps:
            ending += ", since it never syncs and each step compiles a larger graph"
    elif outcome.ended == "signal":
        ending = f"was ended by {outcome.signal}"
    else:
        ending = f"exited with status {outcome.status}"
    print(file=sys.stderr)
    _say(f"the job {ending}; the capture is in {folder}")
    notes = {note.code: note.message for note in outcome.notes}
    silence = notes.get("no-xla-activity")
    # Whoever sends us SIGTERM or SIGHUP is waiting for us to leave, not for a report.
    printed = not outcome.told_to_leave and _print_findings(outcome.folder, bool(silence), job)
    if silence and not printed:
        _say(f"no XLA activity. {silence}")
        print("Next: xlalog doctor", file=sys.stderr)
    else:
        print(f"Next: xlalog analyze {folder}", file=sys.stderr)


def _print_findings(folder: Path, ran_no_graph: bool, job: list[str]) -> bool:
    """Whether there was a report. A job that ran no graph has news only if a line is to blame."""
    try:
        import xlalog
        from xlalog.api.fixes import options_to_offer

        run = xlalog.load(folder)
        report = xlalog.analyze(run)
        if ran_no_graph and not any(finding.line for finding in report.problems):
            return False
        print(file=sys.stderr)
        report.print(sys.stderr, brief=True)
        print(file=sys.stderr)
        if (options := options_to_offer(run, report)) is not None:
            words = shlex.join([*options, *job])
            print(f"Try cures on a scratch copy: xlalog fix {words}", file=sys.stderr)
    except XlalogError as error:
        _say(f"no summary: {error}")
    except Exception as error:  # Whatever went wrong here, the exit status stays the job's.
        _say(f"no summary: {type(error).__name__}: {error}")
    else:
        return True
    return False


def _exit_like(status: int) -> NoReturn:
    """Die of the job's signal if it did: shells and schedulers tell that from an exit."""
    if status < 0:
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # Ours would overwrite the job's core.
        with contextlib.suppress(OSError):
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    raise typer.Exit(status if status >= 0 else 128 - status)
