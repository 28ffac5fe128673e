"""Conditions that fail a CI job."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from xlalog.model.report import Kind, Report
from xlalog.model.wording import plural


def tripped(
    report: Report, fail_on: Collection[str], max_compilations: int | None
) -> Iterator[str]:
    """Why the gates fail. A gate must not pass because the run showed too little to judge."""
    if not fail_on and max_compilations is None:
        return
    for kind in fail_on:
        if count := sum(finding.kind == kind for finding in report.problems):
            yield plural(count, f"{kind} finding")
    compilations = report.summary.compilations
    if max_compilations is not None and (compilations or 0) > max_compilations:
        yield f"{plural(compilations or 0, 'compilation')}, over the limit of {max_compilations:,}"
    if report.verdict in ("inconclusive", "crashed"):
        yield "the run crashed" if report.verdict == "crashed" else "the input is inconclusive"
    else:
        gated = {*fail_on, *([] if max_compilations is None else [Kind.RECOMPILE])}
        if blind := sorted(kind for kind in gated if not report.could_show(kind)):
            yield f"the input holds too little to rule out {', '.join(blind)}"
