"""Compares two graphs by their censuses, which says what kind of difference they have."""

from __future__ import annotations

import itertools
import math
import operator
from collections import Counter, defaultdict
from collections.abc import Hashable
from functools import cached_property

from xlalog.analysis.diff.align import INCIDENTAL
from xlalog.analysis.diff.change import Move, follows, number_moves
from xlalog.model.census import Census, Label
from xlalog.model.graph import INPUT_OPS

Slot = tuple[str, int]
"""An op, and the hash of the frames that made it."""

# Past this many numbers that each move in their own way, more tell no kind of difference apart.
_MOST_INDEPENDENT = 8


class CensusTotals:
    """A census, and the totals that follow from it. `family` is a digest of its slots."""

    def __init__(self, census: Census) -> None:
        self.census = census
        slots: dict[Slot, int] = defaultdict(int)
        for label, times in census.items():
            slots[label[:2]] += times
        self.slots = dict(slots)
        self.family = hash(frozenset(slots))

    @cached_property
    def ops(self) -> Counter[str]:
        ops: Counter[str] = Counter()
        for (op, _), times in self.slots.items():
            ops[op] += times
        return ops

    @cached_property
    def located_share(self) -> float:
        """Inputs are left out, since one can keep the location of an earlier step."""
        made = [(where, n) for (op, where), n in self.slots.items() if op not in INPUT_OPS]
        return sum(n for where, n in made if where) / max(1, sum(n for _, n in made))

    @cached_property
    def inputs(self) -> int:
        """A digest of the shapes that its inputs have."""
        return hash(frozenset(label[2] for label in self.census if label[0] in INPUT_OPS))

    @cached_property
    def outline(self) -> int:
        """A digest of the ops and their shapes, blind to constants and to locations."""
        counts: Counter[tuple[str, str]] = Counter()
        for (op, _, shape, _), times in self.census.items():
            counts[op, shape] += times
        return hash(frozenset(counts.items()))


def _surplus(one: Census, other: Census) -> dict[Slot, list[Label]]:
    surplus: dict[Slot, list[Label]] = defaultdict(list)
    there = map(other.get, one, itertools.repeat(0))
    for label in itertools.compress(one, map(operator.gt, one.values(), there)):
        surplus[label[:2]].append(label)
    return dict(surplus)


def _values(label: Label) -> str:
    return " ".join([value for key, value in label[3] if key not in INCIDENTAL])


class Contrast:
    """`gone` and `come` hold the labels that the old and the new graph have more of, by slot."""

    def __init__(self, old: CensusTotals, new: CensusTotals) -> None:
        self.old, self.new = old, new
        self.gone = _surplus(old.census, new.census)
        self.come = _surplus(new.census, old.census)

    def kind(self, root_hashes: tuple[str, str]) -> Hashable:
        """Equal for pairs in which the same nodes differ in the same way, whatever the values."""
        old, new = self.old, self.new
        recounted: frozenset[Slot] = frozenset()
        if old.slots != new.slots:
            recounted = frozenset(slot for slot, _ in old.slots.items() ^ new.slots.items())
        reshaped, revalued = [], []
        shapes, values = set(), set()
        for slot, gone in self.gone.items():
            for was, now in zip(gone, self.come.get(slot, ()), strict=False):
                if was[2] != now[2]:
                    reshaped.append(slot)
                    shapes.add((was[2], now[2]))
                if was[3] != now[3] and (pair := (_values(was), _values(now)))[0] != pair[1]:
                    revalued.append(slot)
                    values.add(pair)
        growth = new.ops.total() - old.ops.total()
        return (
            old.family,
            new.family,
            recounted,
            (growth > 0, growth < 0, bool(recounted and old.ops - new.ops)),
            frozenset(reshaped),
            frozenset(revalued),
            frozenset((was.partition("[")[0], now.partition("[")[0]) for was, now in shapes),
            _independent_moves(shapes, values),
            # Which outputs changed is all that shows a constant that text IR hides.
            b"" if recounted else _changed_outputs(*root_hashes),
        )


def _independent_moves(
    shapes: set[tuple[str, str]], values: set[tuple[str, str]]
) -> tuple[int, ...]:
    """How many sizes, and then values, follow no other. Two causes may move alike by chance."""
    known: set[Move] = set()
    counts = []
    for pairs, offset in ((shapes, math.inf), (values, 1)):
        for move in sorted({move for pair in pairs for move in number_moves(*pair)}):
            if len(known) < _MOST_INDEPENDENT and not follows(move, known, offset):
                known.add(move)
        counts.append(len(known))
    return tuple(counts)


def _changed_outputs(old: str, new: str) -> bytes:
    return bytes(map(str.__ne__, old.split(", "), new.split(", ")))
