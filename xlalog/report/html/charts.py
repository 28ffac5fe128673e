"""Line charts: each metric over the steps, and memory over one program."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from xlalog.model.memory import PeakMemory
from xlalog.model.metrics import Series
from xlalog.model.report import Report
from xlalog.report.view.limits import Limits, Part, first
from xlalog.report.view.phrases import quantity

_MOST_POINTS = 200


class Chart(NamedTuple):
    """`points` are those of an SVG polyline in a box of 100 by 100, whose foot is zero."""

    name: str
    points: str
    last_value: str
    first_step: str
    last_step: str
    note: str


def draw(report: Report, limits: Limits) -> Part[Chart]:
    """A chart of each series that has a line to draw."""
    lines = [it for it in report.series if len([*itertools.islice(_finite(it), 2)]) == 2]
    return first(lines, limits.items, "series", lambda it: _chart(it, limits))


def _finite(series: Series) -> Iterator[tuple[int, float]]:
    return (point for point in series.points if math.isfinite(point[1]))


def _title(name: str) -> str:
    """`device_reads` is "Device reads"."""
    return name[:1].upper() + name[1:].replace("_", " ")


def _chart(series: Series, limits: Limits) -> Chart:
    name, points = limits.line(_title(series.name)), list(_finite(series))
    # The values are cumulative, so thinning them loses no spike.
    stride = math.ceil(len(points) / _MOST_POINTS)
    shown = [*points[:-1:stride], points[-1]]
    start, end = min(step for step, _ in shown), max(step for step, _ in shown)
    top = max(value for _, value in shown) or 1
    line = " ".join(
        f"{100 * (step - start) / (end - start or 1):.1f},{100 - 100 * (value / top):.1f}"
        for step, value in shown
    )
    note = Part(shown, len(points), "points").note
    return Chart(name, line, quantity(points[-1][1]), quantity(start), quantity(end), note)


def memory_curve(peak: PeakMemory | None) -> str:
    """The points of a polyline for the memory in use, op by op. Thinning keeps each peak."""
    curve = peak.curve if peak else ()
    if len(curve) < 2 or max(curve) <= 0:
        return ""
    stride = math.ceil(len(curve) / _MOST_POINTS)
    shown = [max(curve[at : at + stride]) for at in range(0, len(curve), stride)]
    top, last = max(shown), len(shown) - 1
    return " ".join(
        f"{100 * at / last:.1f},{100 - 100 * used / top:.1f}" for at, used in enumerate(shown)
    )
