"""Makes `--light` cheap once the job has stopped compiling.

Source locations are most of a capture's cost, and only a graph that compiles needs them. They go
off after some quiet steps and come back at the next compilation. While they are off, the logs,
which then only repeat themselves, are packed.
"""

from __future__ import annotations

import _thread
import contextlib
import os
import threading
from types import FrameType

from .. import logs
from ..watcher import Process, Watcher

QUIET_STEPS = 8
"""Steps without a compilation before locations first go off."""

MOST_QUIET_STEPS = 512
_GROWTH = 4  # After a late compilation wait longer, so that periodic ones keep their locations.
_SYNCS_OF_SETTING_UP = 3
_EXECUTIONS_PER_STEP = 16  # What counts as a step in a loop that never syncs.


class Light(Watcher):
    name = "light"

    def __init__(self, process: Process) -> None:
        super().__init__(process)
        self._is_wanted = process.settings.light
        self._is_settled = False
        self._quiet_needed = QUIET_STEPS
        self._cache_misses = 0
        self._syncs = 0
        self._syncs_at_compile = self._reruns_at_compile = 0
        self._packers = [logs.Packer(os.path.join(process.folder, name)) for name in logs.NAMES]
        self._packing = threading.Lock()

    def at_sync(self, count: int, caller: FrameType | None) -> None:
        if self._is_wanted:
            self._syncs = max(self._syncs, count)
            self._update(self._syncs - self._syncs_at_compile)

    def each_second(self) -> None:
        if not self._is_wanted:
            return
        quiet = self._syncs - self._syncs_at_compile
        if quiet < _SYNCS_OF_SETTING_UP and not self._is_settled:
            quiet = (
                self.process.runtime.reruns() - self._reruns_at_compile
            ) // _EXECUTIONS_PER_STEP
        self._update(quiet)
        if self._is_settled and (parts := self._finished_parts(is_last=False)):
            # Not on this thread, which holds a lock that every sync needs.
            _thread.start_new_thread(self._pack, (parts,))

    def at_exit(self) -> None:
        if self._is_settled or self._quiet_needed > QUIET_STEPS:
            self._pack(self._finished_parts(is_last=True))

    def _update(self, quiet_steps: int) -> None:
        runtime = self.process.runtime
        misses = runtime.cache_misses()
        if misses != self._cache_misses:
            self._cache_misses = misses
            self._syncs_at_compile = self._syncs
            self._reruns_at_compile = runtime.reruns()
            if self._is_settled:
                self._quiet_needed = min(self._quiet_needed * _GROWTH, MOST_QUIET_STEPS)
                self._settle(False)
        elif quiet_steps >= self._quiet_needed and not self._is_settled:
            self._settle(True)

    def _settle(self, is_settled: bool) -> None:
        self._is_settled = is_settled
        self.process.runtime.switch_locations(not is_settled)

    def _finished_parts(self, is_last: bool) -> list[str]:
        for packer in self._packers:
            packer.start_new_part(is_last)
        return [part for packer in self._packers for part in packer.take_finished_parts()]

    def _pack(self, parts: list[str]) -> None:
        # A part that cannot be packed, as on a full disk, stays as text and is read all the same.
        with self._packing, contextlib.suppress(OSError, ImportError):
            for part in parts:
                logs.pack(part)


WATCHER = Light
