"""Takes the text of the job's code out of what is shared. File names and line numbers stay."""

import dataclasses
from typing import TypeVar

from xlalog.model.finding import Finding
from xlalog.model.report import Report
from xlalog.model.run import Run

AnyReport = TypeVar("AnyReport", bound=Report)


def report_without_source(report: AnyReport) -> AnyReport:
    profile, time, peak = report.profile, report.time, report.peak_memory
    if profile:
        profile = profile._replace(lines=tuple(it._replace(source=None) for it in profile.lines))
    if time:
        time = time._replace(lines=tuple(it._replace(source=None) for it in time.lines))
    if peak:
        peak = peak._replace(lines=tuple(it._replace(source=None) for it in peak.lines))
    return dataclasses.replace(
        report,
        findings=tuple(map(_finding, report.findings)),
        sites=tuple(site._replace(source=None) for site in report.sites),
        profile=profile,
        time=time,
        peak_memory=peak,
    )


def _finding(finding: Finding) -> Finding:
    return dataclasses.replace(
        finding,
        source=None,
        excerpt=(),
        origin=finding.origin and finding.origin._replace(source=None, excerpt=()),
        library_lines=tuple(it._replace(source=None) for it in finding.library_lines),
    )


def run_without_source(run: Run) -> Run:
    """Tracebacks quote source lines too, in the console's text and in the parsed errors.

    A recorded fact that holds source text has a `without_source` method of its own.
    """
    return dataclasses.replace(
        run,
        sources={},
        excerpts={name: text for name, text in run.excerpts.items() if name != "console.log"},
        crashes=tuple(crash._replace(code=()) for crash in run.crashes),
        recorded=tuple(
            one._replace(fact=one.fact.without_source())
            if hasattr(one.fact, "without_source")
            else one
            for one in run.recorded
        ),
    )
