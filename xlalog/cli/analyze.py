"""`xlalog analyze`: the report."""

from __future__ import annotations

import enum
import io
import os
from typing import TYPE_CHECKING, Annotated

import typer

from xlalog.cli import inputs as shared
from xlalog.cli import outputs

if TYPE_CHECKING:
    from xlalog.api import Report

_GATES = "Gates (exit 3)"


class Format(str, enum.Enum):
    text = "text"
    json = "json"
    markdown = "markdown"
    html = "html"


_BY_SUFFIX = {
    ".json": Format.json,
    ".md": Format.markdown,
    ".html": Format.html,
    ".htm": Format.html,
}
_OTHER_COMMANDS = {".zip": "bundle", ".csv": "export"}


def _kinds(options: list[str]) -> list[str]:
    from xlalog.analysis.finder import finders
    from xlalog.analysis.gates import ANY

    kinds = [kind.strip() for text in options for kind in text.split(",") if kind.strip()]
    if options and (not kinds or not set(kinds) <= {ANY, *finders()}):
        raise typer.BadParameter(
            f"use `{ANY}`, or some of {', '.join(finders())}.", param_hint="--fail-on"
        )
    return list(dict.fromkeys(kinds))


def _format_of(output: str | None) -> Format:
    suffix = os.path.splitext(output or "")[1].lower()
    if suffix in _OTHER_COMMANDS:
        raise typer.BadParameter(
            f"a {suffix} file comes from `xlalog {_OTHER_COMMANDS[suffix]}`.", param_hint="-o"
        )
    return _BY_SUFFIX.get(suffix, Format.text)


def analyze(
    inputs: shared.Inputs,
    format: Annotated[
        Format | None, typer.Option(help="Default: from the name after -o, else text.")
    ] = None,
    output: Annotated[
        str | None,
        typer.Option("--output", "-o", metavar="FILE", help="Write here, not to stdout."),
    ] = None,
    strict: Annotated[
        bool, typer.Option("--strict", help="Parse every graph, and fail on any bad line or file.")
    ] = False,
    full_stacks: shared.FullStacks = False,
    entry_point: shared.EntryPoint = None,
    user_code: shared.UserCode = None,
    library: shared.Library = None,
    fail_on: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KINDS",
            help="Kinds of finding, with commas between, or `any`. Repeatable.",
            rich_help_panel=_GATES,
        ),
    ] = None,
    max_compilations: Annotated[
        int | None,
        typer.Option(
            metavar="N", min=0, help="The most allowed, over all ranks.", rich_help_panel=_GATES
        ),
    ] = None,
    no_redact: shared.NoRedact = False,
    no_source: shared.NoSource = False,
    jobs: shared.Jobs = None,
    scheduler: shared.Scheduler = None,
) -> None:
    """Say which lines make a job recompile, stall or crash, and what to change.

    \b
    Examples:
      xlalog analyze xlalog-capture
      xlalog analyze dump.txt stderr.log -o report.html
      kubectl logs my-pod | xlalog analyze - --format markdown
      xlalog analyze xlalog-capture --fail-on recompile,host-sync
    """
    from xlalog import api
    from xlalog.analysis.gates import tripped

    kinds = _kinds(fail_on or [])
    chosen = format or _format_of(output)
    outputs.refuse_to_overwrite(output, inputs)
    with shared.loaded(inputs, jobs, scheduler) as run:
        report = api.analyze(
            run,
            full_stacks=full_stacks,
            entry_point=entry_point,
            user_code=user_code or (),
            library=library or (),
            strict=strict,
        )
    with outputs.reader_may_leave():
        if chosen is Format.text:
            _print(report, output, full_stacks, no_source)
        else:
            redact = False if no_redact else None
            outputs.write(report.render(chosen.value, redact=redact, source=not no_source), output)
    outputs.exit_if_tripped(tripped(report, kinds, max_compilations))


def _print(report: Report, output: str | None, full_stacks: bool, no_source: bool) -> None:
    from xlalog.model import report as model
    from xlalog.report.terminal import print_report

    shown: model.Report = report
    if no_source:
        from xlalog.report.redact import without_source

        shown = without_source(report)
    if output in (None, "-"):
        print_report(shown, outputs.stdout(), full_stacks=full_stacks)
    else:
        print_report(shown, text := io.StringIO(), full_stacks=full_stacks)
        outputs.write(text.getvalue(), output)
