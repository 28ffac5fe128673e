"""The phases of the whole run, side by side in one bar."""

from __future__ import annotations

from typing import NamedTuple

from xlalog.model.step_time import RunTime
from xlalog.report.view.limits import Limits
from xlalog.report.view.phrases import quantity
from xlalog.report.view.run_time import phase_name

_LEAST_SHARE = 0.002


class BarPiece(NamedTuple):
    """`left` and `width` are percentages, and `colour` ends a CSS class."""

    colour: str
    name: str
    time: str
    left: float
    width: float


def draw(time: RunTime | None, limits: Limits) -> list[BarPiece]:
    pieces, left = [], 0.0
    for phase in time.phases[: limits.items] if time else ():
        if time and phase.seconds > _LEAST_SHARE * time.seconds > 0:
            width = 100 * phase.seconds / time.seconds
            name, took = phase_name(phase, limits), quantity(phase.seconds, "s")
            pieces.append(
                BarPiece(phase.name.name.lower(), name, took, round(left, 2), round(width, 2))
            )
            left += width
    return pieces
