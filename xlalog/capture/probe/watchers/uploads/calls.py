"""Sees each call that sends data to the device, from a profile function."""

from __future__ import annotations

import ast
import functools
import sys
import time
from collections.abc import Callable
from types import FrameType
from typing import Any

from .....model.names import called, dotted_name
from ...follow import variables_of
from ...objects import look_up
from ...runtime import Runtime
from ...shield import shielded
from ...sources import parsed

_METHODS = ("to", "type_as")
_MAKERS = ("tensor", "as_tensor", "asarray", "new_tensor")
_SENDERS = ("copy_", "_xla_tensors_from_aten")  # The second is behind `send_cpu_data_to_device`.
_MAY_UPLOAD = frozenset({*_METHODS, *_MAKERS, *_SENDERS})
_MOST_EVENTS = 3_000_000  # About two seconds of the job's time.


class UploadCalls:
    """`on_upload` gets the data on the host, if it can be found, and the call's seconds."""

    def __init__(self, runtime: Runtime, on_upload: Callable[[object, float], None]) -> None:
        self.events_left = _MOST_EVENTS
        self._runtime = runtime
        self._on_upload = on_upload
        self._call: tuple[int, float] | None = None
        self._handlers = {"c_call": shielded(self._before), "c_return": shielded(self._after)}

    def __call__(self, frame: FrameType, event: str, function: Any) -> bool:
        self.events_left -= 1
        if event in self._handlers and function.__name__ in _MAY_UPLOAD and self.events_left > 0:
            self._handlers[event](frame, function)
        return self.events_left > 0

    def _before(self, _frame: FrameType, function: Any) -> None:
        name = function.__name__
        may_upload = name not in _METHODS or _is_on_host(function.__self__)
        self._call = (self._count(name), time.perf_counter()) if may_upload else None

    def _after(self, frame: FrameType, function: Any) -> None:
        call, self._call, name = self._call, None, function.__name__
        if call and self._count(name) > call[0]:
            seconds = time.perf_counter() - call[1]
            data = function.__self__ if name in _METHODS else None
            self._on_upload(_first_argument(frame, name) if name in _MAKERS else data, seconds)

    def _count(self, function: str) -> int:
        """Copies where they tell, since a loader's thread sends data too but counts no copy."""
        if function in _SENDERS:
            return self._runtime.sample_count("OutboundData")
        return self._runtime.counter("xla::_copy_from")


def _is_on_host(value: Any) -> bool:
    return issubclass(type(value), sys.modules["torch"].Tensor) and bool(value.is_cpu)


def _first_argument(frame: FrameType, function: str) -> object:
    """A profile function is not told the arguments, so only one with a name can be found."""
    name = _argument_name(frame.f_code.co_filename, frame.f_lineno, function)
    return look_up(name, variables_of(frame)) if name else None


@functools.lru_cache(maxsize=256)
def _argument_name(file: str, line: int, function: str) -> str | None:
    calls = (node for node in ast.walk(parsed(file)) if isinstance(node, ast.Call) and node.args)
    names = [
        dotted_name(call.args[0])
        for call in calls
        if call.lineno <= line <= (call.end_lineno or 0) and called(call) == function
    ]
    return names[0] if len(names) == 1 else None
