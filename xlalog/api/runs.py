"""Reading inputs."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from xlalog.analysis.code.stacks import StackOptions, Stacks
from xlalog.api.common import Globs, Path, diagnosed, fields_of, stack_options, without_collection
from xlalog.model import run as model
from xlalog.model.errors import InputError
from xlalog.model.graph import Graph
from xlalog.model.report import Report
from xlalog.read import load as loading
from xlalog.read.files import inputs
from xlalog.read.graphs.forms import parse_text
from xlalog.report import tables

if TYPE_CHECKING:
    import pandas


class Run(model.Run):
    """What a job did. docs/python.md lists its fields."""

    def graph(self, hash: str) -> Graph:
        """The nodes of the graph whose hash starts with `hash`."""
        from xlalog.analysis.lookup import find_key

        record = self.graphs[find_key(self, hash)]
        body = record.body or record.detail
        if body is None:
            raise InputError(f"the input has the hash {record.key[:8]} but not its graph.")
        return body.parse()

    def nodes_frame(self) -> pandas.DataFrame:
        """One row for each node of each distinct graph."""
        with without_collection():
            return tables.nodes(self).frame()

    def events_frame(self) -> pandas.DataFrame:
        """One row for each execution or compilation, with the user's frame."""
        with without_collection():
            return _events(self, StackOptions()).frame()

    def sites_frame(self) -> pandas.DataFrame:
        """One row for each site, as `analyze` with no options finds them."""
        return tables.sites(diagnosed(self, StackOptions())).frame()

    def __repr__(self) -> str:
        return (
            f"<xlalog.Run: executions={self.executions}, compilations={self.compilations}, "
            f"graphs={len(self.graphs)}>"
        )


def load(
    path: Path,
    *more: Path,
    jobs: int | None = 1,
    scheduler: str | None = None,
    progress: loading.Progress | None = None,
) -> Run:
    """Read files, folders, archives or URLs as one run. Raises XlalogError if none is usable.

    `jobs` is how many processes read them (None chooses), and `scheduler` a Dask address.
    `progress` is told the bytes read so far, and how many there are in all if that is known.
    """
    run = loading.load([os.fspath(one) for one in (path, *more)], jobs, scheduler, progress)
    return Run(**fields_of(run, model.Run))


Input = Path | Sequence[Path] | model.Run
"""One path, several that make one run, or a run already loaded."""


def names_in(input: Input) -> list[str]:
    if isinstance(input, model.Run):
        return []
    return [os.fspath(one) for one in ([input] if isinstance(input, str | os.PathLike) else input)]


def as_run(input: Input) -> model.Run:
    if isinstance(input, model.Run):
        return input
    if names := names_in(input):
        return load(*names)
    raise InputError("no input was given. Name a capture folder or a log file.")


def is_named_by(names: Sequence[str], file: str) -> bool:
    """Whether these inputs name the file itself, rather than a folder that holds it."""
    if not os.path.isfile(file):
        return False
    found, _ = inputs.find([name for name in names if "://" not in name])
    named = (one.name for one in found if one.named and os.path.isfile(one.name))
    return any(os.path.samefile(file, name) for name in named)


def _events(run: model.Run, options: StackOptions) -> tables.TableRows:
    stacks = Stacks(options, run.environment.library_paths, ())
    return tables.events(run, lambda frames: stacks.place(frames).user)


def table(
    name: str, run: model.Run, report: Report, user_code: Globs, library: Globs
) -> tables.TableRows:
    """What `xlalog export NAME` writes."""
    if name == "events":
        return _events(run, stack_options(False, None, user_code, library))
    of_report = {"sites": tables.sites, "metrics": tables.metrics, "device": tables.device}
    return tables.nodes(run) if name == "nodes" else of_report[name](report)


def parse_ir(text: str) -> Graph:
    """One graph from text IR, HLO, StableHLO or dot. Raises XlalogError at the first bad line."""
    with without_collection():
        return parse_text(text)
