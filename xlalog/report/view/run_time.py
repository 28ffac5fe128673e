"""The phases of the whole run, in words and a table."""

from __future__ import annotations

import math

from xlalog.model.step_time import Phase, PhaseName, RunTime
from xlalog.report.view import phrases
from xlalog.report.view.limits import Limits
from xlalog.report.view.phrases import percent, quantity
from xlalog.report.view.tables import Cell, Section, number_cell, table_of

_LEAST_SHARE_NAMED = 0.1
_MOST_NAMED = 3


def phase_name(phase: Phase, limits: Limits) -> str:
    """`evaluation at train.py:19`."""
    where = phrases.place(phase.location, limits)
    return f"{phase.name} at {where}" if where else str(phase.name)


def section(time: RunTime | None, limits: Limits) -> Section | None:
    if time is None or not 0 < time.job_seconds < math.inf:
        return None

    def row(phase: Phase) -> list[Cell]:
        share = phase.seconds / time.seconds if time.seconds else 0
        return [
            Cell(phase_name(phase, limits), source=limits.line((phase.source or "").strip())),
            number_cell(phase.seconds, "s"),
            Cell(percent(share), "number", share, share),
        ]

    table = table_of(("Phase", "Time", "Share"), time.phases, limits.rows, "phases", row)
    title = "Where the whole run's time goes"
    return Section("run", "Run time", title, _lead(time, limits), tables=(table,))


def _lead(time: RunTime, limits: Limits) -> str:
    """`The run takes 15 s: 62% evaluation at train.py:19, 25% start-up.`"""
    own = (phase for phase in time.phases if phase.name != PhaseName.CAPTURE)
    largest, *others = sorted(own, key=lambda phase: -phase.seconds)[:_MOST_NAMED]
    named = [largest, *(one for one in others if one.seconds >= _LEAST_SHARE_NAMED * time.seconds)]
    shares = (f"{percent(one.seconds / time.seconds)} {phase_name(one, limits)}" for one in named)
    return f"The run takes {quantity(time.seconds, 's')}: {', '.join(shares)}."
