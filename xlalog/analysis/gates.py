"""Conditions that fail a CI job."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from xlalog.analysis.finder import finders
from xlalog.analysis.verdict import loss
from xlalog.model.report import Comparison, Report
from xlalog.model.run import Notice
from xlalog.model.terms import Kind
from xlalog.model.wording import plural

ANY = "any"
_SKIPS = ("unreadable-input", "limit")


def names() -> list[str]:
    """What a gate can be set on."""
    return [ANY, *finders()]


def _incomplete(report: Report) -> Iterator[str]:
    if not report.complete:
        yield (
            loss(report.warnings)
            or "the job was stopped or is still running, or its log is cut off"
        )


def skipped_input(warnings: Collection[Notice]) -> Notice | None:
    """The warning that an input, or the end of one, was not read at all."""
    return next((notice for notice in warnings if notice.code in _SKIPS), None)


def tripped(
    report: Report, fail_on: Collection[str], max_compilations: int | None
) -> Iterator[str]:
    """Why the gates fail. A gate must not pass because the run showed too little to judge."""
    if not fail_on and max_compilations is None:
        return
    for kind in finders() if ANY in fail_on else fail_on:
        if count := sum(finding.kind == kind for finding in report.problems):
            yield plural(count, f"{kind} finding")
    compilations = report.summary.compilations
    if max_compilations is not None and (compilations or 0) > max_compilations:
        yield f"{plural(compilations or 0, 'compilation')}, over the limit of {max_compilations:,}"
    yield from _incomplete(report)
    if report.verdict in ("inconclusive", "crashed"):
        yield "the run crashed" if report.verdict == "crashed" else "the input is inconclusive"
        return
    gated = set(fail_on)
    if ANY in fail_on:
        # Few inputs could show every kind, so `any` asks only for what every log of a run can.
        gated |= {Kind.RECOMPILE, *([Kind.HOST_SYNC] if report.summary.executions else [])}
    gated |= set() if max_compilations is None else {Kind.RECOMPILE}
    if blind := sorted(gated.intersection(report.blind_to)):
        yield f"the input holds too little to rule out {', '.join(blind)}"


def regressed(comparison: Comparison) -> Iterator[str]:
    """Why the second run is worse than the first, or may be."""
    if comparison.new:
        yield plural(len(comparison.new), "new finding")
    yield from _incomplete(comparison.after)
    if not comparison.is_conclusive:
        yield "the second run is inconclusive"
