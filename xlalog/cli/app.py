"""The `xlalog` command: registers the subcommands and turns our errors into one line."""

import importlib
import sys
from typing import Annotated

import typer

from xlalog.cli.outputs import say, silence_stdout
from xlalog.model.errors import XlalogError
from xlalog.model.version import VERSION

COMMANDS = "capture fix analyze compare graph diff bundle repro export doctor".split()
"""Each is a function in the module of the same name."""

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _version(wanted: bool) -> None:
    if wanted:
        print(f"xlalog {VERSION}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Find the line that makes a PyTorch/XLA job slow, wrong, hang or crash, and cure it.

    \b
    Start with:
      xlalog capture train.py
      xlalog fix train.py
      xlalog analyze xlalog-capture

    Exit status: 0 a report was made, 1 an error, 2 wrong usage, 3 a gate failed.
    """


def _register(asked: list[str]) -> None:
    """Only the command that was asked for, if there is one: building them all is slow."""
    for name in asked if set(asked) & set(COMMANDS) else COMMANDS:
        module = importlib.import_module(f"xlalog.cli.{name}")
        app.command(cls=getattr(module, "Command", None))(getattr(module, name))


def run() -> None:
    """Run the command line."""
    try:
        try:
            _register(sys.argv[1:2])
            app(prog_name="xlalog")
        finally:
            if sys.stdout:
                sys.stdout.flush()
    except XlalogError as error:
        say(str(error))
        sys.exit(1)
    except OSError as error:
        silence_stdout()
        if not isinstance(error, BrokenPipeError):
            say(f"{error.filename or 'cannot write the output'}: {error.strerror or error}.")
        sys.exit(1)
    except MemoryError:
        say("out of memory. Analyse fewer files at once, or a shorter run.")
        sys.exit(1)
