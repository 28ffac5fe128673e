"""The graph that the next sync would run."""

from __future__ import annotations

import contextlib
import gc
import weakref
from typing import Any

from xlalog.capture.probe.heap import weak_references_to
from xlalog.store.hlo_schema import message_class


class PendingGraph:
    """That of this thread's device. The runtime does not list its live tensors, so they are found
    among Python's objects: among the young ones, unless the collector has since moved some on.
    """

    def __init__(self, torch: Any, bindings: Any) -> None:
        self._torch = torch
        self._bindings = bindings
        self._tensors: dict[int, weakref.ref[Any]] = {}
        self._collections = -1

    def exists(self) -> bool:
        with contextlib.suppress(RuntimeError):  # A tensor with neither data nor ops.
            device = self._bindings._xla_get_default_device()
            return any(self._bindings._check_device_tensor_need_materialization(device))
        return False

    def proto(self, or_else_inputs: bool = False) -> bytes | None:
        """As an HloProto. If nothing is pending, `or_else_inputs` asks for the live tensors."""
        bindings = self._bindings
        device = bindings._xla_get_default_device()
        # Not for other devices: a replica thread's may be in a collective that waits for this one.
        # An error of an earlier graph may come out here. It is the job's own, so it is let through.
        bindings._xla_wait_device_ops(bindings._xla_real_devices([device]))
        try:
            tensors = sorted(self._live(device), key=bindings._xla_get_tensor_id)
            needs = bindings._check_tensor_need_materialization(tensors)
            pending = [
                tensor for tensor, is_pending in zip(tensors, needs, strict=True) if is_pending
            ]
            chosen = pending or (tensors if or_else_inputs else [])
            module = bindings._get_xla_tensors_hlo_proto(chosen) if chosen else None
        except (RuntimeError, ValueError, AttributeError):
            return None  # The graph cannot be lowered, as its sync will say, or torch_xla is old.
        if not module:
            return None
        hlo = message_class()()
        hlo.module.MergeFromString(module)
        return bytes(hlo.SerializeToString())

    def _live(self, device: str) -> list[Any]:
        torch = self._torch
        collections = sum(generation["collections"] for generation in gc.get_stats()[1:])
        generations = (0, 1) if collections == self._collections else (None,)
        self._collections = collections
        # Not subclasses: any question to one runs its own code.
        plain = (torch.Tensor, torch.nn.Parameter)
        found = (one for at in generations for one in weak_references_to(plain, at))
        tensors = (reference() for reference in (*self._tensors.values(), *found))
        own = {id(one): one for one in tensors if one is not None and str(one.device) == device}
        self._tensors = {key: weakref.ref(tensor) for key, tensor in own.items()}
        # Asked about a wrapper, the runtime would bring a stale view up to date, which adds ops.
        return [
            torch._from_functional_tensor(tensor) if torch._is_functional_tensor(tensor) else tensor
            for tensor in own.values()
        ]
