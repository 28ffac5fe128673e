"""Follows a thread's calls for a while with `sys.setprofile`, so that torch need not be patched.

A profile function runs between the job's calls, so it is never on the stack while a graph runs.
"""

from __future__ import annotations

import ctypes
import inspect
import sys
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any

from .shield import outside_dynamo

Listener = Callable[[FrameType, str, Any], bool]
"""Gets what a profile function gets, and says whether it wants more. It is called too often to be
`shielded` as a whole, so it catches nothing, and does all that could fail in a shielded call."""

_SEES_ITS_LOCALS = frozenset({"locals", "vars", "exec", "eval"})
_COPIES_LOCALS = sys.version_info < (3, 11)

_followers: dict[int, _Follower] = {}


def follow(listener: Listener) -> bool:
    """Follow this thread. False if a profiler of the job's is running, which is left alone."""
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
    """A thread's Python runs slower meanwhile."""
    return thread in _followers


class _Follower:
    def __init__(self) -> None:
        self.listeners: list[Listener] = []
        self.function = outside_dynamo(self._at_event)

    def _at_event(self, frame: FrameType, event: str, argument: Any) -> None:
        if _COPIES_LOCALS and event == "call" and frame.f_back:
            drop_copy_of_locals(frame.f_back)
        for listener in self.listeners:
            if not listener(frame, event, argument):
                self.listeners = [one for one in self.listeners if one is not listener]
        # Only as a function returns, since Python may then copy its variables once more.
        if not self.listeners and (event == "return" or not _COPIES_LOCALS):
            sys.setprofile(None)
            _followers.pop(threading.get_ident(), None)


def drop_copy_of_locals(frame: FrameType) -> None:
    """A copy would keep tensors alive past a sync, and so change the graph.

    Before Python 3.13 reading `f_locals` makes one, and before 3.11 so does every event. Never call
    this for the frame whose event is being handled: Python writes that copy back.
    """
    code = frame.f_code
    is_function = code.co_flags & inspect.CO_OPTIMIZED
    if sys.version_info < (3, 13) and is_function and _SEES_ITS_LOCALS.isdisjoint(code.co_names):
        frame.f_locals.clear()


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
