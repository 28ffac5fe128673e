"""Metrics reports, full or short, alone or in a series. They are cumulative: the last one wins."""

from __future__ import annotations

import bisect
import math

from xlalog.model.metrics import Metric
from xlalog.model.patterns import regex
from xlalog.read.records import FileSummary, MetricsReport, Stream
from xlalog.read.text.reader import Reader
from xlalog.read.torch_xla.intact_metrics import IntactReport, intact_report
from xlalog.read.torch_xla.totals import DEVICE_READS, RUNNING, is_fallback, samples
from xlalog.read.torch_xla.units import parse_value

_HEADING = regex(r"(Metric|Counter): +([A-Za-z_][\w:.\-]{0,200})(?:$| +(?:<[-=]|#|\(|←))")
_STEP = regex(r"\[MetricsData; step=([0-9]{1,12})\]")
_FIELD = regex(r"(TotalSamples|Accumulator|Counter|Value|Percentiles|ValueRate|Rate|Mean|StdDev):")
_INTEGER = regex(r" *(-?[0-9]{1,18})(?![0-9.])")
_ROUNDING = 0.001
_POINTS = 512
"""As many as a chart can show."""


class _Item:
    def __init__(self, is_counter: bool, name: str, line: int) -> None:
        self.is_counter = is_counter
        self.name = name
        self.line = line
        self.count: int | None = None
        self.total: tuple[float | None, str] = (None, "")
        self.peak: float | None = None
        self.rates: dict[str, float | None] = {}
        self.text = f"{'Counter' if is_counter else 'Metric'}: {name}"

    def metric(self) -> Metric:
        rates = map(self.rates.get, ("Rate", "ValueRate"))
        return Metric(self.count or 0, *self.total, self.peak, *rates)


class _ThinnedSeries:
    """Running totals of every n-th report and the newest. n doubles when there are too many."""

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


def _can_follow(earlier: Metric, later: Metric) -> bool:
    """Whether one process can have printed both. A total changes only with a sample, and grows."""
    if earlier.total is None or later.total is None or later.samples < earlier.samples:
        return later.samples >= earlier.samples
    if later.samples == earlier.samples:
        return math.isclose(later.total, earlier.total, rel_tol=_ROUNDING)
    return later.total >= earlier.total * (1 - _ROUNDING)


