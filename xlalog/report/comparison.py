"""Two runs side by side, in a terminal, as Markdown or as JSON."""

from __future__ import annotations

import json
from typing import TextIO

from xlalog.model.finding import Finding
from xlalog.model.report import Comparison
from xlalog.model.version import REPORT_SCHEMA
from xlalog.model.wording import printable, shorten
from xlalog.report import json_report
from xlalog.report.markdown.text import code, grid, prose
from xlalog.report.terminal import print_finding, print_title, where
from xlalog.report.terminal.screen import Screen
from xlalog.report.view.limits import first
from xlalog.report.view.phrases import quantity

_SHOWN = 10


def headline(comparison: Comparison) -> str:
    return (
        f"{len(comparison.fixed):,} {_gone(comparison)}, {len(comparison.new):,} new, "
        f"{len(comparison.unchanged):,} unchanged"
    )


def _count(finding: Finding) -> str:
    return f"{quantity(finding.cost.times)} {finding.cost.unit}" if finding.cost.times else ""


def _doubt(comparison: Comparison) -> str:
    if comparison.is_conclusive:
        return ""
    return f"The second run cannot show that a problem is gone. {comparison.after.headline}."


def _totals(comparison: Comparison) -> list[tuple[str, str, str]]:
    """Before, after, and what they are."""
    before, after = comparison.before, comparison.after
    rows = [(before.verdict, after.verdict, "verdict")]
    ranks = ("ranks",) if before.has_many_ranks or after.has_many_ranks else ()
    for name in (*ranks, "steps", "executions", "compilations", "graphs", "compile_seconds"):
        unit = "s" if name == "compile_seconds" else ""
        old, new = (quantity(getattr(report.summary, name), unit) for report in (before, after))
        rows.append((old, new, "compile time" if unit else name))
    notes = [f"{len(report.findings) - len(report.problems):,}" for report in (before, after)]
    return [*rows, (notes[0], notes[1], "notes")]


def _was(finding: Finding) -> str:
    return f"was {_count(finding) or shorten(finding.message, 200)}"


def _moved(was: Finding, now: Finding) -> str:
    notes = [f"was {_count(was)}, now {_count(now)}" * bool(_count(was) and _count(now))]
    notes.append(f"moved from line {was.line}" * bool(was.line and was.line != now.line))
    return "; ".join(filter(None, notes))


def _gone(comparison: Comparison) -> str:
    return "fixed" if comparison.is_conclusive else "not seen again"


def print_comparison(comparison: Comparison, file: TextIO) -> None:
    screen = Screen(file)
    is_healthy = comparison.after.verdict == "healthy"
    screen.paragraph(headline(comparison), style="bold green" if is_healthy else "bold yellow")
    if doubt := _doubt(comparison):
        screen.paragraph(doubt)
    screen.blank()
    screen.table(("before", "after", ""), _totals(comparison), numeric=2)
    if comparison.fixed:
        screen.heading(_gone(comparison).capitalize())
    for finding in comparison.fixed[:_SHOWN]:
        print_title(screen, finding, 2)
        screen.paragraph(_was(finding), 4, style="dim")
    screen.shown(_SHOWN, len(comparison.fixed), "findings", 2)
    if comparison.unchanged:
        screen.heading("Unchanged")
    for was, now in comparison.unchanged[:_SHOWN]:
        print_title(screen, now, 2)
        if moved := _moved(was, now):
            screen.paragraph(moved, 4, style="dim")
    screen.shown(_SHOWN, len(comparison.unchanged), "findings", 2)
    if comparison.new:
        screen.heading("New")
    for finding in comparison.new[:_SHOWN]:
        print_finding(screen, finding)
    screen.shown(_SHOWN, len(comparison.new), "findings")


def _bullet(item: tuple[Finding, str]) -> str:
    finding, text = item
    return f"- **{finding.kind}** {code(printable(where(finding)))} {prose(printable(text))}"


def render_markdown(comparison: Comparison) -> str:
    """For a comment on an issue or a pull request."""
    rows = [(name, old, new) for old, new, name in _totals(comparison)]
    blocks = [
        f"## xlalog: {headline(comparison)}",
        prose(printable(shorten(_doubt(comparison), 400))),
        grid(("", "before", "after"), ("---", "--:", "--:"), rows),
    ]
    lists = {
        _gone(comparison): [(finding, _was(finding)) for finding in comparison.fixed],
        "unchanged": [(now, _moved(was, now)) for was, now in comparison.unchanged],
        "new": [(one, f"{shorten(one.message, 300)} {one.advice}") for one in comparison.new],
    }
    for title, items in lists.items():
        if bullets := first(items, _SHOWN, "findings", _bullet):
            blocks += [f"### {title.capitalize()}", "\n".join(bullets.items), bullets.note]
    return "\n\n".join(filter(None, blocks)) + "\n"


def render_json(comparison: Comparison) -> str:
    return json.dumps(to_dict(comparison), indent=2) + "\n"


def to_dict(comparison: Comparison) -> json_report.Object:
    """Findings are as in the report's JSON."""
    reports = comparison.before, comparison.after
    documents = [json_report.to_dict(report) for report in reports]
    old, new = (
        dict(zip(map(id, report.findings), document["findings"], strict=True))
        for report, document in zip(reports, documents, strict=True)
    )
    kept = ("verdict", "headline", "summary", "complete", "time", "peak_memory")
    before, after = ({key: one[key] for key in kept} for one in documents)
    return {
        "schema_version": REPORT_SCHEMA,
        "conclusive": comparison.is_conclusive,
        "before": before,
        "after": after,
        "fixed": [old[id(finding)] for finding in comparison.fixed],
        "new": [new[id(finding)] for finding in comparison.new],
        "unchanged": [
            {"before": old[id(was)], "after": new[id(now)]} for was, now in comparison.unchanged
        ],
    }
