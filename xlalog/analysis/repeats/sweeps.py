"""Lines that run a graph for each of many tensors, as a loop over the parameters does.

Their graphs differ because the tensors do, not because anything changes from step to step, so
their number is bounded and padding is no cure.
"""

from __future__ import annotations

import bisect
import itertools
from collections import Counter, defaultdict
from collections.abc import Hashable

from xlalog.analysis.context import FEWEST_LOADER_STEPS, Context, SiteKey
from xlalog.analysis.repeats.compiles import Explained
from xlalog.analysis.repeats.judge import WARM_UP_RUNS
from xlalog.model.terms import STEP_CAUSES, Cause, Reason

HARMLESS_SWEEP = 30
"""Such a loop compiles each small graph once, which is a note up to this many."""
_SWEEP_STEPS = 3  # A sweep meets all of its tensors in the first steps that run it.
_SWEEP_ALIKE_SHARE = 0.75  # Weights and biases alternate, so few have equally many dimensions.
_GROWING_SHARE = 0.8  # If this many graphs are larger than the last, a sync is missing instead.


class Sweep:
    """The facts of such a line's observation. Its place and its cost say all there is."""


def sweeps(context: Context, everything: list[Explained]) -> dict[SiteKey, list[Explained]]:
    """The compiles of each such site. It must be one on every rank, beside a loop of real steps."""
    stepping = {
        site
        for site, tally in context.sites.items()
        if site.cause in STEP_CAUSES and tally.executions >= FEWEST_LOADER_STEPS
    }
    by_site: dict[SiteKey, dict[Hashable, list[Explained]]] = defaultdict(lambda: defaultdict(list))
    for one in everything:
        by_site[one.compile.site][one.compile.group].append(one)
    found = {}
    for site, ranks in by_site.items():
        busy = [compiles for compiles in ranks.values() if len(compiles) > WARM_UP_RUNS]
        could_be = busy and site.cause != Cause.EAGER and stepping - {site}
        if could_be and all(_is_sweep(context, compiles) for compiles in busy):
            found[site] = [one for compiles in ranks.values() for one in compiles]
    return found


def _is_sweep(context: Context, compiles: list[Explained]) -> bool:
    return (
        _ends_early(compiles)
        and not _only_grows(context, compiles)
        and (_mixes_dimensions(compiles) or _recurs_each_step(context, compiles))
    )


def _ends_early(compiles: list[Explained]) -> bool:
    """Steps are counted at the other lines, since a sweep may sync for each of its tensors."""
    group, site = compiles[0].compile.where
    others = [other for other in group.runs if other != site and other.cause in STEP_CAUSES]
    ends = group.positions[max(others, key=group.runs.__getitem__)] if others else ()
    steps = {bisect.bisect_left(ends, one.compile.position) for one in compiles}
    return len(steps) <= _SWEEP_STEPS


def _only_grows(context: Context, compiles: list[Explained]) -> bool:
    sizes = [context.graphs.size(one.compile.graph) for one in compiles if one.compile.graph]
    pairs = list(itertools.pairwise(sizes))
    return sum(before < after for before, after in pairs) >= _GROWING_SHARE * len(pairs)


def _mixes_dimensions(compiles: list[Explained]) -> bool:
    """A batch changes its sizes, but only another tensor has another number of dimensions."""
    firsts = (next((c for c in one.changes if c.reason == Reason.SHAPE), None) for one in compiles)
    shapes = [change.node.shape for change in firsts if change]
    counts = Counter(len((shape, *shape.members)[-1].dims) for shape in shapes)
    return bool(counts) and max(counts.values()) <= _SWEEP_ALIKE_SHARE * len(shapes)


def _recurs_each_step(context: Context, compiles: list[Explained]) -> bool:
    """Many graphs in the first steps, most with other ops, and the same ones ever after."""
    last = compiles[-1].compile
    restructured = sum(any(c.reason == Reason.STRUCTURE for c in one.changes) for one in compiles)
    runs_often = last.runs >= 2 * (context.steps or 0)
    is_reused = last.runs >= _SWEEP_STEPS * (last.turn + 1)
    return runs_often and is_reused and restructured * 2 >= len(compiles)
