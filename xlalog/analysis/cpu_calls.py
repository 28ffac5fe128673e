"""Decides which lines fall back to the CPU, and with which op.

The runtime gives a fallback and a value read the same cause. The tracker file tells them apart.
Its summary gives stacks without ops and the counters give ops without stacks, so there the two
are matched on whatever else is known.
"""

import enum
from collections import Counter
from collections.abc import Callable, Mapping
from typing import NamedTuple

from xlalog.analysis.code.stacks import Stacks
from xlalog.model.diagnosis import Place
from xlalog.model.graph import Frame
from xlalog.model.patterns import regex
from xlalog.model.run import SCALAR_READ, Run

CallLines = tuple[Frame | None, Frame | None]
"""A user frame and the innermost frame. These survive the runtime's cap on frames."""

_READS = regex(r"\.(?:item|cpu|numpy|tolist)\(|\b(?:print|float|int|bool)\(|^(?:if|while) ")
_READERS = ("_run_step_closures", "__repr__", "__format__", "__bool__", "__array__", "to_item")


class CpuCall(NamedTuple):
    """`op` is None if several could be meant. `certain` is false for a best match."""

    op: str | None
    place: Place
    calls: int
    certain: bool = True


class Read(NamedTuple):
    """A site that forced executions. `scalar` says whether what it fetched was one number."""

    place: Place
    executions: int
    scalar: bool | None


def call_lines(place: Place) -> CallLines:
    return place.user, place.inner


def cpu_calls(
    run: Run,
    stacks: Stacks,
    reads: Callable[[], Mapping[CallLines, Read]],
    source: Callable[[Frame | None], str | None],
) -> list[CpuCall]:
    """Every fallback that can be placed. `reads` opens graphs, so it is called only if needed."""
    named = [
        CpuCall(fallback.op, stacks.place(fallback.frames), fallback.calls)
        for fallback in run.fallbacks
        if fallback.op and fallback.op != SCALAR_READ
    ]
    placed = {call.op for call in named}
    ops = [op for op in run.fallback_ops if op not in placed]
    if not ops:
        return named
    forced = reads()
    calls: Counter[CallLines] = Counter()
    places: dict[CallLines, Place] = {}
    for fallback in run.fallbacks:
        if fallback.op is None:
            place = stacks.place(fallback.frames)
            places.setdefault(call_lines(place), place)
            calls[call_lines(place)] += fallback.calls
    if not run.fallbacks:
        for key, read in forced.items():
            places[key], calls[key] = read.place, read.executions
    guess = _Guess(run, ops, forced, source)
    return named + guess.match([(places[key], times) for key, times in calls.items()])


def _stem(op: str) -> str:
    return op.removeprefix("aten::").partition(".")[0].strip("_").rstrip("0123456789")


class _Sign(enum.IntEnum):
    """What speaks for a fallback (above zero), or for a value read."""

    NAMES_THE_OP = 2
    FETCHES_A_TENSOR = 1
    NOTHING = 0
    FETCHES_A_NUMBER = -1
    LOOKS_LIKE_A_READ = -2
    CALLS_A_READER = -3


class _Guess(NamedTuple):
    """Matches ops with no stack to stacks with no op."""

    run: Run
    ops: list[str]
    reads: Mapping[CallLines, Read]
    source: Callable[[Frame | None], str | None]

    def _named_in(self, place: Place) -> str | None:
        above = place.frames[: place.frames.index(place.user)] if place.user in place.frames else ()
        words = " ".join([self.source(place.user) or "", *(frame.function for frame in above)])
        fits = [op for op in self.ops if _stem(op).removeprefix("linalg_") in words]
        return max(fits, key=len, default=None)

    def _sign(self, place: Place) -> _Sign:
        if self._named_in(place):
            return _Sign.NAMES_THE_OP
        if any(frame.function in _READERS for frame in place.frames):
            return _Sign.CALLS_A_READER
        if _READS.search(self.source(place.user) or ""):
            return _Sign.LOOKS_LIKE_A_READ
        read = self.reads.get(call_lines(place))
        if read is None or read.scalar is None:
            return _Sign.NOTHING
        return _Sign.FETCHES_A_NUMBER if read.scalar else _Sign.FETCHES_A_TENSOR

    def match(self, candidates: list[tuple[Place, int]]) -> list[CpuCall]:
        totals = self.run.totals
        counters = totals.calls
        # The summary lists only fallbacks and .item(), so with no .item() all of it is fallbacks.
        no_reads = bool(self.run.fallbacks) and totals.has_counters and not totals.scalar_reads
        ranked = sorted(candidates, key=lambda pair: -self._sign(pair[0]))
        forward = [op for op in self.ops if "backward" not in op]
        expected = sum(counters.get(op, 0) for op in forward)
        found: list[CpuCall] = []
        for place, calls in ranked:
            sign = self._sign(place)
            is_sure = no_reads or sign == _Sign.NAMES_THE_OP
            so_far = sum(call.calls for call in found if call.place.frames)
            wanted = so_far < expected if expected else len(found) < len(self.ops)
            if is_sure or (wanted and (sign >= _Sign.NOTHING or len(ranked) == 1)):
                pool = (
                    forward if place.frames else [op for op in self.ops if op not in forward]
                ) or self.ops
                by_count = [op for op in pool if counters.get(op) == calls]
                fits = by_count if len(by_count) == 1 else pool
                op = self._named_in(place) or (fits[0] if len(fits) == 1 else None)
                found.append(CpuCall(op, place, calls, is_sure or len(ranked) == 1))
        return found
