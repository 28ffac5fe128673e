"""The cures to try for a problem, best first: an edit, an option, a helper, and then the CPU."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Callable, Iterable, Iterator, Sequence

import libcst as cst

from xlalog.fixer.edits import (
    both_ways,
    branches,
    generation,
    masks,
    options,
    reads,
    scalars,
    syncs,
    totals,
    uploads,
    weights,
    wrapping,
)
from xlalog.fixer.rewrite import Candidate
from xlalog.fixer.source import Statement, holds_the_step
from xlalog.fixer.spots import Spot, Spots
from xlalog.fixer.trials import Trial
from xlalog.model.diagnosis import Cure
from xlalog.model.finding import Finding
from xlalog.model.run import SCALAR_READ
from xlalog.model.terms import Kind, Reason

ON_HOST = ("before-upload", "on-cpu")
"""The cures that take work off the device."""

_SELECTING_OPS = ("aten::nonzero", "aten::masked_select", "aten::_unique", "aten::unique")
_SIZED_BY_DATA = (*_SELECTING_OPS, "aten::bincount")
_NEAR = 6  # Statements this close that have the same problem go under one `with`.

Found = Iterator[tuple[str, Candidate]]
"""Candidates, each with the file that it rewrites."""


class Candidates:
    """`problem` is a finding of the trial's, with its symptoms."""

    def __init__(self, problem: Sequence[Finding], trial: Trial, spots: Spots) -> None:
        self._problem = problem
        self._trial = trial
        self._spots = spots
        self._module = trial.draft.helper_module
        self._stack = spots.of(problem[0])
        self._errors_are_final = not any(s.source.is_in_a_try(s.statement) for s in self._stack)
        self._ops = {op for finding in problem for op in finding.ops} - {SCALAR_READ}
        self._cures = {cure.id: cure for finding in problem for cure in finding.cures}

    def __iter__(self) -> Found:
        cures = self._cures.values()
        is_about_graphs = self._has(Kind.RECOMPILE, Kind.CPU_FALLBACK, Kind.HOST_SYNC)
        yield from self._edits()
        yield from self._options(cure for cure in cures if cure.keeps_results)
        if self._stack and is_about_graphs:
            yield from self._generation()
            yield from self._helpers()
        if is_about_graphs or self._has(Kind.CRASH):
            yield from _apply(uploads.work_before_upload, self._stack)
            yield from self._around_calls("on_cpu", most=2)
        yield from self._options(cure for cure in cures if not cure.keeps_results)
        yield from self._options(cure for one in self._problem for cure in one.guesses)

    def _has(self, *words: str) -> bool:
        return any(one.kind in words or one.reason in words for one in self._problem)

    def _edits(self) -> Found:
        inner = self._stack[:1]
        own = [
            s for one in self._problem if not _is_a_librarys(one) for s in self._spots.of(one)[:1]
        ]
        if self._has(Reason.GROWTH) or "add-sync" in self._cures:
            yield from _apply(syncs.add_sync, self._stack)
        if "aten::nonzero" in self._ops:
            yield from _apply(masks.mask_as_where, own)
        if self._has(Kind.CRASH):
            yield from _apply(options.no_grad, self._stack)
        if "unchecked-distribution" in self._cures:
            yield from _apply(options.unchecked_distributions, inner)
        if self._has(Kind.HOST_SYNC):
            yield from _apply(branches.branch_as_where, own)
            yield from _apply(totals.read_after_loop, own)
        if self._has(Kind.HOST_SYNC, Kind.CPU_FALLBACK):
            yield from _apply(reads.metric_on_cpu, inner)
            yield from _apply(reads.read_after_sync, inner, self._errors_are_final)
        if self._has(Kind.HOST_SYNC):
            yield from _apply(scalars.keep_on_device, own)
        if self._has(Kind.REPEATED_UPLOAD):
            yield from _apply(uploads.upload_once, inner)
        if not own and self._has(Kind.RECOMPILE, Kind.CRASH):
            yield from _apply(uploads.work_before_upload, inner)
        if self._has(Reason.NOT_LEARNING):
            yield from _apply(weights.optimizer_after_move, inner)
        if tie := self._cures.get("tie-again"):
            names = dict(tie.arguments)
            yield from _apply(weights.tie_again, inner, names["first"], names["second"])

    def _options(self, cures: Iterable[Cure]) -> Found:
        for cure in cures:
            if cure.edit:
                spots = self._spots.at(cure.edit.file, cure.edit.line)
                yield from _apply(options.set_option, spots, cure)

    def _generation(self) -> Found:
        """A sequence that grows shows as a new shape, and `generate` by its name on the stack."""
        origin = self._problem[0].origin
        spots = self._stack + (self._spots.at(origin.file, origin.line) if origin else [])
        if self._has(Reason.SHAPE, Reason.GROWTH) or "generate" in self._stack[0].inside:
            yield from _apply(generation.grow_in_buffer, spots, self._module)
            yield from _apply(generation.token_by_token, spots, self._module)

    def _helpers(self) -> Found:
        """Each where it makes the smallest patch, and then all of them around more of the step."""
        inner, near = self._stack[:1], self._neighbours()
        lacking = sorted(op for op in self._ops if not op.startswith(_SIZED_BY_DATA))
        if lacking:
            decomposed = f"decomposed({', '.join(map(json.dumps, lacking))})"
            yield from _apply(wrapping.around_statements, inner, near, [decomposed], self._module)
            yield from self._around_step([decomposed], "backward", from_its_start=False)
        if self._has(Kind.CRASH):
            return
        # Where the user's own line reads, it shows what from and what for.
        own = [] if self._ops or self._problem[0].library_frame else inner
        is_of_the_model = any(wrapping.follows_a_model(s.source, s.statement) for s in own)
        is_no_branch = any(not wrapping.may_branch(spot.statement) for spot in own)
        fitting = {
            "fixed_bincount": "aten::bincount" in self._ops,
            "deferred_masks": any(op.startswith(_SELECTING_OPS) for op in self._ops),
            "host_copies": self._has(Kind.HOST_SYNC, Kind.CPU_FALLBACK) and not is_of_the_model,
            "numbers_as_inputs": self._has(Reason.CONSTANT),
        }
        names = [name for name, fits in fitting.items() if fits]
        # What selects as many each time is most likely working on the inputs.
        if not self._has(Reason.SHAPE):
            names.sort(key=lambda name: name == "deferred_masks")
        for name in names:
            yield from _apply(wrapping.around_statements, inner, near, [name], self._module)
        # It raises an error only at the sync, where no handler is waiting for it.
        if self._has(Kind.HOST_SYNC) and self._errors_are_final and not is_no_branch:
            yield from _apply(both_ways.as_function, inner, self._module)
            yield from self._around_calls("both_branches", most=1)
        if names:
            names.sort(key=lambda name: name != "host_copies")
            yield from _apply(wrapping.around_its_function, inner, names, self._module)
            yield from self._around_step(names, "sync" if "numbers_as_inputs" in names else "")

    def _around_step(self, names: Sequence[str], last: str, from_its_start: bool = True) -> Found:
        """In the outermost loop on the stack, or else around the outermost statement."""
        for spot in reversed(self._stack):
            if step := wrapping.step_up_to(spot.source, spot.statement, last):
                holders = list(spot.source.outward(spot.statement))
                while not from_its_start and step[0] not in holders:
                    del step[0]
                break
        else:
            spot = self._stack[-1]
            step = [spot.statement]
        for file, found in _apply(wrapping.around_statements, [spot], step, names, self._module):
            change = f"put {', '.join(found.helpers)} around more of the step"
            yield file, found._replace(change=change)

    def _around_calls(self, name: str, most: int) -> Found:
        for spot in self._stack[:2]:
            for call in wrapping.calls_to_wrap(spot.source, spot.statement, spot.inside)[:most]:
                yield from _apply(wrapping.around_call, [spot], call, name, self._module)
            if holds_the_step(spot.source.scope(spot.statement)):
                return

    def _neighbours(self) -> list[Statement]:
        """The innermost statement, and on to those nearby that have the same problem."""
        first, spot = self._problem[0], self._stack[0]
        sign = first.kind, first.ops, first.library_frame
        alike = [
            one
            for one in self._trial.report.problems
            if (one.kind, one.ops, one.library_frame) == sign
        ]
        alike += [one for one in self._problem if one.reason != Reason.SHAPE]
        found = [s.statement for one in alike for s in self._spots.of(one)[:1]]
        block = spot.source.block(spot.statement)
        at = block.index(spot.statement)
        near = [block.index(s) for s in found if s in block and abs(block.index(s) - at) <= _NEAR]
        return block[min([at, *near]) : max([at, *near]) + 1]


def _is_a_librarys(finding: Finding) -> bool:
    return finding.library_frame is not None and not finding.library_frame.file.startswith("torch/")


def _apply(
    edit: Callable[..., Iterator[Candidate]], spots: Iterable[Spot], *arguments: object
) -> Found:
    """An edit that does not come out as Python, in some unforeseen layout, is not offered."""
    for spot in spots:
        with contextlib.suppress(cst.ParserSyntaxError, cst.CSTValidationError):
            for candidate in edit(spot.source, spot.statement, *arguments):
                cst.parse_module(candidate.text)
                yield spot.file, candidate
