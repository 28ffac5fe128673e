"""Follows this thread from line to line, beside any debugger or coverage tool that does so too.

A trace function changes nothing that torch computes or compiles, which a dispatch mode would.
"""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

TraceFunction = Callable[[FrameType, str, Any], Any]


class Tracer:
    """Calls `listen(frame, event)` at each call, line and return of a frame that it `follows`."""

    def __init__(
        self, follows: Callable[[FrameType], bool], listen: Callable[[FrameType, str], None]
    ) -> None:
        from torch._dynamo import eval_frame

        # Inside torch.compile, Dynamo would try to compile these functions and all that they call.
        for entry in (Tracer._on_call, _FrameTracer.__call__):
            eval_frame.skip_code(entry.__code__)
        self.set_dynamo = sys.modules["torch"]._C._dynamo.eval_frame.set_eval_frame
        self.follows = follows
        self.listen = listen
        self.is_on = False
        self._other: Any = None
        self._running: list[FrameType] = []

    def start(self, frame: FrameType | None) -> None:
        """Follow new calls, and the frames that are already running from `frame` outwards."""
        self._other, self.is_on = sys.gettrace(), True
        while frame:
            if self.follows(frame):
                frame.f_trace = _FrameTracer(self, frame.f_trace)
                self._running.append(frame)
            frame = frame.f_back
        sys.settrace(self._on_call)

    def stop(self) -> None:
        self.is_on = False
        # A debugger that was started inside the block stays in charge.
        if sys.gettrace() in (self._on_call, None):
            sys.settrace(self._other)
        for frame in self._running:
            if isinstance(frame.f_trace, _FrameTracer) and frame.f_trace.tracer is self:
                frame.f_trace = frame.f_trace.other
            if sys.version_info < (3, 11) and frame.f_code.co_flags & inspect.CO_OPTIMIZED:
                frame.f_locals.clear()  # Tracing made this copy, which would keep tensors alive.
        self._running.clear()

    def _on_call(self, frame: FrameType, event: str, argument: Any) -> TraceFunction | None:
        dynamo = self.set_dynamo(None)
        try:
            other: TraceFunction | None = None
            if self._other:
                mine = sys.gettrace()
                other = self._other(frame, event, argument)
                sys.settrace(mine)  # Coverage's tracer puts itself back when it is called.
            if not self.is_on or not self.follows(frame):
                return other
            self.listen(frame, event)
            return _FrameTracer(self, other)
        finally:
            self.set_dynamo(dynamo)


class _FrameTracer:
    def __init__(self, tracer: Tracer, other: TraceFunction | None) -> None:
        self.tracer = tracer
        self.other = other

    def __call__(self, frame: FrameType, event: str, argument: Any) -> TraceFunction:
        dynamo = self.tracer.set_dynamo(None)
        try:
            if self.tracer.is_on:
                self.tracer.listen(frame, event)
            if self.other:
                self.other = self.other(frame, event, argument) or self.other
            return self
        finally:
            self.tracer.set_dynamo(dynamo)
