"""`xlalog export`: a table as CSV."""

import contextlib
import enum
import io
from typing import Annotated

import typer

from xlalog.cli import inputs as shared
from xlalog.cli import outputs


class TableName(str, enum.Enum):
    nodes = "nodes"
    events = "events"
    sites = "sites"
    metrics = "metrics"
    device = "device"


def export(
    table: Annotated[
        TableName, typer.Argument(metavar="TABLE", help="nodes, events, sites, metrics or device.")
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
    """Write nodes, events, sites, metrics or a profile's ops as CSV.

    \b
    Examples:
      xlalog export sites xlalog-capture
      xlalog export nodes dump.txt -o nodes.csv
    """
    import xlalog
    from xlalog.api import runs

    outputs.refuse_to_overwrite(output, inputs)
    globs = user_code or (), library or ()
    with contextlib.ExitStack() as progress:
        run = progress.enter_context(shared.loaded(inputs, jobs, scheduler))
        # Strictly speaking only sites need the analysis, but its warnings tell of any loss.
        report = xlalog.analyze(run, user_code=globs[0], library=globs[1])
        rows = runs.table(table.value, run, report, *globs)
        with outputs.opened(output) as file:
            if file.isatty():
                progress.close()  # The bar would be drawn over the rows.
            text = io.TextIOWrapper(file, "utf-8", "replace", newline="")
            rows.write_csv(text)
            text.detach()
    if table is TableName.nodes and report.summary.nodes is None:
        outputs.say("the input holds no graphs. `xlalog capture train.py` records them.")
    if table is TableName.device and report.device_time is None:
        outputs.say("the input holds no profile. `xlalog capture --profile train.py` takes one.")
    outputs.say_warnings(report.warnings)
