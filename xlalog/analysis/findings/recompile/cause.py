"""A cause of recompiles, and the one measure that judges it: its variants against an allowance."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable
from typing import NamedTuple

from xlalog.analysis.code.stacks import Place
from xlalog.analysis.diff.change import Change
from xlalog.analysis.findings.recompile.compiles import Compile, Explained
from xlalog.analysis.thresholds import recompile as limits
from xlalog.model.terms import Cause, Reason

VALUE_REASONS = (Reason.SHAPE, Reason.CONSTANT)


class Case(NamedTuple):
    """One compile that a cause accounts for. `change` is None if no single node is to blame."""

    explained: Explained
    change: Change | None

    @property
    def compile(self) -> Compile:
        return self.explained.compile


class Measure(NamedTuple):
    """What a cause did at one site of one rank.

    `variants` is how many forms one graph took there, and `cached_since` how many of the site's
    `runs` came after the last new one.
    """

    reason: str
    variants: int
    runs: int
    cached_since: int
    is_eager: bool = False

    @property
    def has_settled(self) -> bool:
        enough = min(self.variants + 1, limits.SETTLED_RUNS)
        return self.cached_since >= max(enough, limits.SETTLED_SHARE * self.runs)

    @property
    def free(self) -> int:
        """The variants that warm-up alone explains."""
        if self.reason in (*VALUE_REASONS, Reason.GROWTH):
            return limits.FREE_VALUES
        return limits.FREE_STRUCTURES if self.runs else limits.FREE_WITHOUT_EXECUTIONS

    @property
    def allowance(self) -> float:
        """The most variants that are no problem. Reuse earns more, as buckets do."""
        if not self.has_settled or self.reason == Reason.GROWTH:
            return self.free - (self.variants >= limits.NEVER_CACHED_SHARE * self.runs > 0)
        if self.is_eager:
            return math.inf  # One line runs the same op on every layer's shapes.
        earned = math.ceil(self.cached_since / limits.RUNS_PER_BUCKET)
        return min(self.free + earned, limits.MOST_BUCKETS)

    @property
    def excess(self) -> float:
        return self.variants - self.allowance


class RecompileCause:
    """`at_trigger` says that `place` is where the graph ran, for want of a better line.

    `also` holds other places where the same change shows. `is_mixed` marks what is left at a site
    whose compiles each have another cause. `is_late` marks single compiles after warm-up.
    `leader` is the cause that this one moves in step with.
    """

    def __init__(self, reason: str, place: Place, at_trigger: bool) -> None:
        self.reason = reason
        self.place = place
        self.at_trigger = at_trigger
        self.cases: list[Case] = []
        self.also: dict[Place, None] = {}
        self.is_mixed = False
        self.is_late = False
        self.leader: RecompileCause | None = None
        self._judged: tuple[int, Measure, list[Case]] | None = None

    @property
    def changes(self) -> list[Change]:
        return [case.change for case in self.cases if case.change]

    def _worst_site(self) -> tuple[Measure, list[Case]]:
        if self._judged is None or self._judged[0] != len(self.cases):
            by_site: dict[Hashable, list[Case]] = defaultdict(list)
            for case in self.cases:
                by_site[case.compile.where].append(case)
            measured = [(_measure(self.reason, cases), cases) for cases in by_site.values()]
            worst = max(measured, key=lambda m: (m[0].excess > 0, m[0].variants, len(m[1])))
            self._judged = len(self.cases), *worst
        return self._judged[1:]

    @property
    def measure(self) -> Measure:
        """At the site and on the rank where it is worst."""
        return self._worst_site()[0]

    @property
    def busiest(self) -> list[Case]:
        """Its cases there."""
        return self._worst_site()[1]

    @property
    def typical(self) -> list[Case]:
        """Those of them that have a change, less the ones whose tensor is of a rarer kind.

        A decoder's first step changes its prompt; every later one changes its cache.
        """
        by_kind: dict[object, list[Case]] = defaultdict(list)
        for case in self.busiest:
            if case.change:
                node = case.change.node
                kind = node.is_input, node.shape.dtype, len(node.shape.dims)
                by_kind[kind if self.reason == Reason.SHAPE else None].append(case)
        most = max(by_kind.values(), key=len, default=[])
        return most if len(most) > 1 else [case for cases in by_kind.values() for case in cases]

    @property
    def typical_changes(self) -> list[Change]:
        return [case.change for case in self.typical if case.change]

    @property
    def is_problem(self) -> bool:
        return self.is_mixed or self.measure.excess > 0

    @property
    def has_settled_on_buckets(self) -> bool:
        """Whether it has enough variants for a note. For shapes, the free ones are enough."""
        measure = self.measure
        many = measure.variants > measure.free - (self.reason == Reason.SHAPE)
        return many and measure.has_settled and not measure.is_eager


def _measure(reason: str, cases: list[Case]) -> Measure:
    last = max((case.compile for case in cases), key=lambda one: one.turn)
    variants = len(cases) + 1
    if reason in VALUE_REASONS and all(case.change and case.change.after for case in cases):
        # Training and evaluation, each with a short last batch, make four values of which only two
        # belong to any one graph. So only values, or graphs, that some diff links count together.
        values = ((c.change.before, c.change.after) for c in cases if c.change)
        graphs = (
            (c.explained.earlier.graph, c.compile.graph)
            for c in cases
            if c.explained.earlier
            and all(change.reason in VALUE_REASONS for change in c.explained.changes)
        )
        variants = min(variants, max(_largest_family(values), _largest_family(graphs)))
    cached_since = max(0, last.runs - last.turn - 1)
    return Measure(reason, variants, last.runs, cached_since, last.site.cause == Cause.EAGER)


def _largest_family(links: Iterable[tuple[Hashable, Hashable]]) -> int:
    """The size of the largest set of things that the links join."""
    parents: dict[Hashable, Hashable] = {}

    def root(member: Hashable) -> Hashable:
        while parents.setdefault(member, member) != member:
            parents[member] = parents[parents[member]]
            member = parents[member]
        return member

    for one, other in links:
        parents[root(other)] = root(one)
    return max(Counter(map(root, list(parents))).values(), default=0)
