"""Finds the line of the user's that sets an option or builds an object.

Each line is judged by its own text alone. A bundle keeps only the lines that the report quotes,
and must lead to the same one.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from xlalog.analysis.context import Context
from xlalog.analysis.origins.conditions import Vague, literal
from xlalog.analysis.thresholds.origins import UPLOAD_WITHIN_LINES
from xlalog.model.code import UPLOAD
from xlalog.model.finding import Finding
from xlalog.model.graph import Frame
from xlalog.model.origin import Origin

_NOT_CODE = re.compile(r"\s*(?:#|def |class |import |from )")
_VALUE = r"\s*(?P<value>[^,)}#]*)"
_CLASS_CALL = re.compile(r"\b[A-Z]\w*(?=(?:\.from_\w+)?\()")


class Setting(NamedTuple):
    """`name=value` in the user's source. `classes` are those that the same line builds."""

    frame: Frame
    name: str
    value: object
    classes: tuple[str, ...]


class UserLines:
    """The user's source, searched from the file of a finding outwards."""

    def __init__(self, context: Context, finding: Finding) -> None:
        self._context = context
        self._own = Frame("", finding.file, finding.line or 0) if finding.file else None
        self._source = finding.source or ""

    def _search(self, word: str, pattern: str) -> Iterator[tuple[Frame, re.Match[str]]]:
        for frame, text in self._context.sources.lines_with(word, self._own):
            if self._context.stacks.is_user(frame) and not _NOT_CODE.match(text):
                for found in re.finditer(pattern, text.partition(" # ")[0]):
                    yield frame, found

    def _settings(self, word: str, name: str) -> Iterator[Setting]:
        pattern = rf"""(?<!self\.)\b_?(?P<name>{name})(?:\s*=(?!=)|["']\s*:|["']\]\s*=){_VALUE}"""
        for frame, found in self._search(word, pattern):
            classes = tuple(_CLASS_CALL.findall(found.string))
            yield Setting(frame, found["name"], literal(found["value"]), classes)

    def setting(
        self, name: str, values: Sequence[object], classes: Sequence[str]
    ) -> Setting | None:
        """Where an option of one of the classes is set. `values` are those it was seen to have."""

        def fits(one: Setting) -> bool:
            if values and not isinstance(one.value, Vague):
                return one.value in values
            return not one.classes or not classes or not set(classes).isdisjoint(one.classes)

        return min(
            filter(fits, self._settings(name, re.escape(name))),
            key=lambda one: (set(classes).isdisjoint(one.classes), one.value not in values),
            default=None,
        )

    def setting_to(self, number: float) -> Setting | None:
        """A library may keep an option under another name, but a fraction identifies it."""
        settings = self._settings(repr(number), r"(?!lr\b|learning_rate|weight_decay)\w+")
        return next((one for one in settings if one.value == number), None)

    def matching(self, word: str, pattern: str) -> Frame | None:
        return next((frame for frame, _ in self._search(word, pattern)), None)

    def construction(self, classes: Sequence[str]) -> Frame | None:
        """Where the first of these classes that the user builds is built."""
        calls = (self.matching(c, rf"\b{re.escape(c)}(?:\.from_\w+)?\(") for c in classes)
        return next(filter(None, calls), None)

    def assignment_of_callee(self) -> Frame | None:
        """Where `model` is made, for a finding at `loss = model(x)`."""
        for name in re.findall(r"(?<![\w.])(?:self\.)?(\w+)(?:\.\w+)?\(", self._source):
            if frame := self.matching(name, rf"^\s*(?:self\.)?{name} = (?!{name}\.to\()[\w.]+\("):
                return frame
        return None

    def upload_of_argument(self) -> tuple[Frame, str] | None:
        """The nearest line above the finding's that uploads a variable which it uses."""
        if self._own is None or UPLOAD.search(self._source):
            return None
        uploads = [
            (frame, name)
            for name in dict.fromkeys(re.findall(r"(?<![\w.])[a-z_]\w*\b(?![(=])", self._source))
            for frame, found in self._search(name, rf"^\s*(?:\w+, )*{name}(?:, \w+)* = .*")
            if frame.file == self._own.file
            and 0 < self._own.line - frame.line <= UPLOAD_WITHIN_LINES
            and UPLOAD.search(found[0])
            and not _CLASS_CALL.search(found[0])
        ]
        return max(uploads, key=lambda upload: upload[0].line, default=None)

    def origin(self, frame: Frame | None, name: str | None) -> Origin | None:
        """None for the finding's own line, unless there is a name to give."""
        if frame is None or (not name and frame._replace(function="") == self._own):
            return None
        return self._context.origin(frame, name)
