"""Gathers explained compiles into causes, and judges which of them are more than warm-up."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from xlalog.analysis.code.stacks import Place
from xlalog.analysis.context import Context, SiteKey
from xlalog.analysis.diff.changes import Change, follows
from xlalog.analysis.findings.recompile.compiles import Explained
from xlalog.model.terms import SYNC_CAUSES, Cause

_MERGED_AMONG = 64


class Case(NamedTuple):
    """One compile that a cause accounts for. `change` is None if it was not examined."""

    explained: Explained
    change: Change | None


class RecompileCause:
    """`at_trigger` says that `place` is where the graph ran, for want of a better line."""

    def __init__(self, reason: str, place: Place, at_trigger: bool) -> None:
        self.reason = reason
        self.place = place
        self.at_trigger = at_trigger
        self.cases: list[Case] = []
        self.also: list[Place] = []

    @property
    def changes(self) -> list[Change]:
        return [case.change for case in self.cases if case.change]

    @property
    def typical(self) -> list[Case]:
        """The busiest site's examined cases, less those whose tensor is of a rarer kind.

        A decoder's first step changes its prompt; every later one changes its cache.
        """
        by_kind: dict[object, list[Case]] = defaultdict(list)
        for case in self.busiest():
            if case.change:
                shape = case.change.node.shape
                by_kind[self.reason == "shape" and (shape.dtype, len(shape.dims))].append(case)
        most = max(by_kind.values(), key=len, default=[])
        return most if len(most) > 1 else [case for cases in by_kind.values() for case in cases]

    @property
    def typical_changes(self) -> list[Change]:
        return [case.change for case in self.typical if case.change]

    def busiest(self) -> list[Case]:
        """Its cases at the site where it recompiled most."""
        site = Counter(case.explained.compile.site for case in self.cases).most_common(1)[0][0]
        return [case for case in self.cases if case.explained.compile.site == site]

    @property
    def variants(self) -> int:
        """How many forms one graph took.

        Training and evaluation, each with a short last batch, make four values of which only two
        belong to any one graph. So values count together only if some diff links them.
        """
        cases = self.busiest()
        if self.reason not in ("shape", "constant") or not all(
            c.change and c.change.after for c in cases
        ):
            return len(cases) + 1
        families: dict[str, set[str]] = {}
        for change in (case.change for case in cases if case.change):
            family = families.setdefault(change.before, {change.before})
            family |= families.get(change.after, {change.after})
            families |= dict.fromkeys(family, family)
        return min(max(map(len, families.values())), len(cases) + 1)

    @property
    def runs_after(self) -> int:
        last = max((case.explained.compile for case in self.busiest()), key=lambda one: one.turn)
        return last.runs - last.turn - 1

    @property
    def has_stopped(self) -> bool:
        """A few cache hits in a row can be luck, so it takes a long enough stretch of them."""
        runs = self.busiest()[0].explained.compile.runs
        return self.runs_after >= max(min(self.variants + 1, 25), runs / 4)

    @property
    def severity(self) -> str | None:
        """None for warm-up, info for a few variants that the job has settled on."""
        variants, runs = self.variants, self.busiest()[0].explained.compile.runs
        every_time = variants >= 0.8 * runs > 0
        if self.cases[0].explained.compile.site.cause == Cause.EAGER and self.has_stopped:
            return None
        if self.reason == "growth":
            return "warning" if variants >= 4 or (variants == 3 and every_time) else None
        # The first steps differ in structure as a matter of course, but not in shape.
        least = 4 if self.reason in ("shape", "constant") else 5 if runs else 6
        if variants < least and not (variants == least - 1 and every_time):
            return "info" if variants == 3 and self.reason == "shape" else None
        if self.has_stopped and (
            variants <= least or (variants <= 8 and self.runs_after >= 10 * variants)
        ):
            return "info"
        return "warning"


def _grows(context: Context, explained: Explained) -> bool:
    one, earlier, changes = explained.compile, explained.earlier, explained.changes
    unsynced = earlier and earlier.syncs == one.syncs
    if (
        not earlier
        or not unsynced
        or one.site.cause not in (Cause.READ, Cause.FALLBACK, Cause.BACKWARD)
    ):
        return False
    if changes:
        return changes.replays
    sizes = [context.run.graphs[c.graph].inputs if c.graph else None for c in (earlier, one)]
    return sizes[0] is not None and sizes[1] is not None and sizes[0] < sizes[1]


def _cases(context: Context, explained: Explained) -> Iterator[tuple[str, Change | None]]:
    if explained.compile.site.cause == Cause.EAGER:
        # One line runs many different ops, each as a graph. Only the same op can recompile.
        changes = explained.changes
        if changes and changes.alignment.same_structure and explained.compile.site.user:
            yield from ((change.reason, change) for change in changes.found)
    elif _grows(context, explained):
        yield "growth", None
    elif explained.changes and explained.changes.found:
        yield from ((change.reason, change) for change in explained.changes.found)
    else:
        yield "unknown", None


def _cause_of(
    context: Context, site: SiteKey, reason: str, change: Change | None
) -> tuple[object, RecompileCause]:
    """A new cause for a change, and the key that it shares with others of the same cause."""
    if change and change.place.user:
        return (reason, change.place.user), RecompileCause(reason, change.place, at_trigger=False)
    if (
        change
        and change.place.library
        and (caller := context.stacks.caller_of(change.place.library))
    ):
        return (reason, caller.user), RecompileCause(reason, caller, at_trigger=False)
    trigger = context.sites[site].place
    inner = change and change.place.inner
    library = change and (change.place.library or (inner and context.stacks.short(inner)))
    place = trigger._replace(library=library or trigger.library)
    # An input's location drifts between its creation and its first use, so it is no key.
    key = reason, trigger.user, inner if reason == "structure" else site
    return key, RecompileCause(reason, place, at_trigger=True)


def gather(context: Context, everything: list[Explained]) -> list[RecompileCause]:
    """The causes worth reporting."""
    causes: dict[object, RecompileCause] = {}
    for explained in (one for one in everything if one.earlier and one.examined):
        for reason, change in _cases(context, explained):
            key, new = _cause_of(context, explained.compile.site, reason, change)
            cause = causes.setdefault(key, new)
            cause.cases.append(Case(explained, change))
            cause.also += change.also if change else ()
    _extend_to_unexamined(list(causes.values()), everything)
    merged = _merged(context, list(causes.values()))
    reported = [cause for cause in merged if cause.severity]
    return reported + list(_scattered(context, everything, reported))


def driver(cause: RecompileCause, causes: list[RecompileCause]) -> RecompileCause | None:
    """The changing size that a varying number of ops is in step with, as in a loop over time."""
    if cause.reason != "structure":
        return None
    counted = Counter(change.ops[0] for change in cause.changes).most_common(1)
    added = {
        id(explained): int(change.after) - int(change.before)
        for explained, change in cause.cases
        if change and change.ops[0] == counted[0][0]
    }
    for other in (one for one in causes[:_MERGED_AMONG] if one.reason == "shape"):
        rates = [
            added[id(explained)] / (after - before)
            for explained, change in other.cases
            if id(explained) in added and change
            for before, after in change.steps[:1]
            if before != after
        ]
        if len(rates) >= max(3, len(added) - 1) and len(set(rates)) == 1 and rates[0] > 0:
            return other
    return None


def _extend_to_unexamined(causes: list[RecompileCause], everything: list[Explained]) -> None:
    """A cause that explains most of a site's sample is taken to explain the rest of it."""
    examined: Counter[SiteKey] = Counter(one.compile.site for one in everything if one.examined)
    skipped: dict[SiteKey, list[Case]] = defaultdict(list)
    for one in everything:
        if not one.examined:
            skipped[one.compile.site].append(Case(one, None))
    for cause in causes:
        for site, count in Counter(case.explained.compile.site for case in cause.cases).items():
            if count * 2 >= examined[site] - 1:
                cause.cases += skipped.get(site, [])


