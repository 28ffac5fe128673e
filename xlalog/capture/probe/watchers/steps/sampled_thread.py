"""One thread that trains: its samples, and the ledgers that they go to."""

from __future__ import annotations

import bisect
import os
import threading
import time
from collections.abc import Callable, Sequence

from ...follow import is_followed
from ...sources import is_user
from ...stacks import stack_of
from .ledger import BUSY, DEVICE, Key, Ledger
from .parts import Classifier, Reading, Sample, book, halved
from .places import Places, Whereabouts
from .syncs import Syncs
from .timers import Timer, Timers

_STEPS_TO_TRUST_SYNCS = 8
_MOST_HELD_SAMPLES = 2000
_SLACK = 0.05  # Another thread starts a sync's graph, a moment after the sync has returned.
_MOST_QUEUED = 100  # A TPU takes 32 executions ahead.


class SampledThread:
    """Create it on the thread that it describes.

    Until several steps have ended in a sync, a second ledger counts executions, for loops that
    never sync. `visits` has, for each line of the user's that was sampled: its samples, the turns
    in which they fell, and the last of those.
    """

    def __init__(self, places: Places, most_bars: int) -> None:
        self.thread = threading.get_ident()
        self.device = ""
        self.is_finished = False
        self.syncs = Syncs()
        self.visits: dict[tuple[str, int], list[int]] = {}
        self.by_step = Ledger(most_bars)
        self.by_execution: Ledger | None = Ledger(most_bars)
        self._places = places
        self._state = os.open(f"/proc/self/task/{threading.get_native_id()}/stat", os.O_RDONLY)
        self._clock = time.pthread_getcpuclockid(self.thread)
        self._cpu = time.clock_gettime(self._clock)
        self._sampled_to = self.booked_to = self.began = time.time()
        self._samples: list[Sample] = []
        self._queue_ends: list[float] = []
        self._backlog_added_at = 0.0

    def sample(
        self,
        new_tensors: int,
        own_cpu: float,
        has_locations: bool,
        graphs: int,
        fetching: Callable[[Whereabouts], tuple[Key, ...]],
    ) -> bool:
        """Look at the thread. False if it has ended."""
        stack, now = stack_of(self.thread), time.time()
        try:
            cpu = time.clock_gettime(self._clock)
            used, self._cpu = cpu - self._cpu, cpu
            is_running = self._is_running(used, now - self._sampled_to)
        except OSError:
            return False
        while self.syncs.new_stacks:
            self._places.note_sync(self.syncs.new_stacks.pop())
        if stack and now > self._sampled_to:
            place, position = self._places.of(stack), (id(stack[0][0]), stack[0][2])
            self._samples.append(
                Sample(
                    self._sampled_to,
                    now,
                    place,
                    position,
                    is_running,
                    used,
                    new_tensors,
                    own_cpu,
                    has_locations,
                    fetching=fetching(place) if place.fetch and not is_running else (),
                    ran_a_graph=graphs != self.syncs.graphs,
                    is_followed=is_followed(self.thread),
                )
            )
            self._sampled_to = now
            self._count_visit(place)
        return bool(stack)

    def _count_visit(self, place: Whereabouts) -> None:
        turn = self.syncs.turn
        for _, file, line in place.trail:
            if is_user(file):
                samples, turns, last = self.visits.get((file, line), (0, 0, -1))
                self.visits[file, line] = [samples + 1, turns + (last != turn), turn]

    def _is_running(self, cpu: float, seconds: float) -> bool:
        """Also true while it only waits for a core, as on a busy machine.

        It takes one system call at most. Each gives up the GIL for 5 ms, and if samples were rarer
        in Python than elsewhere, the end of a slow line would go to whatever follows it.
        """
        if cpu >= 0.9 * seconds:
            return True
        return os.pread(self._state, 200, 0).rpartition(b") ")[2].startswith(b"R")

    def book_samples(self, classifier: Classifier, timers: Timers, is_final: bool) -> None:
        """Move samples to the ledgers, but for those whose meaning may still change."""
        syncs = self.syncs
        if is_final:
            syncs.end_step()
        elif len(self._samples) > _MOST_HELD_SAMPLES:
            self._samples = halved(self._samples)
        count = len(self._samples) if is_final else self._finished_samples()
        readings = classifier.read(self._samples[: count + 1], syncs.launcher)[:count]
        samples, self._samples = self._samples[:count], self._samples[count:]
        syncs.forget_launches(_MOST_QUEUED)
        start = self.booked_to
        end = self.booked_to = max(samples[-1].end if samples else start, syncs.ended_at * is_final)
        self._sampled_to = max(self._sampled_to, end)
        ended = bisect.bisect_right(syncs.step_ends, (end, True))
        step_ends = syncs.step_ends[:ended]
        del syncs.step_ends[:ended]
        _book(self.by_step, step_ends, samples, readings, timers, start, end)
        if self.by_step.steps >= _STEPS_TO_TRUST_SYNCS:
            self.by_execution = None
        elif self.by_execution:
            ends = [(moment, False) for moment in timers.execute.ends_in(start, end)]
            _book(self.by_execution, ends, samples, readings, timers, start, end)
        self._note_queue(timers.execute)
        if is_final:
            self._add_backlog(end)

    def _note_queue(self, execute: Timer) -> None:
        """When the last two executions that a sync started came to their ends."""
        pairs = zip(execute.requested, execute.ends)
        ends = [end for requested, end in pairs if requested <= self.syncs.last + _SLACK]
        self._queue_ends = sorted({*self._queue_ends, *ends[-2:]})[-2:]

    def _add_backlog(self, booked_to: float) -> None:
        """The steps took as much longer as the device was behind, beyond its usual one graph."""
        syncs, ends = self.syncs, self._queue_ends
        if len(ends) == 2 and self._backlog_added_at != syncs.last:
            self._backlog_added_at = syncs.last
            self.by_step.add_backlog(ends[0] - syncs.last)
            # A thread that has ended is not there to be seen waiting.
            trail = syncs.launcher(syncs.last) or ()
            self.by_step.open.trails.add(trail, DEVICE, ends[1] - booked_to)

    def _finished_samples(self) -> int:
        """A call that is still running has no timer yet, and the last sync may yet end a step."""
        samples, count = self._samples, len(self._samples)
        while count and samples[count - 1].position == samples[-1].position:
            count -= 1
        if self.syncs.in_step:
            count = min(count, sum(sample.end <= self.syncs.last for sample in samples))
        if len(samples) - count > _MOST_HELD_SAMPLES:
            self.syncs.end_step()
            return len(samples) - _MOST_HELD_SAMPLES // 2
        return count


