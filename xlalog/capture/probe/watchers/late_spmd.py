"""Records a `use_spmd()` that comes after the device was used. The crash that follows is mute."""

from __future__ import annotations

from ..shield import precede, shielded
from ..stacks import as_json, own_stack
from ..watcher import Process, Watcher


class LateSpmd(Watcher):
    name = "forewarning"

    def __init__(self, process: Process) -> None:
        super().__init__(process)
        self._found: dict[str, object] | None = None
        # `use_spmd` calls this only when it is late.
        if hasattr(process.torch_xla._XLAC, "_xla_force_spmd_device"):
            precede(process.torch_xla._XLAC, "_xla_force_spmd_device", shielded(self._note))

    def _note(self) -> None:
        self._found = {"family": "spmd-too-late", "frames": as_json(own_stack())}
        self.save()  # The process may die before the probe's thread next asks.

    def facts(self) -> dict[str, object] | None:
        return self._found


WATCHER = LateSpmd
