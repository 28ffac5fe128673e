"""A metrics report exactly as the runtime printed it, checked without reading it line by line.

A metrics file has a report of some 400 lines for every step, and only the last is needed whole.
"""

from __future__ import annotations

import functools
from typing import NamedTuple

from xlalog.model.metrics import Metric
from xlalog.model.patterns import regex
from xlalog.read.records import MetricsReport
from xlalog.read.torch_xla.totals import COMPILES, RUNNING, is_fallback
from xlalog.read.torch_xla.units import parse_time

_STEP = regex(rb"\[MetricsData; step=([0-9]{1,12})\]\n")
_NAME = rb"[A-Za-z_][A-Za-z0-9_:.\-]{0,200}"
_COUNT = rb"[0-9]{1,18}"
# An empty alternative is much quicker than `?` on a group.
_TIME = rb"(?:[0-9]{2,6}d|)(?:[0-9]{2}h|)(?:[0-9]{2}m|)(?:[0-9]{2}s|)"
_TIME += rb"(?:[0-9]{3,4}ms|)[0-9]{3,4}\.[0-9]{3}us"
_TOTAL = _TIME + rb"|[0-9]{1,30}\.[0-9]{2}(?:[KMGTP]?B|)"
_STATISTICS = rb"(?:  ValueRate: .*\n  Rate: .*\n|)(?:  Percentiles: .*\n|)"
_METRIC = rb"Metric: (%b)\n  TotalSamples: %b\n  Accumulator: (?:%b)\n" % (_NAME, _COUNT, _TOTAL)
_ITEM = regex(rb"%b%b|Counter: (%b)\n  Value: %b\n" % (_METRIC, _STATISTICS, _NAME, _COUNT))
_NUMBERS = regex(rb"\n  \w+: (\S+)\n(?:  Accumulator: (\S+))?")


class Layout(NamedTuple):
    """What a report's headings say. They seldom change from one report to the next."""

    first_metric: str | None
    """None if it starts with a counter, as only one with a `[MetricsData]` heading can."""
    fallback_ops: frozenset[str]
    running: tuple[tuple[str, bytes], ...]
    """The name and heading of each metric that is followed from report to report."""


@functools.lru_cache(maxsize=64)
def _layout(metrics: tuple[bytes | None, ...], counters: tuple[bytes | None, ...]) -> Layout | None:
    """None unless it has counters and repeats no name."""
    timed, counted = ([name.decode() for name in names if name] for names in (metrics, counters))
    if not counted or any(len(set(n)) < len(n) for n in (timed, counted)):
        return None
    running = [name for name in RUNNING if name in timed]
    return Layout(
        timed[0] if metrics[0] else None,
        frozenset(filter(is_fallback, counted)),
        tuple((name, f"Metric: {name}\n".encode()) for name in running),
    )


class IntactReport(NamedTuple):
    """`step` is that of its `[MetricsData]` heading, if it has one."""

    text: bytes
    line: int
    step: int | None
    layout: Layout

    def follows(self, other: IntactReport) -> bool:
        """Whether it is a new report, and not more of `other`."""
        return self.step is not None or self.layout.first_metric == other.layout.first_metric

    def running_totals(self) -> MetricsReport:
        """As much of it as the series, and the check for a second run, need."""
        metrics = {}
        for name, heading in self.layout.running:
            samples, total = _numbers(self.text, heading)
            is_needed = name == "CompileTime" or self.step is None
            metrics[name] = Metric(int(samples), parse_time(total.decode()) if is_needed else None)
        has_compiles = any(name in metrics and metrics[name].samples for name in COMPILES)
        misses = 0 if has_compiles else _numbers(self.text, b"Counter: UncachedCompile\n")[0]
        return MetricsReport(metrics, {"UncachedCompile": int(misses)}, self.line)


def _numbers(report: bytes, heading: bytes) -> tuple[bytes, ...]:
    """The count under a heading, and the total if there is one."""
    at = report.find(heading)
    found = at >= 0 and _NUMBERS.match(report, at + len(heading) - 1)
    return found.groups(b"") if found else (b"0", b"")


def intact_report(record: bytes, line: int) -> IntactReport | None:
    """None if any line of a record, which ends in a blank one, is not as the runtime prints it."""
    step = _STEP.match(record)
    parts = _ITEM.split(record[step.end() if step else 0 : -1])
    if len(parts) == 1 or any(parts[::3]) or b"\r" in record or b"\x1b" in record:
        return None
    if b"Error: " in record:  # Printed onto the end of a line of statistics.
        return None
    layout = _layout(tuple(parts[1::3]), tuple(parts[2::3]))
    return layout and IntactReport(record, line, int(step[1]) if step else None, layout)
