"""Notices what `module.to(device)` leaves behind, since on XLA it makes new parameters.

A weight that two modules shared becomes two, and an optimizer that was made earlier keeps the old.
"""

from __future__ import annotations

import weakref
from typing import Any, NamedTuple

from ...built import built_at
from ...heap import instances_of
from ...shield import precede_method
from ...stacks import Call, as_json, own_stack
from .device import Device
from .models import Models, held_by
from .taps import Taps

_NAMES_KEPT = 4
_MOST_SPLITS = 8
_MOST_SEARCHES = 8  # Each walks the heap, and a job may make an optimizer in every step.


class _Move(NamedTuple):
    """A parameter on the host that was converted, and each module and name that it had then."""

    stack: tuple[Call, ...]
    slots: list[tuple[Any, str]]


class _Optimizer:
    def __init__(self, optimizer: Any) -> None:
        self.reference = weakref.ref(optimizer)
        self.steps = 0
        self.idle: set[int] = set()
        self.cleared: set[int] = set()


def _is_due(count: int) -> bool:
    return count & (count - 1) == 0


class Wiring:
    def __init__(self, device: Device, taps: Taps, models: Models) -> None:
        self._torch = torch = device.torch
        self._models = models
        self._moves: dict[tuple[int, int], _Move] = {}
        self._shared: list[_Move] = []
        self._optimizers: dict[int, _Optimizer] = {}
        self._versions: list[int] = []
        self._split: list[int] = []
        self._has_stepped = False
        self._searches_left = _MOST_SEARCHES
        self.untied: list[dict[str, object]] = []
        self.stale: list[dict[str, object]] = []
        precede_method(torch.nn.Module, "_apply", taps.guarded(self._note_move))
        taps.before_step(self._before_step)
        taps.after_step(self._after_step)
        hooks = torch.nn.modules.module
        hooks.register_module_parameter_registration_hook(taps.guarded(self._note_assignment))

    def _key(self, parameter: Any) -> tuple[int, int] | None:
        """Its address and its storage's: torch would notice a weak reference or an attribute."""
        torch = self._torch
        is_plain = type(parameter) is torch.nn.Parameter and parameter.layout == torch.strided
        if not is_plain or parameter.is_xla:
            return None
        return id(parameter), parameter.untyped_storage()._cdata

    def _note_move(self, module: Any) -> None:
        for name, parameter in module._parameters.items():
            if key := self._key(parameter):
                slots = self._moves[key].slots if key in self._moves else []
                if key not in self._moves:
                    # This reserves the address for good, but not the data. StorageWeakRef would
                    # free it again, in a `__del__`.
                    parameter.untyped_storage()._weak_ref()
                move = self._moves[key] = _Move(own_stack(), slots)
                if not any(other() is module and was == name for other, was in slots):
                    slots.append((weakref.ref(module), name))
                if len(slots) > 1:
                    self._shared = [*(one for one in self._shared if one.slots is not slots), move]

    def _note_assignment(self, module: Any, name: str, _: Any) -> None:
        """Whatever the job puts there, tied or not, is what it wants."""
        for move in self._shared:
            move.slots[:] = [one for one in move.slots if one[0]() is not module or one[1] != name]

    def _before_step(self, optimizer: Any, *_: Any) -> None:
        one = self._optimizers.get(id(optimizer))
        if one is None or one.reference() is not optimizer:
            self._optimizers = {k: one for k, one in self._optimizers.items() if one.reference()}
            one = self._optimizers[id(optimizer)] = _Optimizer(optimizer)
        one.steps += 1
        if _is_due(one.steps):
            one.idle = self._without_gradient(optimizer)

    def _after_step(self, optimizer: Any, *_: Any) -> None:
        """Gradients may be made within `step`, by a closure, or be cleared there."""
        one = self._optimizers.get(id(optimizer))
        if one and _is_due(one.steps):
            self._has_stepped = True
            self._look_for_splits()
            idle = one.idle & self._without_gradient(optimizer)
            if idle - one.cleared and self._searches_left:
                self._searches_left -= 1
                one.cleared |= idle
                self._look_for_stale(optimizer, idle)

    def at_sync(self, count: int) -> None:
        """A job with no optimizer may update its weights by hand."""
        if self._shared and not self._has_stepped and count < 64:
            versions = [one._version for move in self._shared for _, _, one in self._now(move)]
            if self._versions and versions != self._versions and count > 2:
                self._look_for_splits()
            self._versions = versions

    @staticmethod
    def _without_gradient(optimizer: Any) -> set[int]:
        return {id(one) for one in held_by(optimizer) if one.requires_grad and one.grad is None}

    @staticmethod
    def _now(move: _Move) -> list[tuple[Any, str, Any]]:
        modules = ((reference(), name) for reference, name in move.slots)
        found = [(m, name, m._parameters.get(name)) for m, name in modules if m is not None]
        return [one for one in found if one[2] is not None and one[2].is_xla]

    def _look_for_splits(self) -> None:
        """Copies that do not train stay equal."""
        splits = []
        for move in self._shared:
            now = self._now(move)
            others = [one for one in now if one[2] is not now[0][2]]
            if others and any(one[2].requires_grad for one in now):
                splits.append((move, now[0], others[0]))
        if (split := [id(one[0]) for one in splits]) != self._split:
            self._split = split
            paths = self._models.paths()
            self.untied = [
                {
                    "names": [f"{paths.get(id(module), '')}.{name}" for module, name, _ in pair],
                    "frames": as_json(move.stack),
                }
                for move, *pair in splits[:_MOST_SPLITS]
            ]

    def _look_for_stale(self, optimizer: Any, idle: set[int]) -> None:
        """An unused layer is no fault, nor is one that was left out of the optimizer. It takes
        both: what it holds is no longer the model's, and what is the model's is not trained."""
        held = [one for one in held_by(optimizer) if one.requires_grad]
        in_models = self._models.weights()
        is_all = len(idle) == len(held)
        stale = [one for one in held if id(one) in idle and (is_all or id(one) not in in_models)]
        optimizers = instances_of(self._torch.optim.Optimizer)
        trained = {id(parameter) for one in optimizers for parameter in held_by(one)}
        untrained = [
            name
            for key, (name, one) in in_models.items()
            if key not in trained and one.requires_grad and one.is_xla and one.grad is not None
        ]
        made = as_json(built_at(optimizer) or own_stack())
        if stale and untrained and all(one["frames"] != made for one in self.stale):
            keys = filter(None, map(self._key, stale))
            move = next((self._moves[key] for key in keys if key in self._moves), None)
            found = {
                "optimizer": type(optimizer).__name__,
                "held": len(held),
                "stale": len(stale),
                "untrained": len(untrained),
                "names": untrained[:_NAMES_KEPT],
                "frames": made,
                "moved": as_json(move.stack) if move else [],
            }
            self.stale = [*self.stale, found]
