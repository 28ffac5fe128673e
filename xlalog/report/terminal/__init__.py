"""The report in a terminal, or as plain text in a pipe."""

from __future__ import annotations

import io
from collections.abc import Sequence
from typing import TextIO

from xlalog.model.finding import Finding
from xlalog.model.report import Report, Site
from xlalog.model.wording import plural, shorten
from xlalog.report.terminal.findings import LIMITS, print_group, where
from xlalog.report.terminal.screen import Screen
from xlalog.report.view import phrases, tables
from xlalog.report.view.limits import Limits
from xlalog.report.view.report import sections, unchecked
from xlalog.report.view.tables import Section, Table

_EVERYTHING = LIMITS._replace(rows=10_000, frames=10_000)
_STACKS = 4
_WARNINGS = 20
_FIRST_SCREEN = 24
_TOP_PROBLEMS = 5
_VERDICT_STYLES = {"healthy": "bold green", "inconclusive": "bold yellow"}


def print_report(report: Report, file: TextIO, brief: bool = False) -> None:
    """`brief` stops after the problems and the warnings."""
    screen = Screen(file)
    screen.paragraph(report.headline, style=_VERDICT_STYLES.get(report.verdict, "bold red"))
    measured = sections(report, LIMITS)
    for section in measured:
        if section.lead:
            screen.paragraph(section.lead)
    if caveat := unchecked(report, LIMITS):
        screen.paragraph(caveat, style="dim")
    groups = [group for group in report.groups if group[0].is_problem or not brief]
    _index(screen, [group for group in groups if group[0].is_problem][:_TOP_PROBLEMS])
    _findings(screen, groups)
    if report.warnings:
        screen.blank()
    for notice in report.warnings[:_WARNINGS]:
        message = LIMITS.paragraph(notice.message)
        screen.paragraph(f"warning {notice.code}: {message}", hang=2, style="yellow")
    screen.shown(_WARNINGS, len(report.warnings), "warnings")
    if not brief:
        for section in measured:
            if section.has_body and not section.minor:
                _section(screen, section)
        if len(report.rank_groups) > 1:
            screen.heading("Ranks that behave alike")
            _table(screen, tables.rank_groups(report, LIMITS))
        _sites(screen, report.sites, _EVERYTHING if report.full_stacks else LIMITS)
        if not report.sites:
            _totals(screen, report)


def _index(screen: Screen, top: Sequence[Sequence[Finding]]) -> None:
    """List the top problems first if the last of them would start below the first screen."""
    trial = Screen(io.StringIO(), screen.width)
    _findings(trial, top[:-1])
    if len(top) > 1 and screen.lines + trial.lines + 2 > _FIRST_SCREEN:
        screen.blank()
        for finding, *_ in top:
            source = (finding.origin or finding).source or ""
            line = f"{finding.kind}  {where(finding)}  {source}"
            screen.line(shorten(line, screen.width - 2), 2, "bold")


def _findings(screen: Screen, groups: Sequence[Sequence[Finding]]) -> None:
    for at, group in enumerate(groups[: LIMITS.findings]):
        screen.blank()
        same_cure = at > 0 and group[0].is_problem and group[0].advice == groups[at - 1][0].advice
        print_group(screen, group, same_cure)
    screen.shown(LIMITS.findings, len(groups), "findings")


def _section(screen: Screen, section: Section) -> None:
    screen.heading(section.title)
    if section.detail:
        screen.paragraph(section.detail, 2, style="dim")
    for table in filter(None, section.tables):
        _table(screen, table)


def _table(screen: Screen, table: Table) -> None:
    """Numbers come first and the row's name last, where it gets the room that is left."""
    styles = [cell.style for cell in table.rows.items[0]]
    order = sorted(range(1, len(styles)), key=lambda at: styles[at] != "number")
    names = [table.columns[at][:1].lower() + table.columns[at][1:] for at in (*order, 0)]
    if len(order) == 1:
        names[0] = ""
    rows = [[row[at].text for at in order] for row in table.rows.items]
    used = sum(max(map(len, column)) + 2 for column in zip(names, *rows, strict=False))
    for cells, (name, *_) in zip(rows, table.rows.items, strict=True):
        room = max(screen.width - used - 2, len(name.text))
        cells.append(shorten(f"{name.text}  {name.source}".rstrip(), room))
    screen.table(names, rows, numeric=styles[1:].count("number"))
    if table.rows.note:
        screen.paragraph(table.rows.note, 2, style="dim")


def _frame(site: Site) -> str:
    places = phrases.user_place(site, LIMITS), phrases.library_place(site, LIMITS)
    place = " > ".join(filter(None, places))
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
    most = _STACKS if limits is LIMITS else limits.rows
    if stacked:
        screen.heading("Stacks, innermost frame first")
    for site in stacked[:most]:
        screen.paragraph(f"{site.cause}, {plural(site.executions, 'run')}", 2)
        for line in phrases.stack(site, limits):
            screen.line(line.text, 4, "cyan" if line.named else "dim")
    screen.shown(most, len(stacked), "stacks; --full-stacks shows all", 2)


def _totals(screen: Screen, report: Report) -> None:
    """With no executions to list, show what the input does hold."""
    if metrics := tables.metrics(report, LIMITS):
        screen.heading("Metrics")
        _table(screen, metrics)
    if report.summary.nodes:
        screen.blank()
        graphs, nodes = (
            plural(report.summary.graphs or 0, "graph"),
            plural(report.summary.nodes, "node"),
        )
        screen.paragraph(f"{graphs}, {nodes}. `xlalog graph` shows them by source line.")
