"""Adds sampled seconds up by step and by stack, in memory that does not grow with the run."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Tuple  # noqa: UP035 - an alias is evaluated, also on Python 3.8.

from ...stacks import frame_json
from .places import Frames

INPUT, HOST, UPLOAD, COMPILE, DEVICE, CAPTURE = PARTS = range(6)
BUSY = len(PARTS)
"""After a trail's parts comes the time for which the device was busy."""

Key = Tuple[Frames, str]  # noqa: UP006
"""A stack, and what it was doing: "read", a way of fetching data, or nothing special."""

WARM_UP_STEPS = 3
"""The first step is never measured. Nor are the next ones up to this, if they compile or if
following their calls took longer than their own Python, whose time is then anyone's guess."""

FEWEST_TRAINING_STEPS = 3
"""Building a model may have autograd record ops before a sync or two."""

_STACKS_KEPT = 2000
_STACKS_SAVED = 40
_LEAST_TRAIL_KEPT, _LEAST_TRAIL_SAVED = 0.001, 0.004  # As shares of all the time.
_LEAST_OPENING_TRAIL = 0.03  # Imports have many long stacks.


class Trails:
    """Seconds by trail. A trail with little time is added to its caller's, so none is lost."""

    def __init__(self, *others: Trails) -> None:
        self.seconds: dict[Frames, list[float]] = {}
        for other in others:
            self.absorb(other)

    def add(self, trail: Frames, part: int, seconds: float) -> None:
        if seconds > 0:
            self.seconds.setdefault(trail, [0.0] * (BUSY + 1))[part] += seconds

    def absorb(self, other: Trails) -> None:
        for trail, parts in other.seconds.items():
            self._merge(trail, parts)
        if len(self.seconds) > _STACKS_KEPT:
            self._fold(_LEAST_TRAIL_KEPT)

    def _merge(self, trail: Frames, parts: list[float]) -> None:
        known = self.seconds.get(trail)
        self.seconds[trail] = _sum(known, parts) if known else list(parts)

    def _fold(self, least_share: float) -> None:
        least = least_share * sum(map(_work, self.seconds.values()))
        for depth in range(max(map(len, self.seconds), default=0), 1, -1):
            for trail in [one for one in self.seconds if len(one) == depth]:
                if _work(self.seconds[trail]) <= least:
                    self._merge(trail[1:], self.seconds.pop(trail))

    def saved(self, least_share: float = _LEAST_TRAIL_SAVED) -> list[dict[str, object]]:
        folded = Trails(self)
        folded._fold(least_share)
        return [
            {**_saved_stack((trail, ""), parts[:BUSY]), "device_busy": round(parts[BUSY], 5)}
            for trail, parts in folded.seconds.items()
        ]


class Sums:
    """Sums over some steps. `running` is the wall time in which the thread used `cpu` seconds."""

    def __init__(self) -> None:
        self.steps = 0
        self.parts = [0.0 for _ in PARTS]
        self.device_busy = self.running = self.cpu = self.uploaded = self.following = 0.0
        self.compiled = False
        self.stacks: dict[Key, list[float]] = {}
        self.fetching: dict[Key, float] = {}
        self.trails = Trails()

    def add(self, key: Key, part: int, seconds: float, trail: Frames = ()) -> None:
        if seconds > 0:
            self.parts[part] += seconds
            self.trails.add(trail, part, seconds)
            if part not in (COMPILE, CAPTURE):
                self._of(key)[part] += seconds

    def add_fetching(self, key: Key, seconds: float) -> None:
        """Time that the code behind a wait for input spent at a stack."""
        if key in self.fetching or len(self.fetching) < _STACKS_KEPT:
            self.fetching[key] = self.fetching.get(key, 0) + seconds

    def add_backlog(self, seconds: float) -> None:
        """The trails have this time already, from when the thread waited for it."""
        self.parts[DEVICE] += seconds
        self.device_busy += seconds

    def _of(self, key: Key) -> list[float]:
        if key not in self.stacks and len(self.stacks) >= _STACKS_KEPT:
            key = (), key[1]
        return self.stacks.setdefault(key, [0.0 for _ in PARTS])

    def absorb(self, other: Sums) -> None:
        self.steps += other.steps
        self.parts = _sum(self.parts, other.parts)
        self.device_busy += other.device_busy
        self.running += other.running
        self.cpu += other.cpu
        self.uploaded += other.uploaded
        self.trails.absorb(other.trails)
        for key, parts in other.stacks.items():
            mine = self._of(key)
            mine[:] = _sum(mine, parts)
        for key, seconds in other.fetching.items():
            self.add_fetching(key, seconds)

    def saved(self) -> dict[str, object]:
        costliest = sorted(self.stacks.items(), key=lambda item: -sum(item[1]))
        return {
            "steps": self.steps,
            "parts": _rounded(self.parts),
            "device_busy": round(self.device_busy, 6),
            "running": round(self.running, 6),
            "cpu": round(self.cpu, 6),
            "stacks": [_saved_stack(key, parts) for key, parts in costliest[:_STACKS_SAVED]],
            "fetching": saved_fetching(self.fetching),
            "trails": self.trails.saved(),
            "uploaded": self.uploaded,
        }


