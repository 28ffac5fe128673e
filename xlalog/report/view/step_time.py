"""Where a step's time goes, in words and tables."""

from __future__ import annotations

import math

from xlalog.model.report import Report
from xlalog.model.step_time import Parts, StepTime, TimedLine
from xlalog.model.wording import plural
from xlalog.report.view import phrases
from xlalog.report.view.limits import Limits
from xlalog.report.view.phrases import quantity
from xlalog.report.view.tables import Cell, Section, number_cell, table_of

PART_NAMES = {
    "input": "waiting for input",
    "host": "Python and tracing",
    "upload": "uploading",
    "compile": "compiling",
    "device": "waiting for the device",
    "capture": "xlalog's own cost",
}
_LEAST_SHARE_NAMED = 0.1
_BUSY_SHARE_NAMED = 0.5
_MOST_PARTS_NAMED = 3
_LONGEST = 1e18
_LARGE_UPLOAD = 16 << 20  # This takes about a millisecond to reach a TPU.


def known_parts(parts: Parts) -> dict[str, float]:
    seconds = parts._asdict().items()
    return {part: took for part, took in seconds if took is not None and 0 <= took < _LONGEST}


def job_seconds(time: StepTime) -> float | None:
    """A step without our own cost, which is never blamed on the job."""
    if time.step_seconds is None or not math.isfinite(time.step_seconds):
        return None
    return max(0, time.step_seconds - known_parts(time.parts).get("capture", 0))


def _lead(time: StepTime, limits: Limits) -> str:
    """`A step takes 1.9 s: 71% compiling, 22% waiting for input.`"""
    parts = known_parts(time.parts)
    ours = parts.pop("capture", 0)
    largest = sorted(parts, key=lambda part: -parts[part])[:_MOST_PARTS_NAMED]
    if step := job_seconds(time):
        named = [part for part in largest if parts[part] >= _LEAST_SHARE_NAMED * step]
        shares = ", ".join(f"{min(1, parts[part] / step):.0%} {PART_NAMES[part]}" for part in named)
        text = f"A step takes {quantity(step, 's')}{shares and f': {shares}'}."
        # The host's parts overlap the device's work, so shortening them may gain little.
        busy = min(1, (time.device_seconds or 0) / (step + ours))
        if busy >= _BUSY_SHARE_NAMED and "device" not in largest[:1]:
            text += f" Meanwhile the device is busy {busy:.0%} of the time."
        if ours >= _LEAST_SHARE_NAMED * step:
            text += f" The capture adds {quantity(ours, 's')}."
    else:
        amounts = [f"{quantity(parts[part], 's')} {PART_NAMES[part]}" for part in largest]
        if time.device_seconds:
            amounts.append(f"{quantity(time.device_seconds, 's')} of work on the device")
        text = f"A mean step has {', '.join(amounts)}." if amounts else ""
    if slow := time.straggler:
        text += (
            f" Rank {limits.path(slow.rank)} holds the others up, with "
            f"{quantity(slow.seconds, 's')} more {PART_NAMES.get(slow.part, 'work')} a step."
        )
    return text.strip()


def section(report: Report, limits: Limits) -> Section | None:
    time = report.time
    if time is None:
        return None
    parts = known_parts(time.parts)
    longest = max((line.seconds for line in time.lines), default=0)

    def part_row(part: str) -> list[Cell]:
        return [Cell(PART_NAMES[part]), number_cell(parts[part], "s", max(parts.values()))]

    def line_row(line: TimedLine) -> list[Cell]:
        source = limits.line((line.source or "").strip())
        return [
            Cell(phrases.place(line.location, limits), "code", source=source),
            number_cell(line.seconds, "s", longest),
        ]

    def library_row(line: TimedLine) -> list[Cell]:
        function, file, number = line.location
        return [
            Cell(limits.path(f"{file}:{number}"), "code", source=limits.line(f"in {function}")),
            number_cell(line.seconds, "s", longest),
        ]

    below = f"Below {phrases.place(time.lines[0].location, limits)}" if time.lines else ""
    tables = (
        table_of(("Part", "In a step"), list(parts), len(PART_NAMES), "parts", part_row),
        table_of(("Host time by line", "In a step"), time.lines, limits.items, "lines", line_row),
        table_of((below, "In a step"), time.library_lines, limits.items, "lines", library_row),
    )
    detail = _detail(time, report.summary.steps) if parts else ""
    title = "Where a step's time goes"
    return Section("time", "Step time", title, _lead(time, limits), detail, tables)


def _detail(time: StepTime, steps: int | None) -> str:
    text = f"The mean of {plural(time.steps, 'step')}."
    if steps and steps > time.steps:
        text = f"The mean of {plural(steps, 'step')}, but for {steps - time.steps:,} of warm-up."
    if time.device_seconds is not None:
        text += f" The device is busy for {quantity(time.device_seconds, 's')} in each."
        if (time.uploaded_bytes or 0) >= _LARGE_UPLOAD:
            text += (
                f" That includes any wait for the {quantity(time.uploaded_bytes, 'B')} that a step "
                f'uploads: "{PART_NAMES["upload"]}" is only the host\'s copy.'
            )
    return text
