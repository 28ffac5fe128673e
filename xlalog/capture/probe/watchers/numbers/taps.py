"""Sees calls into torch without being on the stack while they run.

The runtime and tracebacks both show the Python stack, so a method is not wrapped. It is replaced by
a descriptor, which takes its note when the method is looked up and then hands out the real one.
"""

from __future__ import annotations

import functools
import itertools
import sys
from collections.abc import Callable
from types import FrameType
from typing import TYPE_CHECKING, Any

from .....model.paths import is_ours
from ...shield import outside_dynamo, shielded, torch_hook

if TYPE_CHECKING:
    Note = Callable[[Any], None]


class Taps:
    """Installs notes, which run shielded and unseen by the job's torch modes."""

    def __init__(self) -> None:
        self._torch = sys.modules["torch"]
        self.is_open = True
        self.has_failed = False

    def guarded(self, note: Callable[..., Any]) -> Callable[..., None]:
        def take(*arguments: Any) -> None:
            try:
                if self.is_open:
                    with self._torch._C._DisableTorchDispatch():
                        note(*arguments)
            except Exception:
                self.has_failed = True
                raise

        return torch_hook(shielded(take))

    def before_method(self, owner: type, name: str, note: Note) -> None:
        """`note` is given the instance."""
        guarded = self.guarded(note)

        def bind(instance: Any, method: Any) -> Any:
            guarded(instance)
            return method

        _replace(owner, name, bind)

    def after_method(self, owner: type, name: str, note: Callable[[Any, Any], None]) -> None:
        """`note` is given the instance and the result. The method must take no arguments."""
        guarded = self.guarded(note)

        @outside_dynamo
        def pass_on(instance: Any, result: Any) -> Any:
            guarded(instance, result)
            return result

        def bind(instance: Any, method: Any) -> Any:
            results = itertools.starmap(method, itertools.repeat(()))
            return functools.partial(next, map(pass_on, itertools.repeat(instance), results))

        _replace(owner, name, bind)

    def around_method(self, owner: type, name: str, note: Callable[[Any, Any], None]) -> None:
        """As `after_method`, for one that takes options. This does put frames on the stack."""
        guarded = self.guarded(note)

        @outside_dynamo
        def call(instance: Any, method: Any, options: dict[str, Any]) -> Any:
            result = method(**options)
            guarded(instance, result)
            return result

        _replace(owner, name, lambda *bound: lambda **options: call(*bound, options))

    def before_function(self, module: Any, name: str, note: Callable[..., None]) -> None:
        """For a private function that runs no graph. `note` is given its positional arguments."""
        original, guarded = getattr(module, name), self.guarded(note)

        @functools.wraps(original)
        def noted(*arguments: Any, **options: Any) -> Any:
            guarded(*arguments)
            return original(*arguments, **options)

        setattr(module, name, noted)

    def around_steps(
        self, before: Note | None, after: Note | None, skips_closures: bool = False
    ) -> None:
        """Each is given the optimizer. `before` may be spared the steps that run a closure."""
        hooks = sys.modules["torch.optim.optimizer"]

        def before_step(optimizer: Any, arguments: Any, options: Any) -> None:
            has_closure = any(map(callable, (*arguments[1:], *options.values())))
            if before and not (skips_closures and has_closure):
                before(optimizer)

        if before:
            hooks.register_optimizer_step_pre_hook(self.guarded(before_step))
        if after:
            hooks.register_optimizer_step_post_hook(self.guarded(lambda one, *_: after(one)))

    def before_backward(self, note: Note) -> None:
        """`note` is given each tensor that `backward` is called on, outside another `backward`."""

        def each(outputs: Any, *_: Any) -> None:
            is_outermost = self._torch._C._current_graph_task_id() == -1
            if is_outermost and caller().f_code.co_name == "backward":
                for output in filter(self._torch.is_tensor, outputs):
                    note(output)

        self.before_function(self._torch.autograd, "_make_grads", each)


def _replace(owner: type, name: str, bind: Callable[[Any, Any], Any]) -> None:
    original = getattr(owner, name)

    def get(_: object, instance: Any, kind: type | None = None) -> Any:
        return original if instance is None else bind(instance, original.__get__(instance, kind))

    setattr(owner, name, type("Method", (), {"__get__": outside_dynamo(get)})())


def caller() -> FrameType:
    """The frame that made the call which is being noted."""
    frame = sys._getframe(1)
    while frame.f_back and is_ours(frame.f_code.co_filename):
        frame = frame.f_back
    return frame
