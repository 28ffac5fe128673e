"""Questions to torch_xla that neither start its runtime nor change its state.

Starting it would claim the TPU, and `xmp.spawn` refuses to run in a process where it has started.
The public helpers are avoided where they cache: `world_size()` keeps its first answer for good.
"""

from __future__ import annotations

import os
import platform
import sys
import threading
from collections.abc import Callable
from typing import Any

_COUNTERS = ["UncachedCompile", "CachedCompile", "MarkStep", "PersistentCacheHit"]
_METRICS = [
    "CompileTime",
    "ExecuteTime",
    "ExecuteReplicatedTime",
    "EagerOpCompileTime",
    "EagerOpExecuteTime",
    "TransferFromDeviceTime",
    "TransferFromServerTime",
]
_SIGNS_OF_LIFE = ["CompileTime", "EagerOpCompileTime", "ExecuteTime", "ExecuteReplicatedTime"]


class Runtime:
    """One process's torch_xla, through the bindings that `torch_xla.debug.metrics` wraps."""

    def __init__(self, bindings: Any) -> None:
        self._xlac = bindings
        self._cleared_misses = 0
        self._can_switch_locations = hasattr(bindings, "_get_ir_debug")

    def has_started(self) -> bool:
        if hasattr(self._xlac, "_xla_runtime_is_initialized"):
            return bool(self._xlac._xla_runtime_is_initialized())
        return self.activity() > 0 or self.samples("TransferToServerTime")[0] > 0  # 2.1

    def samples(self, metric: str) -> tuple[int, list[tuple[float, float]]]:
        """How many samples there have been, and the last 1,024 as (epoch seconds, nanoseconds)."""
        data = self._xlac._xla_metric_data(metric)
        return (data[0], list(data[2])) if data else (0, [])

    def counter(self, name: str) -> int:
        """Unlike a metric, a counter is cheap enough to read in every step."""
        return int(self._xlac._xla_counter_value(name) or 0)

    def cache_misses(self) -> int:
        """How many graphs have needed compiling, also before the job cleared the counters."""
        return self._cleared_misses + self.counter("UncachedCompile")

    def before_counters_clear(self) -> None:
        self._cleared_misses = self.cache_misses()

    def reruns(self) -> int:
        """How often a compiled graph was started again. Dynamo's graphs skip the counter."""
        return self.counter("CachedCompile") + self.samples("RunCachedGraphInputData")[0]

    def has_locations(self) -> bool:
        """Whether new nodes get a Python stack. Under `--light` a settled job's do not."""
        return not self.can_switch_locations() or bool(self._xlac._get_ir_debug())

    def can_switch_locations(self) -> bool:
        return self._can_switch_locations

    def switch_locations(self, on: bool) -> None:
        """Graph hashes stay the same either way."""
        self._xlac._set_ir_debug(on)

    def activity(self) -> int:
        """A number that grows with every compilation and execution."""
        found = map(self._xlac._xla_metric_data, _SIGNS_OF_LIFE)
        return sum(data[0] for data in found if data)

    def fallback_ops(self) -> set[str]:
        """Since the counters were last cleared. `_local_scalar_dense` is only `.item()`.

        A fallback is counted under the op's own name, and a lowered op under `xla::`.
        """
        return {
            name
            for name in self._xlac._xla_counter_names()
            if "::" in name
            and not name.startswith("xla::")
            and name != "aten::_local_scalar_dense"
            and self._xlac._xla_counter_value(name)
        }

    def is_eager(self) -> bool:
        return self.samples("EagerOpCompileTime")[0] > 0

    def short_report(self) -> str:
        return str(self._xlac._short_xla_metrics_report(_COUNTERS, _METRICS))

    def full_report(self) -> str:
        return str(self._xlac._xla_metrics_report()) if self.has_started() else ""

    def wait_for_device(self, seconds: float) -> None:
        """Let executions reach the metrics, but do not hang on a collective that never ends."""
        if self.has_started():
            waiter = threading.Thread(target=self._xlac._xla_wait_device_ops, args=([],))
            waiter.daemon = True
            waiter.start()
            waiter.join(seconds)

    def place_in_job(self, has_run: bool) -> dict[str, int | None]:
        """Rank, local rank and world size: the launcher's word, or else the runtime's."""
        rank, world_size = _number("RANK"), _number("WORLD_SIZE")
        if rank is None and has_run and self._xlac._xla_get_num_processes() > 1:
            devices = self._xlac._xla_get_runtime_devices()
            if len(devices) == 1:
                rank = int(devices[0].rpartition(":")[2])
            else:
                rank = self._xlac._xla_get_process_index()
            world_size = self._xlac._xla_get_num_processes()
        local_rank = _number("PJRT_LOCAL_PROCESS_RANK")
        return {
            "rank": rank,
            "local_rank": _number("LOCAL_RANK") if local_rank is None else local_rank,
            "world_size": world_size,
        }


def versions() -> dict[str, str]:
    """Of Python, torch, torch_xla and the packages that most often shape an XLA job."""
    from importlib import metadata

    found = {"python": platform.python_version()}
    for name in ("torch", "torch_xla"):
        found[name] = str(getattr(sys.modules.get(name), "__version__", "unknown"))
    for name in ("libtpu", "libtpu-nightly", "transformers", "accelerate", "lightning"):
        try:
            found[name] = metadata.version(name)
        except metadata.PackageNotFoundError:
            continue
    return found


def hidden_from_dynamo(function: Callable[..., Any]) -> Any:
    """Dynamo does not trace into the binding that this replaces, so it must not trace this."""
    dynamo = sys.modules.get("torch._dynamo")
    return dynamo.disable(function) if dynamo else function


def _number(variable: str) -> int | None:
    value = os.environ.get(variable, "")
    return int(value) if value.isdecimal() else None
