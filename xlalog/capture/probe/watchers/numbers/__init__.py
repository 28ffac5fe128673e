"""Records whether the job computes the right thing, and what it computes."""

from __future__ import annotations

from types import FrameType

from ...watcher import Process, Watcher
from .chance import Chance
from .device import Device
from .digests import Digests
from .models import Models
from .taps import Taps


class Numbers(Watcher):
    name = "numbers"

    def __init__(self, process: Process) -> None:
        super().__init__(process)
        self._taps = taps = Taps()
        self._digests: Digests | None = None
        device, models = Device(process), Models()
        if process.settings.results:
            self.needs_every_sync = True
            self._digests = Digests(device, taps, models, Chance(process, taps))
            self._digests.plots_gradients = process.settings.numbers

    def at_sync(self, count: int, caller: FrameType | None) -> None:
        if self._digests:
            self._digests.at_sync()

    def in_forked_child(self) -> None:
        self._taps.is_open = False

    def after_counts(self) -> None:
        if self._digests:
            self._taps.guarded(self._digests.at_end)()
        self._taps.is_open = False

    def facts(self) -> dict[str, object] | None:
        if self._digests is None or self._digests.is_saved:
            return None
        return {"digests": self._digests.facts(), "failed": self._taps.has_failed}


WATCHER = Numbers
