"""The stacks that faulthandler prints after `Fatal Python error`: one for each thread."""

from __future__ import annotations

from xlalog.model.graph import Stack
from xlalog.read.crashes.tracebacks import Traceback

_PROBE = "xlalog/capture/probe/"
_MOST_THREADS = 100  # faulthandler's own limit


class Threads:
    """Newer threads are printed first, so the main thread is the last."""

    def __init__(self) -> None:
        self._threads: list[Traceback] = []
        self._struck: Traceback | None = None
        self._has_headings = False

    def take(self, text: str) -> bool:
        """True if the line is a thread's heading or one of its frames."""
        is_heading = text.startswith(("Thread 0x", "Current thread", "Stack (most recent"))
        is_frame = text.startswith('File "')
        if (is_heading or (is_frame and not self._threads)) and len(self._threads) < _MOST_THREADS:
            self._threads.append(Traceback(innermost_first=True))
            self._has_headings |= is_heading
            if is_heading and not text.startswith("Thread"):
                self._struck = self._threads[-1]
        return is_heading or (is_frame and self._threads[-1].take(text))

    @property
    def in_runtime_thread(self) -> bool:
        """Whether the signal struck a thread that runs none of the job's Python."""
        return self._has_headings and not (self._struck and _without_probe(self._struck.stack()))

    def job_stack(self) -> Stack:
        """Of the thread that was struck, or else of the one that runs the job."""
        if self._struck and not self.in_runtime_thread:
            return _without_probe(self._struck.stack())
        stacks = [stack for one in self._threads if (stack := _without_probe(one.stack()))]
        # Under xmp.spawn the main thread only waits for the threads that run the replicas.
        replicas = [one for one in stacks if any(f.function == "_thread_fn" for f in one)]
        return (replicas or stacks or [()])[-1]


def _without_probe(stack: Stack) -> Stack:
    """The frames outside the probe's outermost one; none for the probe's own thread."""
    inside = [at for at, frame in enumerate(stack) if _PROBE in frame.file]
    if not inside or stack[inside[-1]].function == "exec_module":  # The job's `import torch_xla`.
        return tuple(frame for frame in stack if _PROBE not in frame.file)
    return stack[inside[-1] + 1 :]
