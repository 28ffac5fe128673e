"""The `xlalog` command: registers the subcommands and turns our errors into one line."""

from __future__ import annotations

import sys

import typer

from xlalog.cli.capture import CaptureCommand, capture
from xlalog.cli.doctor import doctor
from xlalog.model.errors import XlalogError
from xlalog.model.wording import printable

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


@app.callback()
def _root() -> None:
    """Find the line that makes a PyTorch/XLA job recompile, stall or crash."""


app.command(cls=CaptureCommand)(capture)
app.command()(doctor)


def main() -> None:
    """Run the command line."""
    try:
        app(prog_name="xlalog")
    except XlalogError as error:
        print(f"xlalog: {printable(str(error))}", file=sys.stderr)
        sys.exit(1)