def _is_same(one: RecompileCause, other: RecompileCause) -> bool:
    if one.reason != other.reason:
        return False
    if one.reason == "growth":
        syncs = [{case.explained.compile.syncs for case in cause.cases} for cause in (one, other)]
        return not syncs[0].isdisjoint(syncs[1])
    if one.reason not in ("shape", "constant"):
        return False
    known = {step for change in one.changes[:50] for step in change.steps}
    steps = [change.steps for change in other.changes[:50] if change.steps]
    offset = math.inf if one.reason == "shape" and len({b - a for a, b in known}) > 2 else 0
    followers = sum(all(follows(step, known, offset) for step in each) for each in steps)
    return followers >= 0.75 * len(steps) > 0


def _merged(context: Context, causes: list[RecompileCause]) -> list[RecompileCause]:
    """One changing size shows in several graphs; one missing sync shows at every read."""

    def precedence(cause: RecompileCause) -> tuple[object, ...]:
        site = cause.cases[0].explained.compile.site
        if cause.reason == "growth":
            keys = (case.explained.compile.graph for case in cause.cases)
            work = sum(map(context.graphs.size, filter(None, keys)))
            return False, -len(cause.cases), -work
        return cause.at_trigger, cause.at_trigger and site.cause in SYNC_CAUSES, -len(cause.cases)

    kept: list[RecompileCause] = []
    for cause in sorted(causes, key=precedence):
        rivals = (
            other for other in kept[:_MERGED_AMONG] if len(other.cases) * 2 >= len(cause.cases)
        )
        same = next((other for other in rivals if _is_same(other, cause)), None)
        if same is None:
            kept.append(cause)
            continue
        counted = {id(case.explained) for case in same.cases}
        same.cases += [case for case in cause.cases if id(case.explained) not in counted]
        same.also += [] if cause.at_trigger else [cause.place]
    return kept


def _scattered(
    context: Context, everything: list[Explained], reported: list[RecompileCause]
) -> Iterator[RecompileCause]:
    """A site that keeps compiling for a different reason each time, as random branches do."""
    accounted = {id(case.explained) for cause in reported for case in cause.cases}
    by_site: dict[SiteKey, list[Explained]] = defaultdict(list)
    for one in everything:
        if id(one) not in accounted and one.compile.site.cause != Cause.EAGER:
            by_site[one.compile.site].append(one)
    for site, left in by_site.items():
        runs, last = left[-1].compile.runs, left[-1].compile.turn
        if len(left) < 20 and not (len(left) >= max(6, runs / 2) and last >= 0.7 * runs):
            continue
        changes = [(c, one) for one in left if one.changes for c in one.changes.found]
        commonest = Counter(
            (c.reason, c.place.user) for c, _ in changes if c.place.user
        ).most_common()
        reason = commonest[0][0][0] if commonest else changes[0][0].reason if changes else "unknown"
        places = {c.place.user: c.place for c, _ in changes if c.reason == reason}
        ranked = [places[user] for (why, user), _ in commonest if why == reason]
        cause = RecompileCause(
            reason, ranked[0] if ranked else context.sites[site].place, not ranked
        )
        named = {
            id(one): c
            for c, one in changes
            if (c.reason, c.place.user) == (reason, ranked[0].user if ranked else None)
        }
        cause.cases = [Case(one, named.get(id(one))) for one in left[1:]]
        cause.also = ranked[1:]
        yield cause
