"""How much the runtime has compiled, read and run on the CPU. Its counters are only ever read."""

from __future__ import annotations

from collections import Counter
from typing import Any, NamedTuple

from xlalog.capture.probe.runtime import Runtime
from xlalog.model.run import SCALAR_READ

# Compilations are taken from their timers, because Dynamo's bridge rewrites `UncachedCompile`.
_METRICS = (
    "CompileTime",
    "EagerOpCompileTime",
    "RunCachedGraphInputData",
    "TransferFromDeviceTime",
)
_COUNTERS = ("CachedCompile", "xla::_to_cpu", SCALAR_READ)
_NEW_TENSORS = "CreateXlaTensor"


class CounterRise(NamedTuple):
    """`scalar_reads` are those of `reads` that fetch one number. `fallbacks` is calls by op."""

    compilations: int
    executions: int
    reads: int
    scalar_reads: int
    fallbacks: Counter[str]


class Meter:
    def __init__(self, bindings: Any) -> None:
        self._runtime = Runtime(bindings)
        self._last = self._values()
        self._tensors = self._runtime.counter(_NEW_TENSORS)
        self._traced = 0

    def traced(self) -> int:
        """How many tensors ops have made so far, as a measure of the work that was recorded."""
        last, self._tensors = self._tensors, self._runtime.counter(_NEW_TENSORS)
        self._traced += max(0, self._tensors - last)
        return self._traced

    def skip(self) -> None:
        """Count from the present values, which is needed once the job has cleared them."""
        self._last = self._values()

    def take(self) -> CounterRise | None:
        """What has happened since the last call, if anything has."""
        last, self._last = self._last, self._values()
        if last == self._last:
            return None
        # A value that fell was cleared in between.
        new = Counter(
            {
                name: value - last[name] if value >= last[name] else value
                for name, value in self._last.items()
            }
        )
        lazy, eager, dynamo_runs, transfers = (new.pop(name, 0) for name in _METRICS)
        cached, for_fallbacks, scalar_reads = (new.pop(name, 0) for name in _COUNTERS)
        # A fallback's own transfers are no reads, but `.item()` is implemented as a fallback.
        reads = max(0, transfers - for_fallbacks) + scalar_reads
        return CounterRise(
            lazy + eager, lazy + eager + cached + dynamo_runs, reads, scalar_reads, +new
        )

    def _values(self) -> Counter[str]:
        names = (*_COUNTERS, *self._runtime.fallback_ops())
        values = Counter({name: self._runtime.counter(name) for name in names})
        for name in _METRICS:
            values[name] = self._runtime.sample_count(name)
        return values
