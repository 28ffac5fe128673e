"""Measures where each step's time goes, by sampling the threads that train."""

from __future__ import annotations

import _thread
import multiprocessing
import os
import random
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from types import FrameType

from ...logs import Tail
from ...marks import LOADED_MARK
from ...stacks import python_threads, stack_of
from ...watcher import Process, Watcher
from . import syntax, workers
from .ledger import Key, saved_fetching
from .parts import Classifier
from .places import LOADER, OWN_CODE, WORKERS, Places, Whereabouts
from .sampled_thread import SampledThread
from .supply import Supply
from .timers import Timers

_SHORTEST_PERIOD = 0.005
_LONGEST_PERIOD = 0.1
_SETTLED_PERIOD = 0.03
_SAMPLES_SO_FAR = 1000  # The period is the time since the last compilation, divided by this.
_BOOK_EVERY = 1.0
_SAVE_AT_LEAST_EVERY = 60.0
_LONGEST_QUEUE = 600.0
_MOST_THREADS = 16
_MOST_LINES = 200
_MOST_BARS, _MOST_BARS_IF_LIGHT = 200, 50


class Sampler(Watcher):
    name = "steps"
    needs_every_sync = True

    def __init__(self, process: Process) -> None:
        super().__init__(process)
        self._lock = threading.Lock()
        self._places = Places(process.upload_lines)
        self._timers = Timers(process.runtime)
        self._classifier = Classifier(self._timers, dumps="XLA_SAVE_TENSORS_FILE" in os.environ)
        self._tracker = Tail(os.path.join(process.folder, "fallbacks.txt"))
        self._most_bars = _MOST_BARS_IF_LIGHT if process.settings.light else _MOST_BARS
        self._first = SampledThread(self._places, self._most_bars)
        self._job_began = _job_began(process.settings.folder) or self._first.began
        self._replicas = [self._first]
        self._live = {self._first.thread: self._first}
        self._supply = Supply()
        self._in_loader_threads: dict[Key, float] = {}
        self._tensors = 0
        # The number that autograd will give the next op that it records on the calling thread.
        self._grad_ops = getattr(sys.modules["torch"]._C._autograd, "_get_sequence_nr", lambda: 0)
        self._started = self._compiled_at = self._saved_at = time.monotonic()
        self._must_save = self._has_ended = False
        self._failure: Exception | None = None
        _thread.start_new_thread(self._run, ())
        if multiprocessing.current_process().name != "MainProcess":
            workers.watch_if_worker(process.settings.folder, self._first.thread)

    def at_sync(self, count: int, caller: FrameType | None) -> None:
        replica = self._live.get(threading.get_ident())
        if caller is None:  # The last syncs were skipped, and their thread may have ended.
            last = max(self._replicas, key=lambda one: one.syncs.last)
            last.syncs.catch_up(count, self._grad_ops() if last is replica else None)
            return
        if replica is None:
            if len(self._replicas) >= _MOST_THREADS:
                return
            replica = SampledThread(self._places, self._most_bars)
            self._replicas.append(replica)
            self._live[replica.thread] = replica
        if not replica.device:
            replica.device = str(self.process.torch_xla._XLAC._xla_get_default_device())
        replica.syncs.add(count, caller, self._grad_ops(), self.process.runtime.graphs_started())
        self.needs_every_sync = not replica.syncs.is_steady or any(
            other.syncs.last for other in self._live.values() if other is not replica
        )
        if replica.syncs.has_loader_threads:
            self._supply.start()

    def in_forked_child(self) -> None:
        self._supply.stop()
        if self.process.runtime.has_started():
            workers.watch_if_worker(self.process.settings.folder, threading.get_ident())

    def each_second(self) -> None:
        if self._failure:
            raise self._failure

    def after_cell(self) -> None:
        with self._lock:
            self._sample(0.0)
            self._book(is_final=True)
            for replica in self._replicas:
                for ledger in filter(None, (replica.by_step, replica.by_execution)):
                    ledger.interrupt()
            self._must_save = True

    def at_exit(self) -> None:
        with self._lock:
            self._has_ended = self._must_save = True
            self._sample(0.0)
            self._book(is_final=True)
        self.each_second()

    def _run(self) -> None:
        jitter = random.Random(0)  # Even periods could keep meeting the same moment of each step.
        booked_at, cpu = time.monotonic(), time.thread_time()
        try:
            while not self._has_ended:
                time.sleep(self._period() * jitter.uniform(0.5, 1.5))
                with self._lock:
                    if not self._has_ended:
                        before, cpu = cpu, time.thread_time()
                        self._sample(cpu - before)
                        self._sample_loader_threads()
                        if time.monotonic() - booked_at >= _BOOK_EVERY:
                            self._book(is_final=False)
                            booked_at = time.monotonic()
        except Exception as error:
            self._failure = error

    def _period(self) -> float:
        """A short run needs many samples in a step, and a long one few."""
        shortest = _SHORTEST_PERIOD if self.process.runtime.has_locations() else _SETTLED_PERIOD
        age = time.monotonic() - self._compiled_at
        return min(max(shortest, age / _SAMPLES_SO_FAR), _LONGEST_PERIOD)

    def _sample(self, own_cpu: float) -> None:
        runtime = self.process.runtime
        before, self._tensors = self._tensors, runtime.counter("CreateXlaTensor")
        new_tensors, has_locations = max(0, self._tensors - before), runtime.has_locations()
        graphs = runtime.graphs_started()
        for replica in list(self._live.values()):
            if not replica.sample(new_tensors, own_cpu, has_locations, graphs, self._fetching):
                del self._live[replica.thread]

    def _sample_loader_threads(self) -> None:
        """While their first batches are timed, whether or not anyone is waiting for them."""
        for key in self._making_data(list(self._supply.threads) * self._supply.is_timing):
            self._in_loader_threads[key] = self._in_loader_threads.get(key, 0) + self._period()

    def _fetching(self, waiting: Whereabouts) -> tuple[Key, ...]:
        """Where other threads are making the data that a training thread waits for."""
        if waiting.fetch_frames and waiting.fetch != OWN_CODE:
            return ()
        return tuple(self._making_data(one for one in python_threads() if one not in self._live))

    def _making_data(self, threads: Iterable[int]) -> Iterator[Key]:
        for place in map(self._places.of, filter(None, map(stack_of, threads))):
            if not place.is_ours and (place.fetch == WORKERS or place.fetch_frames):
                yield place.fetch_frames, place.fetch or LOADER

    def _book(self, is_final: bool) -> None:
        classifier, timers = self._classifier, self._timers
        syncing = [replica for replica in self._replicas if replica.syncs.last]
        classifier.has_replica_threads = len({replica.device for replica in syncing}) > 1
        classifier.has_upload_threads = any(one.syncs.has_loader_threads for one in syncing)
        classifier.is_eager = classifier.is_eager or self.process.runtime.is_eager()
        classifier.note_tracked_calls(self._tracker.read())
        unfinished = [replica for replica in self._replicas if not replica.is_finished]
        compiles = timers.compile.ends[-1:]
        timers.update(min((replica.booked_to for replica in unfinished), default=time.time()))
        if timers.compile.ends[-1:] not in ([], compiles):
            self._compiled_at = time.monotonic()
        for replica in unfinished:
            # A replica's thread may end while the device has many of its steps still to run.
            has_ended = self._live.get(replica.thread) is not replica
            is_drained = is_final or time.time() - replica.syncs.last > _LONGEST_QUEUE
            replica.is_finished = has_ended and is_drained
            replica.book_samples(classifier, timers, is_final or replica.is_finished)

    def facts(self) -> dict[str, object] | None:
        now = time.monotonic()
        wait = min((now - self._started) / 10, _SAVE_AT_LEAST_EVERY)
        if not self._must_save and now - self._saved_at < wait:
            return None
        with self._lock:
            self._saved_at, self._must_save = now, False
            syncing = [replica for replica in self._replicas if replica.syncs.last]
            threads = [self._saved(replica) for replica in syncing or [self._first]]
            in_loader_threads = saved_fetching(self._in_loader_threads)
            files = {file for one in syncing or [self._first] for file, _ in one.visits}
        if not any(threads):
            return None
        return {
            "threads": list(filter(None, threads)),
            "workers": saved_fetching(workers.seconds_in_workers(self.process.folder)),
            "loader_threads": in_loader_threads,
            "batch_seconds": [round(seconds, 5) for seconds in self._supply.seconds],
            "blocks": [{"file": file, "blocks": syntax.blocks(file)} for file in sorted(files)],
            "is_final": self._has_ended,
        }

    def _saved(self, replica: SampledThread) -> dict[str, object] | None:
        """Steps by syncs, unless most of the work came after the last one."""
        ledger, by_execution = replica.by_step, replica.by_execution
        if by_execution and by_execution.measured_seconds > 2 * ledger.measured_seconds:
            ledger = by_execution
        if not ledger.measured_seconds:
            return None
        busiest = sorted(replica.visits.items(), key=lambda item: -item[1][0])
        return {
            "device": replica.device,
            "counts_executions": ledger is by_execution,
            "shares_timers": self._classifier.has_replica_threads,
            **ledger.saved(),
            "seconds_before": replica.began - self._job_began,
            "syncs": replica.syncs.saved(),
            "visits": [
                {"file": file, "line": line, "samples": samples, "turns": turns}
                for (file, line), (samples, turns, _) in busiest[:_MOST_LINES]
            ],
        }


def _job_began(capture: str) -> float | None:
    """When its first Python started. A capture that was begun within a process has no such mark."""
    mark = os.path.join(capture, LOADED_MARK)
    return os.path.getmtime(mark) if os.path.exists(mark) else None


WATCHER = Sampler
