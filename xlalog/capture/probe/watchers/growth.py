"""Notices device tensors that pile up step after step.

The runtime's counters give the number of live tensors for nothing. Only while that number keeps
reaching new highs are the tensors themselves counted, by a walk over all of Python's objects.
"""

from __future__ import annotations

import collections
import math
import sys
from types import FrameType
from typing import Any, NamedTuple

from ..heap import holder_of, weak_references_to
from ..runtime import is_on
from ..watcher import Process, Watcher

_WARM_UP_SYNCS = 2  # The optimizer's state and the gradients appear in these.
_FIRST_WALK = 2  # In new highs. One alone is what a loader's queue or an evaluation makes.
_LEAST_GAP = 2  # Syncs between the two walks that give a rate.
_BACK_OFF = 3
_CHECKS = 3  # Walks between two regular ones, to see whether a pile has stopped growing.
_NOTABLE_BYTES = 64 * 1024
_PILES_KEPT = 8
_HOLDERS_SOUGHT = 2


class _Kind(NamedTuple):
    """What tensors of one shape and type have in common."""

    dims: tuple[int, ...]
    dtype: str
    bytes: int


class _Walk(NamedTuple):
    """`live` is the runtime's count, which includes tensors that only autograd holds."""

    sync: int
    live: int
    highs: int
    kinds: collections.Counter[_Kind]
    with_gradients: int

    def count(self, kind: _Kind | None) -> int:
        """None stands for the tensors that are no Python objects."""
        return self.kinds[kind] if kind else self.live - sum(self.kinds.values())

    def totals(self) -> dict[str, int]:
        return {
            "sync": self.sync,
            "live": self.live,
            "tensors": sum(self.kinds.values()),
            "bytes": sum(kind.bytes * number for kind, number in self.kinds.items()),
            "with_gradients": self.with_gradients,
        }


class _Trend(NamedTuple):
    """Two walks between which tensors of one `kind` grew notably."""

    earlier: _Walk
    later: _Walk
    kind: _Kind | None

    def is_due(self, sync: int) -> bool:
        """Counts are compared at the same point of their cycle: a job may keep every tenth."""
        cycle = (self.later.sync - self.earlier.sync) / max(
            1, self.later.highs - self.earlier.highs
        )
        return (sync - self.later.sync) % max(1, round(cycle)) == 0

    def falls_short(self, sync: int, count: int, before: int, after: int) -> bool:
        """Whether a count that went from `before` to `after` is now a whole tensor behind."""
        pace = (after - before) / (self.later.sync - self.earlier.sync)
        return count <= after + pace * (sync - self.later.sync) - 1


