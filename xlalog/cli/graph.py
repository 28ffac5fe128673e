"""`xlalog graph`: the list of graphs, or one of them."""

from __future__ import annotations

from typing import Annotated

import typer

from xlalog.cli import inputs as shared
from xlalog.cli import outputs


def graph(
    input: shared.Input,
    hash: Annotated[
        str | None,
        typer.Argument(metavar="HASH", help="The start of a graph's hash.", show_default=False),
    ] = None,
    every_node: Annotated[
        bool, typer.Option("--all", help="List every node of each line.")
    ] = False,
) -> None:
    """List the distinct graphs, or show one graph's nodes by source line.

    \b
    Examples:
      xlalog graph xlalog-capture
      xlalog graph xlalog-capture 3a0ac96f
    """
    from xlalog.analysis import lookup
    from xlalog.report.terminal import graphs as graph_views

    with shared.loaded([input]) as run:
        context = shared.context_of(run)
        contents = None if hash is None else lookup.contents(context, hash)
    if contents:
        graph_views.print_graph(*contents, outputs.stdout(), every_node)
    else:
        graph_views.print_graphs(lookup.uses(context), outputs.stdout())
    outputs.say_losses(context)
