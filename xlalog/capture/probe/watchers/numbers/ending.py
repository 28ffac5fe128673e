"""Looks for NaN in what the job leaves behind. It reads nothing until the metrics are written."""

from __future__ import annotations

import math
import re
import sys
import weakref
from typing import Any

from ...attributes import stored_attributes
from ...stacks import Call, as_json, own_stack
from .device import Device
from .models import Models, held_by
from .taps import Taps

_BYTES_READ = 64 * 2**20
_BYTES_KEPT = 4 * 2**20
_NAMES_KEPT = 4
# Other losses are often NaN until they are first measured.
_LOSS = re.compile(r"(?!.*(?:val|test|best)).*loss.*", re.IGNORECASE)


class Ending:
    """NaN soon spreads to every weight, so the smallest tell as much as all. -inf may be a mask."""

    def __init__(self, device: Device, taps: Taps, models: Models) -> None:
        self._device, self._models = device, models
        self._optimizers: dict[int, Any] = {}
        self._kept: list[Any] = []
        self._stepped_at: tuple[Call, ...] = ()
        self._keep = taps.guarded(self._keep_smallest)
        self.found: dict[str, object] | None = None
        taps.around_steps(self._before_step, None)

    def _before_step(self, optimizer: Any) -> None:
        """A model that is local to `main()` is gone at exit, so a few weights are kept longer."""
        watched = self._optimizers.get(id(optimizer))
        if not watched or not watched.alive or watched.peek()[2][0] is not optimizer.param_groups:
            if watched:
                watched.detach()
            finalizer = weakref.finalize(optimizer, self._keep, optimizer.param_groups)
            finalizer.atexit = False
            self._optimizers[id(optimizer)] = finalizer
            self._kept, self._stepped_at = [], own_stack()

    def _keep_smallest(self, groups: list[dict[str, Any]]) -> None:
        """Not one whose gradient is pending, which the next sync would then compute."""
        weights = [one for group in groups for one in group["params"]]
        smallest = self._smallest(weights, _BYTES_KEPT)
        pending = self._device.pending
        self._kept = [one for one in smallest if one.grad is None or not pending([one.grad])[0]]

    def _smallest(self, tensors: list[Any], room: int) -> list[Any]:
        """Of those that can be read without running a graph."""
        plain = [one for one in map(self._device.plain, tensors) if one is not None and one.is_xla]
        chosen = []
        for one in sorted(plain, key=lambda one: one.numel()):
            room -= one.numel() * one.element_size()
            if room >= 0 and one.is_floating_point() and not self._device.pending([one])[0]:
                chosen.append(one)
        return chosen

    def at_end(self) -> None:
        alive = (one.peek() for one in self._optimizers.values())
        weights = [weight for one in alive if one for weight in held_by(one[0])] + self._kept
        variables = stored_attributes(sys.modules["__main__"])
        if not self._optimizers:
            models = [one for one in variables.values() if issubclass(type(one), self._models.base)]
            weights = [one for _, one in self._models.tensors(models, "_parameters").values()]
        weights = self._smallest([one for one in weights if one.requires_grad], _BYTES_READ)
        copies = self._device.read(weights)
        bad = [one for one, copy in zip(weights, copies) if not (copy < math.inf).all()]
        named = self._models.tensors(self._models.find(), "_parameters") if bad else {}
        losses = [
            n for n, one in variables.items() if _LOSS.fullmatch(str(n)) and self._is_nan(one)
        ]
        if bad or losses:
            self.found = {
                "weights": len(bad),
                "checked": len(weights),
                "names": [named[id(one)][0] for one in bad if id(one) in named][:_NAMES_KEPT],
                "losses": losses[:_NAMES_KEPT],
                "frames": as_json(self._stepped_at),
            }

    def _is_nan(self, value: Any) -> bool:
        """A loss on the device, or a list of losses read. A lone float may be a default."""
        if type(value) is list:
            return any(type(one) is float and math.isnan(one) for one in value) and any(
                one is not value[-1] for one in value
            )
        if type(value) is self._device.torch.Tensor and value.numel() == 1:
            return any(one.isnan().any() for one in self._device.read(self._smallest([value], 8)))
        return False
