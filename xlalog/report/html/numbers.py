"""Plots of the loss and the gradient norm, with a mark where the job went wrong."""

from __future__ import annotations

import itertools
from typing import NamedTuple

from xlalog.model.numbers import Curve, Values
from xlalog.report.view.numbers import number

_MOST_POINTS = 2000


class Plot(NamedTuple):
    """In a box of 100 by 100. `lines` break where a value is not finite, and `gaps` are the left
    edge and width of each such stretch. `mark` is the place of the step that went wrong."""

    name: str
    lines: list[str]
    gaps: list[tuple[str, str]]
    mark: str | None
    went_wrong: int | None
    span: str
    first_step: int
    last_step: int


def draw(values: Values | None) -> list[Plot]:
    curves = [curve for curve in values.curves if len(curve.points) > 1] if values else []
    return [_plot(curve, values.went_wrong) for curve in curves[:2] if values]


def _plot(curve: Curve, went_wrong: int | None) -> Plot:
    points = curve.points[:: -(-len(curve.points) // _MOST_POINTS)]
    start, end = min(step for step, _ in points), max(step for step, _ in points)
    finite = [value for _, value in points if value is not None]
    low, high = min(finite, default=0), max(finite, default=0)

    def x(step: int) -> float:
        return 100 * (min(max(step, start), end) - start) / (end - start or 1)

    def spot(step: int, value: float | None) -> str:
        height = ((value or 0) - low) / (high - low) if high > low else 0.5
        return f"{x(step):.1f},{100 - 100 * height:.1f}"

    lines, gaps = [], []
    for is_finite, group in itertools.groupby(points, lambda point: point[1] is not None):
        run = list(group)
        if is_finite:
            lines.append(" ".join(spot(*point) for point in (run[0], *run)))
        else:
            left, right = x(run[0][0]), x(run[-1][0] + 1)
            gaps.append((f"{left:.1f}", f"{max(right - left, 1):.1f}"))
    span = f"min {number(low)}, max {number(high)}" if finite else "never finite"
    mark = f"{x(went_wrong):.1f}" if went_wrong else None
    return Plot(curve.name.capitalize(), lines, gaps, mark, went_wrong, span, start, end)
