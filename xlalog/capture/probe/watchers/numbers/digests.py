"""Records what the job computes, for `compare` and `fix`."""

from __future__ import annotations

import functools
from typing import Any

from ...watcher import Process
from .chance import Chance
from .device import Device
from .models import Models
from .replica import Replica
from .taps import Taps


class Digests:
    """Every replica holds the same tensors, or their graphs would differ. The first is recorded."""

    def __init__(self, device: Device, taps: Taps, models: Models, process: Process) -> None:
        self._device, self._chance = device, Chance(process, taps)
        self._new = functools.partial(Replica, device, models, process.settings.numbers)
        self._first = self._new()
        self._replicas = {0: self._first}
        torch = device.torch
        taps.around_steps(self._before_step, lambda one: self._replica().after_step(one))
        taps.before_backward(self._before_backward)
        taps.before_method(torch.autocast, "__enter__", self._first.note_autocast)
        for name in ("item", "tolist", "__float__", "__int__"):
            taps.after_method(torch.Tensor, name, self._first.note_read)
        taps.around_method(torch.Tensor, "cpu", self._first.note_read)

    def _replica(self) -> Replica:
        index = self._device.replica()
        if (replica := self._replicas.get(index or 0)) is None:
            replica = self._replicas[index or 0] = self._new()
        replica.index = replica.index if index is None else index
        return replica

    def _before_backward(self, loss: Any) -> None:
        if self._replica() is self._first:
            self._chance.tick()
        self._replica().before_backward(loss)

    def _before_step(self, optimizer: Any) -> None:
        if self._replica() is self._first:
            self._chance.tick()
        self._replica().before_step(optimizer)

    def at_sync(self) -> None:
        if self._replica() is self._first:
            self._chance.at_sync()
        self._replica().at_sync()

    def drop_pending(self) -> None:
        self._replica().drop_pending()

    def at_end(self) -> None:
        self._first.at_end()

    @property
    def is_saved(self) -> bool:
        return self._first.is_saved

    def facts(self) -> dict[str, object]:
        return {**self._first.facts(), **self._chance.facts()}
