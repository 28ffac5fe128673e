"""Lines that run a graph for each of many tensors, as a loop over the parameters does.

Their graphs differ because the tensors do, not because anything changes from step to step, so
their number is bounded and padding is no cure.
"""

from __future__ import annotations

import itertools
from collections import defaultdict

from xlalog.analysis.context import Context, SiteKey
from xlalog.analysis.diff.changes import Change
from xlalog.analysis.findings.recompile.compiles import Explained
from xlalog.model.terms import STEP_CAUSES, Cause

_FEWEST = 4
_WARM_UP_STEPS = 2


def sweeps(context: Context, everything: list[Explained]) -> dict[SiteKey, list[Explained]]:
    """The compiles of each such site. It must stand beside a loop of real steps."""
    stepping = {
        site
        for site, tally in context.sites.items()
        if site.cause in STEP_CAUSES and tally.executions >= 3
    }
    by_site: dict[SiteKey, list[Explained]] = defaultdict(list)
    for one in everything:
        by_site[one.compile.site].append(one)
    return {
        site: compiles
        for site, compiles in by_site.items()
        if len(compiles) >= _FEWEST
        and site.cause != Cause.EAGER
        and stepping - {site}
        and not _only_grows(context, compiles)
        and (_mixes_ranks(compiles) or _recurs_each_step(context, compiles))
    }


def _changes(one: Explained) -> list[Change]:
    return one.changes.found if one.changes else []


def _only_grows(context: Context, compiles: list[Explained]) -> bool:
    sizes = [context.graphs.size(one.compile.graph) for one in compiles if one.compile.graph]
    pairs = list(itertools.pairwise(sizes))
    return sum(before < after for before, after in pairs) >= 0.8 * len(pairs)


def _mixes_ranks(compiles: list[Explained]) -> bool:
    """A batch changes its sizes, but only another tensor has another number of dimensions."""
    firsts = (next((c for c in _changes(one) if c.reason == "shape"), None) for one in compiles)
    shapes = [change.node.shape for change in firsts if change]
    ranks = [len((shape, *shape.members)[-1].dims) for shape in shapes]
    return bool(ranks) and max(map(ranks.count, set(ranks))) <= 0.75 * len(ranks)


def _recurs_each_step(context: Context, compiles: list[Explained]) -> bool:
    """Many graphs in the first steps, each with other ops, and the same ones ever after."""
    last = compiles[-1].compile
    restructured = sum(any(c.reason == "structure" for c in _changes(one)) for one in compiles)
    return (
        len({one.compile.syncs for one in compiles}) <= _WARM_UP_STEPS
        and last.runs >= max(2 * (context.steps or 0), 3 * (last.turn + 1))
        and restructured * 2 >= len(compiles)
    )
