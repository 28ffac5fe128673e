"""The loss and the gradient norm over the run."""

from __future__ import annotations

import math

from xlalog.model.numbers import Curve, Values
from xlalog.report.view.limits import Limits
from xlalog.report.view.tables import Section


def section(values: Values | None, limits: Limits) -> Section | None:
    curves = [curve for curve in values.curves if curve.points] if values else []
    if not values or not curves:
        return None
    sentences = [*map(_course, curves)]
    if values.went_wrong:
        sentences.append(f"It went wrong in step {values.went_wrong:,}.")
    detail = limits.paragraph(" ".join(sentences))
    return Section("numbers", "Numbers", "Loss and gradient norm", detail=detail, minor=True)


def number(value: float | None) -> str:
    return "not finite" if value is None or not math.isfinite(value) else f"{value:.4g}"


def _course(curve: Curve) -> str:
    (start, first), (end, last) = curve.points[0], curve.points[-1]
    ends = f"{number(first)} in step {start:,}, and {number(last)} in step {end:,}"
    return f"The {curve.name} is {ends}."
