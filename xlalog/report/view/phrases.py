"""Numbers, places and stacks in words."""

from __future__ import annotations

import math
from typing import NamedTuple

from xlalog.model.finding import Finding
from xlalog.model.graph import Frame, Stack
from xlalog.model.origin import Origin
from xlalog.model.report import Site
from xlalog.model.wording import CUT_MARK, duration, rank_list, size
from xlalog.report.view.limits import Limits

UNKNOWN = "unknown"
NO_FRAME = "no user frame"


class StackLine(NamedTuple):
    """A line of a printed stack. `named` marks the frame that its site or finding names."""

    text: str
    named: bool = False


def quantity(value: float | None, unit: str = "") -> str:
    """A count, or an amount of the metric unit "s" or "B"."""
    if value is None or not abs(value) < math.inf:
        return UNKNOWN
    if unit == "B":
        return size(value)
    if abs(value) >= 1e18:
        return f"{min(max(value, -1e308), 1e308):.3g}"
    if unit == "s":
        return duration(value) if value else "0 s"
    return f"{value:,.0f}" if value == int(value) else f"{value:,.2f}".rstrip("0").rstrip(".")


def percent(share: float) -> str:
    return f"{share:.0%}" if abs(share) < 1e6 else UNKNOWN


def place(frame: Frame | None, limits: Limits) -> str:
    """`train.py:26`, or nothing."""
    return limits.path(frame.place) if frame else ""


def user_place(item: Finding | Site | Origin, limits: Limits) -> str:
    """The line that a finding or site names, or nothing."""
    if item.file is None:
        return ""
    frame = Frame("", item.file, item.line or 0)
    return limits.path(frame.place if item.line else frame.basename)


def library_place(item: Finding | Site, limits: Limits) -> str:
    """`transformers/masking_utils.py:353`, or nothing."""
    frame = item.library_frame
    return limits.path(f"{frame.file}:{frame.line}") if frame else ""


def ranks(names: tuple[str, ...], limits: Limits) -> str:
    """`0-16, 18-255`."""
    return rank_list([limits.path(name) for name in names])


def _frame_text(frame: Frame, limits: Limits) -> str:
    """An installed file starts at its package: the folder above is the same on every line."""
    file = frame.file.replace("\\", "/").rpartition("-packages/")[2]
    return f"{limits.line(frame.function)} ({limits.path(file)}:{frame.line})".lstrip()


def stack(item: Finding | Site, limits: Limits) -> list[StackLine]:
    """Innermost first, as the runtime prints it.

    A long one loses its middle: it starts at the trigger, and the user's frames are at its end.
    """
    frames, half = item.frames, limits.frames // 2

    def lines(part: Stack) -> list[StackLine]:
        return [
            StackLine(
                _frame_text(frame, limits), (frame.file, frame.line) == (item.file, item.line)
            )
            for frame in part
        ]

    end = [StackLine(CUT_MARK)] if item.cut and frames else []
    if len(frames) <= limits.frames:
        return lines(frames) + end
    gap = StackLine(f"{CUT_MARK} (showing {2 * half:,} of {len(frames):,} frames)")
    return [*lines(frames[:half]), gap, *lines(frames[-half:]), *end]
