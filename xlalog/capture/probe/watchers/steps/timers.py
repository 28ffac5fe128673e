"""When the runtime compiled, uploaded, read and executed, from its own timers."""

from __future__ import annotations

import bisect
import math
import operator
from collections.abc import Sequence

from ...runtime import Runtime


class _Metrics:
    """Hands out each sample of some metrics once, as its moment and its value."""

    def __init__(self, runtime: Runtime, *metrics: str) -> None:
        self._runtime = runtime
        self._taken = dict.fromkeys(metrics, (0, 0.0))

    def new_samples(self) -> list[tuple[float, float]]:
        new: list[tuple[float, float]] = []
        for metric, (taken, newest) in self._taken.items():
            total, samples = self._runtime.samples(metric)
            if samples and samples[-1][0] != newest:
                # The job may have cleared the metrics, which starts the count again.
                count = total - taken if samples[0][0] <= newest and total > taken else total
                new += samples[-count:]
                self._taken[metric] = total, samples[-1][0]
        return sorted(new)


class Timer:
    """The recent stretches of time in which the runtime did one kind of work.

    Stretches do not overlap: work that was queued behind other work starts when that ends.
    """

    def __init__(self, runtime: Runtime, *metrics: str) -> None:
        self._metrics = _Metrics(runtime, *metrics)
        self.starts: list[float] = []
        self.ends: list[float] = []
        self.requested: list[float] = []

    def update(self, keep_from: float) -> None:
        """Take the runtime's new samples, and forget those that ended before `keep_from`."""
        old = bisect.bisect_left(self.ends, keep_from)
        last_end = self.ends[-1] if self.ends else 0.0
        del self.starts[:old], self.ends[:old], self.requested[:old]
        for end, nanoseconds in self._metrics.new_samples():
            start = end - nanoseconds / 1e9
            self.requested.append(start)
            self.starts.append(max(start, last_end))
            last_end = max(end, last_end)
            self.ends.append(last_end)

    def seconds_in(self, start: float, end: float) -> float:
        """How much of this time was spent on the work."""
        first, last = bisect.bisect_right(self.ends, start), bisect.bisect_left(self.starts, end)
        if first >= last:
            return 0.0
        inside = sum(map(operator.sub, self.ends[first:last], self.starts[first:last]))
        before, after = start - self.starts[first], self.ends[last - 1] - end
        return float(inside - max(0, before) - max(0, after))

    def covers(self, moment: float) -> bool:
        at = bisect.bisect_left(self.ends, moment)
        return at < len(self.ends) and self.starts[at] <= moment

    def running_at(self, moment: float) -> tuple[float, bool] | None:
        """When the work of this moment was requested, and whether more was queued behind it."""
        at = bisect.bisect_left(self.ends, moment)
        if not self.covers(moment):
            return None
        return self.requested[at], any(
            one < self.ends[at] for one in self.requested[at + 1 : at + 2]
        )

    def next_start(self, moment: float) -> float:
        at = bisect.bisect_right(self.starts, moment)
        return self.starts[at] if at < len(self.starts) else math.inf

    def ends_in(self, start: float, end: float) -> Sequence[float]:
        return self.ends[
            bisect.bisect_right(self.ends, start) : bisect.bisect_right(self.ends, end)
        ]


class Timers:
    """One process's timers. They do not say which thread did the work."""

    def __init__(self, runtime: Runtime) -> None:
        self.compile = Timer(runtime, "CompileTime", "EagerOpCompileTime")
        self.upload = Timer(runtime, "TensorToData")
        self.read = Timer(runtime, "TransferFromDeviceTime", "TransferFromServerTime")
        self.execute = Timer(runtime, "ExecuteTime", "ExecuteReplicatedTime", "EagerOpExecuteTime")
        self._outbound = _Metrics(runtime, "OutboundData")
        self._sent: list[tuple[float, float]] = []

    def update(self, keep_from: float) -> None:
        for timer in (self.compile, self.upload, self.read, self.execute):
            timer.update(keep_from)
        del self._sent[: bisect.bisect(self._sent, (keep_from,))]
        self._sent += self._outbound.new_samples()

    def bytes_uploaded_in(self, start: float, end: float) -> float:
        first, last = bisect.bisect(self._sent, (start,)), bisect.bisect(self._sent, (end,))
        return sum(size for _, size in self._sent[first:last])
