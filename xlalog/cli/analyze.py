"""`xlalog analyze`: the report."""

import enum
import os
from typing import Annotated

import typer

from xlalog.cli import inputs as shared
from xlalog.cli import outputs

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
    from xlalog.api.reports import gate_names

    kinds = [kind.strip() for text in options for kind in text.split(",") if kind.strip()]
    if options and (not kinds or not set(kinds) <= set(gate_names())):
        raise typer.BadParameter(f"use some of {', '.join(gate_names())}.", param_hint="--fail-on")
    return kinds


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
    import xlalog

    kinds = _kinds(fail_on or [])
    chosen = format or _format_of(output)
    outputs.refuse_to_overwrite(output, inputs)
    with shared.loaded(inputs, jobs, scheduler) as run:
        report = xlalog.analyze(
            run,
            full_stacks=full_stacks,
            entry_point=entry_point,
            user_code=user_code or (),
            library=library or (),
            strict=strict,
        )
    with outputs.reader_may_leave():
        if chosen is Format.text and output in (None, "-"):
            report.print(outputs.stdout(), source=not no_source)
        else:
            redact = False if no_redact else None
            outputs.write(report.render(chosen.value, redact=redact, source=not no_source), output)
    outputs.exit_if_tripped(report.failed_gates(kinds, max_compilations))
