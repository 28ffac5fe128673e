"""Gathers explained compiles into causes."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator

from xlalog.analysis.context import Context, SiteKey
from xlalog.analysis.diff.change import Change
from xlalog.analysis.findings.recompile.cause import Case, RecompileCause
from xlalog.analysis.findings.recompile.compiles import Explained
from xlalog.analysis.findings.recompile.in_step import is_driven_by, is_same
from xlalog.analysis.thresholds import recompile as limits
from xlalog.analysis.thresholds.round_trips import LAST_PART
from xlalog.model.terms import SYNC_CAUSES, Cause, Reason

_FORCED = (Cause.READ, Cause.FALLBACK, Cause.BACKWARD)
# A lesser cause is matched with this many greater ones. Past them it is reported on its own.
_MATCHED_WITH = 64


def gather(context: Context, everything: list[Explained]) -> list[RecompileCause]:
    """The causes worth reporting: problems first, and each after the one that it follows."""
    causes: dict[Hashable, RecompileCause] = {}
    compared = {one.compile.site for one in everything if one.difference}
    textless = []
    for explained in (one for one in everything if one.is_a_variant):
        if not explained.difference and explained.compile.site in compared:
            textless.append(explained)
        else:
            _add(context, causes, explained)
    for explained in _left_by_their_sites(textless, list(causes.values())):
        _add(context, causes, explained)
    merged = _merged(context, list(causes.values()))
    reported = [cause for cause in merged if cause.is_problem or cause.has_settled_on_buckets]
    reported += _mixed(context, everything, reported)
    reported += _late([cause for cause in merged if cause not in reported], everything)
    problems = [cause for cause in reported if cause.is_problem]
    for cause in problems:
        sizes = problems[:_MATCHED_WITH]
        cause.leader = next((size for size in sizes if is_driven_by(cause, size)), None)
    return sorted(reported, key=lambda c: (not c.is_problem, bool(c.leader), -len(c.cases)))


def _add(context: Context, causes: dict[Hashable, RecompileCause], explained: Explained) -> None:
    for reason, change in _reasons(context, explained):
        key, new = _cause_of(context, explained.compile.site, reason, change)
        cause = causes.setdefault(key, new)
        cause.cases.append(Case(explained, change))
        cause.also |= dict.fromkeys(change.also if change else ())


def grows(context: Context, explained: Explained) -> bool:
    """Whether a graph replays its relative, because nothing synced between the two."""
    one, earlier = explained.compile, explained.earlier
    if not earlier or earlier.syncs != one.syncs or one.site.cause not in _FORCED:
        return False
    if explained.difference:
        return explained.difference.replays
    sizes = [context.run.graphs[c.graph].inputs if c.graph else None for c in (earlier, one)]
    return sizes[0] is not None and sizes[1] is not None and sizes[0] < sizes[1]


def _reasons(context: Context, explained: Explained) -> Iterator[tuple[str, Change | None]]:
    site, difference = explained.compile.site, explained.difference
    if site.cause == Cause.EAGER:
        # One line runs many different ops, each as a graph. Only the same op can recompile.
        if difference and difference.same_structure and site.user:
            yield from ((change.reason, change) for change in difference.found)
    elif grows(context, explained):
        yield Reason.GROWTH, None
    elif explained.changes:
        yield from ((change.reason, change) for change in explained.changes)
    else:
        yield Reason.UNKNOWN, None


def _cause_of(
    context: Context, site: SiteKey, reason: str, change: Change | None
) -> tuple[Hashable, RecompileCause]:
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
    key = reason, trigger.user, inner if reason == Reason.STRUCTURE else site
    return key, RecompileCause(reason, place, at_trigger=True)


def _left_by_their_sites(
    textless: list[Explained], causes: list[RecompileCause]
) -> Iterator[Explained]:
    """A graph whose text was not kept goes with its site's main cause, if that is a problem."""
    main: dict[SiteKey, tuple[int, RecompileCause]] = {}
    for cause in causes if textless else ():
        for site, count in Counter(case.compile.site for case in cause.cases).items():
            if count > main.get(site, (limits.FREE_VALUES - 1,))[0]:
                main[site] = count, cause
    for explained in textless:
        if explained.compile.site in main:
            main[explained.compile.site][1].cases.append(Case(explained, None))
        else:
            yield explained


