"""A whole report."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from xlalog.model.report import Report, Summary
from xlalog.model.terms import Verdict
from xlalog.model.version import VERSION
from xlalog.model.wording import listing
from xlalog.report.view import device_time, numbers, peak_memory, run_time, spmd, step_time, tables
from xlalog.report.view.findings import FindingView, group_view
from xlalog.report.view.limits import Limits, Part, first
from xlalog.report.view.phrases import quantity
from xlalog.report.view.tables import Section, Table

_NO_VALUES = "Values were not checked op by op; `xlalog capture --numbers` does that."


class ReportView(NamedTuple):
    """`totals`, `warnings` and `environment` hold (name, value) pairs."""

    verdict: str
    headline: str
    totals: Sequence[tuple[str, str]]
    findings: Part[FindingView]
    warnings: Part[tuple[str, str]]
    fallback_ops: str
    environment: Part[tuple[str, str]]
    sites: Table
    rank_groups: Table
    profiled_graph: str
    profile: Table
    metrics: Table
    counters: Table
    footer: str
    unchecked: str
    leads: Sequence[str]
    sections: Sequence[Section]


def report_view(report: Report, removed: Sequence[str], limits: Limits) -> ReportView:
    """The report within the limits. `removed` names the kinds of thing that were redacted."""
    footer = f"Made by xlalog {VERSION}."
    if removed:
        footer += f" Removed before sharing: {listing([limits.line(it) for it in removed], 12)}."
    measured = sections(report, limits)
    return ReportView(
        verdict=limits.line(report.verdict),
        headline=limits.paragraph(report.headline).replace("\n", " "),
        totals=_totals(report.summary),
        findings=first(
            report.groups, limits.findings, "findings", lambda it: group_view(it, limits)
        ),
        warnings=first(
            report.warnings,
            limits.items,
            "warnings",
            lambda notice: (limits.line(notice.code), limits.paragraph(notice.message)),
        ),
        fallback_ops=listing([limits.line(op) for op in report.fallback_ops], limits.items),
        environment=tables.environment(report, limits),
        sites=tables.sites(report, limits),
        rank_groups=tables.rank_groups(report, limits),
        profiled_graph=limits.line(report.profile.key) if report.profile else "",
        profile=tables.profile(report.profile, limits),
        metrics=tables.metrics(report, limits),
        counters=tables.counters(report, limits),
        footer=footer,
        unchecked=unchecked(report, limits),
        leads=[section.lead for section in measured if section.lead],
        sections=[section for section in measured if section.has_body],
    )


def sections(report: Report, limits: Limits) -> list[Section]:
    """What was measured, in the order in which it is shown."""
    found = (
        numbers.section(report.values, limits),
        run_time.section(report.run_time, limits),
        step_time.section(report, limits),
        device_time.section(report, limits),
        spmd.section(report.spmd, limits),
        peak_memory.section(report.peak_memory, limits),
    )
    return [section for section in found if section]


def unchecked(report: Report, limits: Limits) -> str:
    """What the input could not have shown. A crash has its answer, and needs no such caveat."""
    found = {finding.kind for finding in report.findings}
    blind_to = [limits.line(kind) for kind in report.blind_to if kind not in found]
    if not report.checked or report.verdict == Verdict.CRASHED:
        return ""
    caveat = _NO_VALUES if report.verdict == Verdict.HEALTHY and report.values is None else ""
    if not blind_to:
        return caveat
    # Only torch_xla's logs count executions, and only its jobs can be captured.
    are_loose_logs = report.summary.executions is not None and not report.environment.command
    hint = " `xlalog capture` checks more." if are_loose_logs else ""
    return f"Not checked: {listing(blind_to, 16)}.{hint} {caveat}".rstrip()


def _totals(summary: Summary) -> list[tuple[str, str]]:
    """Executions and compilations are shown even when unknown, since every verdict needs them."""
    optional = (
        ("Compile time", summary.compile_seconds, "s"),
        ("Steps", summary.steps, ""),
        ("Distinct graphs", summary.graphs, ""),
        ("Nodes", summary.nodes, ""),
        ("Ranks", summary.ranks, ""),
    )
    return [
        ("Executions", quantity(summary.executions)),
        ("Compilations", quantity(summary.compilations)),
        *((name, quantity(value, unit)) for name, value, unit in optional if value is not None),
    ]
