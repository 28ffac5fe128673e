"""Ends the job after `--steps` steps, cleanly.

A step is a sync. In a loop that never syncs it is a step of the optimizers, or if the job has
none, one more graph run from the same line. Every rank counts alike and leaves at the same point,
so none is left waiting in a collective.
"""

from __future__ import annotations

import _thread
import os
import sys
import threading
import time
import traceback
from collections import Counter, defaultdict
from types import FrameType
from typing import Any

from .files import UNSYNCED_FILE, write_json
from .follow import MainThreadCall, follow
from .heap import with_subclasses
from .marks import STEPS_MARK, leave_mark
from .runtime import Runtime
from .shield import shielded, torch_hook
from .stacks import as_json, own_stack

GROWING_STEPS = 5
"""A loop that never syncs, and compiles in each step, is stopped after this many."""

_POLL = 0.01
_QUIET_POLLS = 10  # A thread that was just woken still looks as if it were waiting.
_SYNCS_OF_SETTING_UP = 2
_MOST_EVENTS = 1_000_000  # Between two graphs. Then Python gets its speed back until the next.
_MOST_QUEUED = 64  # The host runs up to 32 executions ahead of a device.


class StepLimit:
    def __init__(self, steps: int, capture: str, folder: str, runtime: Runtime) -> None:
        self.is_reached = False
        self._steps = self._unsynced_steps = steps
        self._capture, self._folder = capture, folder
        self._runtime = runtime
        self._finished = self._signs_of_life = 0
        self._by_thread: dict[int, _OptimizerSteps] = defaultdict(_OptimizerSteps)
        self._lines = _RepeatedLines(runtime, self._stop_at)
        optimizers = sys.modules["torch.optim.optimizer"]
        self._hook = optimizers.register_optimizer_step_post_hook(torch_hook(self._after_update))

    def at_sync(self, count: int) -> None:
        self._by_thread[threading.get_ident()].at_sync()
        self._lines.at_sync(count)
        self._stop_at(count)

    def each_second(self) -> None:
        """Tell the supervisor that the device is still working off its queue."""
        if self.is_reached and self._signs_of_life < _MOST_QUEUED:
            before, self._finished = self._finished, self._runtime.activity()
            if before != self._finished:
                self._signs_of_life += 1
                leave_mark(self._capture, STEPS_MARK, renew=True)

    def in_forked_child(self) -> None:
        self._hook.remove()
        self._lines.is_wanted = False

    def _after_update(self, optimizer: object, *_: object) -> None:
        steps = self._by_thread[threading.get_ident()]
        count = steps.add(id(optimizer))
        if id(optimizer) not in steps.synced:
            shielded(self._note_unsynced)(optimizer, steps, count)
        self._stop_at(self._steps if count >= self._unsynced_steps else count)

    def _note_unsynced(self, optimizer: Any, steps: _OptimizerSteps, count: int) -> None:
        """No sync has come since this optimizer's first step."""
        if not any(one.is_xla for group in optimizer.param_groups for one in group["params"]):
            return
        misses = steps.cache_misses.setdefault(id(optimizer), [])
        if len(misses) < GROWING_STEPS:
            misses.append(self._runtime.cache_misses())
            if len(set(misses)) == GROWING_STEPS and not self._runtime.is_eager():
                self._unsynced_steps = min(self._steps, GROWING_STEPS)  # For every replica.
        if count >= self._unsynced_steps:
            fact = {"format": "xlalog-unsynced", "steps": count, "frames": as_json(own_stack())}
            write_json(os.path.join(self._folder, UNSYNCED_FILE), fact)

    def _stop_at(self, count: int) -> None:
        if count >= self._steps:
            shielded(self._prepare)()
            raise SystemExit(0)

    def _prepare(self) -> None:
        if not self.is_reached:
            self.is_reached = True
            leave_mark(self._capture, STEPS_MARK)
            _silence_daemon_threads()