class Growth(Watcher):
    name = "growth"

    def __init__(self, process: Process) -> None:
        super().__init__(process)
        self._syncs = self._marks = self._live = self._before_clear = 0
        self._highest = self._highs = self._checks_left = 0
        self._next_walk = _FIRST_WALK
        self._counters_cleared = self._has_stopped = False
        self._last: _Walk | None = None
        self._trend: _Trend | None = None
        self._stopped_kinds: set[_Kind | None] = set()
        self._emptied_kinds: set[_Kind | None] = set()
        self._report: dict[str, object] = {}

    def at_sync(self, count: int, caller: FrameType | None) -> None:
        if count <= self._syncs:
            return  # Another replica thread was here first.
        self._syncs = count
        self._count_live()
        is_high = self._live > self._highest and count > _WARM_UP_SYNCS
        self._highest, self._highs = max(self._highest, self._live), self._highs + is_high
        if is_high and self._highs >= self._next_walk:
            if self._last is None or count - self._last.sync >= _LEAST_GAP:
                self._measure()
        elif self._trend and self._checks_left and self._trend.is_due(count):
            trend = self._trend
            if trend.falls_short(count, self._live, trend.earlier.live, trend.later.live):
                self._check(trend)

    def _count_live(self) -> None:
        counter = self.process.runtime.counter
        marks = counter("MarkStep")
        if marks <= self._marks:
            self._before_clear, self._counters_cleared = self._live, True
        self._marks = marks
        self._live = self._before_clear + counter("CreateXlaTensor") - counter("DestroyXlaTensor")

    def _walk(self) -> tuple[_Walk, dict[_Kind, list[Any]]]:
        found, with_gradients = _device_tensors()
        kinds = collections.Counter({kind: len(each) for kind, each in found.items()})
        return _Walk(self._syncs, self._live, self._highs, kinds, with_gradients), found

    def _measure(self) -> None:
        """A regular walk. What has grown since the one before becomes the report."""
        earlier, (later, found) = self._last, self._walk()
        self._last, self._trend, self._checks_left = later, None, _CHECKS
        if earlier is None:
            return
        self._next_walk = self._highs * _BACK_OFF
        added = later.kinds - earlier.kinds
        largest = sorted(added, key=lambda kind: -kind.bytes * added[kind])[:_PILES_KEPT]
        notable = [kind for kind in largest if kind.bytes * added[kind] >= _NOTABLE_BYTES]
        holders = {kind: holder_of(found[kind]) for kind in notable[:_HOLDERS_SOUGHT]}
        if notable or (later.with_gradients and later.count(None) > earlier.count(None)):
            watched = notable[0] if notable else None
            # What grows again after it once stopped grows unevenly, and is not checked again.
            if watched not in self._stopped_kinds:
                self._trend = _Trend(earlier, later, watched)
        piles = [
            {
                **kind._asdict(),
                "tensors": later.kinds[kind],
                "added": added[kind],
                "holder": holders.get(kind, (None, None))[0],
                "is_bounded": kind in self._emptied_kinds or holders.get(kind, ("", False))[1],
            }
            for kind in largest
        ]
        self._report = {"earlier": earlier.totals(), "later": later.totals(), "piles": piles}
        self._has_stopped = not notable and None in self._emptied_kinds

    def _check(self, trend: _Trend) -> None:
        """The count has fallen behind. Either the pile has stopped, or a loader has run low."""
        self._checks_left -= 1
        (now, _), kind = self._walk(), trend.kind
        before, after = trend.earlier.count(kind), trend.later.count(kind)
        if trend.falls_short(now.sync, now.count(kind), before, after):
            self._stopped_kinds.add(kind)
            if now.count(kind) < after:
                self._emptied_kinds.add(kind)
            self._last, self._trend, self._next_walk = now, None, self._highs + _FIRST_WALK
            self._has_stopped = True

    def facts(self) -> dict[str, object] | None:
        state = {"has_stopped": self._has_stopped, "counters_cleared": self._counters_cleared}
        return {**self._report, **state} if self._report else None


def _device_tensors() -> tuple[dict[_Kind, list[Any]], int]:
    """Weak references to them by kind, and how many of them require grad and are not weights."""
    torch = sys.modules["torch"]
    found: dict[_Kind, list[Any]] = collections.defaultdict(list)
    with_gradients = 0
    for reference in weak_references_to([torch.Tensor, torch.nn.Parameter]):
        tensor = reference()
        if tensor is None or tensor.device.type != "xla":
            continue
        dims = tuple(tensor.shape)
        if all(type(size) is int for size in dims):  # A dynamic size would run a graph.
            size = math.prod(dims) * _bytes_on_device(tensor)
            found[_Kind(dims, str(tensor.dtype), size)].append(reference)
            with_gradients += tensor.requires_grad and type(tensor) is torch.Tensor
    return found, with_gradients


def _bytes_on_device(tensor: Any) -> int:
    """Of one element. With these switches torch_xla stores a narrower type than torch reports."""
    size, kind = int(tensor.element_size()), str(tensor.dtype)
    if kind in ("torch.float32", "torch.float64"):
        return 2 if is_on("XLA_USE_BF16") else size // 2 if is_on("XLA_DOWNCAST_BF16") else size
    return 4 if kind == "torch.int64" and is_on("XLA_USE_32BIT_LONG") else size


WATCHER = Growth
