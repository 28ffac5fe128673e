"""Makes stopping mid-epoch, for --steps, end cleanly.

torch_xla's loader prefetches in daemon threads. One that is inside C++ when the interpreter shuts
down aborts the process, and one that is reading from a worker prints a traceback.
"""

from __future__ import annotations

import sys
import threading
import time
import traceback
from typing import Any

_POLL = 0.02
_QUIET_POLLS = 5  # A thread that was just woken still looks as if it were waiting.


def silence_daemon_threads() -> None:
    """From here on their failures are our doing, not the job's."""
    report = threading.excepthook

    def excepthook(failure: Any) -> None:
        if not getattr(failure.thread, "daemon", False):
            report(failure)

    threading.excepthook = excepthook


def wait_for_loaders(seconds: float) -> None:
    """Until every loader thread has ended or is blocked on its full queue."""
    deadline = time.monotonic() + seconds
    quiet = 0
    while quiet < _QUIET_POLLS and time.monotonic() < deadline:
        quiet = 0 if _a_loader_is_busy() else quiet + 1
        time.sleep(_POLL)


def _a_loader_is_busy() -> bool:
    return any(
        frame.f_code.co_filename.endswith("parallel_loader.py")
        for top in sys._current_frames().values()
        if top.f_code is not threading.Condition.wait.__code__
        for frame, _ in traceback.walk_stack(top)
    )
