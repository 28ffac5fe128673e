"""Names the large parameters that an SPMD job has left unsharded. A graph has only their shapes."""

from __future__ import annotations

import os
import sys
import traceback
import weakref
from collections.abc import Iterator
from types import FrameType
from typing import Any

from ..heap import weak_references_to
from ..watcher import Process, Watcher

_LARGE_ELEMENTS = 256 * 1024
_AT_SYNC = 2  # By now the model is built and marked, even if the job synced while loading it.
_MOST_WEIGHTS = 200
_MOST_FRAMES = 60


class Unsharded(Watcher):
    name = "unsharded"

    def __init__(self, process: Process) -> None:
        super().__init__(process)
        self._torch = sys.modules["torch"]
        self._made_at: dict[int, tuple[Any, list[tuple[str, str, int]]]] = {}
        self._found: list[dict[str, object]] | None = None
        modules = self._torch.nn.modules.module
        self._hook = modules.register_module_parameter_registration_hook(self._note_where_made)

    def _note_where_made(self, module: Any, name: str, parameter: Any) -> None:
        """This runs inside the job's own code, so it does nothing that could raise."""
        if type(parameter) is self._torch.nn.Parameter and parameter.numel() >= _LARGE_ELEMENTS:
            frames = traceback.walk_stack(sys._getframe(1))
            stack = [(f.f_code.co_name, f.f_code.co_filename, line) for f, line in frames]
            if id(module) not in self._made_at or self._made_at[id(module)][0]() is not module:
                self._made_at[id(module)] = weakref.ref(module), stack[:_MOST_FRAMES]

    def at_sync(self, count: int, caller: FrameType | None) -> None:
        if count == _AT_SYNC:
            self._hook.remove()
            if os.environ.get("XLA_USE_SPMD", "").lower() in ("1", "true"):
                self._found = list(self._unsharded())[:_MOST_WEIGHTS]
            self._made_at.clear()

    def _unsharded(self) -> Iterator[dict[str, object]]:
        sharding_of = self.process.torch_xla._XLAC._get_xla_sharding_spec
        references = weak_references_to(_with_subclasses(self._torch.nn.Module))
        found = (reference() for reference in references)
        modules = [one for one in found if one is not None and "_modules" in vars(one)]
        children = {id(child) for module in modules for child in module._modules.values()}
        seen = set()
        for root in (module for module in modules if id(module) not in children):
            for prefix, module in self._torch.nn.Module.named_modules(root):
                for name, weight in module._parameters.items():
                    if type(weight) is not self._torch.nn.Parameter or id(weight) in seen:
                        continue
                    seen.add(id(weight))
                    is_large = weight.device.type == "xla" and weight.numel() >= _LARGE_ELEMENTS
                    if is_large and "devices=" not in sharding_of(weight):
                        yield {
                            "name": f"{prefix}.{name}" if prefix else name,
                            "dims": list(weight.shape),
                            "frames": self._frames(module),
                        }

    def _frames(self, module: Any) -> list[dict[str, object]]:
        """None for a module that was copied, as TransformerEncoder copies its layer."""
        reference, stack = self._made_at.get(id(module), (lambda: None, []))
        frames = stack if reference() is module else []
        return [{"function": name, "file": file, "line": line} for name, file, line in frames]

    def facts(self) -> dict[str, object] | None:
        found, self._found = self._found, None
        return {"weights": found} if found else None


def _with_subclasses(base: type) -> Iterator[type]:
    yield base
    subclasses: list[type] = type.__subclasses__(base)
    for subclass in subclasses:
        yield from _with_subclasses(subclass)


WATCHER = Unsharded