class Steps:
    """Steps of one kind. Those after warm-up go to `quiet` or, if they compile, `compiling`.

    Each bar is [first step, steps, seconds of each part]. Neighbours merge to keep `most_bars`.
    """

    def __init__(self, most_bars: int) -> None:
        self.count = 0
        self.quiet, self.compiling = Sums(), Sums()
        self.bars: list[list[float]] = []
        self._most_bars = most_bars
        self._steps_per_bar = 1

    def add(self, stretch: Sums) -> Sums | None:
        """The sum that it went into, unless it is warm-up."""
        first = self.count + 1
        self.count += stretch.steps
        self._append_bar([first, stretch.steps, *stretch.parts])
        while len(self.bars) > self._most_bars:
            self._steps_per_bar *= 2
            bars, self.bars = self.bars, []
            for bar in bars:
                self._append_bar(bar)
        is_unusual = stretch.compiled or stretch.following > stretch.parts[HOST]
        if first == 1 or (is_unusual and self.count <= WARM_UP_STEPS):
            return None
        measured = self.compiling if stretch.compiled else self.quiet
        measured.absorb(stretch)
        return measured

    def _append_bar(self, bar: list[float]) -> None:
        last = self.bars[-1] if self.bars else None
        if last and last[0] > WARM_UP_STEPS and last[1] < self._steps_per_bar:
            last[1:] = _sum(last[1:], bar[1:])
        else:
            self.bars.append(bar)


class Ledger:
    """All of one thread's time. Steps in which autograd recorded ops are kept from the others."""

    def __init__(self, most_bars: int) -> None:
        self.open = Sums()
        self.most_bars = most_bars
        self.with_grad, self.without_grad = Steps(most_bars), Steps(most_bars)
        self._opening, self._unmeasured = Trails(), Trails()
        self._last: tuple[Steps, Sums] | None = None
        self._is_interrupted = False

    @property
    def steps(self) -> int:
        return self.with_grad.count + self.without_grad.count

    @property
    def measured_seconds(self) -> float:
        """Those of the steps after warm-up, less compiling."""
        kinds = self.with_grad, self.without_grad
        stretches = [stretch for kind in kinds for stretch in (kind.quiet, kind.compiling)]
        return sum(sum(one.parts) - one.parts[COMPILE] for one in stretches)

    def close(self, steps: int, has_grad: bool = False) -> None:
        """The open stretch has ended, and held this many steps."""
        stretch, self.open = self.open, Sums()
        kind, stretch.steps = self.with_grad if has_grad else self.without_grad, steps
        self._last = None
        if self._is_interrupted:
            self._is_interrupted = False
            kind.count += steps
        elif measured := kind.add(stretch):
            self._last = kind, measured
        else:
            (self._opening if self.steps == steps else self._unmeasured).absorb(stretch.trails)

    def interrupt(self) -> None:
        """Leave the next step out: the job may stand idle in it."""
        if not self._is_interrupted:
            self._unmeasured.absorb(self.open.trails)
        self._is_interrupted = True

    def add_backlog(self, seconds: float) -> None:
        """The host ran ahead, and the device needed this much longer for the steps so far."""
        if self._last and seconds > 0:
            kind, measured = self._last
            measured.add_backlog(seconds)
            kind.bars[-1][2 + DEVICE] += seconds

    def saved(self) -> dict[str, object]:
        trains = self.with_grad.count >= min(FEWEST_TRAINING_STEPS, self.without_grad.count)
        main, other = (self.with_grad, self.without_grad)[:: 1 if trains else -1]
        tail = Trails() if self._is_interrupted else self.open.trails
        return {
            "quiet": main.quiet.saved(),
            "compiling": main.compiling.saved(),
            "bars": [[bar[0], bar[1], _rounded(bar[2:])] for bar in main.bars],
            "other_steps": other.quiet.saved(),
            "opening": self._opening.saved(_LEAST_OPENING_TRAIL),
            "unmeasured": Trails(self._unmeasured, other.compiling.trails, tail).saved(),
        }


def saved_fetching(seconds: Mapping[Key, float]) -> list[dict[str, object]]:
    costliest = sorted(seconds.items(), key=lambda item: -item[1])[: _STACKS_SAVED // 4]
    return [_saved_stack(key, [took, 0, 0, 0, 0, 0]) for key, took in costliest]


def _saved_stack(key: Key, parts: Sequence[float]) -> dict[str, object]:
    frames = [frame_json(*frame) for frame in key[0]]
    return {"frames": frames, "doing": key[1], "parts": _rounded(parts)}


def _work(parts: Sequence[float]) -> float:
    return parts[INPUT] + parts[HOST] + parts[UPLOAD] + parts[DEVICE]


def _sum(first: Sequence[float], second: Sequence[float]) -> list[float]:
    return [first[at] + second[at] for at in range(len(first))]


def _rounded(seconds: Sequence[float]) -> list[float]:
    return [round(one, 5) or 0 for one in seconds]
