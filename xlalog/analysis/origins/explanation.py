"""What is added to a finding."""

from __future__ import annotations

from typing import NamedTuple

from xlalog.analysis.origins.trail import Step, Trail, main_step
from xlalog.model.code import Condition
from xlalog.model.graph import Frame
from xlalog.model.origin import LibraryLine, Origin


class Quote(NamedTuple):
    """The library frame to name, and the lines to show, outermost first."""

    frame: Frame | None = None
    lines: tuple[LibraryLine, ...] = ()


class Explanation(NamedTuple):
    """A `quote` of None leaves the finder's library frame as it is."""

    advice: str = ""
    origin: Origin | None = None
    quote: Quote | None = None


def quote(
    trail: Trail, step: Step | None = None, condition: Condition | None = None
) -> Quote | None:
    """The trail's main line, with a condition of one of its steps and the line that it guards."""
    if (main := main_step(trail)) is None:
        return None
    shown = [main]
    if step and trail.index(step) < trail.index(main):
        shown.append(trail[0])
    lines = []
    for one in reversed(trail):
        lines += [one.quote(condition)] * (one is step) + [one.quote()] * (one in shown)
    # A condition over several lines may be both the guard and the line that it guards.
    by_text = {(line.frame.file, line.source or line.frame): line for line in lines}
    return Quote(main.frame, tuple(by_text.values()))


def quote_branch(step: Step, condition: Condition) -> Quote:
    line = step.quote(condition)
    return Quote(line.frame, (line,))
