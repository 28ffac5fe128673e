"""Roots that show only in two observations together, as a cause and its symptom.

A rule sees one observation, and so cannot know whether a read and a recompile at one line have
anything to do with each other. Here each pair of kinds names what the two must have in common.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence

from xlalog.analysis.context import Context
from xlalog.analysis.repeats.sweeps import Sweep
from xlalog.analysis.repeats.variation import Variation
from xlalog.model.diagnosis import Observation, Seen
from xlalog.model.samples import Unsynced
from xlalog.model.terms import ROUND_TRIPS, Cause, Kind, Reason

_UNDER_DYNAMO = (Cause.DYNAMO, Cause.DYNAMO_INPUTS)
_Roots = Callable[[Seen], Iterable[Hashable]]


def shared_roots(context: Context, everything: Sequence[Seen]) -> Iterator[tuple[Hashable, Seen]]:
    """Each such root, with each observation that has it."""

    def of(*sorts: str, pool: Sequence[Seen] = everything) -> list[Seen]:
        return [one for one in pool if one.kind in sorts or one.reason in sorts]

    def functions(seen: Seen) -> Iterable[Hashable]:
        """In the user's own code, a read and a recompile at one line may be strangers."""
        inside = map(context.library_function, (seen.place.frames, *seen.stacks))
        return [(line, one or seen.kind in ROUND_TRIPS) for one in inside for line in _line(seen)]

    problems = [one for one in everything if one.is_problem]
    notes = [one for one in everything if not one.is_problem]
    trips, recompiles = of(*ROUND_TRIPS, pool=problems), of(Kind.RECOMPILE, pool=problems)
    varying = [one for one in recompiles if isinstance(one.facts, Variation)]
    own = trips + [one for one in varying if not one.facts.is_batch and one.reason != Reason.GROWTH]
    growths = of(Reason.GROWTH, pool=problems)
    sweeps = [one for one in everything if isinstance(one.facts, Sweep)]
    table: list[tuple[list[Seen], list[Seen], _Roots]] = [
        (of(Kind.CPU_FALLBACK), of(Kind.CRASH), _call),
        (of(Kind.HOST_SYNC, pool=problems), sweeps, _line),
        # A sync would spare a read its graph, but a fallback would still fall back.
        (growths, of(Kind.HOST_SYNC), _line),
        (growths, of(Kind.HOST_SYNC), lambda _: context.run.facts(Unsynced)[:1]),
        (of(Kind.GRAPH_BREAK, pool=problems), of(*ROUND_TRIPS, Reason.GUARD), _line),
        (of(Kind.GRAPH_BREAK), of(*ROUND_TRIPS, Reason.GUARD, pool=notes), _line),
        (recompiles, [one for one in of(Kind.RANK_DIVERGENCE, pool=problems) if one.diff], _line),
        (own, own, functions),
        (trips, varying, _reads),
        (recompiles, of(Kind.SLOW_COMPILE), lambda seen: seen.compiled),
    ]
    for row, (causes, symptoms, roots) in enumerate(table):
        ours, theirs = (
            {root for one in side for root in roots(one)} for side in (causes, symptoms)
        )
        for one in (*causes, *symptoms):
            yield from (
                ((row, root), one) for root in roots(one) if root in ours and root in theirs
            )
    repeats = {one.facts.repeat: one for one in everything if isinstance(one.facts, Variation)}
    guards = of(Reason.GUARD)
    for repeat, one in repeats.items():
        leaders = repeat.leader and repeats.get(repeat.leader), _missed_guard(one, guards)
        yield from ((leader, one) for leader in leaders if leader)


def _line(seen: Seen) -> list[Hashable]:
    """The user's line, which is None for a stack that has none."""
    return [seen.place.user and seen.place.user[1:]] if seen.place.frames or seen.place.user else []


def _call(seen: Seen) -> Iterable[Hashable]:
    return [(line, seen.place.frames[:1]) for line in _line(seen)]


def _reads(seen: Seen) -> Iterable[Hashable]:
    """The stacks at which it reads, or at which the value that it bakes in was read."""
    is_baked = isinstance(seen.facts, Variation)
    return filter(None, [seen.facts.read_at] if is_baked else [seen.place.frames, *seen.stacks])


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
