"""Warns before the disk fills."""

from __future__ import annotations

from collections import deque

from xlalog.model.wording import duration, size

LOW_BYTES = 1024**3
LOW_SECONDS = 600
_WINDOW = 30.0


class DiskWatch:
    """Warns once: when little space is left, or when the last half minute's rate will use it."""

    def __init__(self, light: bool) -> None:
        self._cure = "--steps N" if light else "--light or --steps N"
        self._readings: deque[tuple[float, int]] = deque()
        self._has_warned = False

    def warning(self, time: float, free: int) -> str | None:
        """Take a reading of the free bytes at `time`, in seconds."""
        self._readings.append((time, free))
        while len(self._readings) > 1 and time - self._readings[1][0] >= _WINDOW:
            self._readings.popleft()
        then, free_then = self._readings[0]
        rate = (free_then - free) / (time - then) if time - then >= _WINDOW else 0
        is_filling = free < rate * LOW_SECONDS
        if self._has_warned or not (is_filling or free < LOW_BYTES):
            return None
        self._has_warned = True
        outlook = f", enough for {duration(free / rate)} at this rate" if is_filling else ""
        return (
            f"The capture's disk has {size(free)} left{outlook}. A full disk cuts the capture "
            f"short: use {self._cure}, or -o on a larger disk."
        )
