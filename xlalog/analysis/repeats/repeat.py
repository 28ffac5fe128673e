"""The compilations of lazy graphs that have one cause, as a series of variants."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable
from typing import NamedTuple

from xlalog.analysis.diff.change import Change
from xlalog.analysis.repeats.compiles import Compile, Explained
from xlalog.analysis.repeats.judge import VALUE_REASONS, VariantSeries
from xlalog.model.diagnosis import Place
from xlalog.model.terms import Cause, Reason


class Case(NamedTuple):
    """One compilation of a repeat. `change` is None if no single node is to blame."""

    explained: Explained
    change: Change | None

    @property
    def compile(self) -> Compile:
        return self.explained.compile


class Repeat:
    """`at_trigger` says that `place` is where the graph ran, for want of a better line.

    `also` holds other places where the same change shows. `is_mixed` marks what is left at a site
    whose compilations each have another cause. `is_late` marks single ones after warm-up.
    `leader` is the repeat whose size this one's values follow.
    """

    def __init__(self, reason: str, place: Place, at_trigger: bool) -> None:
        self.reason = reason
        self.place = place
        self.at_trigger = at_trigger
        self.cases: list[Case] = []
        self.also: dict[Place, None] = {}
        self.is_mixed = False
        self.is_late = False
        self.leader: Repeat | None = None
        self._judged: tuple[int, VariantSeries, list[Case]] | None = None

    @property
    def changes(self) -> list[Change]:
        return [case.change for case in self.cases if case.change]

    def _worst_site(self) -> tuple[VariantSeries, list[Case]]:
        if self._judged is None or self._judged[0] != len(self.cases):
            by_site: dict[Hashable, list[Case]] = defaultdict(list)
            for case in self.cases:
                by_site[case.compile.where].append(case)
            each = [(_series(self.reason, cases), cases) for cases in by_site.values()]
            worst = max(each, key=lambda one: (one[0].is_problem, one[0].variants, len(one[1])))
            self._judged = len(self.cases), *worst
        return self._judged[1:]

    @property
    def series(self) -> VariantSeries:
        """Its variants at the site, and on the rank, where they are worst."""
        return self._worst_site()[0]

    @property
    def busiest(self) -> list[Case]:
        """The compilations that `series` counts."""
        return self._worst_site()[1]

    @property
    def example(self) -> tuple[tuple[str, str], Change | None] | None:
        """The keys of the pair behind the last typical case, past any warm-up, and its change."""
        for explained, change in reversed((*self.cases, *self.typical)):
            if explained.difference:
                return explained.difference.example, change
        return None

    @property
    def typical(self) -> list[Case]:
        """Those of `busiest` in which the commonest kind of tensor changes.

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
        return self.is_mixed or self.series.is_problem


def _series(reason: str, cases: list[Case]) -> VariantSeries:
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
        variants = min(variants, max(_largest(values), _largest(graphs)))
    return VariantSeries(
        reason, variants, last.runs, last.cached_after, last.site.cause == Cause.EAGER
    )


def _largest(links: Iterable[tuple[Hashable, Hashable]]) -> int:
    return max(Counter(families(links).values()).values(), default=0)


def families(links: Iterable[tuple[Hashable, Hashable]]) -> dict[Hashable, Hashable]:
    """For each thing that is linked, one member that stands for all to which links lead from it."""
    parents: dict[Hashable, Hashable] = {}

    def head(member: Hashable) -> Hashable:
        while parents.setdefault(member, member) != member:
            parents[member] = parents[parents[member]]
            member = parents[member]
        return member

    for one, other in links:
        parents[head(other)] = head(one)
    return {member: head(member) for member in list(parents)}
