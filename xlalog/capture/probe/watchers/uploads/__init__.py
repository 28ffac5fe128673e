"""Finds the lines that upload, and large tensors that go up again and again unchanged.

The runtime says only how many bytes went up, so the step after the first sync is followed. Later
ones are if large sizes keep recurring, for as long as their data may be the same each time.
"""

from __future__ import annotations

import threading
import time
from types import FrameType
from typing import Any

from .....model.paths import LIBRARY, USER
from ...follow import MainThreadCall, follow
from ...runtime import Runtime
from ...shield import shielded
from ...sources import is_user, kind_of
from ...stacks import Call, as_json, own_stack
from ...watcher import Process, Watcher
from .calls import UploadCalls
from .sightings import LARGE, Sightings, large_host_data

_EARLY_SYNCS = 12
_MOST_WATCHES = 4
_MOST_STEPS = 10
_MOST_IDLE_STEPS = 2
_MOST_SECONDS_WITHOUT_SYNCS = 10


class Uploads(Watcher):
    name = "uploads"

    def __init__(self, process: Process) -> None:
        super().__init__(process)
        self._watch: _Watch | None = None
        self._watches = self._syncs = 0
        self._has_synced = False
        self._sizes = _Sizes(process.runtime)
        self._start_on_main_thread = MainThreadCall(shielded(self._start_without_syncs))
        self._found: dict[object, dict[str, object]] = {}

    def at_sync(self, count: int, caller: FrameType | None) -> None:
        is_first, self._syncs, self._has_synced = not self._syncs, count, True
        if self._watch and self._watch.syncs is None:
            self._stop()
        if watch := self._watch:
            if watch.thread == threading.get_ident() and watch.is_over_at_sync():
                self._stop()
            return
        if count <= _EARLY_SYNCS:
            self._sizes.look()
        if is_first or self._is_due():
            self._start(_Watch(self.process, counts_syncs=True))

    def each_second(self) -> None:
        has_synced, self._has_synced = self._has_synced, False
        if watch := self._watch:
            if watch.is_spent():
                self._stop()
            return
        is_looping = self._sizes.look() and not has_synced
        if is_looping and (not self.process.upload_lines or self._sizes.unexamined):
            self._start_on_main_thread.request()

    def at_exit(self) -> None:
        self._stop()

    def after_cell(self) -> None:
        self._stop()

    def in_forked_child(self) -> None:
        if self._watch:
            self._watch.calls.events_left = 0

    def facts(self) -> dict[str, object] | None:
        return {"tensors": list(self._found.values())} if self._found else None

    def _is_due(self) -> bool:
        return bool(self._sizes.unexamined) and self._watches < _MOST_WATCHES

    def _start_without_syncs(self) -> None:
        if not self._watch and self._watches < _MOST_WATCHES:
            self._start(_Watch(self.process, counts_syncs=False))

    def _start(self, watch: _Watch) -> None:
        self._watches += 1
        self._sizes.examine()
        if follow(watch.calls):
            self._watch, self.needs_every_sync = watch, True

    def _stop(self) -> None:
        watch, self._watch, self.needs_every_sync = self._watch, None, False
        if watch:
            watch.calls.events_left = 0
            self._sizes.examine(since=watch.started)
            self._found.update(watch.repeated())


class _Watch:
    """A few steps of the thread that makes it. A step has passed when a stack comes round again."""

    def __init__(self, process: Process, counts_syncs: bool) -> None:
        self.thread = threading.get_ident()
        self.started = time.time()
        self.syncs = 0 if counts_syncs else None
        self.calls = UploadCalls(process.runtime, self._note)
        self._process = process
        self._steps = 0
        self._in_step = {_lines(own_stack()): self._turn()} if counts_syncs else {}
        self._sightings: dict[object, tuple[tuple[Call, ...], Sightings]] = {}
        self._last_seen: dict[object, int] = {}

    def is_over_at_sync(self) -> bool:
        self.syncs = (self.syncs or 0) + 1
        self._pass(own_stack())
        return self._is_over() or self.syncs > _MOST_STEPS * _MOST_IDLE_STEPS

    def is_spent(self) -> bool:
        is_late = self.syncs is None and time.time() > self.started + _MOST_SECONDS_WITHOUT_SYNCS
        return is_late or self.calls.events_left <= 0

    def repeated(self) -> dict[object, dict[str, Any]]:
        return {
            key: {
                "frames": as_json(stack),
                "shape": list(seen.shape),
                "size": seen.size,
                "uploads": seen.repeats,
                "syncs_apart": None if self.syncs is None else seen.turns_apart,
                "seconds": seen.seconds,
            }
            for key, (stack, seen) in list(self._sightings.items())
            if seen.repeats
        }

    def _turn(self) -> int:
        return self._process.runtime.reruns() if self.syncs is None else self.syncs

    def _pass(self, stack: tuple[Call, ...]) -> None:
        lines, turn = _lines(stack), self._turn()
        if self._in_step.setdefault(lines, turn) != turn:
            self._steps += 1
            self._in_step = {lines: turn}

    def _is_over(self) -> bool:
        undecided = any(
            seen.is_undecided and self._steps - self._last_seen[key] <= _MOST_IDLE_STEPS
            for key, (_, seen) in self._sightings.items()
        )
        return self._steps >= (_MOST_STEPS if undecided else 1)

    def _note(self, value: object, seconds: float) -> None:
        stack = own_stack()
        frames = [(code.co_name, code.co_filename, line) for code, line, _ in stack]
        self._process.upload_lines.update(one[1:] for one in frames if is_user(one[1]))
        self._process.uploaders.update([f for f in frames if kind_of(f[1]) in (USER, LIBRARY)][:1])
        self._sight(stack, value, seconds)
        if self.syncs is None:
            self._pass(stack)
            if self._is_over():
                self.calls.events_left = 0

    def _sight(self, stack: tuple[Call, ...], value: object, seconds: float) -> None:
        if data := large_host_data(value):
            key, turn = (_lines(stack), data.shape), self._turn()
            _, seen = self._sightings.setdefault(key, (stack, Sightings(data, turn)))
            seen.add(data, turn, seconds)
            self._last_seen[key] = self._steps


class _Sizes:
    """`unexamined` holds the large sizes that go up again and again, and that no watch has seen."""

    def __init__(self, runtime: Runtime) -> None:
        self.unexamined: set[float] = set()
        self._runtime = runtime
        self._reruns = 0
        self._looked_to = 0.0
        self._earlier: set[float] = set()
        self._examined: set[float] = set()

    def look(self) -> bool:
        """Says whether a graph has run again since the last look."""
        sizes, self._looked_to = self._sent_since(self._looked_to), time.time()
        new = set(sizes)
        reruns, self._reruns = self._reruns, self._runtime.reruns()
        if self._reruns > reruns + 1:  # Several steps have passed, and not a model's loading.
            self._earlier |= {size for size in new if sizes.count(size) > 1}
        self.unexamined |= (new & self._earlier) - self._examined
        self._earlier = new or self._earlier
        return self._reruns > reruns

    def examine(self, since: float = float("inf")) -> None:
        self._examined |= {*self.unexamined, *self._sent_since(since)}
        self.unexamined = set()

    def _sent_since(self, moment: float) -> list[float]:
        samples = self._runtime.samples("OutboundData")[1]
        return [size for at, size in samples if size >= LARGE and at > moment]


def _lines(stack: tuple[Call, ...]) -> tuple[tuple[str, int], ...]:
    return tuple((code.co_filename, line) for code, line, _ in stack)


WATCHER = Uploads
