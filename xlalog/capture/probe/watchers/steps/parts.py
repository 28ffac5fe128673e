"""Decides which part of a step a sample belongs to."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from .ledger import CAPTURE, COMPILE, DEVICE, HOST, INPUT, UPLOAD, Key, Sums
from .places import OWN_CODE, Frames, Whereabouts
from .timers import Timer, Timers

READ = "read"

_CALLER = re.compile(r"^Frames:\n  \S+ \((.*):(\d+)\)$", re.MULTILINE)
_LONGEST_OP = 300e-6  # CPU seconds. With fewer new tensors than this allows, the rest is Python.
_LOCATION_COST = 0.2, 0.03
"""What source locations add to tracing, as a fraction of it: at least, and for each frame."""


class Sample(NamedTuple):
    """A thread as found at `end`. It stands for the time since `start`.

    In that time the thread used `cpu` seconds, the process made `new_tensors`, and the sampler used
    `own_cpu`. `fetching` is what other threads were doing if this one was waiting for data.
    `ran_a_graph` says that one has been started since the last sync, as by a read. The probe sees
    each call of a thread that `is_followed`.
    """

    start: float
    end: float
    place: Whereabouts
    position: object
    is_running: bool
    cpu: float
    new_tensors: int
    own_cpu: float = 0.0
    has_locations: bool = False
    fetching: tuple[Key, ...] = ()
    ran_a_graph: bool = False
    is_followed: bool = False


class Reading(NamedTuple):
    """What a sample means. `timed` says which of the runtime's timers may be this thread's.

    `trail` is the sample's own, or that of the earlier sync whose work the thread is waiting for.
    """

    key: Key
    part: int
    our_share: float
    timed: tuple[tuple[Timer, int, Key], ...]
    trail: Frames


class Classifier:
    """`dumps` says that the runtime writes each graph out before it runs it."""

    def __init__(self, timers: Timers, dumps: bool) -> None:
        self._timers = timers
        self._dumps = dumps
        self._tracked_lines: set[tuple[str, int]] = set()
        self._reading_positions: set[object] = set()
        self.has_replica_threads = False
        self.has_upload_threads = False
        self.is_eager = False

    def note_tracked_calls(self, log: str) -> None:
        """The runtime takes a C++ stack for each `.item()` and fallback, which is our cost."""
        self._tracked_lines.update((file, int(line)) for file, line in set(_CALLER.findall(log)))

    def read(
        self, samples: Sequence[Sample], launcher: Callable[[float], Frames | None]
    ) -> list[Reading]:
        stood_still = [
            any(other.position == sample.position for other in _neighbours(samples, at))
            for at, sample in enumerate(samples)
        ]
        if not (self.has_replica_threads or self.is_eager):
            self._reading_positions.update(one.position for one in samples if self._is_reading(one))
        readings = [self._reading(samples, at, stood_still[at]) for at in range(len(samples))]
        for at, sample in enumerate(samples):
            # The host runs ahead, so the first read of an evaluation may wait for many steps.
            running = readings[at].part == DEVICE and self._timers.execute.running_at(sample.end)
            if running and (running[1] or not sample.ran_a_graph):
                readings[at] = readings[at]._replace(
                    trail=launcher(running[0]) or sample.place.trail
                )
        # An upload takes its exact time from whichever sample spans it. So one that finds the
        # thread inside it hands its own time on, or the part after an upload would come out short.
        for at in reversed(range(len(samples) - 1)):
            timed = readings[at].timed
            if any(to == UPLOAD and timer.covers(samples[at].end) for timer, to, _ in timed):
                readings[at] = readings[at + 1]._replace(timed=timed)
        return readings

    def _is_reading(self, sample: Sample) -> bool:
        """Outside a sync, only a read makes the runtime compile or copy from the device."""
        timers, place = self._timers, sample.place
        if place.is_ours or place.launches or place.fetch not in (None, OWN_CODE):
            return False
        return timers.read.covers(sample.end) or timers.compile.covers(sample.end)

    def _reading(self, samples: Sequence[Sample], at: int, stood_still: bool) -> Reading:
        sample, place = samples[at], samples[at].place
        is_tracked = place.line in self._tracked_lines
        reads = is_tracked or sample.position in self._reading_positions
        # The time before the sample may have been tracing although the sample itself is not.
        is_tracing = sample.new_tensors > 0 and all(
            after.new_tensors for after in samples[at + 1 : at + 2]
        )
        if self.has_replica_threads:
            is_tracing = is_tracing and not stood_still
        key: Key = place.frames, READ if reads else ""
        part, ours = HOST, 0.0
        if not (sample.is_running or place.trail) and self._timers.execute.covers(sample.end):
            part = DEVICE  # As at exit, where the queue is waited for.
        elif place.is_ours:
            part = CAPTURE
        elif place.fetch and (place.fetch != OWN_CODE or not (is_tracing or reads)):
            key, part = (place.frames, place.fetch), INPUT
        elif not sample.is_running:
            waits = reads or place.waits_for_device
            if waits or (self.is_eager and self._timers.execute.covers(sample.end)):
                part = DEVICE
        elif place.launches or reads:
            ours = (is_tracked or self._dumps) and not self._is_fallback_running(sample, reads)
        elif is_tracing and sample.has_locations:
            tracing = min(1.0, sample.new_tensors * _LONGEST_OP / max(sample.cpu, 1e-6))
            added = _LOCATION_COST[0] + _LOCATION_COST[1] * place.depth
            ours = tracing * added / (1 + added)
        if place.fetch == OWN_CODE and part != INPUT:
            key = place.fetch_frames + place.frames, key[1]
        return Reading(key, part, ours, self._timed(sample, key, part, stood_still), place.trail)

    def _is_fallback_running(self, sample: Sample, reads: bool) -> bool:
        """A fallback reads its inputs, runs on the CPU, and uploads the result."""
        timers, now = self._timers, sample.end
        starts = (timer.next_start(now) for timer in (timers.read, timers.execute, timers.compile))
        return (
            reads and not self.has_replica_threads and timers.upload.next_start(now) < min(starts)
        )

    def _timed(
        self, sample: Sample, key: Key, part: int, stood_still: bool
    ) -> tuple[tuple[Timer, int, Key], ...]:
        timers = self._timers
        # Where other threads use the runtime too, this one must have been seen to stay in a call.
        in_call = stood_still and part != INPUT and not sample.place.is_ours
        shares_uploads = self.has_replica_threads or self.has_upload_threads
        usable = (
            (timers.compile, COMPILE, "", in_call or not self.has_replica_threads),
            (timers.read, DEVICE, READ, not self.has_replica_threads),
            (timers.upload, UPLOAD, "", (in_call and sample.is_running) or not shares_uploads),
        )
        return tuple(
            (timer, to, key if timer.covers(sample.end) else ((), doing))
            for timer, to, doing, is_usable in usable
            if is_usable
        )


def halved(samples: Sequence[Sample]) -> list[Sample]:
    """Pairs from within one call become one, so that a call of any length can await its timer."""
    fewer = []
    for first, second in zip(samples[::2], samples[1::2]):
        if (first.position, first.is_running) == (second.position, second.is_running):
            cpu, own_cpu = first.cpu + second.cpu, first.own_cpu + second.own_cpu
            fewer.append(second._replace(start=first.start, cpu=cpu, own_cpu=own_cpu))
        else:
            fewer += first, second
    return fewer + list(samples[len(samples) // 2 * 2 :])


def _neighbours(samples: Sequence[Sample], at: int) -> list[Sample]:
    return [*samples[max(0, at - 1) : at], *samples[at + 1 : at + 2]]


def book(stretch: Sums, sample: Sample, reading: Reading, start: float, end: float) -> None:
    """Add the piece of a sample that lies between `start` and `end`.

    The runtime's timers are exact, so they take their seconds first.
    """
    left = end - start
    share = left / (sample.end - sample.start)
    if sample.is_running and reading.part != DEVICE:
        stretch.running += left
        stretch.cpu += sample.cpu * share
    for timer, part, key in reading.timed:
        seconds = min(left, timer.seconds_in(start, end))
        stretch.add(key, part, seconds, sample.place.trail if part == UPLOAD else reading.trail)
        left -= seconds
    stretch.following += left * (sample.is_followed and sample.place.is_ours)
    ours = left * reading.our_share
    if sample.is_running:
        ours = min(left, ours + sample.own_cpu * share)
    stretch.add(reading.key, CAPTURE, ours, reading.trail)
    stretch.add(reading.key, reading.part, left - ours, reading.trail)
    if reading.part == INPUT:
        inside = sample.place.fetch_frames, reading.key[1]
        for key in sample.fetching or (inside,):
            stretch.add_fetching(key, (left - ours) / max(1, len(sample.fetching)))
