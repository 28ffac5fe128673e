"""Questions to torch_xla that neither start its runtime nor change its state.

Starting it would claim the TPU, and `xmp.spawn` refuses to run in a process where it has started.
The public helpers are avoided where they cache: `world_size()` keeps its first answer for good.
"""

from __future__ import annotations

import _thread
import contextlib
import os
import platform
import sys
import threading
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
        self._cleared_misses = self._cleared_hits = 0
        self._can_switch_locations = hasattr(bindings, "_get_ir_debug")

    def has_started(self) -> bool:
        if hasattr(self._xlac, "_xla_runtime_is_initialized"):
            return bool(self._xlac._xla_runtime_is_initialized())
        return self.activity() > 0 or self.sample_count("TransferToServerTime") > 0  # 2.1

    def samples(self, metric: str) -> tuple[int, list[tuple[float, float]]]:
        """How many samples there have been, and the last 1,024 as (epoch seconds, nanoseconds)."""
        data = self._xlac._xla_metric_data(metric)
        return (data[0], list(data[2])) if data else (0, [])

    def sample_count(self, metric: str) -> int:
        return int((self._xlac._xla_metric_data(metric) or [0])[0])

    def counter(self, name: str) -> int:
        """Unlike a metric, a counter is cheap enough to read in every step."""
        return int(self._xlac._xla_counter_value(name) or 0)

    def cache_misses(self) -> int:
        """How many graphs have needed compiling, also before the job cleared the counters."""
        return self._cleared_misses + self.counter("UncachedCompile")

    def before_counters_clear(self) -> None:
        self._cleared_misses = self.cache_misses()
        self._cleared_hits += self.counter("CachedCompile")

    def graphs_started(self) -> int:
        """Also before the job cleared the counters, but without Dynamo's."""
        return self.cache_misses() + self._cleared_hits + self.counter("CachedCompile")

    def reruns(self) -> int:
        """How often a compiled graph was started again. Dynamo's graphs skip the counter."""
        return self.counter("CachedCompile") + self.sample_count("RunCachedGraphInputData")

    def has_locations(self) -> bool:
        """Whether new nodes get a Python stack. Under `--light` a settled job's do not."""
        return not self._can_switch_locations or bool(self._xlac._get_ir_debug())

    def switch_locations(self, on: bool) -> None:
        """Graph hashes stay the same either way."""
        if self._can_switch_locations:
            self._xlac._set_ir_debug(on)

    def activity(self) -> int:
        """A number that grows with every compilation and execution."""
        return sum(map(self.sample_count, _SIGNS_OF_LIFE))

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
        return self.sample_count("EagerOpCompileTime") > 0

    def short_report(self) -> str:
        return str(self._xlac._short_xla_metrics_report(_COUNTERS, _METRICS))

    def full_report(self) -> str:
        return str(self._xlac._xla_metrics_report()) if self.has_started() else ""

    def wait_for_device(self, patience: float | None = None) -> bool:
        """Until its queue is empty, with other threads free to run. False if that did not come.

        With `patience`, give up after so many seconds in which no execution ends, as when a
        collective has lost its peers, and raise no error of the device's.
        """
        if not self.has_started():
            return True
        if patience is None:
            self._xlac._xla_wait_device_ops([])
            return True
        done, is_empty = threading.Event(), threading.Event()

        def wait() -> None:
            with contextlib.suppress(Exception):
                self._xlac._xla_wait_device_ops([])
                is_empty.set()
            done.set()

        _thread.start_new_thread(wait, ())
        finished = self.activity()
        while not done.wait(patience) and self.activity() > finished:
            finished = self.activity()
        return is_empty.is_set()

    def place_in_job(self, has_run: bool) -> dict[str, int | None]:
        """Rank, local rank and world size: the runtime's word, or else the launcher's.

        A TPU numbers its chips itself, and the job's rank is that global ordinal, whatever
        torchrun's RANK says. A process with two replicas goes by the first.
        """
        rank, world_size = _number("RANK"), _number("WORLD_SIZE")
        if has_run and (processes := self._xlac._xla_get_num_processes()) > 1:
            if is_on("XLA_USE_SPMD"):
                rank, world_size = self._xlac._xla_get_process_index(), processes
            else:
                devices = self._xlac._xla_get_runtime_devices()
                rank = min(int(device.rpartition(":")[2]) for device in devices)
                world_size = processes * len(devices)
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


def is_on(variable: str) -> bool:
    """As torch_xla reads one of its switches."""
    return os.environ.get(variable, "0").lower() not in ("", "0", "false")


def _number(variable: str) -> int | None:
    value = os.environ.get(variable, "")
    return int(value) if value.isdecimal() else None