def _merged(context: Context, causes: list[RecompileCause]) -> list[RecompileCause]:
    """Of causes that are the same, the one with the best line takes over the others' compiles."""

    def precedence(cause: RecompileCause) -> tuple[object, ...]:
        site = cause.cases[0].compile.site
        if cause.reason == Reason.GROWTH:
            keys = (case.compile.graph for case in cause.cases)
            work = sum(map(context.graphs.size, filter(None, keys)))
            return False, -len(cause.cases), -work
        return cause.at_trigger, cause.at_trigger and site.cause in SYNC_CAUSES, -len(cause.cases)

    kept: list[RecompileCause] = []
    for cause in sorted(causes, key=precedence):
        # A better line does not make a passing change the cause of one twice as frequent.
        rivals = (one for one in kept[:_MATCHED_WITH] if len(one.cases) * 2 >= len(cause.cases))
        same = next((other for other in rivals if is_same(other, cause)), None)
        if same is None:
            kept.append(cause)
            continue
        counted = {id(case.explained) for case in same.cases}
        same.cases += [case for case in cause.cases if id(case.explained) not in counted]
        if not cause.at_trigger:
            same.also[cause.place] = None
    return kept


def _late(causes: list[RecompileCause], everything: list[Explained]) -> Iterator[RecompileCause]:
    """Causes cut down to their compiles that come alone, after a long stretch without any."""
    turns = {(one.compile.where, one.compile.turn) for one in everything}
    for cause in causes:
        late = [
            case
            for case in cause.cases
            if case.compile.cached_before >= limits.LATE_RUNS
            and (case.compile.where, case.compile.turn + 1) not in turns
            and case.compile.site.cause != Cause.EAGER
        ]
        if late:
            cause.cases, cause.is_late = late, True
            yield cause


def _mixed(
    context: Context, everything: list[Explained], reported: list[RecompileCause]
) -> list[RecompileCause]:
    """Sites that keep compiling for another reason each time, as random branches do."""
    accounted = {id(case.explained) for cause in reported for case in cause.cases}
    by_site: dict[Hashable, list[Explained]] = defaultdict(list)
    for one in everything:
        if id(one) not in accounted and one.compile.site.cause != Cause.EAGER:
            by_site[one.compile.where].append(one)
    ranks: dict[SiteKey, list[Explained]] = defaultdict(list)
    for left in filter(_keeps_compiling, by_site.values()):
        ranks[left[0].compile.site] += left[1:]
    return [_commonest_cause(context, site, left) for site, left in ranks.items()]


def _keeps_compiling(left: list[Explained]) -> bool:
    last = left[-1].compile
    frequent = len(left) >= max(limits.FEWEST_MIXED_COMPILES, limits.MIXED_SHARE * last.runs)
    is_recent = last.turn + 1 >= (1 - LAST_PART) * last.runs
    return len(left) >= limits.MIXED_COMPILES or (frequent and is_recent)


def _commonest_cause(context: Context, site: SiteKey, left: list[Explained]) -> RecompileCause:
    """All of the compiles, under the reason and the line that changed most often."""
    changes = [(change, one) for one in left for change in one.changes]
    lines = Counter((c.reason, c.place.user) for c, _ in changes if c.place.user).most_common()
    reason, line = lines[0][0] if lines else (changes[0][0].reason if changes else None, None)
    places = {c.place.user: c.place for c, _ in changes if c.reason == reason}
    place = places[line] if line else context.sites[site].place
    cause = RecompileCause(reason or Reason.UNKNOWN, place, at_trigger=not line)
    named = {id(one): c for c, one in changes if (c.reason, c.place.user) == (reason, line)}
    cause.cases = [Case(one, named.get(id(one))) for one in left]
    cause.also = {places[user]: None for (why, user), _ in lines[1:] if why == reason}
    cause.is_mixed = True
    return cause