class _OptimizerSteps:
    """Those of one thread, by the optimizer's id. `cache_misses` is as at each first few."""

    def __init__(self) -> None:
        self.synced: set[int] = set()
        self.cache_misses: dict[int, list[int]] = {}
        self._since_sync: set[int] = set()
        self._counts: Counter[int] = Counter()

    def at_sync(self) -> None:
        self.synced |= self._since_sync
        self._since_sync.clear()

    def add(self, optimizer: int) -> int:
        """The steps that are whole, as a GAN's is after both updates. 0 if a sync may follow."""
        self._counts[optimizer] += 1
        is_unsynced = optimizer in self._since_sync
        self._since_sync.add(optimizer)
        counts = self._counts.values()
        return max(min(counts), max(counts) - 1) if is_unsynced else 0


class _RepeatedLines:
    """Counts the main thread's graphs by their stack. All within one call of a model are one."""

    def __init__(self, runtime: Runtime, on_count: Any) -> None:
        self.is_wanted = True
        self._runtime = runtime
        self._on_count = on_count
        self._counts: Counter[object] = Counter()
        self._graphs = self._syncs = self._events_left = self._model_call = 0
        self._start = MainThreadCall(self._start_following)
        _thread.start_new_thread(shielded(self._await_graphs), ())

    def at_sync(self, count: int) -> None:
        self._counts.clear()
        self.is_wanted &= count <= _SYNCS_OF_SETTING_UP

    def _await_graphs(self) -> None:
        while self.is_wanted:
            time.sleep(_POLL)
            if self._events_left <= 0 and self._runtime.graphs_started() != self._graphs:
                self.is_wanted &= not _has_optimizer()
                self._events_left = _MOST_EVENTS
                self._start.request()

    def _start_following(self) -> None:
        self.is_wanted = self.is_wanted and follow(self._listen)

    def _listen(self, frame: FrameType, event: str, _: object) -> bool:
        self._events_left -= 1
        if event == "return" and id(frame) == self._model_call:
            self._model_call = 0
            self._count(frame)
        elif event != "return" and self._has_run_a_graph():
            self._events_left = _MOST_EVENTS
            self.is_wanted &= not _has_optimizer()
            calls = [one for one, _ in traceback.walk_stack(frame) if _is_model_call(one)]
            if calls:
                self._model_call = id(calls[-1])
            else:
                self._count(frame)
        return self.is_wanted and self._events_left > 0

    def _has_run_a_graph(self) -> bool:
        """Other than by a sync."""
        graphs, self._graphs = self._graphs, self._runtime.graphs_started()
        if graphs == self._graphs:
            return False
        syncs, self._syncs = self._syncs, self._runtime.counter("MarkStep")
        return syncs == self._syncs

    def _count(self, frame: FrameType) -> None:
        stack = tuple((id(one.f_code), line) for one, line in traceback.walk_stack(frame))
        self._counts[stack] += self.is_wanted
        self._on_count(self._counts[stack])


def _is_model_call(frame: FrameType) -> bool:
    return frame.f_code.co_name == "_call_impl"


def _has_optimizer() -> bool:
    """torch marks the `step` of a class when the first optimizer of that class is made."""
    kinds = with_subclasses(sys.modules["torch"].optim.Optimizer)
    return any(hasattr(vars(kind).get("step"), "hooked") for kind in kinds)


def _silence_daemon_threads() -> None:
    """From here on their failures are our doing, not the job's."""
    report = threading.excepthook

    def excepthook(failure: Any) -> None:
        if not getattr(failure.thread, "daemon", False):
            report(failure)

    threading.excepthook = excepthook


def wait_for_loaders(seconds: float) -> None:
    """Until each of torch_xla's loader threads has ended or is blocked on its full queue.

    One that is inside C++ when the interpreter shuts down aborts the process.
    """
    deadline = time.monotonic() + seconds
    quiet = 0
    while quiet < _QUIET_POLLS and time.monotonic() < deadline:
        quiet = 0 if _a_loader_is_busy() else quiet + 1
        time.sleep(_POLL)


def _a_loader_is_busy() -> bool:
    return any(
        frame.f_code.co_filename.endswith("parallel_loader.py")
        for top in sys._current_frames().values()
        if top.f_code is not threading.Condition.wait.__code__
        for frame, _ in traceback.walk_stack(top)
    )
