"""Where the device's time goes, in words and tables."""

from __future__ import annotations

import math

from xlalog.model.device_time import DeviceLine, DeviceOp, DeviceTime, Work
from xlalog.model.graph import Frame
from xlalog.model.report import Report
from xlalog.model.wording import plural
from xlalog.report.view import phrases
from xlalog.report.view.limits import Limits
from xlalog.report.view.step_time import job_seconds
from xlalog.report.view.tables import Cell, Section, table_of

_LEAST_SHARE_NAMED = 0.01
_BUSY_SHARE = 0.5
"""A device that works or is waited for through this much of a step limits the job."""

_OFFER = "`xlalog capture --profile` names the lines that the device's time goes to."


def section(report: Report, limits: Limits) -> Section | None:
    time = report.device_time
    if time is None or not 0 < time.seconds < math.inf:
        offer = _OFFER if _is_device_the_limit(report) else ""
        return Section("device", "", "", lead=offer)
    steps, total = time.steps or 1, time.seconds

    def amounts(work: Work) -> list[Cell]:
        peak = (
            f"{phrases.percent(work.peak_share)} of {work.bound}"
            if work.peak_share is not None
            else ""
        )
        share = work.seconds / total
        return [
            Cell(_duration(work.seconds / steps), "number", work.seconds),
            Cell(f"{share:.0%}", "number", share, share),
            Cell(peak),
        ]

    def line_row(line: DeviceLine) -> list[Cell]:
        where = _where(line.location, line.backward, limits)
        source = limits.line((line.source or "").strip())
        made_of = Cell(limits.line(line.made_of), "code")
        return [Cell(where, "code", source=source), *amounts(line.work), made_of]

    def op_row(op: DeviceOp) -> list[Cell]:
        where = _where(op.location, op.backward, limits)
        return [Cell(limits.line(op.name), "code", source=where), *amounts(op.work)]

    columns = "A step" if time.steps else "Time", "Share", "Peak used"
    collectives = [op for op in time.ops if op.is_collective]
    others = [op for op in time.ops if not op.is_collective]
    tables = (
        table_of(("Line", *columns, "Mostly"), time.lines, limits.items, "lines", line_row),
        table_of(("Op", *columns), others, limits.items, "ops", op_row),
        table_of(("Between devices", *columns), collectives, limits.items, "collectives", op_row),
    )
    title = "Where the device's time goes"
    return Section("device", "Device", title, _lead(time, limits), _detail(time, limits), tables)


def _is_device_the_limit(report: Report) -> bool:
    """And whether the user has yet to ask for a profile."""
    step = report.time
    was_asked = any(notice.code == "no-profile" for notice in report.warnings)
    if not step or was_asked:
        return False
    return (step.parts.device or 0) >= _BUSY_SHARE * (job_seconds(step) or 0) > 0


def _duration(seconds: float) -> str:
    """Many ops take far less than the millisecond that other times are shown in."""
    return f"{seconds * 1e6:.0f} us" if seconds < 0.001 else phrases.quantity(seconds, "s")


def _where(location: Frame | None, backward: bool, limits: Limits) -> str:
    return phrases.place(location, limits) + " (backward)" * backward


def _lead(time: DeviceTime, limits: Limits) -> str:
    """`91% of the device's time goes to train.py:11, mostly sort.`"""
    if time.lines and time.lines[0].work.seconds >= time.seconds_without_line / 2:
        line = time.lines[0]
        seconds, where = line.work.seconds, phrases.place(line.location, limits)
        what = f"{'the backward pass of ' * line.backward}{where}, mostly {line.made_of}"
    else:
        seconds, what = time.ops[0].work.seconds, f"the op {time.ops[0].name}"
    text = f"{seconds / time.seconds:.0%} of the device's time goes to {limits.line(what)}."
    if (share := time.collective_seconds / time.seconds) >= _LEAST_SHARE_NAMED:
        text += f" Moving data between devices takes {share:.0%}."
    return text


def _detail(time: DeviceTime, limits: Limits) -> str:
    span = f"{plural(time.steps, 'profiled step')}" if time.steps else "the profile"
    text = f"Ops ran for {_duration(time.seconds)} in {span}"
    text += f", as a mean over {time.devices:,} devices" if time.devices > 1 else ""
    text += f" ({limits.line(time.chip.name)})." if time.chip and time.chip.name else "."
    if (share := time.seconds_without_line / time.seconds) >= _LEAST_SHARE_NAMED:
        text += f" {share:.0%} of that has no line."
    if any(op.work.bound for op in time.ops):
        text += " The peak shown is the nearer one: FLOPs (compute) or bandwidth (memory)."
    return text
