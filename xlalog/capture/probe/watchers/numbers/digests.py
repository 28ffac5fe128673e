"""Records what the job computes, for `compare` and `fix`."""

from __future__ import annotations

from typing import Any

from ...shield import precede_method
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
        self._models, self._plots_gradients = models, process.settings.numbers
        self.first = Replica(device, models, self._plots_gradients)
        self._replicas = {0: self.first}
        taps.before_step(self._before_step)
        taps.after_step(lambda optimizer, *_: self._replica().after_step(optimizer))
        taps.before_backward(self._before_backward)
        if not process.settings.numbers:  # Otherwise the checks see every op, and tell of these.
            taps.after_reads(self.first.note_read)
            precede_method(device.torch.autocast, "__enter__", taps.guarded(self._note_autocast))

    def _note_autocast(self, autocast: Any) -> None:
        if autocast._enabled:
            self.first.note_dtype(autocast.fast_dtype)

    def _replica(self) -> Replica:
        index = self._device.replica()
        if (replica := self._replicas.get(index or 0)) is None:
            replica = Replica(self._device, self._models, self._plots_gradients)
            self._replicas[index or 0] = replica
        replica.index = replica.index if index is None else index
        return replica

    def _before_backward(self, loss: Any) -> None:
        if self._replica() is self.first:
            self._chance.tick()
        self._replica().before_backward(loss)

    def _before_step(self, optimizer: Any, *_: Any) -> None:
        if self._replica() is self.first:
            self._chance.tick()
        self._replica().before_step(optimizer)

    def at_sync(self) -> None:
        if self._replica() is self.first:
            self._chance.at_sync()
        self._replica().at_sync()

    def drop_pending(self) -> None:
        self._replica().drop_pending()

    def at_end(self) -> None:
        self.first.at_end()

    def facts(self) -> dict[str, object]:
        return {**self.first.facts(), **self._chance.facts()}
