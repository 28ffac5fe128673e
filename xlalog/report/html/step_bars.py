"""A stacked bar for each step of the run."""

from __future__ import annotations

from typing import NamedTuple

from xlalog.model.step_time import StepBar, StepTime
from xlalog.report.view.limits import showing
from xlalog.report.view.phrases import quantity
from xlalog.report.view.step_time import PART_NAMES, known_parts

_MOST_BARS = 240
_HEADROOM = 3
"""A bar is cut at this many times the usual step, so that warm-up does not flatten the rest."""


class Bar(NamedTuple):
    """Each of `pieces` is a part, and the top and height of its box in a chart 100 high."""

    title: str
    pieces: list[tuple[str, float, float]]
    is_cut: bool


class StepBars(NamedTuple):
    """`top` is the time at the top of the chart, and `legend` holds (part, name) pairs."""

    bars: list[Bar]
    top: str
    last_step: str
    legend: list[tuple[str, str]]
    note: str


def draw(time: StepTime | None) -> StepBars | None:
    shown = time.bars[:_MOST_BARS] if time else ()
    heights = sorted(sum(known_parts(bar.parts).values()) for bar in shown)
    if not time or not heights or not heights[-1]:
        return None
    top = min(heights[-1], _HEADROOM * heights[len(heights) * 2 // 3] or heights[-1])
    bars = [_bar(bar, top) for bar in shown]
    present = {part for bar in bars for part, _, _ in bar.pieces}
    notes = [showing(len(shown), len(time.bars), "bars")]
    if any(bar.is_cut for bar in bars):
        notes.append("A marked bar is taller than the chart: point at it for its times.")
    return StepBars(
        bars,
        quantity(top, "s"),
        quantity(shown[-1].first + shown[-1].steps - 1),
        [(part, name) for part, name in PART_NAMES.items() if part in present],
        " ".join(notes).strip(),
    )


def _bar(bar: StepBar, top: float) -> Bar:
    parts = {part: took for part, took in known_parts(bar.parts).items() if took}
    total = sum(parts.values())
    pieces, foot = [], 100.0
    for part, took in parts.items():
        height = 100 * took / max(top, total)
        foot -= height
        pieces.append((part, round(foot, 2), round(height, 2)))
    last = bar.first + bar.steps - 1
    steps = f"Step {bar.first:,}" if bar.steps == 1 else f"Steps {bar.first:,} to {last:,}, each"
    times = (f"{quantity(took, 's')} {PART_NAMES[part]}" for part, took in parts.items())
    return Bar(f"{steps}: {', '.join(times)}", pieces, total > top)
