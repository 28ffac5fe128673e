"""A run whose latest graphs still compile has no problem yet, but is not healthy either."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable

from xlalog.analysis.context import Context
from xlalog.analysis.repeats import judge
from xlalog.analysis.repeats.compiles import Explained
from xlalog.analysis.repeats.graphs import grows
from xlalog.analysis.roots.trail import recorded
from xlalog.model.graph import Frame
from xlalog.model.terms import STEP_CAUSES, Cause, Reason

_RECORD_MORE = "Record more steps, to see whether that stops"


def doubt(context: Context, everything: Iterable[Explained]) -> str | None:
    by_site: dict[Hashable, list[Explained]] = defaultdict(list)
    for one in everything:
        if one.compile.site.cause != Cause.EAGER:
            by_site[one.compile.where].append(one)
    for compiles in by_site.values():
        if len(compiles) > 1 and _still_compiles(context, *compiles[-2:]):
            site = compiles[-1].compile.site
            line = site.user or site.library
            where = f" at {line.place}" if line else ""
            return f"the latest graphs{where} still compile. {_RECORD_MORE}"
        if line := _random_branch(context, compiles):
            return f"a random branch at {line.place} may make more graphs. {_RECORD_MORE}"
    if _repeats_to_the_end(context):
        return (
            "the same graphs are compiled again to the end. Either the log mixes runs, or "
            "XLA_COMPILATION_CACHE_SIZE is too small. `xlalog capture` tells which"
        )
    rises = [] if context.sites else context.rises("compilations")
    turns = [turn for turn, (_, new) in enumerate(rises) if new > 0 and turn > 0]
    if judge.still_compiles(turns, len(rises)):
        return f"the latest steps still compile. {_RECORD_MORE}"
    return None


def _still_compiles(context: Context, before: Explained, last: Explained) -> bool:
    """Two new graphs among a site's last runs, at the end of the timeline."""
    one, group = last.compile, last.compile.group
    positions = group.positions.get(one.site)
    if not positions or positions[-1] + 1 < judge.last_part(len(group.timeline.order)):
        return False
    is_latest = judge.still_compiles((before.compile.turn, one.turn), one.runs)
    if not group.steps:
        # With no sync, a second call that replays the first is no warm-up.
        return bool(last.earlier) and (
            is_latest or (one.cached_after <= 1 and grows(context, last))
        )
    # Reads that begin after the last step are the job's results.
    ends = (group.positions[site][-1] for site in group.runs if site.cause in STEP_CAUSES)
    return is_latest and max(ends) >= positions[0] and not _is_short_batch(last)


def _random_branch(context: Context, compiles: list[Explained]) -> Frame | None:
    """One that has made new graphs lately, and has more than the two ways that were seen.

    A line that runs either once or not at all has no other.
    """
    last = compiles[-1].compile
    series = judge.VariantSeries(
        Reason.STRUCTURE, len(compiles), last.runs, last.cached_after, is_random=True
    )
    changes = [change for one in compiles if one.is_a_variant for change in one.changes]
    lines = context.once(recorded).lines
    branches = (
        frame._replace(line=condition.line)
        for change in changes
        if change.reason == Reason.STRUCTURE and "0" not in (change.before, change.after)
        for frame in change.node.frames
        if frame in lines
        for condition in lines[frame].conditions
        if condition.is_random
    )
    return None if series.has_settled else next(branches, None)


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
        start = int(judge.last_part(len(order)))
        known = {kinds[at].graph for at in set(order[: start // 2])} - {None}
        late = (kinds[at] for at in order[start:] if kinds[at].compiled)
        if sum(event.executed and event.graph in known for event in late) >= judge.FEWEST_EVICTIONS:
            return True
    return False
