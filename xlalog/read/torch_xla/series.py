"""The running totals of a rank's metrics reports, thinned to as many points as a chart can show."""

from __future__ import annotations

from xlalog.read.records import MetricsReport
from xlalog.read.torch_xla.totals import DEVICE_READS, samples

_POINTS = 512


class ThinnedSeries:
    """Keeps every n-th report and the newest. n doubles whenever there are too many points."""

    def __init__(self, points: list[tuple[int, dict[str, float]]]) -> None:
        self._points = points
        self._reports = 0
        self._stride = 1

    def drops_next(self) -> bool:
        """Whether the next report's point will go again when one more follows it."""
        return self._reports % self._stride != 0

    def add(self, step: int | None, report: MetricsReport | None) -> None:
        """`report` may be left out if its point is sure to be dropped."""
        points = self._points
        if points and (self._reports - 1) % self._stride:
            points.pop()
        least = points[-1][0] + 1 if points else 0
        place = max(least, self._reports if step is None else step)
        points.append((place, _values(report) if report else {}))
        self._reports += 1
        if len(points) > _POINTS:
            points[:] = points[::2]
            self._stride *= 2


def _values(report: MetricsReport) -> dict[str, float]:
    compiles = report.metrics.get("CompileTime")
    return {
        "compilations": report.compilations,
        "compile_seconds": (compiles and compiles.total) or 0.0,
        "executions": report.executions,
        "device_reads": samples(report.metrics, DEVICE_READS),
    }
