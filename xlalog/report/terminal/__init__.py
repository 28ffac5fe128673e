"""The report in a terminal, or as plain text in a pipe."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterator
from typing import TextIO

from xlalog.model.finding import Finding
from xlalog.model.report import Report, Site
from xlalog.model.wording import plural, shorten
from xlalog.report.terminal.screen import Screen
from xlalog.report.view import phrases
from xlalog.report.view.findings import cost_phrases
from xlalog.report.view.limits import Limits

_LIMITS = Limits(findings=10, rows=12, frames=8, items=5, message=900, width=400)
_EVERYTHING = _LIMITS._replace(rows=10_000, frames=10_000)
_STACKS = 4
_VERDICT_STYLES = {"healthy": "bold green", "inconclusive": "bold yellow"}
SEVERITY_STYLES = {"error": "bold red", "warning": "bold yellow", "info": "dim"}


def print_report(report: Report, file: TextIO, brief: bool = False) -> None:
    """`brief` stops after the problems."""
    screen = Screen(file)
    screen.paragraph(report.headline, style=_VERDICT_STYLES.get(report.verdict, "bold red"))
    findings = report.problems if brief else report.findings
    for at, finding in enumerate(findings[: _LIMITS.findings]):
        screen.blank()
        repeats = at and finding.is_problem and finding.advice == findings[at - 1].advice
        print_finding(
            screen,
            dataclasses.replace(finding, advice="Same fix as above.") if repeats else finding,
        )
    screen.shown(_LIMITS.findings, len(findings), "findings")
    if report.warnings:
        screen.blank()
    for notice in report.warnings[:20]:
        screen.paragraph(
            f"warning {notice.code}: {_LIMITS.paragraph(notice.message)}", hang=2, style="yellow"
        )
    screen.shown(20, len(report.warnings), "warnings")
    if not brief:
        _ranks(screen, report)
        _sites(screen, report.sites, _EVERYTHING if report.full_stacks else _LIMITS)
        if not report.sites:
            _totals(screen, report)


def where(item: Finding | Site, joint: str = ", in ") -> str:
    """`train.py:26, in transformers/masking_utils.py:353`."""
    user, library = phrases.user_place(item, _LIMITS), phrases.library_place(item, _LIMITS)
    return f"{user}{joint}{library}" if user and library else user or library


def print_title(screen: Screen, finding: Finding, indent: int = 0) -> None:
    kind = finding.kind if finding.is_problem else f"note: {finding.kind}"
    parts = [(kind, SEVERITY_STYLES[finding.severity]), (where(finding), "bold cyan")]
    source = shorten(finding.source or "", screen.width - indent - 4)
    screen.columns([*parts, (source, "")], indent, clip=True)


def print_finding(screen: Screen, finding: Finding) -> None:
    print_title(screen, finding)
    lines = _LIMITS.paragraph(finding.message).split("\n")
    for line in lines[:4]:
        screen.paragraph(line, 2)
    screen.shown(4, len(lines), "lines of the message", 2)
    if finding.is_problem:
        for line in finding.evidence[: _LIMITS.items]:
            screen.paragraph(_LIMITS.paragraph(line), 2, style="dim")
        screen.shown(_LIMITS.items, len(finding.evidence), "pieces of evidence", 2)
        # The message has the count already, so it is repeated only for want of a rate.
        brief = finding.cost._replace(times=None) if finding.cost.per_step else finding.cost
        if cost := cost_phrases(brief, _LIMITS):
            screen.paragraph(f"Cost: {', '.join(cost)}.", 2, style="dim")
    screen.paragraph(finding.advice, 2, style="green" if finding.is_problem else "dim")


def _ranks(screen: Screen, report: Report) -> None:
    groups = report.rank_groups
    if len(groups) > 1:
        screen.heading("Ranks that behave alike")
        rows = [(f"{g.executions:,}", phrases.ranks(g.ranks, _LIMITS)) for g in groups[:6]]
        screen.table(("runs each", "ranks"), rows, numeric=1)
        screen.shown(6, len(groups), "groups", 2)


def _frame(site: Site) -> str:
    place = where(site, " > ")
    return f"{site.function}  {place}" if site.function else place or phrases.NO_FRAME


def _sites(screen: Screen, sites: tuple[Site, ...], limits: Limits) -> None:
    if not sites:
        return
    screen.heading("Executions by Python frame")
    rows = [
        (
            f"{site.executions:,}",
            f"{site.compilations:,}",
            f"{site.graphs:,}",
            site.cause,
            _frame(site),
        )
        for site in sites[: limits.rows]
    ]
    screen.table(("runs", "compiles", "graphs", "cause", "frame"), rows, numeric=3)
    screen.shown(limits.rows, len(sites), "sites; --full-stacks shows all", 2)
    stacked = [site for site in sites if site.frames]
    most = _STACKS if limits is _LIMITS else limits.rows
    if stacked:
        screen.heading("Stacks, innermost frame first")
    for site in stacked[:most]:
        screen.paragraph(f"{site.cause}, {plural(site.executions, 'run')}", 2)
        for line in phrases.stack(site, limits):
            screen.line(line.text, 4, "cyan" if line.named else "dim")
    screen.shown(most, len(stacked), "stacks; --full-stacks shows all", 2)


def _totals(screen: Screen, report: Report) -> None:
    """With no executions to list, show what the input does hold."""
    rows = list(itertools.islice(_metric_rows(report), _LIMITS.rows))
    if rows:
        screen.heading("Metrics")
        screen.table(("samples", "total", "name"), rows, numeric=2)
        screen.shown(len(rows), len(report.metrics), "metrics; --format json has all", 2)
    if report.summary.nodes:
        screen.blank()
        graphs, nodes = (
            plural(report.summary.graphs or 0, "graph"),
            plural(report.summary.nodes, "node"),
        )
        screen.paragraph(f"{graphs}, {nodes}. `xlalog graph` shows them by source line.")


def _metric_rows(report: Report) -> Iterator[tuple[str, str, str]]:
    key_first = sorted(
        report.metrics, key=lambda name: not name.startswith(("Compile", "Exec", "Transfer"))
    )
    for name in key_first:
        metric = report.metrics[name]
        yield f"{metric.samples:,}", phrases.quantity(metric.total, metric.unit), name
