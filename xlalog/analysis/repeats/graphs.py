"""Gathers the compilations of lazy graphs into repeats, one for each cause."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator

from xlalog.analysis.context import Context, SiteKey
from xlalog.analysis.diff.change import Change
from xlalog.analysis.repeats import judge
from xlalog.analysis.repeats.compiles import Explained
from xlalog.analysis.repeats.in_step import is_driven_by, is_same
from xlalog.analysis.repeats.repeat import Case, Repeat
from xlalog.model.terms import SYNC_CAUSES, Cause, Reason

_FORCED = (Cause.READ, Cause.FALLBACK, Cause.BACKWARD)
# Matching takes quadratic time, so a repeat is matched with only this many larger ones.
_MATCHED_WITH = 64


def gather(context: Context, everything: list[Explained]) -> list[Repeat]:
    """The repeats worth reporting: problems first, and each after the one that it follows."""
    repeats: dict[Hashable, Repeat] = {}
    compared = {one.compile.site for one in everything if one.difference}
    textless = []
    for explained in (one for one in everything if one.is_a_variant):
        if not explained.difference and explained.compile.site in compared:
            textless.append(explained)
        else:
            _add(context, repeats, explained)
    for explained in _left_by_their_sites(textless, list(repeats.values())):
        _add(context, repeats, explained)
    merged = _merged(context, list(repeats.values()))
    reported = [repeat for repeat in merged if repeat.is_problem or repeat.series.is_worth_a_note]
    reported += _mixed(context, everything, reported)
    reported += _late([repeat for repeat in merged if repeat not in reported], everything)
    problems = [repeat for repeat in reported if repeat.is_problem]
    for repeat in problems:
        sizes = problems[:_MATCHED_WITH]
        repeat.leader = next((size for size in sizes if is_driven_by(repeat, size)), None)
    return sorted(reported, key=lambda c: (not c.is_problem, bool(c.leader), -len(c.cases)))


def _add(context: Context, repeats: dict[Hashable, Repeat], explained: Explained) -> None:
    for reason, change in _reasons(context, explained):
        key, new = _cause_of(context, explained.compile.site, reason, change)
        repeat = repeats.setdefault(key, new)
        repeat.cases.append(Case(explained, change))
        repeat.also |= dict.fromkeys(change.also if change else ())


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
) -> tuple[Hashable, Repeat]:
    """A new repeat for a change, and the key that it shares with others of the same cause."""
    if change and change.place.user:
        return (reason, change.place.user), Repeat(reason, change.place, at_trigger=False)
    if (
        change
        and change.place.library
        and (caller := context.stacks.caller_of(change.place.library))
    ):
        return (reason, caller.user), Repeat(reason, caller, at_trigger=False)
    trigger = context.sites[site].place
    inner = change and change.place.inner
    library = change and (change.place.library or (inner and context.stacks.short(inner)))
    place = trigger._replace(library=library or trigger.library)
    # An input's location drifts between its creation and its first use, so it is no key.
    key = reason, trigger.user, inner if reason == Reason.STRUCTURE else site
    return key, Repeat(reason, place, at_trigger=True)


def _left_by_their_sites(textless: list[Explained], repeats: list[Repeat]) -> Iterator[Explained]:
    """A graph whose text was not kept goes with its site's largest repeat, if that is large."""
    main: dict[SiteKey, tuple[int, Repeat]] = {}
    for repeat in repeats if textless else ():
        for site, count in Counter(case.compile.site for case in repeat.cases).items():
            if count > main.get(site, (judge.FREE_VALUES - 1,))[0]:
                main[site] = count, repeat
    for explained in textless:
        if explained.compile.site in main:
            main[explained.compile.site][1].cases.append(Case(explained, None))
        else:
            yield explained


def _merged(context: Context, repeats: list[Repeat]) -> list[Repeat]:
    """Of repeats that have one cause, the one with the best line takes over the rest."""

    def precedence(repeat: Repeat) -> tuple[object, ...]:
        site = repeat.cases[0].compile.site
        if repeat.reason == Reason.GROWTH:
            keys = (case.compile.graph for case in repeat.cases)
            work = sum(map(context.graphs.size, filter(None, keys)))
            return False, -len(repeat.cases), -work
        return (
            repeat.at_trigger,
            repeat.at_trigger and site.cause in SYNC_CAUSES,
            -len(repeat.cases),
        )

    kept: list[Repeat] = []
    for repeat in sorted(repeats, key=precedence):
        # A better line does not make a passing change the cause of one twice as frequent.
        rivals = (one for one in kept[:_MATCHED_WITH] if len(one.cases) * 2 >= len(repeat.cases))
        same = next((other for other in rivals if is_same(other, repeat)), None)
        if same is None:
            kept.append(repeat)
            continue
        counted = {id(case.explained) for case in same.cases}
        same.cases += [case for case in repeat.cases if id(case.explained) not in counted]
        if not repeat.at_trigger:
            same.also[repeat.place] = None
    return kept


def _late(repeats: list[Repeat], everything: list[Explained]) -> Iterator[Repeat]:
    """Repeats cut down to their compiles that come alone, after a long stretch without any."""
    turns = {(one.compile.where, one.compile.turn) for one in everything}
    for repeat in repeats:
        late = [
            case
            for case in repeat.cases
            if case.compile.cached_before >= judge.LATE_RUNS
            and (case.compile.where, case.compile.turn + 1) not in turns
            and case.compile.site.cause != Cause.EAGER
        ]
        if late:
            repeat.cases, repeat.is_late = late, True
            yield repeat


def _mixed(context: Context, everything: list[Explained], reported: list[Repeat]) -> list[Repeat]:
    """Sites that keep compiling for another reason each time, as random branches do."""
    accounted = {id(case.explained) for repeat in reported for case in repeat.cases}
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
    return judge.keeps_compiling(
        judge.VariantSeries(Reason.UNKNOWN, len(left), last.runs, last.cached_after)
    )


def _commonest_cause(context: Context, site: SiteKey, left: list[Explained]) -> Repeat:
    """All of the compiles, under the reason and the line that changed most often."""
    changes = [(change, one) for one in left for change in one.changes]
    lines = Counter((c.reason, c.place.user) for c, _ in changes if c.place.user).most_common()
    reason, line = lines[0][0] if lines else (changes[0][0].reason if changes else None, None)
    places = {c.place.user: c.place for c, _ in changes if c.reason == reason}
    place = places[line] if line else context.sites[site].place
    repeat = Repeat(reason or Reason.UNKNOWN, place, at_trigger=not line)
    named = {id(one): c for c, one in changes if (c.reason, c.place.user) == (reason, line)}
    repeat.cases = [Case(one, named.get(id(one))) for one in left]
    repeat.also = {places[user]: None for (why, user), _ in lines[1:] if why == reason}
    repeat.is_mixed = True
    return repeat
