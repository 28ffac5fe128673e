"""Lets the supervising process get the stacks of a process whose Python threads cannot run.

C++ code that keeps the GIL stops the probe's thread too. So that thread touches a file each
second. When the file grows old, the supervisor sends the thread a signal, and faulthandler, which
needs no GIL, writes every stack to a second file. The job's own threads are not interrupted.
"""

from __future__ import annotations

import contextlib
import faulthandler
import os
import signal
import threading

from .files import write_json

HEARTBEAT_FILE = ".heartbeat"
STACKS_FILE = ".heartbeat-stacks"
STALL_FILE = "stall.json"
STACKS_SIGNAL = "SIGURG"
"""It is ignored by default, so it does no harm to a process that no longer has our handler."""

STALL_SECONDS = 5.0
"""A shorter time without progress is not recorded."""


class Heartbeat:
    def __init__(self, folder: str) -> None:
        self._path = os.path.join(folder, HEARTBEAT_FILE)
        self._job_threads: list[int] | None = None
        number = getattr(signal, STACKS_SIGNAL)
        self._is_on = signal.getsignal(number) == signal.SIG_DFL  # The job's handler comes first.
        if self._is_on:
            flags = os.O_CREAT | os.O_WRONLY | os.O_APPEND
            stacks = os.open(os.path.join(folder, STACKS_FILE), flags, 0o666)
            faulthandler.register(number, stacks, all_threads=True)

    def beat(self, job_threads: list[int]) -> None:
        """Call this on the probe's thread. `job_threads` are from `threading.get_ident`."""
        if self._is_on and job_threads == self._job_threads:
            with contextlib.suppress(FileNotFoundError):  # The capture is over, and was tidied.
                os.utime(self._path)
        elif self._is_on:
            ids = {"pid": os.getpid(), "probe": threading.get_native_id(), "job": job_threads}
            write_json(self._path, ids)
            self._job_threads = job_threads

    def stop(self) -> None:
        self._is_on = False
        with contextlib.suppress(OSError):
            os.remove(self._path)
