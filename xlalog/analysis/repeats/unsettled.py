"""A run whose latest graphs still compile has no problem yet, but is not healthy either."""

from __future__ import annotations

import bisect
from collections import defaultdict
from collections.abc import Hashable, Iterable

from xlalog.analysis.context import Context
from xlalog.analysis.repeats.compiles import Explained
from xlalog.analysis.repeats.graphs import grows
from xlalog.analysis.repeats.judge import FEWEST_EVICTIONS, LAST_PART, LATEST_RUNS
from xlalog.model.terms import STEP_CAUSES, Cause, Reason

_RECORD_MORE = "Record more steps, to see whether that stops"


def doubt(context: Context, everything: Iterable[Explained]) -> str | None:
    by_site: dict[Hashable, list[Explained]] = defaultdict(list)
    for one in everything:
        by_site[one.compile.where].append(one)
    for compiles in by_site.values():
        if len(compiles) > 1 and _still_compiles(context, *compiles[-2:]):
            site = compiles[-1].compile.site
            line = site.user or site.library
            where = f" at {line.place}" if line else ""
            return f"the latest graphs{where} still compile. {_RECORD_MORE}"
    if _repeats_to_the_end(context):
        return (
            "the same graphs are compiled again to the end. Either the log mixes runs, or "
            "XLA_COMPILATION_CACHE_SIZE is too small. `xlalog capture` tells which"
        )
    rises = [] if context.sites else [new > 0 for _, new in context.rises("compilations")]
    if len(rises) > LATEST_RUNS and any(rises[-2:]) and sum(rises[-LATEST_RUNS:]) > 1:
        return f"the latest steps still compile. {_RECORD_MORE}"
    return None


def _still_compiles(context: Context, before: Explained, last: Explained) -> bool:
    """Two new graphs among a site's last runs, at the end of the timeline."""
    one = last.compile
    is_latest = one.turn >= one.runs - 2 and before.compile.turn >= one.runs - LATEST_RUNS
    if not (is_latest and one.runs and _is_in_last_part(last)) or one.site.cause == Cause.EAGER:
        return False
    if not one.group.steps:
        return bool(last.earlier) and (one.turn > 1 or grows(context, last))
    positions = one.group.positions[one.site]
    is_final_work = one.site.cause not in STEP_CAUSES and not _steps_after(last, positions[0])
    # The second graph of a line differs from its first as a matter of course.
    return one.turn > 1 and not is_final_work and not _is_short_batch(last)


def _is_in_last_part(explained: Explained) -> bool:
    one = explained.compile
    return one.group.positions[one.site][-1] + 1 >= (1 - LAST_PART) * len(one.group.timeline.order)


def _steps_after(explained: Explained, position: int) -> bool:
    group = explained.compile.group
    ends = (group.positions[site] for site in group.runs if site.cause in STEP_CAUSES)
    return any(bisect.bisect(positions, position) < len(positions) for positions in ends)


def _is_short_batch(explained: Explained) -> bool:
    """An epoch ends on a batch with fewer rows, which may come right after another new graph."""
    change = next(iter(explained.changes), None)
    if not (change and change.reason == Reason.SHAPE and change.old and change.node.is_input):
        return False
    old, new = change.old.shape.dims, change.node.shape.dims
    return bool(old and new) and old[1:] == new[1:] and (new[0] or 0) < (old[0] or 0)


def _repeats_to_the_end(context: Context) -> bool:
    """Blocks of a loose log that compile known graphs in its last part."""
    for group in context.groups:
        kinds, order = group.timeline.kinds, group.timeline.order
        if group.timeline.complete or not any(event.compiled for event in kinds):
            continue
        start = int((1 - LAST_PART) * len(order))
        known = {kinds[at].graph for at in set(order[: start // 2])} - {None}
        late = (kinds[at] for at in order[start:] if kinds[at].compiled)
        if sum(event.executed and event.graph in known for event in late) >= FEWEST_EVICTIONS:
            return True
    return False
