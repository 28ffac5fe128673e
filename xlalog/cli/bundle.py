"""`xlalog bundle`: one file to attach to a bug issue."""

from __future__ import annotations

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
    jobs: shared.Jobs = None,
    scheduler: shared.Scheduler = None,
) -> None:
    """Pack the reports and their evidence into a zip that fits a GitHub issue.

    Whoever gets it can run `xlalog analyze`, `graph` and `diff` on it.

    \b
    Example:
      xlalog bundle xlalog-capture -o report.zip
    """
    from xlalog import api
    from xlalog.model.wording import plural
    from xlalog.report.bundle import write_bundle

    outputs.refuse_to_overwrite(output, inputs)
    with shared.loaded(inputs, jobs, scheduler) as run, outputs.opened(output) as file:
        done = write_bundle(run, api.analyze(run), file, not no_redact, not no_source)
    graphs = plural(done.total, "graph")
    if done.graphs < done.total:
        graphs = f"{done.graphs:,} of {graphs} (to fit 25 MB; those that findings cite come first)"
    removed = f" Removed: {', '.join(done.removed)}." if done.removed else ""
    outputs.say(f"wrote {output}, with {graphs}.{removed}")
