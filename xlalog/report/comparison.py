"""Two runs side by side, in a terminal or as JSON."""

from __future__ import annotations

import json
from typing import TextIO

from xlalog.model.report import Comparison, Finding
from xlalog.model.version import REPORT_SCHEMA
from xlalog.model.wording import shorten
from xlalog.report import json_report
from xlalog.report.screen import Screen
from xlalog.report.terminal import print_finding, print_title
from xlalog.report.view.phrases import quantity

_SHOWN = 10


def headline(comparison: Comparison) -> str:
    gone = "fixed" if comparison.is_conclusive else "not seen again"
    return (
        f"{len(comparison.fixed):,} {gone}, {len(comparison.new):,} new, "
        f"{len(comparison.unchanged):,} unchanged"
    )


def _count(finding: Finding) -> str:
    return f"{quantity(finding.cost.times)} {finding.cost.unit}" if finding.cost.times else ""


def print_comparison(comparison: Comparison, file: TextIO) -> None:
    screen = Screen(file)
    before, after = comparison.before, comparison.after
    screen.paragraph(
        headline(comparison), style="bold green" if after.verdict == "healthy" else "bold yellow"
    )
    if not comparison.is_conclusive:
        screen.paragraph(f"The second run cannot show that a problem is gone. {after.headline}.")
    screen.blank()
    rows = [(before.verdict, after.verdict, "verdict")]
    ranks = ("ranks",) if before.has_many_ranks or after.has_many_ranks else ()
    for name in (*ranks, "steps", "executions", "compilations", "graphs", "compile_seconds"):
        unit = "s" if name == "compile_seconds" else ""
        old, new = (quantity(getattr(report.summary, name), unit) for report in (before, after))
        rows.append((old, new, "compile time" if unit else name))
    notes = [f"{len(report.findings) - len(report.problems):,}" for report in (before, after)]
    rows.append((notes[0], notes[1], "notes"))
    screen.table(("before", "after", ""), rows, numeric=2)
    if comparison.fixed:
        screen.heading("Fixed" if comparison.is_conclusive else "Not seen again")
    for finding in comparison.fixed[:_SHOWN]:
        print_title(screen, finding, 2)
        screen.paragraph(f"was {_count(finding) or shorten(finding.message, 200)}", 4, style="dim")
    screen.shown(_SHOWN, len(comparison.fixed), "findings", 2)
    if comparison.unchanged:
        screen.heading("Unchanged")
    for was, now in comparison.unchanged[:_SHOWN]:
        print_title(screen, now, 2)
        notes = [f"was {_count(was)}, now {_count(now)}" * bool(_count(was) and _count(now))]
        notes.append(f"moved from line {was.line}" * (was.line != now.line))
        if any(notes):
            screen.paragraph("; ".join(filter(None, notes)), 4, style="dim")
    screen.shown(_SHOWN, len(comparison.unchanged), "findings", 2)
    if comparison.new:
        screen.heading("New")
    for finding in comparison.new[:_SHOWN]:
        print_finding(screen, finding)
    screen.shown(_SHOWN, len(comparison.new), "findings")


def render_json(comparison: Comparison) -> str:
    """Findings are as in the report's JSON."""
    reports = comparison.before, comparison.after
    documents = [json_report.to_dict(report) for report in reports]
    as_json = {
        id(finding): item
        for report, document in zip(reports, documents, strict=True)
        for finding, item in zip(report.findings, document["findings"], strict=True)
    }
    before, after = (
        {key: one[key] for key in ("verdict", "headline", "summary")} for one in documents
    )
    document = {
        "schema_version": REPORT_SCHEMA,
        "conclusive": comparison.is_conclusive,
        "before": before,
        "after": after,
        "fixed": [as_json[id(finding)] for finding in comparison.fixed],
        "new": [as_json[id(finding)] for finding in comparison.new],
        "unchanged": [
            {"before": as_json[id(was)], "after": as_json[id(now)]}
            for was, now in comparison.unchanged
        ],
    }
    return json.dumps(document, indent=2) + "\n"
