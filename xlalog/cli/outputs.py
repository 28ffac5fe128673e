"""Where the commands' results and messages go."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, BinaryIO, TextIO

from xlalog.model.errors import OutputError
from xlalog.model.wording import printable

if TYPE_CHECKING:
    from xlalog.model.run import Notice

GATE_TRIPPED = 3


def say(message: str) -> None:
    """One line on stderr."""
    print(f"xlalog: {printable(message)}".replace("\n", " "), file=sys.stderr)


def say_warnings(notices: Iterable[Notice], prefix: str = "") -> None:
    for notice in notices:
        say(f"{prefix}warning {notice.code}: {notice.message}")


def exit_if_tripped(reasons: Iterable[str]) -> None:
    """Fail a gate, if there is any reason to."""
    if text := "; ".join(reasons):
        say(f"gate failed: {text}.")
        sys.exit(GATE_TRIPPED)


def stdout() -> TextIO:
    if sys.stdout is None:
        raise OutputError("stdout is closed. Leave it open, or write to a file with -o.")
    return sys.stdout


def silence_stdout() -> None:
    """After a failed write, which Python would report again when it flushes at exit."""
    if sys.stdout:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


@contextlib.contextmanager
def reader_may_leave() -> Iterator[None]:
    """Piping a report to `head` changes neither the exit status nor what the gates say."""
    try:
        yield
        if sys.stdout:
            sys.stdout.flush()
    except BrokenPipeError:
        silence_stdout()


def refuse_to_overwrite(output: str | None, inputs: Sequence[str]) -> None:
    """A report inside an input folder may be replaced; a file that an input names may not."""
    from xlalog.api.runs import is_named_by

    if output and is_named_by(inputs, output):
        raise OutputError(f"{output} is also an input. Choose another name after -o.")


@contextlib.contextmanager
def opened(output: str | None) -> Iterator[BinaryIO]:
    """A file that is written whole or not at all, or stdout for None and `-`."""
    if output is None or output == "-":
        yield stdout().buffer
        return
    from xlalog.report.output import replacing

    with replacing(output) as file:
        yield file


def write(text: str, output: str | None) -> None:
    """UTF-8, whatever the locale."""
    with opened(output) as file:
        file.write(text.encode(errors="replace"))
    if output not in (None, "-"):
        say(f"wrote {output}")
