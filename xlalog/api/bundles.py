"""Packing a run into one file."""

from __future__ import annotations

import contextlib
import os
from dataclasses import dataclass
from typing import BinaryIO, TextIO

from xlalog.api.common import Globs, Path, Printable
from xlalog.api.reports import analyze
from xlalog.api.runs import Input, as_run, is_named_by, names_in
from xlalog.model.errors import OutputError
from xlalog.model.wording import plural, printable
from xlalog.report.bundle import write_bundle
from xlalog.report.output import replacing


@dataclass(frozen=True)
class Bundle(Printable):
    """A zip that was written, with `graphs` of `total_graphs` and without the kinds `removed`."""

    path: str | None
    graphs: int
    total_graphs: int
    removed: tuple[str, ...]

    def print(self, file: TextIO) -> None:
        graphs = plural(self.total_graphs, "graph")
        if self.graphs < self.total_graphs:
            graphs = (
                f"{self.graphs:,} of {graphs} (to fit 25 MB; those that findings cite come first)"
            )
        removed = f" Removed: {', '.join(self.removed)}." if self.removed else ""
        file.write(printable(f"wrote {self.path or 'the bundle'}, with {graphs}.{removed}"))


def bundle(
    input: Input,
    output: Path | BinaryIO,
    *,
    redact: bool = True,
    source: bool = True,
    user_code: Globs = (),
    library: Globs = (),
) -> Bundle:
    """Write the reports and their evidence as a zip that fits a GitHub issue."""
    run = as_run(input)
    with contextlib.ExitStack() as opened:
        path = None
        if isinstance(output, str | os.PathLike):
            path = os.fspath(output)
            if is_named_by(names_in(input), path):
                raise OutputError(f"{path} is also an input. Choose another name.")
            output = opened.enter_context(replacing(path))
        report = analyze(run, user_code=user_code, library=library)
        return Bundle(path, *write_bundle(run, report, output, redact, source))
