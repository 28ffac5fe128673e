"""One thread that trains: its samples, where its steps end, and its ledgers."""

from __future__ import annotations

import bisect
import os
import threading
import time
from collections.abc import Callable, Sequence
from types import FrameType

from ...stacks import Call, stack_of
from .ledger import Key, Ledger
from .parts import Classifier, Reading, Sample, book
from .places import Place, Places
from .timers import Timers

_STEPS_TO_TRUST_SYNCS = 8
_MOST_HELD_SAMPLES = 2000
_MOST_SYNC_STACKS = 1000


class Replica:
    """Create it on the thread that it describes.

    A step ends at the last sync before one of its syncs comes round again. Until several steps
    have ended that way a second ledger counts executions, for loops that never sync.
    """

    def __init__(self, places: Places, most_bars: int) -> None:
        self.thread = threading.get_ident()
        self.device = ""
        self.last_sync = 0.0
        self.has_loader_threads = self.is_finished = False
        self.by_step = Ledger(most_bars)
        self.by_execution: Ledger | None = Ledger(most_bars)
        self._places = places
        self._state_file = f"/proc/self/task/{threading.get_native_id()}/stat"
        self._clock = time.pthread_getcpuclockid(self.thread)
        self._cpu = time.clock_gettime(self._clock)
        self._sampled_to = self.booked_to = time.time()
        self._samples: list[Sample] = []
        self._sync_stacks: dict[tuple[int, ...], tuple[object, Sequence[Call]]] = {}
        self._new_sync_stacks: list[Sequence[Call]] = []
        self._syncs_in_step: set[object] = set()
        self._step_ends: list[float] = []
        self._ended_at = 0.0

    def at_sync(self, caller: FrameType | None) -> None:
        """On its own thread."""
        now = time.time()
        quick: list[int] = []
        while caller is not None:
            quick += id(caller.f_code), caller.f_lasti
            caller = caller.f_back
        known = self._sync_stacks.get(tuple(quick)) or self._learn_sync(tuple(quick))
        if known[0] in self._syncs_in_step:
            self._end_step()
        self._syncs_in_step.add(known[0])
        self.last_sync = now

    def _learn_sync(self, quick: tuple[int, ...]) -> tuple[object, Sequence[Call]]:
        # One line's offset changes as Python specialises it, so lines tell syncs apart.
        stack = stack_of(self.thread)[-len(quick) // 2 :]
        if len(self._sync_stacks) >= _MOST_SYNC_STACKS:
            self._sync_stacks.clear()
        self._sync_stacks[quick] = hash(tuple((id(code), line) for code, line, _ in stack)), stack
        self._new_sync_stacks.append(stack)
        if any(code.co_filename.endswith("parallel_loader.py") for code, _, _ in stack):
            self.has_loader_threads = True
        return self._sync_stacks[quick]

    def _end_step(self) -> None:
        if self.last_sync > self._ended_at:
            self._ended_at = self.last_sync
            self._step_ends.append(self.last_sync)
        self._syncs_in_step = set()

    def sample(
        self,
        new_tensors: int,
        own_cpu: float,
        has_locations: bool,
        fetching: Callable[[Place], tuple[Key, ...]],
    ) -> bool:
        """Look at the thread. False if it has ended."""
        stack, now = stack_of(self.thread), time.time()
        try:
            cpu = time.clock_gettime(self._clock)
            used, self._cpu = cpu - self._cpu, cpu
            is_running = self._is_running(used, now - self._sampled_to)
        except OSError:
            return False
        while self._new_sync_stacks:
            self._places.note_sync(self._new_sync_stacks.pop())
        if stack and now > self._sampled_to:
            place, position = self._places.of(stack), (id(stack[0][0]), stack[0][2])
            others = fetching(place) if place.fetch and not is_running else ()
            sample = Sample(self._sampled_to, now, place, position, is_running, used, new_tensors)
            self._samples.append(
                sample._replace(own_cpu=own_cpu, has_locations=has_locations, fetching=others)
            )
            self._sampled_to = now
        return bool(stack)

    def _is_running(self, cpu: float, seconds: float) -> bool:
        """Also true while it only waits for a core, as on a busy machine."""
        if cpu >= 0.9 * seconds:
            return True
        descriptor = os.open(self._state_file, os.O_RDONLY)
        try:
            return os.read(descriptor, 200).rpartition(b") ")[2].startswith(b"R")
        finally:
            os.close(descriptor)

    def book_samples(self, classifier: Classifier, timers: Timers, is_final: bool) -> None:
        """Move samples to the ledgers, but for those whose meaning may still change."""
        if is_final:
            self._end_step()
        count = len(self._samples) if is_final else self._finished_samples()
        readings = classifier.read(self._samples[: count + 1])[:count]
        samples, self._samples = self._samples[:count], self._samples[count:]
        start = self.booked_to
        end = self.booked_to = max(samples[-1].end if samples else start, self._ended_at * is_final)
        self._sampled_to = max(self._sampled_to, end)
        ended = bisect.bisect_right(self._step_ends, end)
        step_ends = self._step_ends[:ended]
        del self._step_ends[:ended]
        _book(self.by_step, step_ends, samples, readings, timers, start, end)
        if self.by_step.steps >= _STEPS_TO_TRUST_SYNCS:
            self.by_execution = None
        elif self.by_execution:
            ends = timers.execute.ends_in(start, end)
            _book(self.by_execution, ends, samples, readings, timers, start, end)
        if is_final and step_ends:
            self.by_step.add_backlog(_backlog(timers, step_ends[-1]))

    def _finished_samples(self) -> int:
        """A call that is still running has no timer yet, and the last sync may yet end a step."""
        samples, count = self._samples, len(self._samples)
        while count and samples[count - 1].position == samples[-1].position:
            count -= 1
        if self._syncs_in_step:
            count = min(count, sum(sample.end <= self.last_sync for sample in samples))
        if len(samples) - count > _MOST_HELD_SAMPLES:
            self._end_step()
            return len(samples) - _MOST_HELD_SAMPLES // 2
        return count


def _backlog(timers: Timers, last_sync: float) -> float:
    """How far the device was behind at the last sync, beyond the one graph that it always is."""
    execute = timers.execute
    queued = [at for at, start in enumerate(execute.requested) if start <= last_sync + 0.02]
    return execute.ends[queued[-2]] - last_sync if len(queued) > 1 else 0.0


def _book(
    ledger: Ledger,
    step_ends: Sequence[float],
    samples: Sequence[Sample],
    readings: Sequence[Reading],
    timers: Timers,
    start: float,
    end: float,
) -> None:
    """Book the time from `start` to `end`. Once bars hold many steps, so does each stretch."""
    single = max(0, ledger.most_bars - ledger.steps)
    cuts = [(moment, 1) for moment in step_ends[:single]]
    if len(step_ends) > single:
        cuts += _grouped(step_ends[single:], timers)
    at = 0
    for cut, steps in [*cuts, (end, 0)]:
        while at < len(samples) and samples[at].start < cut:
            sample = samples[at]
            book(ledger.open, sample, readings[at], max(start, sample.start), min(cut, sample.end))
            if sample.end > cut:
                break
            at += 1
        ledger.open.device_busy += timers.execute.seconds_in(start, cut)
        ledger.open.compiled |= bool(timers.compile.ends_in(start, cut))
        if steps:
            ledger.close(steps)
        start = cut


def _grouped(step_ends: Sequence[float], timers: Timers) -> list[tuple[float, int]]:
    """The end and the size of each run of steps. A step that compiles stands alone."""
    last_steps = {len(step_ends) - 1}
    for moment in timers.compile.ends_in(0, step_ends[-1]):
        compiling = bisect.bisect_left(step_ends, moment)
        last_steps |= {compiling, max(0, compiling - 1)}
    groups, done = [], 0
    for last in sorted(last_steps):
        groups.append((step_ends[last], last + 1 - done))
        done = last + 1
    return groups
