"""Explains each new graph by comparing it with the nearest earlier related one."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from xlalog.analysis.context import Context, Group, SiteKey
from xlalog.analysis.diff.changes import Changes
from xlalog.analysis.diff.describe import Differ
from xlalog.analysis.open_graphs import NODE_BUDGET
from xlalog.model.terms import SYNC_CAUSES

_SAME_SITE, _OTHER_SITES = 8, 4
_FEWEST_PER_SITE = 6
_MOST_PER_SITE = 400


class Compile(NamedTuple):
    """A graph's first use on one rank.

    `position` counts the rank's earlier events, `syncs` its earlier syncs, `turn` the site's
    earlier executions and `runs` all of them. `graph` is None where the log has no hashes.
    """

    graph: str | None
    site: SiteKey
    position: int
    syncs: int
    turn: int
    runs: int


class Explained(NamedTuple):
    """`earlier` is the graph that `changes` are from. `examined` is false outside the sample."""

    compile: Compile
    earlier: Compile | None
    changes: Changes | None
    examined: bool = True


def _first_uses(context: Context, group: Group) -> Iterator[Compile]:
    seen: set[str | None] = set()
    turns: Counter[SiteKey] = Counter()
    syncs = 0
    expected = len({event.graph for event in group.timeline.kinds})
    # An excerpt may have kept the Execution blocks alone. A new graph is then taken for a compile.
    unlisted = not (context.run.compilations or group.timeline.complete)
    for position, (site, event) in enumerate(group.walk()):
        if event.graph not in seen:
            if event.graph in context.compiled or event.compiled or (unlisted and event.graph):
                yield Compile(event.graph, site, position, syncs, turns[site], group.runs[site])
            if event.graph:
                seen.add(event.graph)
            if len(seen) == expected:
                return
        turns[site] += event.executed
        syncs += site.cause in SYNC_CAUSES


def _sample(context: Context, compiles: list[Compile]) -> set[str]:
    """The graphs to open: all if they fit the budget, or else each site's first and last ones."""
    by_site: dict[SiteKey, list[str]] = defaultdict(list)
    for one in compiles:
        if one.graph and context.graphs.size(one.graph):
            by_site[one.site].append(one.graph)
    budget = NODE_BUDGET
    chosen: set[str] = set()
    sizes = {site: sum(map(context.graphs.size, keys)) for site, keys in by_site.items()}
    for left, site in zip(
        range(len(sizes), 0, -1), sorted(sizes, key=sizes.__getitem__), strict=True
    ):
        keys = by_site[site]
        affordable = max(0, budget) // left * len(keys) // sizes[site]
        count = min(max(_FEWEST_PER_SITE, affordable), _MOST_PER_SITE)
        tail = count // 3
        picked = keys if count >= len(keys) else keys[: count - tail] + keys[-tail:]
        budget -= sum(map(context.graphs.size, picked))
        chosen.update(filter(context.graphs.has, picked))
    return chosen


def _likeness(differ: Differ, earlier: Compile, later: Compile) -> float:
    """From 0 for unrelated graphs to 1 for the same ops, and 2 for the same structure too."""
    pair = differ.indexed(earlier.graph or "", later.graph or "")
    if pair is None or not (pair[0].nodes and pair[1].nodes):
        return 0
    old, new = pair
    shared = (old.op_counts & new.op_counts).total()
    smaller, both = min(len(old.nodes), len(new.nodes)), len(old.nodes) + len(new.nodes)
    # Tiny graphs from different lines resemble one another by chance.
    if shared < 0.6 * smaller or (earlier.site != later.site and smaller < 12):
        return 0
    return shared / (both - shared) + (old.ops == new.ops)


def explain(context: Context) -> list[Explained]:
    """Every distinct compile. Ranks that compile the same graph count it once."""
    per_group = [list(_first_uses(context, group)) for group in context.examined_groups]
    firsts: dict[object, Compile] = {}
    for one in (one for compiles in per_group for one in compiles):
        firsts.setdefault(one.graph or (one.site, one.position), one)
    sample = _sample(context, list(firsts.values())) if len(firsts) > 2 else set()
    differ = Differ(context.graphs, context.stacks)
    explained = []
    for compiles in per_group:
        opened: list[Compile] = []
        at_site: dict[SiteKey, list[Compile]] = defaultdict(list)
        previous: dict[SiteKey, Compile] = {}
        for one in compiles:
            if firsts[one.graph or (one.site, one.position)] is one:
                if one.graph in sample:
                    near = [*opened[-_OTHER_SITES:], *at_site[one.site][-_SAME_SITE:]]
                    explained.append(_against_nearest(differ, one, near))
                else:
                    skipped = bool(sample and one.graph and context.graphs.size(one.graph))
                    explained.append(Explained(one, previous.get(one.site), None, not skipped))
            previous[one.site] = one
            if one.graph in sample:
                opened.append(one)
                at_site[one.site].append(one)
    return explained


def _against_nearest(differ: Differ, one: Compile, near: list[Compile]) -> Explained:
    scored = [(_likeness(differ, other, one), other) for other in near]
    likeness, nearest = max(
        scored,
        key=lambda pair: (pair[0] + 0.05 * (pair[1].site == one.site), pair[1].position),
        default=(0, one),
    )
    if not likeness:
        return Explained(one, None, None)
    return Explained(one, nearest, differ.changes(nearest.graph or "", one.graph or ""))
