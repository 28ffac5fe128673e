"""Where the parts of the numbers watcher hook into torch."""

from __future__ import annotations

import functools
import itertools
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

from .....model.paths import is_ours
from ...shield import outside_dynamo, precede, rebind, shielded, torch_hook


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

    def after_reads(self, note: Callable[[Any, Any], None]) -> None:
        """`note` is given each device tensor that the job reads, and the result.

        This puts descriptors on `torch.Tensor`, so it is only for the trials of `xlalog fix`.
        """
        torch, guarded = self._torch, self.guarded(note)

        @outside_dynamo
        def pass_on(tensor: Any, result: Any) -> Any:
            guarded(tensor, result)
            return result

        def bind(tensor: Any, method: Any) -> Any:
            if not torch._C._dispatch_keys(tensor).has(torch._C.DispatchKey.XLA):
                return method
            if method.__name__ == "cpu":
                call = outside_dynamo(lambda options: pass_on(tensor, method(**options)))
                return lambda **options: call(options)
            # Built-in iterators, so that no frame of ours is on the stack while the graph runs.
            results = itertools.starmap(method, itertools.repeat(()))
            return functools.partial(next, map(pass_on, itertools.repeat(tensor), results))

        for name in ("item", "tolist", "cpu", "__float__", "__int__"):
            rebind(torch.Tensor, name, bind)

    def before_step(self, note: Callable[..., None]) -> None:
        """`note` is given the optimizer, and the arguments and options of `step`."""
        sys.modules["torch.optim.optimizer"].register_optimizer_step_pre_hook(self.guarded(note))

    def after_step(self, note: Callable[..., None]) -> None:
        sys.modules["torch.optim.optimizer"].register_optimizer_step_post_hook(self.guarded(note))

    def before_backward(self, note: Callable[[Any], None]) -> None:
        """`note` is given each tensor that `backward` is called on, outside another `backward`."""

        def each(outputs: Any, *_: Any) -> None:
            is_outermost = self._torch._C._current_graph_task_id() == -1
            if is_outermost and caller().f_code.co_name == "backward":
                for output in filter(self._torch.is_tensor, outputs):
                    note(output)

        precede(self._torch.autograd, "_make_grads", self.guarded(each))


def caller() -> FrameType:
    """The frame that made the call which is being noted."""
    frame = sys._getframe(1)
    while frame.f_back and is_ours(frame.f_code.co_filename):
        frame = frame.f_back
    return frame
