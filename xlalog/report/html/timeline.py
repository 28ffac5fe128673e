"""The timeline: a row of bars for each site, in each group of ranks."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from xlalog.model.report import Lane, Report
from xlalog.model.wording import plural
from xlalog.report.view import phrases
from xlalog.report.view.limits import Limits, Part
from xlalog.report.view.tables import site_name

_MOST_BARS = 160
_HEIGHT = 20
# One compilation among a thousand executions must still be seen.
_LOWEST_BAR = 5


class LaneRow(NamedTuple):
    """One lane. `executions` and `compilations` are SVG paths, one unit of width to a bar."""

    ranks: str
    site: int
    name: str
    cause: str
    runs: str
    compiles: str
    executions: str
    compilations: str


class TimelineChart(NamedTuple):
    """Rows on one axis of `bars` bars, each of which stands for `per_bar` events."""

    rows: Part[LaneRow]
    bars: int
    per_bar: int
    height: int = _HEIGHT


def draw(report: Report, limits: Limits) -> TimelineChart:
    """The busiest lanes, ordered by rank group."""
    activity = report.activity
    lanes = sorted(activity.lanes[: limits.items], key=lambda lane: lane.group)
    length = max(
        (len(it) for lane in lanes for it in (lane.executions, lane.compilations)), default=0
    )
    merge = max(1, math.ceil(length / _MOST_BARS))
    has_ranks = report.has_many_ranks

    def row(lane: Lane) -> LaneRow:
        site = report.sites[lane.site]
        executions, compilations = (
            _merged(lane.executions, merge),
            _merged(lane.compilations, merge),
        )
        tallest = max([1, *executions, *compilations])
        return LaneRow(
            ranks=_ranks(report.rank_groups[lane.group].ranks, limits) if has_ranks else "",
            site=lane.site,
            name=site_name(site, limits),
            cause=limits.line(site.cause),
            runs=plural(sum(executions), "run"),
            compiles=plural(sum(compilations), "compile"),
            executions=_bars(executions, tallest),
            compilations=_bars(compilations, tallest),
        )

    total = max(activity.total_lanes, len(activity.lanes))
    rows = Part([row(lane) for lane in lanes], total, "rows")
    return TimelineChart(rows, max(1, math.ceil(length / merge)), activity.bucket * merge)


def _ranks(names: tuple[str, ...], limits: Limits) -> str:
    return f"{'Rank' if len(names) == 1 else 'Ranks'} {phrases.ranks(names, limits)}"


def _merged(counts: Sequence[int], merge: int) -> list[int]:
    return [sum(counts[start : start + merge]) for start in range(0, len(counts), merge)]


def _bars(counts: Sequence[int], tallest: int) -> str:
    return "".join(
        f"M{at}.1 {_HEIGHT}v-{max(_LOWEST_BAR, round(_HEIGHT * count / tallest))}h.8V{_HEIGHT}z"
        for at, count in enumerate(counts)
        if count
    )
