"""Follows a thread's calls for a while with `sys.setprofile`, so that torch need not be patched.

A profile function runs between the job's calls, so it is never on the stack while a graph runs.
"""

from __future__ import annotations

import ctypes
import inspect
import sys
import threading
from collections import ChainMap
from collections.abc import Callable, Mapping
from types import FrameType
from typing import Any

from .shield import outside_dynamo

_UNSHARED = 3  # References to a copy of variables, unless the job got it too from `locals()`.

_followers: dict[int, _Follower] = {}


def follow(listener: Callable[[FrameType, str, Any], bool]) -> bool:
    """Follow this thread. False if a profiler of the job's is running, which is left alone.

    `listener` gets what a profile function gets, and says whether it wants more. It is called too
    often to be `shielded`, so it catches nothing, and does what could fail in a shielded call.
    """
    follower = _followers.get(threading.get_ident())
    if sys.getprofile() is None:
        follower = _followers[threading.get_ident()] = _Follower()
        follower.listeners.append(listener)
        sys.setprofile(follower.function)
    elif follower is None or sys.getprofile() is not follower.function:
        return False
    elif listener not in follower.listeners:
        follower.listeners.append(listener)
    return True


def is_followed(thread: int) -> bool:
    return thread in _followers


def variables_of(frame: FrameType) -> Mapping[str, object]:
    """For a listener, which must not read `f_locals` itself."""
    _followers[threading.get_ident()].has_copies = sys.version_info < (3, 13)
    return ChainMap(frame.f_locals, frame.f_globals)


class _Follower:
    """`has_copies` says that frames hold copies of their variables, which keep tensors alive.

    Before Python 3.13 reading `f_locals` makes one, and before 3.11 so does every event. A tensor
    that outlived a sync would change the graph, so a caller's copy is dropped at each call.
    """

    def __init__(self) -> None:
        self.listeners: list[Callable[[FrameType, str, Any], bool]] = []
        self.function = outside_dynamo(self._at_event)
        self.has_copies = sys.version_info < (3, 11)

    def _at_event(self, frame: FrameType, event: str, argument: Any) -> None:
        if self.has_copies and event == "call" and frame.f_back:
            drop_copy_of_locals(frame.f_back)
        for listener in self.listeners:
            if not listener(frame, event, argument):
                self.listeners = [one for one in self.listeners if one is not listener]
        # The frame of an event keeps its copy, unless it is just ending.
        if not self.listeners and (event == "return" or not self.has_copies):
            sys.setprofile(None)
            _followers.pop(threading.get_ident(), None)


def drop_copy_of_locals(frame: FrameType) -> None:
    """Never for the frame whose event is being handled: Python writes that copy back."""
    code = frame.f_code
    if code.co_flags & inspect.CO_OPTIMIZED:
        copy = frame.f_locals
        if sys.getrefcount(copy) == _UNSHARED:
            for name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars):
                copy.pop(name, None)


class MainThreadCall:
    """Lets another thread have the main thread call a function, between two instructions.

    Python takes only a C function for that. Asking for this object's truth is one, and unlike a
    ctypes callback it hands an exception on to the job.
    """

    def __init__(self, function: Callable[[], object]) -> None:
        def truth(_: object) -> bool:
            function()
            return False

        self._target = type("Call", (), {"__bool__": outside_dynamo(truth)})()
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._target))  # A call may outlive its asker.

    def request(self) -> None:
        python = ctypes.pythonapi
        python.Py_AddPendingCall(python.PyObject_IsTrue, ctypes.py_object(self._target))