def _book(
    ledger: Ledger,
    step_ends: Sequence[tuple[float, bool]],
    samples: Sequence[Sample],
    readings: Sequence[Reading],
    timers: Timers,
    start: float,
    end: float,
) -> None:
    """Book the time from `start` to `end`. Once bars hold many steps, so does each stretch."""
    single = max(0, ledger.most_bars - ledger.steps)
    cuts = [(moment, has_grad, 1) for moment, has_grad in step_ends[:single]]
    if len(step_ends) > single:
        cuts += _grouped(step_ends[single:], timers)
    at = 0
    for cut, has_grad, steps in [*cuts, (end, False, 0)]:
        while at < len(samples) and samples[at].start < cut:
            sample = samples[at]
            span = max(start, sample.start), min(cut, sample.end)
            book(ledger.open, sample, readings[at], *span)
            ledger.open.trails.add(readings[at].trail, BUSY, timers.execute.seconds_in(*span))
            if sample.end > cut:
                break
            at += 1
        ledger.open.device_busy += timers.execute.seconds_in(start, cut)
        ledger.open.uploaded += timers.bytes_uploaded_in(start, cut)
        ledger.open.compiled |= bool(timers.compile.ends_in(start, cut))
        if steps:
            ledger.close(steps, has_grad)
        start = cut


def _grouped(
    step_ends: Sequence[tuple[float, bool]], timers: Timers
) -> list[tuple[float, bool, int]]:
    """The end, kind and size of each run of like steps. A step that compiles stands alone."""
    last_steps = {len(step_ends) - 1}
    last_steps |= {at for at, after in enumerate(step_ends[1:]) if after[1] != step_ends[at][1]}
    for moment in timers.compile.ends_in(0, step_ends[-1][0]):
        compiling = bisect.bisect_left(step_ends, (moment, False))
        last_steps |= {compiling, max(0, compiling - 1)}
    groups, done = [], 0
    for last in sorted(last_steps):
        groups.append((*step_ends[last], last + 1 - done))
        done = last + 1
    return groups
