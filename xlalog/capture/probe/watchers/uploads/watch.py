"""The watcher. The runtime says only how many bytes went up, so recurring sizes start a watch.

For a few steps `Tensor.to` is then a descriptor that notes the tensor and hands back torch's own
method, so that no frame of ours is on the stack during the call. `torch.tensor` and its like can
only be wrapped, which the job could notice, so that is the last resort and is kept short.
"""

from __future__ import annotations

import functools
import importlib
import linecache
import os
import re
import sys
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any

from ...logs import Tail
from ...runtime import hidden_from_dynamo
from ...shield import shielded
from ...stacks import python_threads, stack_of
from ...watcher import Process, Watcher
from ..steps.places import Frames, Places
from .sightings import FEWEST_TURNS, LARGE, Sightings, large_host_data

_TURNS = 6
_MOST_TURNS_WAITED = 32
_EARLY_SYNCS = 12
_MOST_WATCHES = 4
_METHODS = ("to", "type_as")
_MAKERS = ("tensor", "as_tensor", "asarray")
_TRIGGER = re.compile(r"Triggered Execution: \n.*?:   \S+ \((.*):(\d+)\)$", re.MULTILINE)


class Uploads(Watcher):
    name = "uploads"

    def __init__(self, process: Process) -> None:
        super().__init__(process)
        self._torch: Any = sys.modules["torch"]
        self._places = Places()
        self._syncs: dict[int, int] = {}
        self._counts_syncs = self._has_synced = False
        self._reruns = 0
        self._watches = self._turns_waited = 0
        self._looked_to = 0.0
        self._earlier_sizes: set[float] = set()
        self._examined_sizes: set[float] = set()
        self._undo: list[Callable[[], None]] = []
        self._watches_makers = False
        self._sightings: dict[tuple[int, Frames, tuple[int, ...]], Sightings] = {}
        self._found: dict[object, dict[str, object]] = {}
        self._has_news = False

    def at_sync(self, count: int, caller: FrameType | None) -> None:
        self._has_synced = True
        if self._undo or count <= _EARLY_SYNCS:
            self._update()
        self._syncs[threading.get_ident()] = count

    def each_second(self) -> None:
        if not (self._undo and self._counts_syncs and self._has_synced):
            self._update()
        self._has_synced = False

    def at_exit(self) -> None:
        if self._undo:
            self._stop()

    def after_cell(self) -> None:
        self.at_exit()

    def in_forked_child(self) -> None:
        self._restore()

    def facts(self) -> dict[str, object] | None:
        has_news, self._has_news = self._has_news, False
        return {"tensors": list(self._found.values())} if has_news else None

    def _update(self) -> None:
        if not self._undo:
            if self._watches < _MOST_WATCHES and (sizes := self._recurring_sizes()):
                self._examined_sizes |= sizes
                self._start()
            return
        self._turns_waited += 1
        turns = [seen.turns for seen in list(self._sightings.values())]
        waited = self._turns_waited / max(1, len(self._syncs))
        if min(turns, default=0) >= _TURNS or waited > _MOST_TURNS_WAITED:
            self._stop()
        elif not self._watches_makers and self._recurring_sizes(unexplained=True):
            self._watch_makers()

    def _recurring_sizes(self, unexplained: bool = False) -> set[float]:
        """Large sizes that went up since the last look and before it.

        Of those, the ones not yet examined, or else the ones that fit no tensor seen so far.
        """
        samples = self.process.runtime.samples("OutboundData")[1]
        sizes = [size for at, size in samples if size >= LARGE and at > self._looked_to]
        new = set(sizes)
        reruns, self._reruns = self._reruns, self.process.runtime.reruns()
        if self._reruns > reruns + 1:  # Several steps have passed, and not a model's loading.
            self._earlier_sizes |= {size for size in new if sizes.count(size) > 1}
        self._looked_to = samples[-1][0] if samples else 0.0
        recurring, self._earlier_sizes = new & self._earlier_sizes, new or self._earlier_sizes
        if not unexplained:
            return recurring - self._examined_sizes
        seen = list(self._sightings.values())
        return {size for size in recurring if not any(_fits(size, one) for one in seen)}

    def _start(self) -> None:
        self._watches += 1
        self.needs_every_sync = True
        self._turns_waited = 0
        self._watches_makers = False
        self._counts_syncs = self._has_synced
        self._syncs.clear()
        for name in _METHODS:
            self._watch_method(name)

    def _watch_method(self, name: str) -> None:
        tensor_type, note = self._torch.Tensor, self._note
        method, replaced = getattr(tensor_type, name), vars(tensor_type).get(name)

        def note_and_bind(_: object, tensor: Any, owner: Any = None) -> Any:
            note(tensor)
            return method.__get__(tensor, owner)

        ours = type(name, (), {"__get__": hidden_from_dynamo(note_and_bind)})()
        setattr(tensor_type, name, ours)
        self._undo.append(functools.partial(_put_back, tensor_type, name, ours, replaced))

    def _watch_makers(self) -> None:
        self._watches_makers = True
        if _uses_dynamo() or _has_loader_threads():
            return
        # torch remembers these functions when `with torch.device(...)` is first used.
        importlib.import_module("torch.utils._device")._device_constructors()
        self._turns_waited = max(self._turns_waited, _MOST_TURNS_WAITED - _TURNS)
        log = Tail(os.path.join(self.process.folder, "analysis.log")).read()
        lines = [linecache.getline(file, int(line)) for file, line in set(_TRIGGER.findall(log))]
        for name in _MAKERS:
            # A wrapper must not be on the stack while a graph runs.
            if not any(f"{name}(" in line for line in lines):
                maker = getattr(self._torch, name)
                ours = self._noting(maker)
                setattr(self._torch, name, ours)
                self._undo.append(functools.partial(_put_back, self._torch, name, ours, maker))

    def _noting(self, maker: Callable[..., Any]) -> Callable[..., Any]:
        def note_and_make(*arguments: Any, **options: Any) -> Any:
            if arguments and "device" in options:
                self._note(arguments[0])
            return maker(*arguments, **options)

        return note_and_make

    def _restore(self) -> None:
        self.needs_every_sync = False
        while self._undo:
            self._undo.pop()()

    def _note(self, value: object) -> None:
        """On the job's thread, where no error of ours may surface."""
        shielded(self._add_sighting)(value)

    def _add_sighting(self, value: object) -> None:
        data = large_host_data(value)
        if data is None:
            return
        thread = threading.get_ident()
        if not self._counts_syncs:
            turn = self.process.runtime.reruns()
        elif (turn := self._syncs.get(thread, 0)) == 0:
            return
        key = thread, self._places.shown(stack_of(thread)), data.shape
        self._sightings.setdefault(key, Sightings(data, turn)).add(data, turn)

    def _stop(self) -> None:
        self._restore()
        runtime = self.process.runtime
        sent, timed = runtime.samples("OutboundData")[1], runtime.samples("TensorToData")[1]
        sightings, self._sightings = self._sightings, {}
        for (_, frames, shape), seen in list(sightings.items()):
            # `.to` also changes a type on the CPU, so uploads of a fitting size must have followed.
            moments = [at for at, size in sent if at > seen.first_time and _fits(size, seen)]
            if not seen.repeats or len(moments) < FEWEST_TURNS - 1:
                continue
            took = [ns / 1e9 for at in moments for end, ns in timed if end - ns / 1e9 <= at <= end]
            apart = (seen.last_turn - seen.first_turn) / (seen.turns - 1)
            self._has_news = True
            self._found[frames, shape] = {
                "frames": [{"function": name, "file": f, "line": line} for name, f, line in frames],
                "shape": list(shape),
                "size": seen.size,
                "uploads": seen.repeats,
                "syncs_apart": apart if self._counts_syncs else None,
                "seconds": sum(took) / len(took) if took else None,
            }


def _uses_dynamo() -> bool:
    """Its compiled code checks that `torch.tensor` is still the same function."""
    counters = getattr(sys.modules.get("torch._dynamo.utils"), "counters", {})
    return any(counters.values())


def _has_loader_threads() -> bool:
    """Their batches are uploads that no `.to` explains."""
    calls = (call for thread in python_threads() for call in stack_of(thread))
    return any(code.co_filename.endswith("parallel_loader.py") for code, _, _ in calls)


def _fits(size: float, seen: Sightings) -> bool:
    """The type may change on the way, and SPMD sends a copy to each device."""
    return size >= seen.elements and not size % seen.elements


def _put_back(owner: object, name: str, ours: object, original: object) -> None:
    """Unless the job has since put something of its own there."""
    if vars(owner).get(name) is ours:
        if original is None:
            delattr(owner, name)
        else:
            setattr(owner, name, original)
