"""Looks for NaN in what the job leaves behind. It reads nothing until the metrics are written."""

from __future__ import annotations

import math
import re
import sys
import weakref
from functools import partial
from itertools import chain, compress, starmap, tee
from operator import attrgetter, is_not, itemgetter
from typing import Any

from ...objects import stored_attributes
from ...stacks import Call, as_json, own_stack
from .device import Device
from .models import Models, held_by
from .taps import Taps

_BYTES_READ = 64 * 2**20
_BYTES_KEPT = 4 * 2**20
_NAMES_KEPT = 4
# Other losses are often NaN until they are first measured.
_LOSS = re.compile(r"(?!.*(?:val|test|best)).*loss.*", re.IGNORECASE)


class LastValues:
    """NaN soon spreads to every weight, so the smallest tell as much as all. -inf may be a mask."""

    def __init__(self, device: Device, taps: Taps, models: Models) -> None:
        self._device, self._models = device, models
        self._optimizers: dict[int, tuple[weakref.ref[Any], int]] = {}
        self._kept: list[Any] = []
        self._stepped_at: tuple[Call, ...] = ()
        self.found: dict[str, object] | None = None
        taps.before_step(self._before_step)

    def _before_step(self, optimizer: Any, *_: Any) -> None:
        """A model that is local to `main()` is gone at exit, so a few weights are kept longer."""
        watched, groups = self._optimizers.get(id(optimizer)), optimizer.param_groups
        if not watched or watched[0]() is not optimizer or watched[1] != id(groups):
            chosen = set(map(id, self._smallest(held_by(optimizer), _BYTES_KEPT)))
            reference = weakref.ref(optimizer, self._keeper(groups, chosen))
            self._optimizers[id(optimizer)] = reference, id(groups)
            self._kept.clear()
            self._stepped_at = own_stack()

    def _keeper(self, groups: list[dict[str, Any]], chosen: set[int]) -> Any:
        """A callback that keeps the chosen weights, unless the next sync would then compute them.

        Python would swallow what a signal handler of the job's raised in it. So it is one lazy
        chain of built-ins, in which no handler runs.
        """
        kept: list[Any] = self._kept
        checked: list[Any] = []
        no_modes = self._device.torch._C.DisableTorchFunction()
        weights, again = tee(chain.from_iterable(map(itemgetter("params"), groups)))
        # `chain` puts off reading `kept` until it has been filled.
        gradients = filter(partial(is_not, None), map(attrgetter("grad"), chain(kept)))
        pending = map(self._device.bindings._check_tensor_need_materialization, [checked])
        steps = chain(
            map(list.clear, [kept]),
            map(kept.extend, [compress(weights, map(chosen.__contains__, map(id, again)))]),
            starmap(no_modes.__enter__, [()]),
            map(checked.extend, [kept, gradients]),
            starmap(no_modes.__exit__, [(None, None, None)]),
            map(list.clear, compress([kept], map(any, pending))),
            map(list.clear, [checked]),
        )
        return partial(next, filter(None, steps))

    def close(self) -> None:
        """No callback may reach the runtime once it has shut down, or in a forked child."""
        self._optimizers.clear()

    def _smallest(self, tensors: list[Any], room: int) -> list[Any]:
        plain = [one for one in map(self._device.plain, tensors) if one is not None and one.is_xla]
        chosen = []
        for one in sorted(plain, key=lambda one: one.numel()):
            room -= one.numel() * one.element_size()
            if room >= 0 and one.is_floating_point():
                chosen.append(one)
        return chosen

    def _readable(self, tensors: list[Any]) -> list[Any]:
        """The smallest, but for those whose reading would run a graph."""
        smallest = self._smallest(tensors, _BYTES_READ)
        return [one for one in smallest if not self._device.pending([one])[0]]

    def at_end(self) -> None:
        alive = [reference() for reference, _ in self._optimizers.values()]
        weights = [weight for one in alive for weight in held_by(one)] + self._kept
        variables = stored_attributes(sys.modules["__main__"])
        if not self._optimizers:
            models = [one for one in variables.values() if issubclass(type(one), self._models.base)]
            weights = [one for _, one in self._models.tensors(models, "_parameters").values()]
        weights = self._readable([one for one in weights if one.requires_grad])
        copies = self._device.read(weights)
        bad = [one for one, copy in zip(weights, copies) if not (copy < math.inf).all()]
        named = self._models.weights() if bad else {}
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
            return any(one.isnan().any() for one in self._device.read(self._readable([value])))
        return False
