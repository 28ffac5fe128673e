"""Warns before the disk fills, and notices when it has."""

from __future__ import annotations

import contextlib
import errno
import os
from collections import deque
from pathlib import Path

from xlalog.model.wording import duration, size

LOW_BYTES = 1024**3
LOW_SECONDS = 600
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
"""What a write fails with on a full disk, over a quota, and over the limit on a file's size."""

_WINDOW = 30.0
_RESERVE_BYTES = 16 * 1024
_TRIAL_BYTES = 4096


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


class FullDisk:
    """Notices that the capture's files could not be written. The runtime says nothing of it.

    It sets a little space aside in `folder`, so that the manifest can still say what happened:
    half is freed when the disk is found full, and the other half when the capture is tidied.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        for name in (".reserve", ".last-reserve"):
            with contextlib.suppress(OSError):
                (folder / name).write_bytes(os.urandom(_RESERVE_BYTES))  # It must not compress.

    def is_full(self) -> bool:
        """Tries a write, since a quota or a lack of inodes does not show in the free space."""
        trial = self._folder / ".trial"
        try:
            trial.write_bytes(os.urandom(_TRIAL_BYTES))
            trial.unlink()
        except OSError as error:
            return error.errno in _NO_ROOM
        return False

    @property
    def has_freed_reserve(self) -> bool:
        return not (self._folder / ".reserve").exists()

    def free_reserve(self) -> None:
        with contextlib.suppress(OSError):
            (self._folder / ".reserve").unlink()


def reached_size_limit(capture: Path) -> bool:
    """Whether `ulimit -f` cut one of the capture's files short."""
    import resource

    limit, _ = resource.getrlimit(resource.RLIMIT_FSIZE)
    files = capture.rglob("*") if limit != resource.RLIM_INFINITY else ()
    return any(
        path.is_file() and path.name[0] != "." and path.stat().st_size >= limit for path in files
    )
