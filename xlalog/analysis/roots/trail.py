"""The library code between the user's line and the line at which something happens."""

from collections.abc import Mapping
from typing import NamedTuple

from xlalog.analysis.code import paths
from xlalog.analysis.context import Context
from xlalog.model.code import UPLOAD, Code, CodeLine, Condition
from xlalog.model.diagnosis import Diagnosis
from xlalog.model.graph import Frame, Stack
from xlalog.model.origin import LibraryLine
from xlalog.model.patterns import regex

_UNTELLING = regex(r"(?:wrap\w*|inner|forward|__call__)\(\)")
_HANDS_ON = "(*args, **kwargs)"


class RecordedCode(NamedTuple):
    """What all the processes recorded of their code. Empty without a capture."""

    lines: Mapping[Frame, CodeLine]
    options: Mapping[str, Mapping[str, str]]
    uploads: frozenset[tuple[str, int]]


def recorded(context: Context) -> RecordedCode:
    facts = context.run.facts(Code)
    lines = sorted((line for one in facts for line in one.lines), key=lambda line: len(line.values))
    options = {name: taken for one in facts for name, taken in one.options.items()}
    uploads = frozenset(frame[1:] for one in facts for frame in one.uploads)
    return RecordedCode({line.frame: line for line in lines}, options, uploads)


class Level(NamedTuple):
    """One library frame. The path of `frame` starts at its package.

    `subject` is what a user knows it by: the nearest class, or else the function that they call.
    """

    frame: Frame
    code: CodeLine
    is_third_party: bool
    subject: str

    @property
    def name(self) -> str:
        """`torch/optim/asgd.py:step`."""
        return f"{self.frame.file}:{self.frame.function}"

    @property
    def label(self) -> str:
        """What known cures match: the name, then the class if it is known."""
        return f"{self.name} {self.code.owner or ''}"

    def quote(self, condition: Condition | None = None) -> LibraryLine:
        if condition is None:
            return LibraryLine(self.frame, self.code.source or None, self.code.owner)
        frame = self.frame._replace(line=condition.line)
        return LibraryLine(frame, condition.source, self.code.owner)


Trail = tuple[Level, ...]
"""Innermost first."""


def trail_of(context: Context, frames: Stack) -> Trail:
    stacks, lines = context.stacks, context.once(recorded).lines
    levels: list[Level] = []
    for frame in reversed(stacks.library_frames(frames)):
        code = lines.get(frame) or CodeLine(frame)
        outer = levels[-1].subject if levels else f"{frame.function}()"
        if code.owner or _UNTELLING.fullmatch(outer):
            outer = code.owner or f"{frame.function}()"
        levels.append(Level(stacks.short(frame), code, stacks.is_third_party(frame), outer))
    return tuple(reversed(levels))


def main_level(trail: Trail) -> Level | None:
    """The one that says most: a third party's, or else a module or an optimizer of torch's.

    A wrapper that only hands its arguments on, as PeftModel does, says least.
    """
    return min(
        trail,
        key=lambda level: (
            _HANDS_ON in level.code.source,
            not level.is_third_party,
            paths.is_functional(level.frame.file),
        ),
        default=None,
    )


def quoting(
    found: Diagnosis, trail: Trail, level: Level | None = None, condition: Condition | None = None
) -> Diagnosis:
    """With the trail's main line, and a condition of one of its levels with the line it guards."""
    if (main := main_level(trail)) is None:
        return found
    shown = [main, trail[0]] if level and trail.index(level) < trail.index(main) else [main]
    lines = []
    for one in reversed(trail):
        lines += [one.quote(condition)] * (one is level) + [one.quote()] * (one in shown)
    # A condition over several lines may be both the guard and the line that it guards.
    by_text = {(line.frame.file, line.source): line for line in lines if line.source}
    return found._replace(library_frame=main.frame, library_lines=tuple(by_text.values()))


def is_upload_line(context: Context, frame: Frame) -> bool:
    """The probe follows only the first steps, so for any other line its text has to tell."""
    code = context.once(recorded)
    text = code.lines[frame].source if frame in code.lines else ""
    if not text and context.stacks.is_user(frame):
        text = context.sources.line(frame) or ""
    return frame[1:] in code.uploads or bool(UPLOAD.search(text))


def built_at(trail: Trail) -> Frame | None:
    """The user's line that built the innermost module or optimizer on a trail."""
    return next((level.code.built_at for level in trail if level.code.built_at), None)
