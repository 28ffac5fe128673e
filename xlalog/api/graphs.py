"""Looking at particular graphs."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import TextIO, overload

from xlalog.analysis import input_warnings, lookup
from xlalog.analysis.code.stacks import StackOptions
from xlalog.analysis.context import Context
from xlalog.analysis.graph.collectives import added_collectives
from xlalog.api.common import Globs, Printable, stack_options, without_collection
from xlalog.api.runs import Input, as_run
from xlalog.model.diff import DiffNode, DiffOrigin, GraphDiff
from xlalog.model.graph import Graph
from xlalog.model.report import GraphProfile, GraphUse
from xlalog.model.run import Notice
from xlalog.model.sharding import Collective
from xlalog.read.files.worktree import Worktree
from xlalog.report.terminal import graphs as screens


@dataclass(frozen=True)
class GraphList(Printable):
    """Every distinct graph, in order of first use. `warnings` say what could not be read."""

    graphs: tuple[GraphUse, ...]
    warnings: tuple[Notice, ...]

    def print(self, file: TextIO) -> None:
        screens.print_graphs(self.graphs, file)


@dataclass(frozen=True)
class GraphContents(Printable):
    """One graph, and its nodes by source line.

    `collectives` are those that the compiler added, or None if its work is not on record.
    """

    profile: GraphProfile
    graph: Graph
    warnings: tuple[Notice, ...]
    collectives: tuple[Collective, ...] | None = None

    def print(self, file: TextIO, *, every_node: bool = False) -> None:
        screens.print_graph(self.profile, self.graph, self.collectives, file, every_node)


@dataclass(frozen=True)
class Diff(Printable):
    """Where two graphs start to differ. The fields are those of a finding's `diff`."""

    before: str
    after: str
    same: int
    changed: int
    added: int
    removed: int
    origins: tuple[DiffOrigin, ...]
    excerpt: tuple[DiffNode, ...]
    warnings: tuple[Notice, ...]

    def print(self, file: TextIO) -> None:
        screens.print_diff(GraphDiff._make(getattr(self, one) for one in GraphDiff._fields), file)


def _context(input: Input, options: StackOptions) -> Context:
    return Context(as_run(input), options, Worktree(os.curdir).text)


def _losses(context: Context) -> tuple[Notice, ...]:
    return (*context.run.warnings, *input_warnings.unparsed(context))


@overload
def graph(input: Input, *, user_code: Globs = (), library: Globs = ()) -> GraphList: ...
@overload
def graph(
    input: Input, hash: str, *, user_code: Globs = (), library: Globs = ()
) -> GraphContents: ...
def graph(
    input: Input, hash: str | None = None, *, user_code: Globs = (), library: Globs = ()
) -> GraphList | GraphContents:
    """The list of graphs, or the one whose hash starts with `hash`."""
    with without_collection():
        context = _context(input, stack_options(False, None, user_code, library))
        if hash is None:
            return GraphList(tuple(lookup.uses(context)), _losses(context))
        profile, nodes = lookup.contents(context, hash)
        collectives = added_collectives(context, profile.key)
        return GraphContents(profile, nodes, _losses(context), collectives)


def diff(
    input: Input, before: str, after: str, *, user_code: Globs = (), library: Globs = ()
) -> Diff:
    """Compare the two graphs whose hashes start so."""
    with without_collection():
        context = _context(input, stack_options(False, None, user_code, library))
        return Diff(*lookup.diff(context, before, after), _losses(context))
