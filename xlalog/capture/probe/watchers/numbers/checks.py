"""Shows `Ops` every op of each thread that uses the device, and reports what they find."""

from __future__ import annotations

import sys
import threading
from typing import Any

from ...shield import outside_dynamo, precede
from .device import Device
from .models import Models, held_by
from .ops import Ops
from .replica import Replica
from .taps import Taps, caller


class Checks:
    def __init__(self, device: Device, taps: Taps, models: Models, results: Replica) -> None:
        self._device, self._taps, self._models, self._results = device, taps, models, results
        self._local = threading.local()
        self._every: list[Ops] = []
        self.onset: dict[str, object] | None = None
        self.out_of_range: list[dict[str, object]] = []
        self._watch_thread()
        # The launchers run the job on a new thread, and begin with this.
        precede(device.bindings, "_xla_set_default_device", taps.guarded(self._watch_thread))
        taps.before_backward(self._before_backward)
        taps.before_step(self._before_step)
        taps.after_step(self._after_step)
        dynamo = sys.modules.get("torch._dynamo.eval_frame")
        if hasattr(dynamo, "_maybe_set_eval_frame"):
            precede(dynamo, "_maybe_set_eval_frame", taps.guarded(self._step_aside))

    @property
    def _ops(self) -> Any:
        return getattr(self._local, "ops", None)

    def _watch_thread(self, *_: Any) -> None:
        """The backward pass has a thread of its own, to which torch hands the mode on."""
        if self._ops is None and self._device.torch._C._current_graph_task_id() == -1:
            ops = self._local.ops = Ops(self._device, self._results)
            self._every.append(ops)
            # torch's stack of modes must not hold the last reference: Dynamo pops and pushes it.
            self._local.mode = _mode(self._device.torch, self._taps.guarded(ops.note))
            self._local.mode.__enter__()

    def _before_backward(self, loss: Any) -> None:
        if self._ops:
            self._end_update()  # If `step` raised an error, and the job went on.
            self._ops.note_loss(loss)

    def _before_step(self, optimizer: Any, arguments: Any, options: Any) -> None:
        """An update is half of a step's ops, and is checked as one op for each weight."""
        has_closure = any(map(callable, (*arguments[1:], *options.values())))
        if self._ops and not has_closure and self.leave():
            self._local.updates = self._ops.before_update(held_by(optimizer))

    def _after_step(self, optimizer: Any, *_: Any) -> None:
        if self._ops:
            self._end_update()
            self._ops.after_step(held_by(optimizer))

    def _end_update(self) -> None:
        if (updates := vars(self._local).pop("updates", None)) is not None:
            self._local.mode.__enter__()
            self._ops.after_update(updates)

    def _step_aside(self, compiler: Any) -> None:
        """Under any mode, torch.compile's guards fail at every call. It sets its `compiler` as it
        begins, and the same frame sets the earlier one again as it ends."""
        local = self._local
        if getattr(local, "compiled_by", None) == id(caller()):
            local.compiled_by = None
            local.mode.__enter__()
        elif compiler and self.leave():
            local.compiled_by = id(caller())

    def leave(self) -> bool:
        """Take this thread's mode off, unless one of the job's lies over it."""
        modes, ours = self._device.torch._C, getattr(self._local, "mode", None)
        depth = modes._len_torch_dispatch_stack()
        is_on_top = depth and modes._get_dispatch_stack_at(depth - 1) is ours
        if is_on_top:
            self._local.mode.__exit__(None, None, None)
        return bool(is_on_top)

    def at_sync(self) -> None:
        if self._ops:
            self._ops.at_sync()
            self._describe(self._ops)

    def drop_pending(self) -> None:
        for ops in self._every if self._ops is None else [self._ops]:  # None in the backward pass.
            ops.drop_pending()

    def catch_up(self) -> None:
        if self._ops:
            self._ops.catch_up()
            self._describe(self._ops)

    def at_end(self) -> None:
        for ops in self._every:
            try:
                ops.at_end()
            finally:
                self._describe(ops)

    @property
    def is_partial(self) -> bool:
        return any(ops.is_partial for ops in self._every)

    def _describe(self, ops: Ops) -> None:
        has_optimizer = ops.step[1] > 0
        if (sink := ops.onset) and sink.value.cause and not self.onset:
            paths, op = self._models.paths(), sink.value.cause
            weights = self._models.weights()
            self.onset = {
                "op": op.describe(paths, has_optimizer),
                "infinity": op.infinity and op.infinity.describe(paths, has_optimizer),
                "reaches": sink.kind,
                "weight": weights.get(sink.tensor, [None])[0] if sink.kind == "weight" else None,
                "step": sink.step[has_optimizer] + 1,
            }
        if len(ops.out_of_range) > len(self.out_of_range):
            paths = self._models.paths()
            self.out_of_range = [
                {
                    "op": op.describe(paths, has_optimizer),
                    "index_given": value.high if value.high >= indices.size else value.low,
                    "size": indices.size,
                }
                for op, value, indices in ops.out_of_range.values()
            ]


def _mode(torch: Any, note: Any) -> Any:
    functionalize = torch._C.DispatchKey.Functionalize
    exclude = torch._C._dispatch_tls_set_dispatch_key_excluded

    def dispatch(
        _: Any, function: Any, types: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        nested = (one if isinstance(one, (list, tuple)) else (one,) for one in arguments)
        given = [one for each in nested for one in each if isinstance(one, torch.Tensor)]
        # Within a mode, torch_xla would make a new tensor without the wrapper that all others have.
        is_new = not any(one.is_xla for one in given)
        was_excluded = torch._C._dispatch_tls_is_dispatch_key_excluded(functionalize)
        exclude(functionalize, was_excluded and not is_new)
        try:
            result = function(*arguments, **(options or {}))
        finally:
            exclude(functionalize, was_excluded)
        if not is_new or getattr(result, "is_xla", False):
            note(function, arguments, given, result)
        return result

    members = {
        "__torch_dispatch__": outside_dynamo(dispatch),
        "supports_higher_order_operators": True,
        # Or a mode on any thread would keep torch.compile from compiling.
        "ignore_compile_internals": classmethod(lambda _: True),
    }
    return type("Mode", (sys.modules["torch.utils._python_dispatch"].TorchDispatchMode,), members)()
