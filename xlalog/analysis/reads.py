"""How often a line reads on one rank, and whether that splits the steps."""

from __future__ import annotations

import bisect
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from xlalog.analysis.context import Context, Group, SiteKey, count_steps
from xlalog.analysis.repeats.judge import LAST_PART
from xlalog.model.terms import STEP_CAUSES, Cause

FEWEST_READS = 3
"""A first and a final read are no habit."""
READ_SHARE = 0.5
"""Logging reads in one step of several; a read in more than half of them is part of the step."""
READING_STEPS_SHARE = 0.2
"""Reads in every step of a short stretch, such as the first few, count from a fifth of the run."""
READING_STEPS = 50
"""However long the run is, so many steps that each read are no passing phase."""
LATEST_READING_STEPS = 5
"""Reads in each of a run's last five steps have begun for good, however late."""
OTHER_GRAPHS_SHARE = 0.5
"""Without syncs, a read splits a step if other graphs run between half of the reads or more."""


class Habit(NamedTuple):
    """Steps of which most read. `first` counts from 1, and `after` is the steps that follow."""

    first: int
    steps: int
    after: int

    @property
    def is_lasting(self) -> bool:
        """Whether it is long, or is how the run ends."""
        is_latest = self.steps >= LATEST_READING_STEPS and self.after < self.steps / 2
        return is_latest or self.steps >= READING_STEPS


class Reads(NamedTuple):
    """One site on one rank. `steps` counts those from its first read to its last.

    `other_graphs_run` says that other graphs run between its reads, and `in_a_row` that it mostly
    reads again before the next sync.
    """

    times: int
    steps: int
    lasts_to_the_end: bool
    other_graphs_run: bool
    densest: Habit
    in_a_row: bool


def reads_by_site(group: Group) -> Iterator[tuple[SiteKey, Reads]]:
    stepping = [site for site in group.runs if site.cause in STEP_CAUSES]
    for site, times in group.runs.items():
        if site.cause == Cause.READ and times >= FEWEST_READS:
            positions = group.positions[site]
            first, last = positions[0], positions[-1]
            between = count_steps({s: _within(group.positions[s], first, last) for s in stepping})
            reading = dict.fromkeys(bisect.bisect(group.step_ends, at) + 1 for at in positions)
            reads = Reads(
                times,
                between and between + 1,
                last + 1 >= (1 - LAST_PART) * len(group.timeline.order),
                last - first >= (1 + OTHER_GRAPHS_SHARE) * times,
                _densest(reading, len(group.step_ends)),
                times >= 2 * len(reading),
            )
            yield site, reads


def _within(positions: Sequence[int], first: int, last: int) -> int:
    return bisect.bisect(positions, last) - bisect.bisect(positions, first)


def _densest(reading: Iterable[int], steps: int) -> Habit:
    """The stretch in which steps that read outnumber the others most; the latest, of equals."""
    best, best_lead = Habit(0, 0, 0), 0
    start = previous = lead = 0
    for step in reading:
        lead -= step - previous - 1
        if lead <= 0:
            start, lead = step, 0
        lead, previous = lead + 1, step
        if lead >= best_lead:
            after = max(0, steps - step)
            best, best_lead = Habit(start, step - start + 1, after), lead
    return best


def splits_steps(context: Context, reads: Reads) -> bool:
    """Occasional logging does not. Nor does a loop whose only execution is the read itself."""
    if reads.steps:
        enough = min(READING_STEPS_SHARE * (context.steps or 0), READING_STEPS)
        in_most_steps = reads.times > READ_SHARE * reads.steps and reads.times >= enough
        return in_most_steps or reads.densest.is_lasting
    if reads.other_graphs_run or not context.has_whole_timeline:
        return True
    # Syncs that found nothing left to run, because a read just before had run it all.
    ran_none = not any(group.steps for group in context.groups)
    return ran_none and (context.run.totals.syncs or 0) >= READ_SHARE * reads.times