class MetricsReader(Reader):
    """Reports have no end mark. One ends at a heading, or when a name comes round again.

    An intact report waits unread. If another like it follows, only its running totals are read.
    """

    ANCHORS = (
        *("[MetricsData", "Metric:", "Counter:", "TotalSamples:", "Accumulator:", "Value:"),
        *("Percentiles:", "Rate:", "Mean:", "StdDev:"),
    )

    def __init__(self, summary: FileSummary, stream: Stream) -> None:
        super().__init__(summary, stream)
        self._items: list[_Item] = []
        self._positions: dict[tuple[bool, str], int] = {}
        self._gaps: list[int] = []
        self._last_line = 0
        self._step: int | None = None
        self._series = _ThinnedSeries(stream.series)
        self._waiting: IntactReport | None = None
        self._had_step = False

    def whole(self, buffer: bytes, start: int, end: int, number: int) -> bool:
        report = intact_report(buffer[start:end], number)
        if report is None:
            return False
        self.summary.fallback_ops.update(report.layout.fallback_ops)
        if self._waiting and report.follows(self._waiting):
            # Metrics that were cleared are still too low when the next report is recorded.
            if self._waiting.step and report.step and self._series.drops_next():
                self._series.add(self._waiting.step, None)
            else:
                self._record(self._waiting.running_totals(), self._waiting.step)
        else:
            self._read_waiting()
            if not self._is_ended_by(report):
                return False
            self._finish(len(self._items))
        self._waiting = report
        return True

    def _is_ended_by(self, report: IntactReport) -> bool:
        """Whether nothing that is open could go on into `report`."""
        if report.step is not None or not (self._items or self._step is not None):
            return True
        starts_alike = self._positions.get((False, report.layout.first_metric or "")) == 0
        return starts_alike and not any(self._gaps) and self._items[-1].count is not None

    def _read_waiting(self) -> None:
        report, self._waiting = self._waiting, None
        if report:
            for number, line in enumerate(report.text.decode().split("\n"), report.line):
                self.line(line.strip(), number)

    def line(self, text: str, number: int) -> bool:
        if ": " not in text and "[MetricsData" not in text and not text.endswith(":"):
            return False
        if self._waiting and any(map(text.__contains__, self.ANCHORS)):
            self._read_waiting()
        end = max(0, len(text) - 240)
        field = _FIELD.match(text) if self._items else None
        # `Counter:` heads a counter, and before 1.5 it also labelled a metric's total.
        if (not field or field[1] == "Counter") and (heading := _HEADING.search(text, end)):
            self._begin(_Item(heading[1] == "Counter", heading[2], number), number)
        elif field:
            if not self._field(self._items[-1], field[1], text[field.end() :].strip()):
                self.summary.bad_line(number)
        elif step := _STEP.search(text, end):
            self._finish(len(self._items))
            self._step = int(step[1])
        else:
            return False
        self._last_line = number
        return True

    def _begin(self, item: _Item, number: int) -> None:
        if item.is_counter and is_fallback(item.name):
            self.summary.fallback_ops.add(item.name)
        if self._items and (self._items[-1].name, self._items[-1].count) == (item.name, None):
            return  # Another rank, printing the same line at the same time.
        if number > self._last_line + 1:
            self._gaps.append(len(self._items))
        earlier = self._positions.get((item.is_counter, item.name))
        if earlier is not None:
            # The new report may have begun with names that the old one lacked, after a gap.
            gap = bisect.bisect_right(self._gaps, earlier)
            self._finish(self._gaps[gap] if gap < len(self._gaps) else len(self._items))
        self._positions[item.is_counter, item.name] = len(self._items)
        self._items.append(item)

    @staticmethod
    def _field(item: _Item, name: str, value: str) -> bool:
        item.text += f"\n  {name}: {value[:1000]}" if len(item.text) < 4000 else ""
        if name in ("TotalSamples", "Value"):
            found = _INTEGER.match(value)
            if found and item.count is None:
                item.count = int(found[1])
            return bool(found)
        if name in ("Accumulator", "Counter"):
            total = parse_value(value.partition(" ")[0])
            if total and item.total[0] is None:
                item.total = total
            return bool(total)
        if name == "Percentiles":
            item.peak = (parse_value(value.rpartition("=")[2]) or (None,))[0]
        elif name in ("Rate", "ValueRate"):
            item.rates[name] = (parse_value(value.partition(" ")[0]) or (None,))[0]
        return True

    def _finish(self, count: int) -> None:
        done = [item for item in self._items[:count] if item.count is not None]
        self._items = self._items[count:]
        self._positions = {(i.is_counter, i.name): at for at, i in enumerate(self._items)}
        self._gaps = []
        step, self._step = self._step, None
        if not done:
            return
        report = MetricsReport(
            {i.name: i.metric() for i in done if not i.is_counter},
            {i.name: i.count or 0 for i in done if i.is_counter},
            done[-1].line,
            "\n".join(item.text for item in done),
        )
        self._record(report, step)

    def _record(self, report: MetricsReport, step: int | None) -> None:
        if self._starts_again(report, step):
            self.summary.note(
                "several-runs",
                "the metrics start again, so it holds several runs or ranks, or the job cleared "
                "them; the totals are the last report's. torch_xla appends to its debug files: "
                "delete them between runs.",
            )
            self.stream.series.clear()
        self.stream.report = self._completed(report)
        self._series.add(step, report)
        self._had_step = step is not None

    def _starts_again(self, report: MetricsReport, step: int | None) -> bool:
        before = self.stream.report
        if before is None:
            return False
        # The step itself cannot tell: the backward pass's thread counts its own from zero.
        has_steps = step is not None or self._had_step
        if has_steps and 0 < report.executions < before.executions:
            return True
        names = ("CompileTime",) if has_steps else RUNNING
        shared = (name for name in names if name in before.metrics and name in report.metrics)
        return not all(_can_follow(before.metrics[name], report.metrics[name]) for name in shared)

    def _completed(self, report: MetricsReport) -> MetricsReport:
        """A report cut off before its counters takes what it lacks from the one before."""
        before = self.stream.report
        if before is None or report.counters or not set(report.metrics) <= set(before.metrics):
            return report
        whole = {name: m for name, m in report.metrics.items() if m.total is not None}
        return before._replace(metrics=before.metrics | whole, line=report.line)

    def close(self) -> None:
        self._read_waiting()
        if len(self._items) > 1 and self._items[-1].count is None and self._items[0].count:
            self.summary.cut("a metrics report", self._items[-1].line)
        self._finish(len(self._items))
