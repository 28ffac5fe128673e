"""Finds the user's statements on a stack."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import NamedTuple

import libcst as cst

from xlalog.fixer.draft import Draft
from xlalog.fixer.source import SourceFile, Statement
from xlalog.model.finding import Finding
from xlalog.model.graph import Frame

_UNREADABLE = (cst.ParserSyntaxError, SyntaxError, UnicodeError, OSError, RecursionError)


class Spot(NamedTuple):
    """A statement of the user's, and the names of the functions that were running inside it."""

    file: str
    source: SourceFile
    statement: Statement
    inside: tuple[str, ...]


class Spots:
    """`own_file` gives the project's name for a file of the job's, or None if it is not in it."""

    def __init__(self, draft: Draft, own_file: Callable[[str], str | None]) -> None:
        self._draft = draft
        self._own_file = own_file
        self._sources: dict[str, SourceFile | None] = {}

    def of(self, finding: Finding) -> list[Spot]:
        """Innermost first. A fault in the backward pass has its forward line as its own."""
        spots = self._on(finding.frames)
        named = self.at(finding.file, finding.line)
        is_on_stack = named and any(spot.statement is named[0].statement for spot in spots)
        return spots if is_on_stack else named + spots

    def at(self, file: str | None, line: int | None) -> list[Spot]:
        """The one statement at a line, or none."""
        return self._on([Frame("", file, line)]) if file and line else []

    def _on(self, frames: Sequence[Frame]) -> list[Spot]:
        spots: dict[Statement, Spot] = {}
        for at, frame in enumerate(frames):
            file = self._own_file(frame.file)
            source = self._source(file) if file else None
            if file and source and (statement := source.statement_at(frame.line)):
                inside = tuple(one.function for one in frames[:at])
                spots.setdefault(statement, Spot(file, source, statement, inside))
        return list(spots.values())

    def _source(self, file: str) -> SourceFile | None:
        """None for a file that could not be written back as it is."""
        if file not in self._sources:
            self._sources[file] = None
            with contextlib.suppress(*_UNREADABLE):
                source = SourceFile(text := self._draft.text(file))
                self._sources[file] = source if source.module.code == text else None
        return self._sources[file]
