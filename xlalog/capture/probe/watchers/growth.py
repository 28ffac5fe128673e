"""Notices device tensors that pile up step after step.

The runtime's counters give the number of live tensors for nothing. Only while that number keeps
reaching new highs are the tensors themselves counted, by a walk over all of Python's objects.
"""

from __future__ import annotations

import collections
import gc
import math
import sys
from types import FrameType
from typing import Any, NamedTuple

from ..heap import weak_references_to
from ..watcher import Process, Watcher

_FIRST_WALKS = (4, 6)  # In new highs. Warm-up makes two or three, as the optimizer's state appears.
_BACK_OFF = 3
_CHECKS = 4  # Walks between two regular ones, to see whether a pile has stopped growing.
_NOTABLE_BYTES = 64 * 1024
_WALKS_KEPT = 8
_PILES_KEPT = 8


class _Kind(NamedTuple):
    """What tensors of one shape and type have in common."""

    dims: tuple[int, ...]
    dtype: str
    bytes: int


class _Walk(NamedTuple):
    """`live` is the runtime's count, which includes tensors that only autograd holds."""

    sync: int
    live: int
    tensors: int
    bytes: int
    with_gradients: int


class Growth(Watcher):
    name = "growth"

    def __init__(self, process: Process) -> None:
        super().__init__(process)
        self._syncs = self._marks = self._live = self._before_clear = 0
        self._highest = self._highs = 0
        self._next_walk = _FIRST_WALKS[0]
        self._checks_left = 0
        self._recheck_at: int | None = None
        self._counters_cleared = False
        self._walks: list[_Walk] = []
        self._kinds: collections.Counter[_Kind] = collections.Counter()
        self._piles: list[dict[str, object]] = []
        self._is_saved = True

    def at_sync(self, count: int, caller: FrameType | None) -> None:
        if count <= self._syncs:
            return  # Another replica thread was here first.
        self._syncs = count
        self._count_live()
        if self._live > self._highest:
            self._highest, self._highs = self._live, self._highs + 1
        if self._highs >= self._next_walk:
            self._next_walk = self._highs * _BACK_OFF if self._walks else _FIRST_WALKS[1]
            self._checks_left, self._recheck_at = _CHECKS, None
            self._walk()
        elif self._recheck_at is not None:
            if count >= self._recheck_at:
                self._recheck_at = None
                self._walk()
        elif self._checks_left and self._has_slowed():
            earlier, later = self._walks[-2:]
            syncs_per_tensor = (later.sync - earlier.sync) / max(1, later.live - earlier.live)
            self._checks_left -= 2
            self._recheck_at = count + 2 * math.ceil(syncs_per_tensor)
            self._walk()

    def _count_live(self) -> None:
        counter = self.process.runtime.counter
        marks = counter("MarkStep")
        if marks <= self._marks:
            self._before_clear, self._counters_cleared = self._live, True
        self._marks = marks
        self._live = self._before_clear + counter("CreateXlaTensor") - counter("DestroyXlaTensor")

    def _has_slowed(self) -> bool:
        """Whether the count has fallen behind the pace of the last two walks, if that mattered."""
        if len(self._walks) < 2:
            return False
        earlier, later = self._walks[-2:]
        syncs, added = later.sync - earlier.sync, later.live - earlier.live
        is_hidden = added > later.tensors - earlier.tensors and later.with_gradients > 0
        if later.bytes - earlier.bytes < _NOTABLE_BYTES * syncs and not is_hidden:
            return False
        return self._live <= later.live + added * (self._syncs - later.sync) / syncs - 1

    def _walk(self) -> None:
        torch = sys.modules["torch"]
        found: dict[_Kind, list[Any]] = collections.defaultdict(list)
        with_gradients = 0
        with torch._C.DisableTorchFunction():
            for reference in weak_references_to([torch.Tensor, torch.nn.Parameter]):
                tensor = reference()
                # Asking for the value of a dynamic size would run a graph.
                if tensor is None or tensor.device.type != "xla" or not _is_static(tensor.shape):
                    continue
                dims = tuple(tensor.shape)
                size = math.prod(dims) * tensor.element_size()
                found[_Kind(dims, str(tensor.dtype), size)].append(reference)
                with_gradients += tensor.requires_grad and type(tensor) is torch.Tensor
        kinds = collections.Counter({kind: len(each) for kind, each in found.items()})
        total = sum(kind.bytes * number for kind, number in kinds.items())
        walk = _Walk(self._syncs, self._live, sum(kinds.values()), total, with_gradients)
        added = kinds - self._kinds if self._walks else collections.Counter()
        largest = sorted(added, key=lambda kind: -kind.bytes * added[kind])[:_PILES_KEPT]
        self._piles = [
            {**kind._asdict(), "tensors": kinds[kind], "added": added[kind]} for kind in largest
        ]
        for pile, kind in zip(self._piles, largest):  # noqa: B905
            is_notable = kind is largest[0] and kind.bytes * added[kind] >= _NOTABLE_BYTES
            pile["holder"], pile["limit"] = _holder(found[kind]) if is_notable else (None, None)
        self._walks = [*self._walks, walk][-_WALKS_KEPT:]
        self._kinds, self._is_saved = kinds, False

    def at_exit(self) -> None:
        self._is_saved = False

    def facts(self) -> dict[str, object] | None:
        if self._is_saved or len(self._walks) < 2:
            return None
        self._is_saved = True
        return {
            "walks": [walk._asdict() for walk in self._walks],
            "piles": self._piles,
            "is_slowing": self._recheck_at is not None and self._live <= self._walks[-1].live,
            "counters_cleared": self._counters_cleared,
        }


def _is_static(shape: Any) -> bool:
    return all(type(size) is int for size in shape)


def _holder(references: list[Any]) -> tuple[str | None, int | None]:
    """The name of the collection that holds these tensors, and its limit if it is a deque.

    A function's local variable has no name here: reading a frame's locals would keep them alive.
    """
    tensors = [reference() for reference in references]
    members, ours = {id(tensor) for tensor in tensors}, {id(tensors)}
    level: list[Any] = tensors
    for _ in range(3):  # The tensors may be wrapped, as in a list of dictionaries.
        referrers = gc.get_referrers(*level[-32:])
        ours |= {id(level), id(referrers)}
        level = [one for one in referrers if id(one) not in ours and type(one) is not FrameType]
        for one in level:
            if type(one) in (list, dict, set, collections.deque, collections.OrderedDict):
                held = sum(id(member) in members for member in gc.get_referents(one))
                if 2 * held > len(references):
                    return _name_of(one), getattr(one, "maxlen", None)
        members = {id(one) for one in level}
    return None, None


def _name_of(collection: object) -> str | None:
    for owner in gc.get_referrers(collection):
        # From Python 3.11 an object holds its attributes itself, until its __dict__ is asked for.
        names = owner if type(owner) is dict else _attributes(owner)
        for name, value in list(names.items()):
            if value is collection and isinstance(name, str) and name.isidentifier():
                return name
    return None


def _attributes(owner: object) -> dict[str, object]:
    try:
        return dict(object.__getattribute__(owner, "__dict__"))
    except AttributeError:
        return {}


WATCHER = Growth
