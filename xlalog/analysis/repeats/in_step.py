"""Tells when two causes are one, because the numbers of one follow from those of the other."""

from __future__ import annotations

import itertools
import math
from collections.abc import Hashable

from xlalog.analysis.diff.change import follows
from xlalog.analysis.repeats.judge import VALUE_REASONS
from xlalog.analysis.repeats.repeat import Case, Repeat
from xlalog.model.terms import Reason

# A cause's first changes show how its numbers move, and comparing them takes quadratic time.
_CHANGES_COMPARED = 50
# Any two pairs of values lie on a line, so it takes three to show that one follows the other.
FEWEST_IN_STEP = 3
# Two numbers have one cause if they move together this often; warm-up spoils the rest.
IN_STEP_SHARE = 0.75


def is_same(one: Repeat, other: Repeat) -> bool:
    """One changing size shows in several graphs; one missing sync shows at every read."""
    if one.reason != other.reason:
        return False
    if one.reason == Reason.GROWTH:
        syncs = [{case.compile.syncs for case in cause.cases} for cause in (one, other)]
        return not syncs[0].isdisjoint(syncs[1])
    if one.reason not in VALUE_REASONS or not _in_the_same_steps(one, other):
        return False
    known = {move for change in one.changes[:_CHANGES_COMPARED] for move in change.moves}
    moves = [change.moves for change in other.changes[:_CHANGES_COMPARED] if change.moves]
    # Two counters that each go up by one would seem to follow each other at any distance.
    is_irregular = len({after - before for before, after in known}) >= FEWEST_IN_STEP
    offset = math.inf if one.reason == Reason.SHAPE and is_irregular else 0
    followers = sum(all(follows(move, known, offset) for move in each) for each in moves)
    return followers >= IN_STEP_SHARE * len(moves) > 0


def _in_the_same_steps(one: Repeat, other: Repeat) -> bool:
    """Whether `one` compiles in, or next to, half of the steps in which `other` does."""
    steps = {case.compile.step + shift for case in one.cases for shift in (-1, 0, 1)}
    return 2 * sum(case.compile.step in steps for case in other.cases) >= len(other.cases)


def is_driven_by(cause: Repeat, size: Repeat) -> bool:
    """Whether a count of ops, or a constant, rises and falls with a changing size.

    A loop over time does, and so does a count of tokens. Their values then lie on a line.
    """
    if size.reason != Reason.SHAPE or cause.reason not in (Reason.STRUCTURE, Reason.CONSTANT):
        return False
    sizes, values = _by_step(size.typical), _by_step(cause.typical)
    points = sorted({(sizes[step], value) for step, value in values.items() if step in sizes})
    if len(points) < max(FEWEST_IN_STEP, IN_STEP_SHARE * len(values)):
        return False
    slopes = [(d - b) / (c - a) if c != a else 0 for (a, b), (c, d) in itertools.pairwise(points)]
    middle = sorted(slopes)[len(slopes) // 2]
    on_the_line = sum(math.isclose(slope, middle, rel_tol=1e-3) for slope in slopes)
    return middle > 0 and on_the_line >= max(FEWEST_IN_STEP - 1, IN_STEP_SHARE * len(slopes))


def _by_step(cases: list[Case]) -> dict[Hashable, float]:
    """The value that a cause took in each step in which it compiled."""
    values: dict[Hashable, float] = {}
    counted = next((case.change.ops[:1] for case in reversed(cases) if case.change), ())
    for case in cases:
        one, change = case.compile, case.change
        step = one.group, one.syncs if one.group.steps else one.turn
        if change and change.moves:
            values.setdefault(step, change.moves[0][1])
        elif change and change.after and change.ops and change.ops[:1] == counted:
            values.setdefault(step, float(change.after))
    return values
