"""The one way to run our code on a thread of the job's, so that neither disturbs the other.

Python runs a signal handler wherever the main thread happens to be. If that were in our code, any
`except` of ours or of the standard library's could swallow what the handler raises, such as the
TimeoutError of an alarm. So the job's handlers wait until our code has returned.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` spends microseconds on each enum.
import contextlib
import ctypes
import itertools
import sys
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any

_SIGNALS = range(1, _signal.NSIG)
_SIGACTION_BYTES = 256  # More than any C library's `struct sigaction`.
_sigaction = ctypes.PyDLL(None).sigaction

failures: list[str] = []
"""The probe's first error in this process, if it has had one."""

_handlers: dict[int, Any] = {}
_arrived: dict[int, Any] = {}
_is_holding = False


def shielded(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, made safe to call on any thread. It returns None if it fails.

    It is `undisturbed`, and its errors go to `failures`.
    """

    def guarded(*arguments: Any) -> Any:
        try:
            return function(*arguments)
        except Exception as error:
            failures[:] = failures or [f"{type(error).__name__}: {error}"]
            return None

    return undisturbed(guarded)


def undisturbed(function: Callable[..., Any]) -> Callable[..., Any]:
    """The job's signal handlers run only after it, and no Dynamo or TorchFunctionMode sees it.

    It must not call the job's code, or start one of the job's graphs.
    """

    def call(*arguments: Any) -> Any:
        torch = sys.modules.get("torch")
        with torch._C.DisableTorchFunction() if torch else contextlib.nullcontext():
            return function(*arguments)

    return outside_dynamo(lambda *arguments: _holding_signals(call, arguments))


def torch_hook(function: Callable[..., Any]) -> Callable[..., None]:
    """For one of torch's global hooks, which Dynamo traces: there it does nothing at all."""
    torch, call = sys.modules["torch"], outside_dynamo(function)
    is_compiling = getattr(torch.compiler, "is_compiling", None) or torch._dynamo.is_compiling

    def hook(*arguments: Any) -> None:
        if not is_compiling():
            call(*arguments)

    _skip_in_dynamo(hook)
    return hook


def outside_dynamo(function: Callable[..., Any]) -> Callable[..., Any]:
    """Within `torch.compile`, Dynamo would compile whatever Python calls, even a trace function."""
    if "torch._dynamo.eval_frame" not in sys.modules:
        return function
    set_dynamo = sys.modules["torch"]._C._dynamo.eval_frame.set_eval_frame

    def call(*arguments: Any) -> Any:
        dynamo = set_dynamo(None)
        try:
            return function(*arguments)
        finally:
            set_dynamo(dynamo)

    _skip_in_dynamo(call)
    return call


def hidden_from_dynamo(function: Callable[..., Any]) -> Callable[..., Any]:
    """For what replaces a binding, at which Dynamo ends its graph. It now does so at `function`.

    Unlike `torch.compiler.disable` this adds no frame, and leaves Dynamo on for what it calls.
    """
    _skip_in_dynamo(function)
    vars(function)["_torchdynamo_disable"] = True
    return function


def _skip_in_dynamo(function: Callable[..., Any]) -> None:
    if eval_frame := sys.modules.get("torch._dynamo.eval_frame"):
        eval_frame.skip_code(function.__code__)


def _holding_signals(function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    global _is_holding
    if _is_holding or threading.get_ident() != threading.main_thread().ident:
        return function(*arguments)
    try:
        _is_holding = True
        for number in itertools.compress(_SIGNALS, map(callable, map(_signal.getsignal, _SIGNALS))):
            handler = _signal.getsignal(number)
            # Nothing of ours catches a KeyboardInterrupt, so Ctrl-C need not wait.
            if handler is not _signal.default_int_handler and handler is not _stand_in:
                _handlers[number] = handler
                _replace(number, _stand_in)
        return function(*arguments)
    finally:
        _is_holding = False
        if _handlers:
            _release()


def _stand_in(number: int, frame: FrameType | None) -> None:
    if _is_holding:
        _arrived[number] = _handlers[number]
    else:
        _handlers[number](number, frame)


def _release() -> None:
    """If a handler interrupts this, the stand-ins that are left pass their signals straight on."""
    with contextlib.ExitStack() as afterwards:
        while _arrived:
            number, handler = _arrived.popitem()
            afterwards.callback(handler, number, sys._getframe())
        for number, handler in list(_handlers.items()):
            if _signal.getsignal(number) is _stand_in:
                _replace(number, handler)
            _handlers.pop(number, None)


def _replace(number: int, handler: object) -> None:
    """In Python's table only. C++ may have its own handler in the kernel's, or its own flags."""
    action = ctypes.create_string_buffer(_SIGACTION_BYTES)
    _sigaction(number, None, action)
    try:
        _signal.signal(number, handler)
    finally:
        _sigaction(number, action, None)


def forget_parent() -> None:
    """Call this in a forked child, where another thread's hold would never end."""
    global _is_holding
    _is_holding = False
    _arrived.clear()
    failures.clear()
