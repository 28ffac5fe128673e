"""Records a `use_spmd()` that comes after the device was used. The crash that follows is mute."""

from __future__ import annotations

import os

from ..files import write_json
from ..shield import shielded
from ..stacks import as_json, own_stack
from ..watcher import Process, Watcher


class LateSpmdWatcher(Watcher):
    name = "forewarning"

    def __init__(self, process: Process) -> None:
        super().__init__(process)
        bindings = process.torch_xla._XLAC
        # `use_spmd` calls this only when it is late.
        if force := getattr(bindings, "_xla_force_spmd_device", None):

            def _xla_force_spmd_device() -> None:
                shielded(self._save_now)()
                force()

            bindings._xla_force_spmd_device = _xla_force_spmd_device

    def _save_now(self) -> None:
        """The process may die before the probe's thread next asks for facts."""
        frames = as_json(own_stack())
        fact = {"format": f"xlalog-{self.name}", "family": "spmd-too-late", "frames": frames}
        write_json(os.path.join(self.process.folder, f"{self.name}.json"), fact)


WATCHER = LateSpmdWatcher
