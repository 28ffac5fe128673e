"""Times how fast MpDeviceLoader's thread gets its first batches.

That thread fills a queue of two dozen batches while the first steps compile, so a short run may
never wait for a loader that a long one would wait for in every step.
"""

from __future__ import annotations

import sys
import threading
import time
from typing import Any

_MOST_BATCHES = 48


class Supply:
    """`seconds` has the time that each batch took, but for the first of each epoch."""

    def __init__(self) -> None:
        self.seconds: list[float] = []
        self.threads: set[int] = set()
        self._thread_state = threading.local()
        self._queue_type: Any = None

    @property
    def is_timing(self) -> bool:
        return self._queue_type is not None

    def start(self) -> None:
        """Wrap the method with which the thread hands on a batch. No graph runs under it."""
        queue_type = getattr(sys.modules.get("torch_xla.utils.keyd_queue"), "Queue", None)
        if queue_type is None or self.is_timing or self.seconds:
            return
        self._queue_type, self._put = queue_type, queue_type.put

        def put(queue: object, item: object) -> None:
            if sys._getframe(1).f_code.co_name != "_loader_worker":
                self._put(queue, item)
                return
            asked_at = getattr(self._thread_state, "asked_at", None)
            if asked_at is None:
                self.threads.add(threading.get_ident())
            else:
                self.seconds.append(time.monotonic() - asked_at)
            if len(self.seconds) >= _MOST_BATCHES:
                self.stop()
            self._put(queue, item)
            self._thread_state.asked_at = time.monotonic()

        queue_type.put = put

    def stop(self) -> None:
        queue_type, self._queue_type = self._queue_type, None
        if queue_type is not None:
            queue_type.put = self._put
