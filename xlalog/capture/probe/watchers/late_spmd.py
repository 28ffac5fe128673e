"""Records a `use_spmd()` that comes after the device was used. The crash that follows is mute."""

from __future__ import annotations

import contextlib
import os
import traceback

from ..files import write_json
from ..watcher import Process, Watcher


class LateSpmdWatcher(Watcher):
    name = "forewarning"

    def __init__(self, process: Process) -> None:
        super().__init__(process)
        bindings = process.torch_xla._XLAC
        # `use_spmd` calls this only when it is late.
        if force := getattr(bindings, "_xla_force_spmd_device", None):

            def _xla_force_spmd_device() -> None:
                with contextlib.suppress(OSError):
                    self._save_now(traceback.extract_stack()[:-1])
                force()

            bindings._xla_force_spmd_device = _xla_force_spmd_device

    def _save_now(self, stack: list[traceback.FrameSummary]) -> None:
        """The process may die before the probe's thread next asks for facts."""
        frames = [{"function": f.name, "file": f.filename, "line": f.lineno} for f in stack[::-1]]
        fact = {"format": f"xlalog-{self.name}", "family": "spmd-too-late", "frames": frames}
        write_json(os.path.join(self.process.folder, f"{self.name}.json"), fact)


WATCHER = LateSpmdWatcher
