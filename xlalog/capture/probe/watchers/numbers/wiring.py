"""Notices what `module.to(device)` leaves behind, since on XLA it makes new parameters.

A weight that two modules shared becomes two, and an optimizer that was made earlier keeps the old.
"""

from __future__ import annotations

import weakref
from typing import Any, NamedTuple

from ...stacks import Call, as_json, own_stack
from .device import Device
from .models import Models, held_by
from .taps import Taps

_NAMES_KEPT = 4
_MOST_SPLITS = 8
_MOST_SEARCHES = 8  # Each walks the heap, and a job may make an optimizer in every step.


class _Move(NamedTuple):
    """A parameter on the host that was converted, and each module and name that it had then.

    `storage` is a weak reference, which keeps another parameter from getting the same address.
    """

    storage: Any
    stack: tuple[Call, ...]
    slots: list[tuple[Any, str]]


class _Optimizer:
    def __init__(self, optimizer: Any) -> None:
        self.reference = weakref.ref(optimizer)
        self.made = own_stack()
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
        taps.before_method(torch.nn.Module, "_apply", self._note_move)
        taps.before_method(torch.optim.Optimizer, "_patch_step_function", self._note_optimizer)
        taps.around_steps(self._before_step, self._after_step)
        hooks = torch.nn.modules.module
        hooks.register_module_parameter_registration_hook(taps.guarded(self._note_assignment))

    def _key(self, parameter: Any) -> tuple[tuple[int, int], Any] | None:
        """Neither a weak reference to it nor an attribute on it would go unnoticed by torch."""
        torch = self._torch
        is_plain = type(parameter) is torch.nn.Parameter and parameter.layout == torch.strided
        if not is_plain or parameter.is_xla:
            return None
        storage = torch.multiprocessing.reductions.StorageWeakRef(parameter.untyped_storage())
        return (id(parameter), storage.cdata), storage

    def _note_move(self, module: Any) -> None:
        for name, parameter in module._parameters.items():
            if found := self._key(parameter):
                earlier = self._moves.get(found[0])
                slots = earlier.slots if earlier else []
                move = self._moves[found[0]] = _Move(found[1], own_stack(), slots)
                if not any(other() is module and was == name for other, was in slots):
                    slots.append((weakref.ref(module), name))
                if len(slots) > 1:
                    self._shared = [*(one for one in self._shared if one.slots is not slots), move]

    def _note_assignment(self, module: Any, name: str, _: Any) -> None:
        """Whatever the job puts there, tied or not, is what it wants."""
        for move in self._shared:
            move.slots[:] = [one for one in move.slots if one[0]() is not module or one[1] != name]

    def _note_optimizer(self, optimizer: Any) -> None:
        self._optimizers = {k: one for k, one in self._optimizers.items() if one.reference()}
        self._optimizers.setdefault(id(optimizer), _Optimizer(optimizer))

    def _before_step(self, optimizer: Any) -> None:
        if one := self._optimizers.get(id(optimizer)):
            one.steps += 1
            if _is_due(one.steps):
                one.idle = self._without_gradient(optimizer)

    def _after_step(self, optimizer: Any) -> None:
        """Gradients may be made within `step`, by a closure, or be cleared there."""
        one = self._optimizers.get(id(optimizer))
        if one and _is_due(one.steps):
            self._has_stepped = True
            self._look_for_splits()
            idle = one.idle & self._without_gradient(optimizer)
            if idle - one.cleared and self._searches_left:
                self._searches_left -= 1
                one.cleared |= idle
                self._look_for_stale(optimizer, one, idle)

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

    def _look_for_stale(self, optimizer: Any, record: _Optimizer, idle: set[int]) -> None:
        """An unused layer is no fault, nor is one that was left out of the optimizer. It takes
        both: what it holds is no longer the model's, and what is the model's is not trained."""
        held = [one for one in held_by(optimizer) if one.requires_grad]
        in_models = self._models.tensors(self._models.find(), "_parameters")
        is_all = len(idle) == len(held)
        stale = [one for one in held if id(one) in idle and (is_all or id(one) not in in_models)]
        optimizers = filter(None, (one.reference() for one in self._optimizers.values()))
        trained = {id(parameter) for one in optimizers for parameter in held_by(one)}
        untrained = [
            name
            for key, (name, one) in in_models.items()
            if key not in trained and one.requires_grad and one.is_xla and one.grad is not None
        ]
        made = as_json(record.made)
        if stale and untrained and all(one["frames"] != made for one in self.stale):
            keys = (found[0] for found in map(self._key, stale) if found)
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
