"""Under `--profile`, profiles a few steps once the job has stopped compiling."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Hashable
from types import FrameType
from typing import Any

from ..runtime import is_on
from ..shield import precede, shielded
from ..stacks import own_stack
from ..watcher import Process, Watcher

STEPS = 5
_MOST_SYNCS = 200
_PATIENCE = 30.0
_FILE = "profile.xplane.pb"


class ProfileWatcher(Watcher):
    """A step may sync at several lines, so it is counted from one sync to that sync's next turn."""

    name = "profile"

    def __init__(self, process: Process) -> None:
        super().__init__(process)
        self.needs_every_sync = process.settings.profile
        self._outcome = "unsettled"
        self._error: str | None = None
        self._session: Any = None
        self._misses_at: dict[Hashable, int] = {}
        self._first: Hashable = None
        self._steps = self._syncs = 0
        self._devices = 1
        if process.settings.profile:
            self._attempt(self._watch_the_jobs_profiler)

    def _watch_the_jobs_profiler(self) -> None:
        """Only one profile can run at a time, so ours ends before the job starts its own."""
        profiler = self.process.torch_xla._XLAC.profiler
        if not hasattr(profiler, "TslProfilerSessionWrapper"):
            raise RuntimeError("this release of torch_xla has no start_trace")
        self._new_session = profiler.TslProfilerSessionWrapper
        for name in ("TslProfilerSessionWrapper", "trace"):
            precede(profiler, name, shielded(self._give_way))

    def _give_way(self, *_: object) -> None:
        session, self._session = self._session, None
        if self._outcome == "unsettled":
            self._outcome = "job-profiles"
        if session is not None:
            self._attempt(session.stop)

    def _attempt(self, action: Callable[[], object]) -> None:
        """The bindings raise RuntimeError. A failed profile is no fault of the capture's."""
        try:
            action()
        except (RuntimeError, OSError) as error:
            self._outcome, self._error, self._session, self._steps = "failed", str(error), None, 0

    def at_sync(self, count: int, caller: FrameType | None) -> None:
        if not self.process.settings.profile or self._outcome != "unsettled":
            return
        sync = own_stack()
        if self._session is not None:
            self._syncs += 1
            self._steps += sync == self._first
            if self._steps >= STEPS or self._syncs >= _MOST_SYNCS:
                self._attempt(self._stop)
            return
        misses = self.process.runtime.cache_misses()
        if self._misses_at.get(sync) == misses:
            self._first = sync
            self._attempt(self._start)
        self._misses_at[sync] = misses

    def _start(self) -> None:
        self._devices = len(self.process.torch_xla._XLAC._xla_get_runtime_devices())
        if not is_on("XLA_USE_SPMD"):
            if self._devices > 1 and threading.current_thread() is not threading.main_thread():
                # Waiting here would keep the other replica from the collective that we wait for.
                self._outcome = "replica-threads"
                return
            self._devices = 1
        # The host runs ahead of the device, so both ends wait for it.
        self.process.runtime.wait_for_device(_PATIENCE)
        self._session = self._new_session()

    def _stop(self) -> None:
        self.process.runtime.wait_for_device(_PATIENCE)
        session, self._session = self._session, None
        data = session.stop()
        if self._steps:
            with open(os.path.join(self.process.folder, _FILE), "wb") as file:
                file.write(data)
            self._outcome = "taken"

    def at_exit(self) -> None:
        if self._session is not None:
            self._attempt(self._stop)

    after_cell = at_exit

    def facts(self) -> dict[str, object] | None:
        if not self.process.settings.profile or (not self._misses_at and not self._error):
            return None
        steps = self._steps if self._outcome == "taken" else 0
        return {
            "outcome": self._outcome,
            "steps": steps,
            "devices": self._devices,
            "error": self._error,
        }


WATCHER = ProfileWatcher
