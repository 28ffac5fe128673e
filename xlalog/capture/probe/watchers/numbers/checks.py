"""Shows `Ops` every op of each thread that uses the device, and reports what they find."""

from __future__ import annotations

import sys
import threading
from typing import Any

from ...shield import outside_dynamo
from .device import Device
from .models import Models, held_by
from .ops import Ops
from .taps import Taps


class Checks:
    def __init__(self, device: Device, taps: Taps, models: Models) -> None:
        self._device, self._taps, self._models = device, taps, models
        self._local = threading.local()
        self._every: list[Ops] = []
        self.onset: dict[str, object] | None = None
        self.out_of_range: list[dict[str, object]] = []
        self._watch_thread()
        # The launchers run the job on a new thread, and begin with this.
        taps.before_function(device.bindings, "_xla_set_default_device", self._watch_thread)
        taps.before_backward(lambda loss: self._ops and self._ops.note_sink("loss", loss))
        taps.around_steps(None, lambda one: self._ops and self._ops.after_step(held_by(one)))

    @property
    def _ops(self) -> Any:
        return getattr(self._local, "ops", None)

    def _watch_thread(self, *_: Any) -> None:
        """The backward pass has a thread of its own, to which torch hands the mode on."""
        if self._ops is None and self._device.torch._C._current_graph_task_id() == -1:
            self._local.ops = Ops(self._device)
            self._every.append(self._ops)
            _mode(self._device.torch, self._taps.guarded(self._ops.note)).__enter__()

    def at_sync(self) -> None:
        if self._ops:
            self._ops.at_sync()
            self._describe(self._ops)

    def catch_up(self) -> None:
        if self._ops:
            self._ops.catch_up()
            self._describe(self._ops)

    def at_end(self) -> None:
        for ops in self._every:
            ops.at_end()
            self._describe(ops)

    @property
    def is_partial(self) -> bool:
        return any(ops.is_partial for ops in self._every)

    def _describe(self, ops: Ops) -> None:
        has_optimizer = ops.step[1] > 0
        if (sink := ops.onset) and sink.value.cause and not self.onset:
            paths, op = self._models.paths(), sink.value.cause
            weights = self._models.tensors(self._models.find(), "_parameters")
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

    def dispatch(
        _: Any, function: Any, types: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        nested = (one if isinstance(one, (list, tuple)) else (one,) for one in arguments)
        given = [one for each in nested for one in each if isinstance(one, torch.Tensor)]
        # Within a mode, torch_xla would make a new tensor without the wrapper that all others have.
        is_new = not any(one.is_xla for one in given)
        if is_new:
            torch._C._dispatch_tls_set_dispatch_key_excluded(functionalize, False)
        result = function(*arguments, **(options or {}))
        if is_new:
            torch._C._dispatch_tls_set_dispatch_key_excluded(functionalize, True)
        if not is_new or getattr(result, "is_xla", False):
            note(function, arguments, given, result)
        return result

    members = {
        "__torch_dispatch__": outside_dynamo(dispatch),
        "supports_higher_order_operators": True,
        # Otherwise torch.compile would leave the job's code uncompiled.
        "ignore_compile_internals": classmethod(lambda _: True),
    }
    return type("Mode", (sys.modules["torch.utils._python_dispatch"].TorchDispatchMode,), members)()
