"""Finds the few ops that a failure needs, in a few tries for each."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence

Fails = Callable[[frozenset[int]], bool]
"""Whether the graph made of just these ops has the error."""


def shrink(
    ops: Sequence[int],
    suspects: Collection[int],
    neighbours: Callable[[Collection[int]], Collection[int]],
    fails: Fails,
) -> list[int]:
    """The ops that are needed, given that all of `ops` together fail.

    Each round bisects the candidates for the last one that cannot be spared. It first tries a
    guess, which saves most of the round if it is right: the suspects, and in later rounds the
    neighbours of the ops found so far.
    """
    needed: list[int] = []
    candidates = list(ops)
    while candidates and not (needed and fails(frozenset(needed))):
        likely = neighbours(needed) if needed else suspects
        guess = [op for op in candidates if op in likely]
        if 0 < len(guess) < len(candidates) and fails(frozenset(needed + guess)):
            candidates = guess
        too_few, enough = 0, len(candidates)
        while enough - too_few > 1:
            middle = (too_few + enough) // 2
            if fails(frozenset(needed + candidates[:middle])):
                enough = middle
            else:
                too_few = middle
        needed.append(candidates[enough - 1])
        candidates = candidates[: enough - 1]
    return needed
