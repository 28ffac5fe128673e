"""Gets values off the device without adding to the job's counts of graphs and reads."""

from __future__ import annotations

import contextlib
import dis
import os
import re
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ...shield import precede
from ...watcher import Process

_READS = ("TransferFromDeviceTime", "TransferFromServerTime")
_REPORTED_READS = re.compile(
    rf"Metric: ({'|'.join(_READS)})\n  TotalSamples: \d+\n  Accumulator: .*\n((?:  .*\n)*)"
)
_NO_VALUE = re.compile(r"Data Handle: (?:None|Deleted)|NumShards: 0\n")
_SAMPLES_KEPT = 1024


class Device:
    """Call its methods with the job's torch modes switched off."""

    def __init__(self, process: Process) -> None:
        self.torch = sys.modules["torch"]
        self.bindings = process.torch_xla._XLAC
        self._process = process
        self._own_reads = _OwnReads(self.bindings) if process.settings.results else None

    def plain(self, tensor: Any) -> Any:
        """The ordinary, dense tensor that this is or wraps, or None."""
        torch = self.torch
        tensor = getattr(tensor, "global_tensor", tensor)
        if not isinstance(tensor, torch.Tensor) or torch.nn.parameter.is_lazy(tensor):
            return None
        is_wrapper = torch._C._dispatch_keys(tensor).has(torch._C.DispatchKey.Python)
        is_dense = tensor.layout == torch.strided and not tensor.is_quantized
        is_here = tensor.device.type in ("xla", "cpu")
        return tensor if is_here and is_dense and not is_wrapper and not tensor.is_nested else None

    def pending(self, tensors: Sequence[Any]) -> list[bool]:
        """For each, whether reading it would run a graph."""
        return list(self.bindings._check_tensor_need_materialization(list(tensors)))

    def replica(self) -> int | None:
        """Which device's thread this is. On a TPU v2 or v3, each process runs the job in two."""
        if (
            threading.current_thread() is threading.main_thread()
            or not self._process.runtime.has_started()
        ):
            return None
        return int(self.bindings._xla_get_default_device().rpartition(":")[2])

    def read(self, tensors: Sequence[Any]) -> list[Any]:
        """CPU copies, of tensors that are not pending."""
        describe = self.bindings._get_xla_tensor_debug_info
        states = [describe(one) if one.is_xla else "IR: None XLAData: None" for one in tensors]
        if placed := [one for one, state in zip(tensors, states) if "XLAData: None" not in state]:
            self.bindings._xla_sync_multi(placed[:1], [], wait=False)  # It waits, and runs nothing.
        # Reading what a failed graph should have made would kill the process.
        if any(_NO_VALUE.search(describe(one)) for one in placed):
            raise RuntimeError("a tensor was never computed")
        # To read an upload or a copy that no sync has seen would change the job's next graph.
        tensors = [
            self._same_data(one) if "XLAData: None" in state and "IR: None" not in state else one
            for one, state in zip(tensors, states)
        ]
        # The runtime would gather a sharded tensor with a graph.
        sharded = {at: self._shards(one) for at, one in enumerate(tensors) if self._split(one)}
        whole = [one for at, one in enumerate(tensors) if at not in sharded]
        copies = iter(self._transfer(self.bindings._xla_get_cpu_tensors, whole))
        found = (sharded[at] if at in sharded else next(copies) for at in range(len(tensors)))
        return [one.detach() for one in found]

    def _transfer(self, binding: Callable[[list[Any]], Any], tensors: list[Any]) -> Any:
        if not any(one.is_xla for one in tensors):
            return tensors
        with self._own_reads.counted() if self._own_reads else contextlib.nullcontext():
            return binding(tensors)

    def _same_data(self, tensor: Any) -> Any:
        return self.bindings._get_tensors_xla_device_data_node([tensor])[1][0]

    def _split(self, tensor: Any) -> bool:
        return bool(tensor.is_xla and "devices=" in self.bindings._get_xla_sharding_spec(tensor))

    def _shards(self, tensor: Any) -> Any:
        """With zeros where another host has the shard."""
        whole = self.torch.zeros(tensor.shape, dtype=tensor.dtype, device="cpu")
        shards = self._transfer(self.bindings._get_local_shards, [tensor])[0]
        places = self.bindings._get_local_shard_replica_and_indices([tensor])[0]
        for (shard, _), (_, slices) in zip(shards, places):
            part = whole[slices if slices is Ellipsis else tuple(slices)]
            part.copy_(shard[tuple(map(slice, part.shape))])
        return whole

    def compute(self, tensors: Sequence[Any]) -> None:
        """Run what is pending, once the closing metrics are written, and take it out of the logs.

        Not after a graph has failed, as it would again, nor where a collective lacks its peers.
        """
        waiting = [one for one, is_pending in zip(tensors, self.pending(tensors)) if is_pending]
        if not waiting or _may_have_failed() or self.bindings._xla_get_num_processes() > 1:
            return
        if self.bindings._xla_get_replication_devices_count() > 1:
            return
        with _files_restored(self._process.folder):
            self.bindings._xla_sync_multi(waiting, [], wait=True)


