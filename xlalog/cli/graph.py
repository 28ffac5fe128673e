"""`xlalog graph`: the list of graphs, or one of them."""

import os
import re
from typing import Annotated

import typer

from xlalog.cli import inputs as shared
from xlalog.cli import outputs


def graph(
    words: Annotated[
        list[str],
        typer.Argument(
            metavar="INPUT... [HASH]",
            help="Inputs as for `analyze`, and the start of a graph's hash.",
            show_default=False,
        ),
    ],
    every_node: Annotated[
        bool, typer.Option("--all", help="List every node of each line.")
    ] = False,
    user_code: shared.UserCode = None,
    library: shared.Library = None,
    jobs: shared.Jobs = None,
    scheduler: shared.Scheduler = None,
) -> None:
    """List the distinct graphs, or show one graph's nodes by source line.

    \b
    Examples:
      xlalog graph xlalog-capture
      xlalog graph xlalog-capture 3a0ac96f
    """
    import xlalog

    names, hash = (words[:-1], words[-1]) if _ends_in_a_hash(words) else (words, None)
    globs = {"user_code": user_code or (), "library": library or ()}
    with shared.loaded(names, jobs, scheduler) as run:
        contents = None if hash is None else xlalog.graph(run, hash, **globs)
        result = contents or xlalog.graph(run, **globs)
    if contents:
        contents.print(outputs.stdout(), every_node=every_node)
    else:
        result.print(outputs.stdout())
    outputs.say_warnings(result.warnings)


def _ends_in_a_hash(words: list[str]) -> bool:
    """A file whose name could be a hash, such as `0` or `face`, is written `./face`."""
    last = words[-1]
    is_plain_word = re.fullmatch(r"\w*", last) and not os.path.exists(last)
    return len(words) > 1 and bool(is_plain_word or re.fullmatch(r"[0-9a-fA-F]+", last))
