"""Answers questions about particular graphs: which there are, what is in one, how two differ."""

from __future__ import annotations

from xlalog.analysis import overview
from xlalog.analysis.context import Context, SiteKey
from xlalog.analysis.diff.describe import Differ, describe
from xlalog.model.diff import GraphDiff
from xlalog.model.errors import InputError
from xlalog.model.graph import Graph
from xlalog.model.report import GraphProfile, GraphUse
from xlalog.model.run import Run
from xlalog.model.wording import listing

_NO_TEXT = (
    "Record graphs with `xlalog capture train.py`, or pass the XLA_SAVE_TENSORS_FILE dump too."
)


def find_key(run: Run, prefix: str) -> str:
    """The one graph whose hash starts with `prefix`."""
    if prefix in run.graphs:
        return prefix
    keys = [key for key in run.graphs if key.startswith(prefix.lower())]
    if not keys:
        raise InputError(f"no graph's hash starts with {prefix}. `xlalog graph INPUT` lists them.")
    if len(keys) > 1:
        shown = listing([key[: len(prefix) + 6] for key in keys], 4)
        raise InputError(f"{prefix} starts several hashes: {shown}. Give more digits.")
    return keys[0]


def uses(context: Context) -> list[GraphUse]:
    """Every graph, in order of first use."""
    if not context.run.graphs:
        raise InputError(f"the input names no graphs. {_NO_TEXT}")
    first: dict[str | None, SiteKey] = {}
    for group in context.groups:
        for kind in dict.fromkeys(group.timeline.order):
            first.setdefault(group.timeline.kinds[kind].graph, group.sites[kind])
    return [
        GraphUse(
            key,
            record.name,
            record.nodes,
            sum(group.graph_runs[key] * len(group.ranks) for group in context.groups),
            record.compile_seconds,
            site and (site.user or site.library),
            site and site.cause,
        )
        for key, record in context.run.graphs.items()
        for site in [first.get(key)]
    ]


def contents(context: Context, prefix: str) -> tuple[GraphProfile, Graph]:
    key = find_key(context.run, prefix)
    profile, graph = overview.profile(context, key), context.graphs.best(key)
    if profile is None or graph is None:
        raise InputError(f"the input has the hash {key[:8]} but not its graph. {_NO_TEXT}")
    return profile, graph


def diff(context: Context, before: str, after: str) -> GraphDiff:
    before, after = find_key(context.run, before), find_key(context.run, after)
    changes = Differ(context.graphs, context.stacks).changes(before, after)
    if changes is None:
        raise InputError(f"the input lacks the text of {before[:8]} or {after[:8]}. {_NO_TEXT}")
    return describe(before, after, changes)
