"""Metrics reports, full or short, alone or in a series. They are cumulative: the last one wins."""

from __future__ import annotations

import bisect
import math
import re

from xlalog.model.metrics import Metric
from xlalog.model.run import SCALAR_READ
from xlalog.read.records import FileSummary, MetricsReport, Stream
from xlalog.read.text.reader import Reader
from xlalog.read.torch_xla.totals import DEVICE_READS, samples

_HEADING = re.compile(r"(Metric|Counter): +([A-Za-z_][\w:.\-]{0,200})(?:$| +(?:<[-=]|#|\(|←))")
_STEP = re.compile(r"\[MetricsData; step=([0-9]{1,12})\]")
_FIELD = re.compile(
    r"(TotalSamples|Accumulator|Counter|Value|Percentiles|ValueRate|Rate|Mean|StdDev):"
)
_TIME = re.compile(
    r"(?:(\d{1,6})d)?(?:(\d{1,6})h)?(?:(\d{1,6})m(?!s))?(?:(\d{1,6})s)?(?:(\d{1,6})ms)?"
    r"(?:(\d{1,6}(?:\.\d{1,9})?)us)?"
)
_UNITS = (86400.0, 3600.0, 60.0, 1.0, 0.001)
_AMOUNT = re.compile(r"(-?\d{1,30}(?:\.\d{1,30})?(?:e[+-]?\d{1,2})?|-?nan|inf)([KMGTP]?B)?")
_INTEGER = re.compile(r" *(-?[0-9]{1,18})(?![0-9.])")
_SERIES_POINTS = 512


def parse_time(text: str) -> float | None:
    """Seconds, from the runtime's `03s793ms090.838us`, which means 2.793090838.

    Each field but the last is rounded to nearest although the next ones hold the whole remainder,
    so a field is one too high whenever what follows it is over half of its unit.
    """
    found = _TIME.fullmatch(text)
    if not found or not text:
        return None
    *fields, micros = found.groups()
    seconds = float(micros or 0) / 1e6
    for field, unit in zip(reversed(fields), reversed(_UNITS), strict=True):
        if field:
            seconds += max(0, int(field) - (seconds > unit / 2)) * unit
    return seconds


def parse_value(text: str) -> tuple[float | None, str] | None:
    """A number and its unit: seconds, bytes or none. `nan` gives no number."""
    if (seconds := parse_time(text)) is not None:
        return seconds, "s"
    found = _AMOUNT.fullmatch(text)
    if not found:
        return None
    value = float(found[1]) * 1024 ** "BKMGTP".index((found[2] or "B")[0])
    return value if math.isfinite(value) else None, "B" if found[2] else ""


class _Item:
    def __init__(self, is_counter: bool, name: str, line: int) -> None:
        self.is_counter = is_counter
        self.name = name
        self.line = line
        self.count: int | None = None
        self.total: tuple[float | None, str] = (None, "")
        self.peak: float | None = None
        self.text = f"{'Counter' if is_counter else 'Metric'}: {name}"


class MetricsReader(Reader):
    """Reports have no end mark. One ends at a heading, or when a name comes round again."""

    def __init__(self, summary: FileSummary, stream: Stream) -> None:
        super().__init__(summary, stream)
        self._items: list[_Item] = []
        self._positions: dict[tuple[bool, str], int] = {}
        self._gaps: list[int] = []
        self._last_line = 0
        self._step: int | None = None
        self._reports = 0
        self._stride = 1

    def line(self, text: str, number: int) -> bool:
        if ": " not in text and "[MetricsData" not in text and not text.endswith(":"):
            return False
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
        if item.is_counter and item.name.startswith("aten::") and item.name != SCALAR_READ:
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
            {i.name: Metric(i.count or 0, *i.total, i.peak) for i in done if not i.is_counter},
            {i.name: i.count or 0 for i in done if i.is_counter},
            done[-1].line,
            "\n".join(item.text for item in done),
        )
        if self._starts_again(report, step):
            self.summary.note(
                "several-runs",
                "the metrics start again, so it holds several runs or ranks, or the job cleared "
                "them; the totals are the last report's. torch_xla appends to its debug files: "
                "delete them between runs.",
            )
            self.stream.series.clear()
        self.stream.report = self._completed(report)
        self._plot(report, step)

    def _starts_again(self, report: MetricsReport, step: int | None) -> bool:
        before = self.stream.report
        if before is None:
            return False
        if step is None:
            both = all("CompileTime" in one.metrics for one in (before, report))
            return both and report.compilations < before.compilations
        # The step alone cannot tell: the backward pass's thread counts its own from zero.
        return step == 0 and report.executions < before.executions

    def _completed(self, report: MetricsReport) -> MetricsReport:
        """A report cut off before its counters takes what it lacks from the one before."""
        before = self.stream.report
        if before is None or report.counters or not set(report.metrics) <= set(before.metrics):
            return report
        whole = {name: m for name, m in report.metrics.items() if m.total is not None}
        return before._replace(metrics=before.metrics | whole, line=report.line)

    def _plot(self, report: MetricsReport, step: int | None) -> None:
        series = self.stream.series
        compiles = report.metrics.get("CompileTime")
        values = {
            "compilations": report.compilations,
            "compile_seconds": (compiles and compiles.total) or 0.0,
            "executions": report.executions,
            "device_reads": samples(report.metrics, DEVICE_READS),
        }
        # The newest point always stands, in place of one that the thinning would have dropped.
        if series and (self._reports - 1) % self._stride:
            series.pop()
        least = series[-1][0] + 1 if series else 0
        series.append((max(least, self._reports if step is None else step), values))
        self._reports += 1
        if len(series) > _SERIES_POINTS:
            series[:] = series[::2]
            self._stride *= 2

    def close(self) -> None:
        if len(self._items) > 1 and self._items[-1].count is None and self._items[0].count:
            self.summary.cut("a metrics report", self._items[-1].line)
        self._finish(len(self._items))
