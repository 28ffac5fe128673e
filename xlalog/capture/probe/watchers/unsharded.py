"""Names the parameters of an SPMD job and says how each is split. A graph has only their shapes."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any, NamedTuple

from ..built import built_at
from ..heap import find_models
from ..runtime import is_on
from ..stacks import Call, as_json
from ..watcher import Process, Watcher

_LARGE_BYTES = 1 << 20
_AT_SYNCS = 2, 8, 32  # A job may sync while it loads its model, and mark it only then.
_MOST_WEIGHTS = 200
_TILES = re.compile(r"devices=\[([\d,]+)\]")


class _Parameter(NamedTuple):
    name: str
    dims: list[int]
    bytes: int
    splits: list[int]
    frames: tuple[Call, ...]


class Unsharded(Watcher):
    name = "unsharded"

    def __init__(self, process: Process) -> None:
        super().__init__(process)
        self._torch = sys.modules["torch"]
        self._looks_left = list(_AT_SYNCS)
        self._compilations = 0
        self._found: dict[str, object] | None = None

    def at_sync(self, count: int, caller: FrameType | None) -> None:
        if self._looks_left and count >= self._looks_left[0]:
            del self._looks_left[0]
            self._look()

    def at_exit(self) -> None:
        if not self._compilations:
            self._look()

    def _look(self) -> None:
        """A new mark makes a new graph, so nothing has changed unless one was compiled."""
        compilations = self.process.runtime.cache_misses()
        if compilations == self._compilations or not is_on("XLA_USE_SPMD"):
            return
        self._compilations = compilations
        found = sorted(self._parameters(), key=lambda one: -one.bytes)
        self._found = {
            "weights": [
                {"name": one.name, "dims": one.dims, "frames": as_json(one.frames)}
                for one in found
                if one.bytes >= _LARGE_BYTES and not one.splits
            ][:_MOST_WEIGHTS],
            "devices": len(self.process.torch_xla._XLAC._xla_get_all_runtime_devices()),
            "is_automatic": is_on("XLA_AUTO_SPMD"),
            "parameters": [
                {"name": one.name, "bytes": one.bytes, "splits": one.splits}
                for one in found[:_MOST_WEIGHTS]
            ],
            "parameter_bytes": sum(one.bytes for one in found),
            "sharded_bytes": sum(one.bytes for one in found if one.splits),
        }

    def _parameters(self) -> Iterator[_Parameter]:
        seen = set()
        for root in find_models():
            for prefix, module in self._torch.nn.Module.named_modules(root):
                for name, weight in module._parameters.items():
                    is_plain = type(weight) is self._torch.nn.Parameter
                    if is_plain and id(weight) not in seen and weight.device.type == "xla":
                        seen.add(id(weight))
                        yield self._described(f"{prefix}.{name}".lstrip("."), weight, module)

    def _described(self, name: str, weight: Any, module: Any) -> _Parameter:
        tiles = _TILES.search(self.process.torch_xla._XLAC._get_xla_sharding_spec(weight))
        splits = [int(pieces) for pieces in tiles[1].split(",")][: weight.dim()] if tiles else []
        return _Parameter(
            name.replace("_orig_module.", ""),  # FSDPv2's name for the module that it wraps.
            list(weight.shape),
            weight.numel() * weight.element_size(),
            splits if max(splits, default=1) > 1 else [],
            built_at(module),
        )

    def facts(self) -> dict[str, object] | None:
        found, self._found = self._found, None
        return found


WATCHER = Unsharded
