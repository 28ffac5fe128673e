"""The cures to try for a problem, best first: an edit, an option, a helper, and then the CPU."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import libcst as cst

from xlalog.fixer.draft import Draft
from xlalog.fixer.edits import branches, masks, options, reads, syncs, uploads, wrapping
from xlalog.fixer.helpers import HELPERS
from xlalog.fixer.rewrite import Candidate
from xlalog.fixer.source import Source, Statement
from xlalog.model.diagnosis import Cure
from xlalog.model.finding import Finding
from xlalog.model.graph import Frame
from xlalog.model.run import SCALAR_READ
from xlalog.model.terms import Kind, Reason

ON_HOST = ("before-upload", "on-cpu")
"""The cures that take work off the device."""

_SELECTING_OPS = ("aten::nonzero", "aten::masked_select", "aten::_unique", "aten::unique")
_NEAR = 6  # Statements this close that have the same problem go under one `with`.

Found = Iterator[tuple[str, Candidate]]
"""Candidates, each with the file that it rewrites."""


class _Spot(NamedTuple):
    """A statement of the user's on the problem's stack, and the functions that run inside it."""

    file: str
    source: Source
    statement: Statement
    line: int
    inside: tuple[str, ...]


class Candidates:
    """`problem` is a finding with its symptoms, and `others` all the findings of that run.

    `own_file` gives the project's name for a file of the job's, or None if it is not the user's.
    """

    def __init__(
        self,
        draft: Draft,
        problem: Sequence[Finding],
        others: Sequence[Finding],
        own_file: Callable[[str], str | None],
    ) -> None:
        self._draft = draft
        self._problem = problem
        self._others = others
        self._own_file = own_file
        self._sources: dict[str, Source | None] = {}
        self._ops = {op for finding in problem for op in finding.ops}

    def __iter__(self) -> Found:
        yield from self._edits()
        yield from self._options(
            cure for one in self._problem for cure in one.cures if cure.keeps_results
        )
        if self._spots and self._has(Kind.CRASH, Kind.RECOMPILE, Kind.CPU_FALLBACK, Kind.HOST_SYNC):
            yield from self._helpers()
            yield from self._on_host()
        yield from self._options(
            cure for one in self._problem for cure in one.cures if not cure.keeps_results
        )
        yield from self._options(cure for one in self._problem for cure in one.guesses)

    def _has(self, *words: str) -> bool:
        return any(one.kind in words or one.reason in words for one in self._problem)

    def _edits(self) -> Found:
        own = [
            s for f in self._problem if not _is_a_librarys(f) for s in self._spots_of(f.frames)[:1]
        ]
        if self._has(Reason.GROWTH) or any(
            c.id == "add-sync" for f in self._problem for c in f.cures
        ):
            yield from _apply(syncs.add_sync, self._spots)
        if "aten::nonzero" in self._ops:
            yield from _apply(masks.mask_as_where, own)
        if self._has(Kind.HOST_SYNC):
            yield from _apply(branches.branch_as_where, own)
        if self._has(Kind.HOST_SYNC, Kind.CPU_FALLBACK):
            yield from _apply(reads.metric_on_cpu, self._spots[:1])
            yield from _apply(reads.read_after_sync, self._spots[:1])
        if self._has(Kind.REPEATED_UPLOAD):
            yield from _apply(uploads.upload_once, self._spots[:1])
        if not own and self._has(Kind.RECOMPILE, Kind.CRASH):
            yield from _apply(uploads.work_before_upload, self._spots[:1])

    def _options(self, cures: Iterable[Cure]) -> Found:
        for cure in cures:
            for spot in self._spots_of(
                [Frame("", cure.edit.file, cure.edit.line)] if cure.edit else []
            ):
                for candidate in options.apply_cure(spot.source, spot.statement, cure):
                    yield spot.file, candidate

    def _helpers(self) -> Found:
        """Each where it makes the smallest patch, and then all of them around the whole step."""
        inner, first = self._spots[0], self._problem[0]
        selects = any(op.startswith(_SELECTING_OPS) for op in self._ops)
        reads = self._has(Kind.HOST_SYNC, Kind.CPU_FALLBACK) and not self._has(Kind.CRASH)
        # A library that selects the same number each time is most likely working on its inputs.
        is_steady = _is_a_librarys(first) and not self._has(Reason.SHAPE)
        if selects and not is_steady:
            yield from self._around(inner, self._neighbours(inner), "deferred_masks")
        if lacking := sorted(
            op for op in self._ops if not op.startswith(_SELECTING_OPS) and op != SCALAR_READ
        ):
            yield from self._around_step(
                "backward", f"decomposed({', '.join(map(json.dumps, lacking))})", whole=False
            )
        if reads:
            yield from self._around(inner, self._neighbours(inner), "host_copies")
        if selects and is_steady:
            yield from self._around(inner, self._neighbours(inner), "deferred_masks")
        if self._has(Reason.CONSTANT):
            yield from self._around(inner, self._neighbours(inner), "numbers_as_inputs")
        if self._has(Kind.HOST_SYNC) and "both_branches" in HELPERS:
            yield from self._around_calls("both_branches", most=1)
        together = [
            name
            for name, fits in (
                ("host_copies", reads),
                ("deferred_masks", selects),
                ("numbers_as_inputs", self._has(Kind.HOST_SYNC, Reason.CONSTANT)),
            )
            if fits and not self._has(Kind.CRASH)
        ]
        if together and (function := inner.source.function(inner.statement)):
            module = self._draft.helper_module
            for candidate in wrapping.around_function(inner.source, function, together, module):
                yield inner.file, candidate
        if together:
            yield from self._around_step(
                "sync" if "numbers_as_inputs" in together else "", *together
            )

    def _on_host(self) -> Found:
        yield from _apply(uploads.work_before_upload, self._spots)
        yield from self._around_calls("on_cpu", most=2)

    def _around(self, spot: _Spot, statements: Sequence[Statement], *names: str) -> Found:
        module = self._draft.helper_module
        for candidate in wrapping.around_statements(spot.source, statements, names, module):
            yield spot.file, candidate

    def _around_step(self, last: str, *names: str, whole: bool = True) -> Found:
        """From the start of the step, or else from the statement in it that has the problem."""
        for spot in reversed(self._spots):
            if step := wrapping.step_up_to(spot.source, spot.statement, last):
                holders = list(spot.source.outward(spot.statement))
                start = 0 if whole else next(at for at, one in enumerate(step) if one in holders)
                yield from self._around(spot, step[start:], *names)
                return
        yield from self._around(self._spots[-1], [self._spots[-1].statement], *names)

    def _around_calls(self, name: str, most: int) -> Found:
        module = self._draft.helper_module
        for spot in self._spots[:2]:
            calls = wrapping.calls_to_wrap(spot.source, spot.statement, spot.inside)
            for call in calls[:most]:
                for candidate in wrapping.around_call(spot.source, call, name, module):
                    yield spot.file, candidate
            if wrapping.holds_the_step(spot.source.scope(spot.statement)):
                return

    def _neighbours(self, spot: _Spot) -> list[Statement]:
        """The statement, and on to those nearby that have the same problem."""
        first, block = self._problem[0], spot.source.block(spot.statement)
        alike = [
            one
            for one in self._others
            if (one.kind, one.ops, one.library_frame)
            == (first.kind, first.ops, first.library_frame)
        ]
        causes = [one for one in self._problem if one.reason != Reason.SHAPE]
        found = [s.statement for one in (*causes, *alike) for s in self._spots_of(one.frames)[:1]]
        found.append(spot.statement)
        at = block.index(spot.statement)
        near = [block.index(s) for s in found if s in block and abs(block.index(s) - at) <= _NEAR]
        return block[min(near) : max(near) + 1]

    @cached_property
    def _spots(self) -> list[_Spot]:
        """Innermost first. A fault in the backward pass has its forward line as its own."""
        first = self._problem[0]
        spots = self._spots_of(first.frames)
        if first.file and first.line and not any(spot.line == first.line for spot in spots):
            spots[:0] = self._spots_of([Frame("", first.file, first.line)])
        return spots

    def _spots_of(self, frames: Sequence[Frame]) -> list[_Spot]:
        spots: dict[Statement, _Spot] = {}
        for at, frame in enumerate(frames):
            file = self._own_file(frame.file)
            source = self._source(file) if file else None
            if file and source and (statement := source.statement_at(frame.line)):
                inside = tuple(one.function for one in frames[:at])
                spots.setdefault(statement, _Spot(file, source, statement, frame.line, inside))
        return list(spots.values())

    def _source(self, file: str) -> Source | None:
        """None for a file that could not be written back as it is."""
        if file not in self._sources:
            self._sources[file] = None
            with contextlib.suppress(
                cst.ParserSyntaxError, SyntaxError, UnicodeError, OSError, RecursionError
            ):
                source = Source(text := self._draft.text(file))
                self._sources[file] = source if source.module.code == text else None
        return self._sources[file]


def _is_a_librarys(finding: Finding) -> bool:
    return finding.library_frame is not None and not finding.library_frame.file.startswith("torch/")


def _apply(
    edit: Callable[[Source, Statement], Iterator[Candidate]], spots: Sequence[_Spot]
) -> Found:
    for spot in spots:
        for candidate in edit(spot.source, spot.statement):
            yield spot.file, candidate
