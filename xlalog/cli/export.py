"""`xlalog export`: a table as CSV."""

from __future__ import annotations

import contextlib
import enum
import io
from typing import Annotated

import typer

from xlalog.cli import inputs as shared
from xlalog.cli import outputs


class Table(str, enum.Enum):
    nodes = "nodes"
    events = "events"
    sites = "sites"
    metrics = "metrics"


def export(
    table: Annotated[
        Table, typer.Argument(metavar="TABLE", help="nodes, events, sites or metrics.")
    ],
    inputs: shared.Inputs,
    output: Annotated[
        str | None,
        typer.Option("--output", "-o", metavar="FILE", help="Write here, not to stdout."),
    ] = None,
    user_code: shared.UserCode = None,
    library: shared.Library = None,
    jobs: shared.Jobs = None,
    scheduler: shared.Scheduler = None,
) -> None:
    """Write nodes, events, sites or metrics as CSV.

    \b
    Examples:
      xlalog export sites xlalog-capture
      xlalog export nodes dump.txt -o nodes.csv
    """
    from xlalog import api
    from xlalog.analysis.code.stacks import StackOptions
    from xlalog.report import tables
    from xlalog.report.tables.csv_export import write_rows

    outputs.refuse_to_overwrite(output, inputs)
    options = StackOptions(user_code=tuple(user_code or ()), library=tuple(library or ()))
    with contextlib.ExitStack() as progress:
        run = progress.enter_context(shared.loaded(inputs, jobs, scheduler))
        # Strictly speaking only sites need the analysis, but its warnings tell of any loss.
        report = api.analyze(run, user_code=options.user_code, library=options.library)
        columns, rows = {
            Table.nodes: (tables.NODE_COLUMNS, tables.node_rows(run)),
            Table.events: (tables.EVENT_COLUMNS, api.event_rows(run, options)),
            Table.sites: (tables.SITE_COLUMNS, tables.site_rows(report)),
            Table.metrics: (tables.METRIC_COLUMNS, tables.metric_rows(report)),
        }[table]
        with outputs.opened(output) as file:
            if file.isatty():
                progress.close()  # The bar would be drawn over the rows.
            text = io.TextIOWrapper(file, "utf-8", "replace", newline="")
            write_rows(columns, rows, text)
            text.detach()
    if table is Table.nodes and report.summary.nodes is None:
        outputs.say("the input holds no graphs. `xlalog capture train.py` records them.")
    outputs.say_warnings(report.warnings)
