"""The one definition of warm-up, settled and growing, for all that is compiled more than once."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from xlalog.model.terms import Reason, Severity

VALUE_REASONS = (Reason.SHAPE, Reason.CONSTANT)
# A full batch, a short last one and an evaluation batch give one graph three shapes.
FREE_VALUES = 3
# Set-up, the optimizer's first step, accumulation and evaluation give a step four structures.
_FREE_STRUCTURES = 4
# Where it is not known which call ran which variant, set-up or another layer may be one more.
_FREE_UNPLACED = 5
# A line that compiles in this share of its runs has shown no reuse, and gets one variant less.
_NEVER_CACHED_SHARE = 0.8
# A few cache hits in a row can be luck; a quarter of all the runs in a row is not. It also takes
# more of them than there are variants, up to this many.
_SETTLED_SHARE, _SETTLED_RUNS = 0.25, 25
# Once settled, each twenty runs from the cache pay for one more variant. Past eight, start-up is
# slow enough to matter however long the job runs.
_RUNS_PER_BUCKET, _MOST_BUCKETS = 20, 8
# Compilations with no common cause are start-up if fewer than six, and a problem from twenty on.
# Between the two, they are a problem if half of the runs compile and they go on to the end.
_FEWEST_MIXED, _MOST_MIXED, _MIXED_SHARE = 6, 20, 0.5
# The same where only a whole job's totals are known, which hold all of its lines' warm-up.
_MOST_COUNTED, _COUNTED_SHARE = 100, 0.4
# One run from the cache can be luck; the second shows that the job reuses its graphs.
_FEWEST_CACHED_RUNS = 2
# Two compilations among a line's last four runs may be the start of many more.
_LATEST_RUNS = 4
WARM_UP_RUNS = 2
"""The first steps compile as a matter of course, since the optimizer makes its state in them."""
LATE_RUNS = 10
"""A compilation that follows this many runs from the cache is no warm-up, and gets a note."""
FEWEST_EVICTIONS = 3
"""Threads that meet a new graph together may compile it twice, but not again and again."""


class VariantSeries(NamedTuple):
    """The `variants` that one graph or function took in `runs` runs, which is 0 if not known.

    `cached_since` counts the runs after the last new variant. `is_function` marks a function of
    torch.compile's or JAX's, whose runs are the whole job's. `is_eager` marks a single op.
    `is_random` says that chance picks the variant, so that a few runs from the cache are luck.
    """

    reason: str
    variants: int
    runs: int = 0
    cached_since: int = 0
    is_eager: bool = False
    is_function: bool = False
    is_random: bool = False

    @property
    def has_settled(self) -> bool:
        enough = _SETTLED_RUNS if self.is_random else min(self.variants + 1, _SETTLED_RUNS)
        return self.cached_since >= max(enough, _SETTLED_SHARE * self.runs)

    @property
    def warm_up(self) -> int:
        """The variants that a healthy job has at its start."""
        if self.is_function:
            return _FREE_UNPLACED
        if self.reason in (*VALUE_REASONS, Reason.GROWTH):
            return FREE_VALUES
        return _FREE_STRUCTURES if self.runs else _FREE_UNPLACED

    @property
    def allowance(self) -> float:
        """The most variants that are no problem. Reuse earns more, as buckets do."""
        if not self.has_settled or self.reason == Reason.GROWTH:
            never_cached = self.variants >= _NEVER_CACHED_SHARE * self.runs > 0
            return self.warm_up - (never_cached and not self.is_function)
        if self.is_eager:
            return math.inf  # One line runs the same op on every layer's shapes.
        earned = math.ceil(self.cached_since / _RUNS_PER_BUCKET)
        return min(self.warm_up + earned, _MOST_BUCKETS)

    @property
    def is_problem(self) -> bool:
        return self.variants > self.allowance

    @property
    def is_worth_a_note(self) -> bool:
        """Whether there are more variants than a job needs, though too few for a problem."""
        if self.is_function:
            return self.variants > FREE_VALUES
        many = self.variants > self.warm_up - (self.reason == Reason.SHAPE)
        return many and self.has_settled and not self.is_eager

    def trend(self, is_problem: bool) -> str | None:
        return trend(self.has_settled, is_problem and self.runs > 0)


def trend(has_stopped: bool, is_problem: bool = True) -> str | None:
    """Only a problem is said to grow: a note may be no more than a late warm-up."""
    return "bounded" if has_stopped else "growing" if is_problem else None


def last_part(length: int) -> float:
    """Where the last part of a run starts. What happens in it has not stopped."""
    return (1 - _SETTLED_SHARE) * length


def is_too_short(executions: int, reruns: int, ranks: int) -> bool:
    """Whether a job ended before it could be seen to settle. `reruns` are of known graphs."""
    return reruns < _FEWEST_CACHED_RUNS or executions < (WARM_UP_RUNS + 1) * ranks


def still_compiles(turns: Sequence[int], runs: int) -> bool:
    """`turns` are those of the runs that compiled, counted from 0."""
    is_past_warm_up = len(turns) > 1 and turns[-1] >= WARM_UP_RUNS
    return is_past_warm_up and turns[-1] >= runs - 2 and turns[-2] >= runs - _LATEST_RUNS


def severity(is_problem: bool) -> Severity:
    return Severity.WARNING if is_problem else Severity.INFO


def keeps_compiling(series: VariantSeries) -> bool:
    """For the compilations of one line that have no cause in common."""
    frequent = series.variants >= max(_FEWEST_MIXED, _MIXED_SHARE * series.runs)
    is_recent = series.cached_since <= _SETTLED_SHARE * series.runs
    return series.variants >= _MOST_MIXED or (frequent and is_recent)


def counts_too_many(compilations: float, steps: float) -> bool:
    """For a whole job, or a stretch of it, of which only the totals are known."""
    frequent = compilations >= _FEWEST_MIXED and compilations > _COUNTED_SHARE * steps
    return frequent or compilations >= _MOST_COUNTED
