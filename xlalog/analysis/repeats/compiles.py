"""Explains each new graph of each rank by comparing it with its nearest earlier relative."""

import bisect
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from xlalog.analysis.context import Context, Group, SiteKey
from xlalog.analysis.diff.change import Change
from xlalog.analysis.diff.compare import Comparer, Difference, comparer
from xlalog.model.graph import Frame
from xlalog.model.terms import SYNC_CAUSES

RELATIVES_AT_THE_SITE = 8
"""A line runs a few graphs in turn, so a new graph's relative is among the last eight there."""
RELATIVES_ELSEWHERE = 4
"""The first graph of a line may descend from one that another line has just run."""
FEWEST_NODES_ACROSS_SITES = 12
"""Smaller graphs from different lines resemble one another by chance."""
# Between equally alike graphs, the one from the same line is the relative.
_SAME_LINE_BONUS = 0.05


class Compile(NamedTuple):
    """A graph's first use by one group of ranks. `graph` is None where the log has no hashes.

    `position` counts the group's earlier events, `syncs` its earlier syncs and `turn` the site's
    earlier executions. `cached_before` counts those since the site last compiled.
    `inner` is the innermost frame, which tells apart the lines of torch that share a site.
    """

    graph: str | None
    site: SiteKey
    inner: Frame | None
    group: Group
    position: int
    syncs: int
    turn: int
    cached_before: int

    @property
    def runs(self) -> int:
        """All of the site's executions."""
        return self.group.runs[self.site]

    @property
    def cached_after(self) -> int:
        """The site's later executions."""
        return max(0, self.runs - self.turn - 1)

    @property
    def step(self) -> int:
        """Its step, counted from 1."""
        return bisect.bisect_left(self.group.step_ends, self.position) + 1

    @property
    def where(self) -> tuple[Group, SiteKey]:
        return self.group, self.site

    @property
    def identity(self) -> str:
        """Ranks that compile the same graph do so side by side, and count it once."""
        return self.graph or f"{self.site} {self.turn}"


class Explained(NamedTuple):
    """`earlier` is the relative that `difference` is from; without text, the site's last graph."""

    compile: Compile
    earlier: Compile | None
    difference: Difference | None

    @property
    def is_a_variant(self) -> bool:
        """A line's first run has to compile, however much it resembles another line's."""
        one, earlier = self.compile, self.earlier
        return earlier is not None and (one.turn > 0 or earlier.site == one.site)

    @property
    def changes(self) -> tuple[Change, ...]:
        return self.difference.found if self.difference else ()


def explain(context: Context) -> list[Explained]:
    """Every compile of every group of ranks, in an order that the ranks' names do not affect."""
    compare = comparer(context)
    groups = sorted(context.groups, key=lambda group: group.content_order)
    everything = [one for group in groups for one in _explain(compare, _first_uses(context, group))]
    # A rank that left only the compiler's files cannot show that it reuses a graph. Others can.
    executed = {key for group in groups for key in group.graph_runs}
    return [
        one for one in everything if one.compile.group.runs or one.compile.graph not in executed
    ]


def _first_uses(context: Context, group: Group) -> Iterator[Compile]:
    seen: set[str | None] = set()
    turns: Counter[SiteKey] = Counter()
    last_compiled: dict[SiteKey, int] = {}
    syncs = 0
    expected = len({event.graph for event in group.timeline.kinds})
    # An excerpt may have kept the Execution blocks alone. A new graph is then taken for a compile.
    unlisted = not (context.run.compilations or group.timeline.complete)
    for position, (site, event) in enumerate(group.walk()):
        if event.graph not in seen:
            if event.graph in context.compiled or event.compiled or (unlisted and event.graph):
                cached = max(0, turns[site] - last_compiled.get(site, -1) - 1)
                inner = event.frames[0] if event.frames else None
                yield Compile(event.graph, site, inner, group, position, syncs, turns[site], cached)
                last_compiled[site] = turns[site]
            if event.graph:
                seen.add(event.graph)
            if len(seen) == expected and None not in seen and event.graph:
                return
        turns[site] += event.executed
        syncs += site.cause in SYNC_CAUSES


def _explain(compare: Comparer, compiles: Iterable[Compile]) -> Iterator[Explained]:
    elsewhere: deque[Compile] = deque(maxlen=RELATIVES_ELSEWHERE)
    at_site: dict[SiteKey, deque[Compile]] = defaultdict(
        lambda: deque(maxlen=RELATIVES_AT_THE_SITE)
    )
    previous: dict[SiteKey, Compile] = {}
    for one in compiles:
        if compare.is_whole(one.graph):
            yield _against_nearest(compare, one, [*elsewhere, *at_site[one.site]])
            elsewhere.append(one)
            at_site[one.site].append(one)
        else:
            yield Explained(one, previous.get(one.site), None)
        previous[one.site] = one


def _against_nearest(compare: Comparer, one: Compile, near: list[Compile]) -> Explained:
    scored = []
    for other in near:
        score, nodes, same_inputs = compare.likeness(other.graph or "", one.graph or "")
        same_line = (other.site, other.inner) == (one.site, one.inner)
        if score and (same_line or nodes >= FEWEST_NODES_ACROSS_SITES):
            # With the same inputs, whatever else has changed is seen on its own.
            rank = score + _SAME_LINE_BONUS * same_line, same_inputs, other.position
            scored.append((rank, other))
    if not scored:
        return Explained(one, None, None)
    _, nearest = max(scored, key=lambda pair: pair[0])
    return Explained(one, nearest, compare.difference(nearest.graph or "", one.graph or ""))
