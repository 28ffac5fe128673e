"""Where the commands' results and messages go."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, BinaryIO

from xlalog.model.errors import OutputError
from xlalog.model.wording import printable

if TYPE_CHECKING:
    from xlalog.analysis.context import Context
    from xlalog.model.run import Notice


def say(message: str) -> None:
    """One line on stderr."""
    print(f"xlalog: {printable(message)}".replace("\n", " "), file=sys.stderr)


def say_warnings(notices: Iterable[Notice], prefix: str = "") -> None:
    for notice in notices:
        say(f"{prefix}warning {notice.code}: {notice.message}")


def say_losses(context: Context) -> None:
    """For the commands that print no report: what could not be read."""
    from xlalog.analysis.caveats import unparsed

    say_warnings([*context.run.warnings, *unparsed(context)])


def refuse_to_overwrite(output: str | None, inputs: Sequence[str]) -> None:
    existing = [name for name in inputs if os.path.isfile(name)]
    if output and os.path.isfile(output) and any(os.path.samefile(output, one) for one in existing):
        raise OutputError(f"{output} is also an input. Choose another name after -o.")


@contextlib.contextmanager
def opened(output: str | None) -> Iterator[BinaryIO]:
    """A file that is written whole or not at all, or stdout for None and `-`."""
    if output is None or output == "-":
        yield sys.stdout.buffer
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
