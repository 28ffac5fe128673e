"""Keeps the stacks of a process that has stopped making progress, and drops them if it goes on.

The file is rewritten each second, so it is up to date however the process is killed.
"""

from __future__ import annotations

import contextlib
import os
import sys
import threading
import time
from types import FrameType
from typing import Any

from ..heartbeat import STALL_FILE, STALL_SECONDS, Heartbeat
from ..runtime import Runtime
from ..stacks import as_json, python_threads, stack_of
from ..traffic import FileTraffic
from ..watcher import Process, Watcher

_MOST_THREADS = 32
_MOST_FRAMES = 200
_MOST_PAUSES = 20


class _Work:
    """Tells whether the runtime is in the middle of one kind of work.

    Its counters rise when a piece of that work starts, and its metrics get a sample when it ends.
    """

    def __init__(self, runtime: Runtime, counters: list[str], metrics: list[str]) -> None:
        self._runtime = runtime
        self._counters = counters
        self._metrics = metrics
        self._count = 0
        self._looked_at = time.time()
        self._latest = (0, self._looked_at)

    def has_started_more(self) -> bool:
        before, self._count = self._count, sum(map(self._runtime.counter, self._counters))
        since, self._looked_at = self._looked_at, time.time()
        if self._count != before:
            self._latest = (self._count - before, since)
        return self._count != before

    def is_under_way(self) -> bool:
        """Whether any of the pieces that started last has not ended."""
        started, since = self._latest
        samples = (one for name in self._metrics for one in self._runtime.samples(name)[1])
        begun = [end - nanoseconds / 1e9 for end, nanoseconds in samples]
        kept_them_all = len(begun) < 1024 or min(begun) < since  # The runtime keeps 1,024.
        return kept_them_all and sum(start >= since for start in begun) < started

    def has_one_more_start_than_ends(self) -> bool:
        """The same from the totals, for a piece that was counted long before it could begin."""
        ended = sum(self._runtime.samples(name)[0] for name in self._metrics)
        return self._count == ended + 1


class StallWatcher(Watcher):
    name = "stall"

    def __init__(self, process: Process) -> None:
        super().__init__(process)
        runtime = process.runtime
        self._compiles = _Work(runtime, ["UncachedCompile"], ["CompileTime", "EagerOpCompileTime"])
        self._executions = _Work(
            runtime,
            ["UncachedCompile", "CachedCompile"],
            ["ExecuteTime", "ExecuteReplicatedTime", "EagerOpExecuteTime"],
        )
        self._heartbeat = Heartbeat(process.folder)
        self._traffic = FileTraffic(process.settings.folder)
        self._syncing_threads: set[int] = set()
        self._has_synced = False
        self._graphs_ended: int | None = None
        self._since = self._still_since = time.monotonic()
        self._cpu_since = time.process_time()
        self._files_at = 0.0
        self._job_stacks: list[Any] = []
        self._stall: dict[str, Any] | None = None
        self._pauses: list[dict[str, Any]] = []

    def at_sync(self, count: int, caller: FrameType | None) -> None:
        self._has_synced = True
        self._syncing_threads.add(threading.get_ident())

    def each_second(self) -> None:
        living = python_threads()
        self._syncing_threads.intersection_update(living)
        job_threads = sorted(self._syncing_threads) or [threading.main_thread().ident or 0]
        self._heartbeat.beat(job_threads)
        if self._has_progressed() or _awaits_input():
            self._traffic.reset()
            self._end_stall()
            return
        native = (one.native_id for one in threading.enumerate() if one.ident in job_threads)
        now = time.monotonic()
        if self._traffic.is_flowing(filter(None, native)):
            self._files_at = now
        elif self._files_at and now - self._files_at > STALL_SECONDS:
            files_ended = self._files_at
            self._end_stall()
            self._since = files_ended
        stacks = [_frames(thread) for thread in job_threads]
        if stacks != self._job_stacks:
            self._job_stacks, self._still_since = stacks, now
        if now - self._since >= STALL_SECONDS:
            others = [_frames(thread) for thread in living if thread not in job_threads]
            self._stall = self._describe(now, others)

    def after_cell(self) -> None:
        self._end_stall()

    def at_exit(self) -> None:
        self._heartbeat.stop()
        if self._has_progressed():
            self._end_stall()
        elif self._stall:
            self._stall["exited"] = True

    def facts(self) -> dict[str, object] | None:
        return self._stall

    def _has_progressed(self) -> bool:
        """Metrics cost more than counters, so they are read only while the counters stand still."""
        synced, self._has_synced = self._has_synced, False
        if self._compiles.has_started_more() | self._executions.has_started_more() | synced:
            self._graphs_ended = None
            return True
        before, self._graphs_ended = self._graphs_ended, self.process.runtime.activity()
        return before not in (None, self._graphs_ended)

    def _end_stall(self) -> None:
        if stall := self._stall:
            pause = {key: stall[key] for key in ("seconds", "activity")}
            self._pauses.append({**pause, "frames": self._job_stacks[0]})
            self._pauses.sort(key=lambda one: -one["seconds"])
            del self._pauses[_MOST_PAUSES:]
            with contextlib.suppress(OSError):
                os.remove(os.path.join(self.process.folder, STALL_FILE))
        self._stall, self._job_stacks, self._files_at = None, [], 0.0
        self._since, self._cpu_since = time.monotonic(), time.process_time()

    def _describe(self, now: float, other_stacks: list[Any]) -> dict[str, Any]:
        activity = "python"
        if self._compiles.is_under_way():
            activity = "compile"
        elif self._files_at:
            activity = "files"
        elif self._executions.is_under_way() or self._executions.has_one_more_start_than_ends():
            activity = "device"
        threads = [{"frames": stack, "runs_job": True} for stack in self._job_stacks]
        threads += [{"frames": stack, "runs_job": False} for stack in other_stacks if stack]
        place = self.process.runtime.place_in_job(has_run=False)
        return {
            "seconds": round(now - self._since, 1),
            "still_seconds": round(now - self._still_since, 1),
            "activity": activity,
            "threads": threads[:_MOST_THREADS],
            "cpu_share": round((time.process_time() - self._cpu_since) / (now - self._since), 2),
            "holds_gil": False,
            "exited": False,
            "rank": place["local_rank"] if place["rank"] is None else place["rank"],
            "pauses": self._pauses,
        }


def _frames(thread: int) -> list[dict[str, object]]:
    """None of the probe's own thread, and of another thread none of the probe's frames."""
    calls = () if thread == threading.get_ident() else stack_of(thread)
    return as_json(calls[:_MOST_FRAMES])


def _awaits_input() -> bool:
    """Whether this is a prompt or a notebook that is running nothing."""
    if not hasattr(sys, "ps1"):
        return False
    main = stack_of(threading.main_thread().ident or 0)
    runners = ("run_code", "runcode")  # IPython's, and that of the standard `code` module.
    is_plain_prompt = bool(main) and main[-1][0].co_filename == "<stdin>"
    return not (is_plain_prompt or any(code.co_name in runners for code, _, _ in main))


WATCHER = StallWatcher
