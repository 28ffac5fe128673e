"""The graph that the next sync would run."""

from __future__ import annotations

import gc
import weakref
from collections.abc import Iterable
from typing import Any

from xlalog.store.hlo_schema import message_class


class PendingGraph:
    """The runtime does not list its live tensors, so they are found among Python's objects.

    All objects are searched only once. After that the young ones are enough, if they are also
    searched whenever the collector is about to move them to its oldest generation.
    """

    def __init__(self, torch: Any, bindings: Any) -> None:
        self._torch = torch
        self._bindings = bindings
        self._tensors: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._callback = torch._dynamo.disable(self._before_collection)

    def close(self) -> None:
        if self._callback in gc.callbacks:
            gc.callbacks.remove(self._callback)

    def proto(self, or_else_inputs: bool = False) -> bytes | None:
        """As an HloProto. If nothing is pending, `or_else_inputs` asks for the live tensors."""
        bindings = self._bindings
        # An error of an earlier graph may come out here. It is the job's own, so it is let through.
        bindings._xla_wait_device_ops([])
        try:
            tensors = sorted(self._live(), key=bindings._xla_get_tensor_id)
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

    def _live(self) -> list[Any]:
        if self._callback in gc.callbacks:
            self._note_young()
        else:
            gc.callbacks.append(self._callback)
            self._note(gc.get_objects())
        torch = self._torch
        # Asked about a wrapper, the runtime would bring a stale view up to date, which adds ops.
        return [
            torch._from_functional_tensor(tensor) if torch._is_functional_tensor(tensor) else tensor
            for tensor in list(self._tensors.values())
            if tensor.is_xla
        ]

    def _before_collection(self, phase: str, info: dict[str, int]) -> None:
        if phase == "start" and info["generation"] > 0:
            self._note_young()

    def _note_young(self) -> None:
        self._note(gc.get_objects(0))
        self._note(gc.get_objects(1))

    def _note(self, objects: Iterable[object]) -> None:
        # Not subclasses: any question to one runs its own code. By id: a class may not hash.
        plain = {id(self._torch.Tensor), id(self._torch.nn.Parameter)}
        for tensor in [one for one in objects if id(type(one)) in plain]:
            self._tensors[id(tensor)] = tensor