def _may_have_failed() -> bool:
    """An error that came from C++ may be the device's. A `raise`, as on seeing NaN, is not."""
    last: Any = getattr(sys, "last_traceback", None)
    while last and last.tb_next:
        last = last.tb_next
    return bool(last) and dis.opname[last.tb_frame.f_code.co_code[last.tb_lasti]] != "RAISE_VARARGS"


@contextlib.contextmanager
def _files_restored(folder: str) -> Iterator[None]:
    """The runtime only appends to its logs, and opens them each time."""

    def sizes() -> dict[str, int]:
        paths = (os.path.join(at, name) for at, _, names in os.walk(folder) for name in names)
        return {path: os.path.getsize(path) for path in paths if not path.endswith(".json")}

    before = sizes()
    try:
        yield
    finally:
        for path, size in sizes().items():
            if path not in before:
                os.remove(path)
            elif size > before[path]:
                os.truncate(path, before[path])


class _OwnReads:
    """Takes our transfers out of the runtime's metrics, for the probe and for the job alike."""

    def __init__(self, bindings: Any) -> None:
        self._metric = bindings._xla_metric_data
        self._forget()
        precede(bindings, "_clear_xla_metrics", self._forget)
        bindings._xla_metric_data = self._jobs_metric
        for name in ("_xla_metrics_report", "_short_xla_metrics_report"):
            setattr(bindings, name, self._jobs_report(getattr(bindings, name)))

    def _forget(self) -> None:
        self._count, self._nanoseconds = 0, 0.0
        self._samples: dict[tuple[float, float], None] = {}
        self._during: dict[str, Any] = {}

    @contextlib.contextmanager
    def counted(self) -> Iterator[None]:
        """Around one transfer. Meanwhile the metric is shown as it was, to other threads."""
        before = {name: self._metric(name) for name in _READS}
        self._during = {name: self._jobs_metric(name) for name in _READS}
        try:
            yield
        finally:
            for name, earlier in before.items():
                if (now := self._metric(name)) and now[0] > (earlier[0] if earlier else 0):
                    self._count += 1
                    self._nanoseconds += now[2][-1][1]
                    self._samples[now[2][-1]] = None
            if len(self._samples) > _SAMPLES_KEPT:
                del self._samples[next(iter(self._samples))]
            self._during = {}

    def _jobs_metric(self, name: str) -> Any:
        data = self._metric(name)
        if name in _READS and data:
            theirs = tuple(sample for sample in data[2] if sample not in self._samples)
            data = (data[0] - self._count, data[1] - self._nanoseconds, theirs)
            return self._during.get(name, data if data[0] > 0 else None)
        return data

    def _jobs_report(self, report: Callable[..., str]) -> Callable[..., str]:
        def rewritten(found: re.Match[str]) -> str:
            data = self._jobs_metric(found[1])
            if not data:
                return ""
            totals = f"  TotalSamples: {data[0]}\n  Accumulator: {max(data[1], 0) / 1e3:.3f}us\n"
            return f"Metric: {found[1]}\n{totals}{found[2]}"

        return lambda *names: _REPORTED_READS.sub(rewritten, report(*names))
