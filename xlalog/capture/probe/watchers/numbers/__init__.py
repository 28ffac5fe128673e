"""Records whether the job computes the right thing, and on request what it computes."""

from __future__ import annotations

import contextlib
from types import FrameType

from ...shield import precede
from ...watcher import Process, Watcher
from .checks import Checks
from .device import Device
from .digests import Digests
from .ending import LastValues
from .models import Models
from .taps import Taps
from .wiring import Wiring

_PATIENCE = 2.0


class NumbersWatcher(Watcher):
    name = "numbers"

    def __init__(self, process: Process) -> None:
        super().__init__(process)
        settings = process.settings
        self.needs_every_sync = settings.results
        self._taps = taps = Taps()
        self._device = Device(process)
        parts = self._device, self._taps, Models()
        self._wiring, self._ending = Wiring(*parts), LastValues(*parts)
        self._digests = self._checks = None
        if settings.results:
            self._digests = Digests(*parts, process)
            self._checks = Checks(*parts, self._digests.first) if settings.numbers else None
            precede(self._device.bindings, "_clear_pending_irs", taps.guarded(self._drop_pending))
        self._extras = [part for part in (self._checks, self._digests) if part]
        self._at_sync = self._taps.guarded(self._note_sync)
        self._saved: dict[str, object] = {}

    def at_sync(self, count: int, caller: FrameType | None) -> None:
        self._at_sync(count)

    def _note_sync(self, count: int) -> None:
        self._wiring.at_sync(count)
        for part in self._extras:
            part.at_sync()

    def after_cell(self) -> None:
        """A notebook's capture is read while it goes on."""
        if self._checks:
            self._taps.guarded(self._checks.catch_up)()

    def in_forked_child(self) -> None:
        self._close()
        if self._checks:
            self._checks.leave()

    def after_counts(self) -> None:
        if self.process.runtime.has_started():
            self._taps.guarded(self._read_last)()
        self._close()

    def _close(self) -> None:
        self._taps.is_open = False
        self._ending.close()

    def _read_last(self) -> None:
        """The device may still wait for a collective whose peers are gone, and so would a read."""
        if self.process.runtime.wait_for_device(_PATIENCE):
            for at_end in [*(part.at_end for part in self._extras), self._ending.at_end]:
                with contextlib.suppress(RuntimeError):  # The job's crash, once more.
                    at_end()

    def _drop_pending(self, *_: object) -> None:
        """torch.compile traces with real tensors, and then discards all that is pending."""
        for part in self._extras:
            part.drop_pending()

    def _findings(self) -> dict[str, object]:
        found: dict[str, object] = {
            "untied": self._wiring.untied,
            "stale": self._wiring.stale,
            "at_end": self._ending.found,
            "failed": self._taps.has_failed,
        }
        if checks := self._checks:
            found["checked"] = "some" if checks.is_partial else "all"
            found.update(onset=checks.onset, out_of_range=checks.out_of_range)
        return found

    def facts(self) -> dict[str, object] | None:
        found, digests = self._findings(), self._digests
        if found == self._saved and (digests is None or digests.first.is_saved):
            return None
        self._saved = found
        return {**found, "digests": digests and digests.facts()}


WATCHER = NumbersWatcher
