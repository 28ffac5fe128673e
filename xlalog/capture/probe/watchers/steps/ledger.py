"""Adds sampled seconds up by step and by stack, in memory that does not grow with the run."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Tuple  # noqa: UP035 - an alias is evaluated, also on Python 3.8.

from .places import Frames

INPUT, HOST, UPLOAD, COMPILE, DEVICE, CAPTURE = PARTS = range(6)

Key = Tuple[Frames, str]  # noqa: UP006
"""A stack, and what it was doing: "read", a way of fetching data, or nothing special."""

WARM_UP_STEPS = 3
"""The first step is never measured, and the next ones up to this are not if they compile."""

_STACKS_KEPT = 2000
_STACKS_SAVED = 40


class Stretch:
    """Sums over some steps. `running` is the wall time in which the thread used `cpu` seconds."""

    def __init__(self) -> None:
        self.steps = 0
        self.parts = [0.0 for _ in PARTS]
        self.device_busy = self.running = self.cpu = 0.0
        self.compiled = False
        self.stacks: dict[Key, list[float]] = {}
        self.fetching: dict[Key, float] = {}

    def add(self, key: Key, part: int, seconds: float) -> None:
        if seconds > 0:
            self.parts[part] += seconds
            if part not in (COMPILE, CAPTURE):
                self._of(key)[part] += seconds

    def add_fetching(self, key: Key, seconds: float) -> None:
        """Time that the code behind a wait for input spent at a stack."""
        if key in self.fetching or len(self.fetching) < _STACKS_KEPT:
            self.fetching[key] = self.fetching.get(key, 0) + seconds

    def _of(self, key: Key) -> list[float]:
        if key not in self.stacks and len(self.stacks) >= _STACKS_KEPT:
            key = (), key[1]
        return self.stacks.setdefault(key, [0.0 for _ in PARTS])

    def absorb(self, other: Stretch) -> None:
        self.steps += other.steps
        self.parts = _sum(self.parts, other.parts)
        self.device_busy += other.device_busy
        self.running += other.running
        self.cpu += other.cpu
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
        }


class Ledger:
    """The steps of one thread. Those after warm-up go to `quiet` or, if they compile, `compiling`.

    Each bar is [first step, steps, seconds of each part]. Neighbours merge to keep `most_bars`.
    """

    def __init__(self, most_bars: int) -> None:
        self.steps = 0
        self.open = Stretch()
        self.quiet, self.compiling = Stretch(), Stretch()
        self.most_bars = most_bars
        self._bars: list[list[float]] = []
        self._steps_per_bar = 1
        self._last_measured: Stretch | None = None
        self._is_interrupted = False

    @property
    def measured_seconds(self) -> float:
        """Those of the steps after warm-up, less compiling."""
        both = _sum(self.quiet.parts, self.compiling.parts)
        return sum(both) - both[COMPILE]

    def close(self, steps: int) -> None:
        """The open stretch has ended, and held this many steps."""
        stretch, self.open = self.open, Stretch()
        first, stretch.steps = self.steps + 1, steps
        self.steps += steps
        self._last_measured = None
        if self._is_interrupted:
            self._is_interrupted = False
            return
        self._add_bar(first, stretch)
        if first > 1 and not (stretch.compiled and self.steps <= WARM_UP_STEPS):
            self._last_measured = self.compiling if stretch.compiled else self.quiet
            self._last_measured.absorb(stretch)

    def interrupt(self) -> None:
        """Leave the next step out: the job may stand idle in it."""
        self._is_interrupted = True

    def add_backlog(self, seconds: float) -> None:
        """The host ran ahead, and the device needed this much longer for the steps so far."""
        if self._last_measured is not None and seconds > 0:
            self._last_measured.add(((), ""), DEVICE, seconds)
            self._last_measured.device_busy += seconds
            self._bars[-1][2 + DEVICE] += seconds

    def _add_bar(self, first: int, stretch: Stretch) -> None:
        self._append_bar([first, stretch.steps, *stretch.parts])
        while len(self._bars) > self.most_bars:
            self._steps_per_bar *= 2
            bars, self._bars = self._bars, []
            for bar in bars:
                self._append_bar(bar)

    def _append_bar(self, bar: list[float]) -> None:
        last = self._bars[-1] if self._bars else None
        if last and last[0] > WARM_UP_STEPS and last[1] < self._steps_per_bar:
            last[1:] = _sum(last[1:], bar[1:])
        else:
            self._bars.append(bar)

    def saved(self) -> dict[str, object]:
        return {
            "quiet": self.quiet.saved(),
            "compiling": self.compiling.saved(),
            "bars": [[bar[0], bar[1], _rounded(bar[2:])] for bar in self._bars],
        }


def saved_fetching(seconds: Mapping[Key, float]) -> list[dict[str, object]]:
    costliest = sorted(seconds.items(), key=lambda item: -item[1])[: _STACKS_SAVED // 4]
    return [_saved_stack(key, [took, 0, 0, 0, 0, 0]) for key, took in costliest]


def _saved_stack(key: Key, parts: Sequence[float]) -> dict[str, object]:
    frames = [{"function": name, "file": file, "line": line} for name, file, line in key[0]]
    return {"frames": frames, "doing": key[1], "parts": _rounded(parts)}


def _sum(first: Sequence[float], second: Sequence[float]) -> list[float]:
    return [first[at] + second[at] for at in range(len(first))]


def _rounded(seconds: Sequence[float]) -> list[float]:
    return [round(one, 5) or 0 for one in seconds]
