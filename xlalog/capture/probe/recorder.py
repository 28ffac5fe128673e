"""Writes what only the process itself knows: process.json, sources.json and metrics.txt."""

from __future__ import annotations

import os
import socket
import sys
import time
from types import FrameType

from . import protos
from .files import write_json
from .objects import stored_attributes
from .runtime import Runtime, versions
from .shield import failures
from .sources import UserFiles, library_paths
from .switches import allowed_variables, dump_folder, own_flags


def is_reported(sync: int) -> bool:
    """Every sync up to 200, every 10th up to 2,000, every 100th up to 20,000, and so on."""
    stride = 1
    while sync > 200 * stride:
        stride *= 10
    return sync % stride == 0


def is_reported_when_settled(sync: int, last_reported: int) -> bool:
    """Under `--light`, each time the run has grown by a quarter, and by 50 syncs at least."""
    return sync - last_reported >= max(50, last_reported // 4)


class Recorder:
    """The files of one process. The caller keeps threads apart."""

    def __init__(self, folder: str, runtime: Runtime) -> None:
        self._folder = folder
        self._runtime = runtime
        self._started = time.time()
        self._sources = UserFiles()
        self._versions = versions()
        theirs = dump_folder(own_flags(os.environ))
        self._their_dump = theirs and os.path.abspath(theirs)
        self._compiles: list[tuple[float, float]] = []
        self._samples_taken = 0
        self._compiles_filed = 0
        self._fallback_ops: set[str] = set()
        self._eager = False
        self._has_run = False
        self._metrics_cleared = False
        self._activity_reported = 0
        self._saved: dict[str, object] = {}
        self.syncs = self._last_sync = 0
        self._cache_misses = 0
        self._last_reported = 0

    def at_sync(self, count: int, caller: FrameType | None) -> None:
        """A step that compiled nothing costs one short report at most."""
        if count <= self._last_sync:
            return  # Another replica thread was here first.
        self._last_sync, self.syncs = count, max(count, self.syncs)
        misses, self._cache_misses = self._cache_misses, self._runtime.cache_misses()
        compiled = misses != self._cache_misses
        if self._runtime.has_locations():
            is_due = is_reported(count)
        else:
            is_due = is_reported_when_settled(count, self._last_reported)
        if compiled or is_due:
            self._last_reported = count
            self._report(count - 1, self._runtime.short_report())
        if compiled:
            self.save(caller)

    def before_counters_clear(self) -> None:
        self._fallback_ops |= self._runtime.fallback_ops()
        self._runtime.before_counters_clear()

    def before_metrics_clear(self) -> None:
        self._take_stock()
        self._metrics_cleared |= self._runtime.activity() > 0
        self._samples_taken = 0

    def report_in_full(self, even_if_idle: bool = False) -> None:
        activity = self._runtime.activity()
        if activity != self._activity_reported or (even_if_idle and self._has_run):
            self._activity_reported = activity
            self._report(self.syncs, self._runtime.full_report())

    def save(self, caller: FrameType | None = None, final: bool = False) -> None:
        """Bring the folder up to date."""
        self._take_stock()
        state = self._state(final)
        if state != self._saved:
            write_json(os.path.join(self._folder, "process.json"), state)
            self._saved = state
        if self._sources.gather(caller):
            sources = {"format": "xlalog-sources", "files": self._sources.files}
            write_json(os.path.join(self._folder, "sources.json"), sources)
        ours = os.path.join(self._folder, "hlo")
        unfiled, self._compiles_filed = self._compiles[self._compiles_filed :], len(self._compiles)
        if self._their_dump:
            protos.copy_from(self._their_dump, ours, unfiled)
        elif unfiled or self._eager:
            protos.prune(ours)

    def save_failure(self) -> None:
        """One that came after the last `save`. The counts stay as they were."""
        if failures:
            state = {**self._saved, "error": failures[0]}
            write_json(os.path.join(self._folder, "process.json"), state)

    def _take_stock(self) -> None:
        self._take_compiles()
        self._fallback_ops |= self._runtime.fallback_ops()
        self._eager = self._eager or self._runtime.is_eager()
        self._has_run = self._has_run or self._runtime.activity() > 0

    def _take_compiles(self) -> None:
        total, samples = self._runtime.samples("CompileTime")
        new, self._samples_taken = total - self._samples_taken, total
        if new > 0:
            self._compiles += [(end, nanoseconds / 1e9) for end, nanoseconds in samples[-new:]]

    def _report(self, step: int, text: str) -> None:
        if text:
            with open(os.path.join(self._folder, "metrics.txt"), "a", encoding="utf-8") as file:
                file.write(f"[MetricsData; step={step}]\n{text}\n")

    def _state(self, final: bool) -> dict[str, object]:
        return {
            "format": "xlalog-process",
            "host": socket.gethostname(),
            "pid": os.getpid(),
            **self._runtime.place_in_job(self._has_run),
            "program": _program(),
            "started": self._started,
            "seen": time.time() if final else None,
            "versions": self._versions,
            "device": os.environ.get("PJRT_DEVICE"),
            "library_paths": library_paths(),
            "variables": allowed_variables(os.environ),
            "eager": self._eager,
            "fallback_ops": sorted(self._fallback_ops),
            "compiles": list(self._compiles),
            "syncs": self.syncs,
            "final": final and not self._metrics_cleared,
            "metrics_cleared": self._metrics_cleared,
            "error": next(iter(failures), None),
        }


def _program() -> str | None:
    """The script, or the module after -m."""
    module = getattr(stored_attributes(sys.modules.get("__main__")).get("__spec__"), "name", None)
    return module or next(map(str, sys.argv), None)
