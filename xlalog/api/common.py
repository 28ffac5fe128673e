"""What the API's modules share."""

from __future__ import annotations

import contextlib
import dataclasses
import gc
import io
import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TextIO

from xlalog.analysis.code.stacks import StackOptions
from xlalog.model.report import Report
from xlalog.model.run import Run
from xlalog.read.files.worktree import Worktree

Path = str | os.PathLike[str]
Globs = str | Iterable[str]


def fields_of(value: Any, kind: type) -> dict[str, Any]:
    """The fields that `value` has as a `kind`."""
    return {field.name: getattr(value, field.name) for field in dataclasses.fields(kind)}


@contextlib.contextmanager
def without_collection() -> Iterator[None]:
    """Millions of tuples and no cycles: the collector would only walk them again and again."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def stack_options(
    full_stacks: bool, entry_point: str | None, user_code: Globs, library: Globs
) -> StackOptions:
    def listed(globs: Globs) -> tuple[str, ...]:
        return (globs,) if isinstance(globs, str) else tuple(globs)

    return StackOptions(full_stacks, entry_point, listed(user_code), listed(library))


def diagnosed(run: Run, options: StackOptions, strict: bool = False) -> Report:
    """Source files that the run lacks are looked for in the working directory."""
    from xlalog.analysis.build import build_report

    with without_collection():
        return build_report(run, options, Worktree(os.curdir).text, strict)


def printed(print_to: Callable[[TextIO], None]) -> str:
    """What a function writes, as it would go to a pipe."""
    print_to(text := io.StringIO())
    return text.getvalue()


class Printable:
    """A result whose text is what its command prints, in `print` and in Jupyter alike."""

    def print(self, file: TextIO) -> None:
        """Write the text: in colour and at its width, if `file` is a terminal."""
        raise NotImplementedError

    def __str__(self) -> str:
        return printed(self.print)

    def _repr_html_(self) -> str:
        import html

        return f"<pre>{html.escape(str(self))}</pre>"
