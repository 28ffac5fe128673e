"""Which observations follow from one another, and so take the same root."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from xlalog.analysis.context import Context
from xlalog.analysis.repeats.sweeps import Sweep
from xlalog.analysis.repeats.variation import Variation
from xlalog.model.diagnosis import Observation
from xlalog.model.terms import Cause, Kind, Reason

Seen = Observation[Any]
_ROUND_TRIPS = (Kind.HOST_SYNC, Kind.CPU_FALLBACK)
_UNDER_DYNAMO = (Cause.DYNAMO, Cause.DYNAMO_INPUTS)


def links(context: Context, everything: Sequence[Seen]) -> Iterator[tuple[Seen, Seen]]:
    by_line: dict[object, list[Seen]] = defaultdict(list)
    for one in everything:
        if one.place.frames or one.place.user:
            by_line[one.place.user and one.place.user[1:]].append(one)
    for together in by_line.values():
        pairs = itertools.permutations(together, 2)
        yield from (pair for pair in pairs if _leads_at_its_line(context, *pair))

    problems = [one for one in everything if one.is_problem]
    repeats = {one.facts.repeat: one for one in everything if isinstance(one.facts, Variation)}
    trips = (one for one in problems if one.kind in _ROUND_TRIPS)
    reads = {stack: one for one in trips for stack in (one.place.frames, *one.stacks) if stack}
    guards = [one for one in everything if one.reason == Reason.GUARD]
    for repeat, one in repeats.items():
        if repeat.leader in repeats:
            yield repeats[repeat.leader], one
        if one.is_problem and one.facts.read_at in reads:
            yield reads[one.facts.read_at], one
        if guard := _missed_guard(one, guards):
            yield guard, one
    for slow in (one for one in everything if one.kind == Kind.SLOW_COMPILE):
        recompiles = (one for one in problems if one.kind == Kind.RECOMPILE)
        yield from ((one, slow) for one in recompiles if set(slow.compiled) & set(one.compiled))


def _leads_at_its_line(context: Context, one: Seen, other: Seen) -> bool:
    """Whether `one` leads to `other`, which names the same line."""
    if one.kind == Kind.CPU_FALLBACK and other.kind == Kind.CRASH:
        return one.place.frames[:1] == other.place.frames[:1]
    if one.kind == Kind.HOST_SYNC and isinstance(other.facts, Sweep):
        return one.is_problem
    if one.kind == Kind.GRAPH_BREAK:
        follows = other.kind in _ROUND_TRIPS or other.reason == Reason.GUARD
        return follows and (one.is_problem or not other.is_problem)
    if not (one.is_problem and other.is_problem):
        return False
    if one.kind == Kind.RECOMPILE and other.kind == Kind.RANK_DIVERGENCE:
        return other.diff is not None
    if Reason.GROWTH in (one.reason, other.reason):
        # A sync would spare the read its graph, but the op of a fallback would still fall back.
        return one.kind == Kind.HOST_SYNC
    if not all(each.kind in _ROUND_TRIPS or _is_its_own_doing(each) for each in (one, other)):
        return False
    # None stands for the user's line itself, where a read and a recompile may be strangers.
    shared = _functions(context, one) & _functions(context, other)
    return bool(
        shared if (one.kind in _ROUND_TRIPS) == (other.kind in _ROUND_TRIPS) else shared - {None}
    )


def _is_its_own_doing(seen: Seen) -> bool:
    return isinstance(seen.facts, Variation) and not seen.facts.is_batch


def _functions(context: Context, seen: Seen) -> set[object]:
    """The library functions in which it arises."""
    return set(map(context.library_function, (seen.place.frames, *seen.stacks)))


def _missed_guard(seen: Observation[Variation], guards: Sequence[Seen]) -> Seen | None:
    """The guard that best accounts for an XLA recompile under torch.compile."""

    def fitness(guard: Seen) -> tuple[int, bool, bool, bool]:
        shared = len(set(seen.compiled).intersection(guard.compiled))
        could_be = seen.facts.trigger in _UNDER_DYNAMO and not guard.compiled
        here, there = seen.place.user, guard.place.user
        return shared, could_be, guard.is_problem, bool(here and there and here[:2] == there[:2])

    best = max(reversed(guards), key=fitness, default=None)
    fits = best and any(fitness(best)[:2]) and (best.is_problem or not seen.is_problem)
    return best if fits else None
