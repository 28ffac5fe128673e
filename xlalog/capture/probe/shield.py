"""The one way to run our code on a thread of the job's, so that neither disturbs the other.

Python runs a signal handler wherever the main thread happens to be. If that were in our code, any
`except` of ours or of the standard library's could swallow what the handler raises, such as the
TimeoutError of an alarm. So the job's handlers wait until our code has returned.

Python itself swallows what is raised in a `__del__`, a weak reference's callback or a callback of
the collector's, so none of those may be Python code of ours.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` spends microseconds on each enum.
import _thread
import contextlib
import ctypes
import functools
import itertools
import os
import sys
import threading
import time
from collections.abc import Callable
from types import FrameType
from typing import Any

_SIGNALS = range(1, _signal.NSIG)
_SIGACTION_BYTES = 256  # More than any C library's `struct sigaction`.
_UNTIL_FORK_RETURNS = 0.02  # Seconds.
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


def precede(owner: object, name: str, action: Callable[..., object]) -> None:
    """Have a private function that runs no graph first give `action` its positional arguments."""
    original, act = getattr(owner, name), outside_dynamo(action)

    @functools.wraps(original, updated=())
    def preceded(*arguments: Any, **options: Any) -> Any:
        act(*arguments)
        return original(*arguments, **options)

    setattr(owner, name, hidden_from_dynamo(preceded))


def precede_method(owner: type, name: str, action: Callable[[Any], object]) -> None:
    """`action` gets the instance when the method is looked up, so we are not on its stack."""

    def bind(instance: Any, method: Any) -> Any:
        action(instance)
        return method

    rebind(owner, name, bind)


def rebind(owner: type, name: str, bind: Callable[[Any, Any], Any]) -> None:
    """An instance gets `bind(instance, method)` for a method. The class still gives its own."""
    original = getattr(owner, name)

    def get(_: object, instance: Any, kind: type | None = None) -> Any:
        return original if instance is None else bind(instance, original.__get__(instance, kind))

    setattr(owner, name, type("Method", (), {"__get__": outside_dynamo(get)})())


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


def after_fork(function: Callable[[], None]) -> None:
    """Run it in each forked child. Python swallows what is raised there too, so a signal that
    arrives meanwhile is sent again, a moment later."""

    def send_again(number: int) -> None:
        time.sleep(_UNTIL_FORK_RETURNS)
        os.kill(os.getpid(), number)

    def run() -> None:
        function()
        while _arrived:
            _thread.start_new_thread(send_again, (_arrived.popitem()[0],))

    def in_child() -> None:
        global _is_holding
        _is_holding = False  # Another thread's hold would never end.
        _arrived.clear()
        failures.clear()
        _holding_signals(run, ())

    os.register_at_fork(after_in_child=in_child)
