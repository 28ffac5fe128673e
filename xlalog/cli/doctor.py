"""`xlalog doctor`: check the job's interpreter."""

from __future__ import annotations

import shlex
import textwrap

import typer

from xlalog.cli.capture import Python
from xlalog.model.wording import plural, printable

_INDENT = " " * 17


def doctor(python: Python = None) -> None:
    """Check that torch_xla works here and can be captured.

    Checks versions, the import, the device setting, source locations and
    leftover debug variables. Its trial graph runs on the CPU, so a busy TPU
    is left alone. Exits with 1 if a check fails.

    \b
    Examples:
      xlalog doctor
      xlalog doctor --python .venv/bin/python
    """
    from xlalog.capture.command import interpreter
    from xlalog.capture.doctor import examine

    failures = 0
    for check in examine(interpreter(python)):
        failures += check.status == "fail"
        status = "FAIL" if check.status == "fail" else check.status
        _print_wrapped(f"{status:<6}{check.name:<11}", check.detail)
        if check.cure:
            _print_wrapped(_INDENT, f"Fix: {check.cure}")
    if failures:
        print(f"\n{plural(failures, 'check')} failed.")
        raise typer.Exit(1)
    option = f" --python {shlex.quote(python)}" if python else ""
    print(f"\nNext: xlalog capture{option} train.py")


def _print_wrapped(start: str, text: str) -> None:
    # Paths and commands stay whole, so that they can be copied.
    wrapper = textwrap.TextWrapper(
        80, start, _INDENT, break_long_words=False, break_on_hyphens=False
    )
    print(wrapper.fill(printable(text)))
