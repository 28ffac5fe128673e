"""Follows a few functions through one step, with `sys.settrace`.

A trace function runs between the job's lines, so it is never on the stack while a graph runs.
Variables are looked at only as a function returns: any earlier, `f_locals` would keep tensors
alive past a sync, and so change the graph. Before Python 3.11 the interpreter itself takes that
snapshot of the variables at every event that it reports.
"""

from __future__ import annotations

import inspect
import sys
from collections import Counter
from collections.abc import Callable, Container
from types import FrameType
from typing import Any

from ...shield import shielded
from .batches import yields_batches

MOST_CALLS = 500_000
"""A step that makes more Python calls than this is followed no further."""
MOST_LOOKS = 64
"""The variables of one function are looked at this many times in a step at most."""

_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_SEES_ITS_LOCALS = frozenset({"locals", "vars"})


def _ignore(_frame: FrameType, _event: str, _arg: Any) -> None:
    pass


class StepTracer:
    """`wanted` holds the file and first line of functions. `runs` counts each (file, line).

    `on_return` gets a frame and the lines that it ran, and `on_batch` an iterator and its batch.
    """

    def __init__(
        self,
        wanted: Container[tuple[str, int]],
        on_return: Callable[[FrameType, set[int]], None],
        on_batch: Callable[[object, object], None],
    ) -> None:
        self._wanted = wanted
        self._on_return = shielded(on_return)
        self._on_batch = shielded(on_batch)
        self._calls_left = MOST_CALLS
        self._looks: Counter[tuple[str, int]] = Counter()
        self.runs: Counter[tuple[str, int]] = Counter()
        self.is_whole = True
        self.met_dynamo = False

    def start(self, caller: FrameType | None) -> None:
        sys.settrace(self._at_call)
        # A device loader syncs inside `__next__`, so that call has already begun.
        while caller is not None:
            if yields_batches(caller.f_code):
                caller.f_trace_lines = False
                caller.f_trace = self._in_loader
            caller = caller.f_back

    def stop(self) -> None:
        """On another thread than the traced one, this takes effect at that thread's next call."""
        self._calls_left = 0
        if sys.gettrace() == self._at_call:
            sys.settrace(None)

    def _at_call(self, frame: FrameType, _event: str, _arg: Any) -> Any:
        code = frame.f_code
        self._calls_left -= 1
        # Inside a compiled function, dynamo would try to compile the trace function too.
        if "callback" in code.co_freevars and code.co_filename.endswith("eval_frame.py"):
            self.met_dynamo = True
        if self._calls_left < 0 or self.met_dynamo:
            self.is_whole = False
            sys.settrace(None)
        elif code.co_flags & _SUSPENDS:
            if sys.version_info < (3, 11):
                # The snapshot from this resumption must be taken again when the frame yields.
                frame.f_trace_lines = False
                return _ignore
        elif (code.co_filename, code.co_firstlineno) in self._wanted:
            # Before Python 3.13 `locals()` returns the snapshot itself, so a look would alter it.
            return self._follower() if _SEES_ITS_LOCALS.isdisjoint(code.co_names) else None
        elif code.co_name == "__next__" and yields_batches(code):
            frame.f_trace_lines = False
            return self._in_loader
        return None

    def _follower(self) -> Any:
        lines: set[int] = set()

        def follow(frame: FrameType, event: str, _arg: Any) -> None:
            code = frame.f_code
            if event == "line":
                lines.add(frame.f_lineno)
                self.runs[code.co_filename, frame.f_lineno] += 1
            elif event == "return":
                function = code.co_filename, code.co_firstlineno
                self._looks[function] += 1
                if self._looks[function] <= MOST_LOOKS:
                    self._on_return(frame, lines)

        return follow

    def _in_loader(self, frame: FrameType, event: str, batch: Any) -> None:
        if event == "return":
            self._on_batch(frame.f_locals.get("self"), batch)
