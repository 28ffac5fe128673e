"""Tells whether the job is saving or loading files, from the bytes that Linux counts for it."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable

_BULK_BYTES = 1 << 20
"""Between two looks. A thread that only logs or reports in the background moves less."""


class FileTraffic:
    """Use it on the probe's thread, whose own reads and writes it leaves out."""

    def __init__(self, capture: str) -> None:
        self._console = os.path.join(capture, "console.log")
        self._moved: int | None = None
        self._most_saved: int | None = None

    def reset(self) -> None:
        self._moved = self._most_saved = None

    def is_flowing(self, job_threads: Iterable[int]) -> bool:
        """Since the last call. `job_threads` are native ids. What they print is no progress."""
        moved = sum(_read_and_written("self")) - sum(_read_and_written("thread-self"))
        saved = sum(_read_and_written(f"self/task/{thread}")[1] for thread in job_threads)
        saved -= _size(self._console) + _size(1) + _size(2)
        moved_before, self._moved = self._moved, moved
        most_saved, self._most_saved = self._most_saved, max(saved, self._most_saved or saved)
        if moved_before is None or most_saved is None:
            return False
        return saved > most_saved or moved - moved_before >= _BULK_BYTES


def _read_and_written(task: str) -> tuple[int, int]:
    """Zeros for a thread that has ended, and in a sandbox that keeps no count."""
    with contextlib.suppress(OSError, LookupError), open(f"/proc/{task}/io", "rb") as file:
        counts = file.read().split()
        return int(counts[1]), int(counts[3])
    return 0, 0


def _size(file: str | int) -> int:
    with contextlib.suppress(OSError):
        return os.stat(file).st_size
    return 0
