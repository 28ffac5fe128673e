"""Conditions that fail a CI job."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from xlalog.analysis.finder import finders
from xlalog.analysis.verdict import loss
from xlalog.model.memory import PeakMemory
from xlalog.model.report import Comparison, Report
from xlalog.model.results import Agreement
from xlalog.model.run import Notice
from xlalog.model.terms import Kind
from xlalog.model.wording import duration, plural, size

LEAST_SLOWDOWN = 0.05
"""Two runs of one job differ by this much, however steady each of them is."""
LEAST_MEMORY_RISE = 0.01
"""The compiler's plan is the same each time, but a harmless edit may add a few small buffers."""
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


def regressed(
    comparison: Comparison, new: bool, slower: bool, memory: bool, differ: bool
) -> Iterator[str]:
    """Why the second run is worse than the first, or may be. Other results fail any gate."""
    if new:
        yield from _new_findings(comparison)
    if slower:
        yield from _slowdown(comparison.before, comparison.after)
    if memory:
        yield from _more_memory(comparison.before.peak_memory, comparison.after.peak_memory)
    verdict = comparison.results.verdict if comparison.results else Agreement.UNCHECKED
    if verdict == Agreement.DIFFER and (new or slower or memory or differ):
        yield "the results differ"
    elif verdict == Agreement.UNCHECKED and differ:
        yield "the results could not be compared"


def _new_findings(comparison: Comparison) -> Iterator[str]:
    if comparison.new:
        yield plural(len(comparison.new), "new finding")
    yield from _incomplete(comparison.after)
    if not comparison.is_conclusive:
        yield "the second run is inconclusive"


def _pace(report: Report) -> tuple[float, float] | None:
    """A step with its share of the other recurring phases and of recompiling, and the noise."""
    whole, step = report.run_time, report.time
    if not (whole and step and whole.recurring_seconds > 0) or whole.noise is None:
        return None
    steps = report.summary.steps or sum(bar.steps for bar in step.bars) or step.steps
    return whole.recurring_seconds / steps + (step.parts.compile or 0), whole.noise


def _slowdown(before: Report, after: Report) -> Iterator[str]:
    old, new = _pace(before), _pace(after)
    if not (old and new):
        yield "a run has too few timed steps to rule out a slowdown"
        return
    slowdown, noise = new[0] / old[0] - 1, max(LEAST_SLOWDOWN, old[1] + new[1])
    if slowdown > noise:
        yield (
            f"the second run is {slowdown:.0%} slower, {duration(new[0])} a step against "
            f"{duration(old[0])}, and noise explains {noise:.0%}"
        )


def _more_memory(before: PeakMemory | None, after: PeakMemory | None) -> Iterator[str]:
    if not (before and after) or before.estimated != after.estimated:
        yield "the runs have no like figures for their memory"
    elif after.bytes > (1 + LEAST_MEMORY_RISE) * before.bytes:
        yield f"the peak memory rose from {size(before.bytes)} to {size(after.bytes)}"
