"""Two runs side by side, in a terminal, as Markdown or as JSON."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import TextIO

from xlalog.model.finding import Finding
from xlalog.model.report import Comparison, grouped
from xlalog.model.results import Agreement
from xlalog.model.step_time import PhaseName
from xlalog.model.version import REPORT_SCHEMA
from xlalog.model.wording import printable, shorten
from xlalog.report.json_report import Object, plain
from xlalog.report.markdown.text import code, grid, prose
from xlalog.report.terminal.findings import print_group, print_title, where
from xlalog.report.terminal.screen import Screen
from xlalog.report.view import changes
from xlalog.report.view.limits import first
from xlalog.report.view.phrases import quantity

_SHOWN = 10


def headline(comparison: Comparison) -> str:
    """Problems are counted, so symptoms go with their cause."""
    fixed, new = grouped(comparison.fixed), grouped(comparison.new)
    unchanged = _unchanged(comparison)
    text = f"{len(fixed):,} {_gone(comparison)}, {len(new):,} new, {len(unchanged):,} unchanged"
    return f"{text}, but the results differ" if _differ(comparison) else text


def _causes(findings: Sequence[Finding]) -> list[Finding]:
    return [group[0] for group in grouped(findings)]


def _unchanged(comparison: Comparison) -> list[tuple[Finding, Finding]]:
    """The first finding that remains of each problem, as it was and as it is."""
    was = {id(now): before for before, now in comparison.unchanged}
    remaining = [now for now in comparison.after.findings if id(now) in was]
    return [(was[id(now)], now) for now in _causes(remaining)]


def _differ(comparison: Comparison) -> bool:
    return bool(comparison.results and comparison.results.verdict == Agreement.DIFFER)


def _sentences(comparison: Comparison) -> list[str]:
    """Only a capture could have recorded its results."""
    are_captures = comparison.before.environment.command and comparison.after.environment.command
    results = comparison.results
    is_told = results and (are_captures or results.verdict != Agreement.UNCHECKED)
    said = (
        changes.time_change(comparison),
        results.message if results and is_told else "",
        _doubt(comparison),
    )
    return [printable(shorten(sentence, 400)) for sentence in said if sentence]


def _count(finding: Finding) -> str:
    return f"{quantity(finding.cost.times)} {finding.cost.unit}" if finding.cost.times else ""


def _doubt(comparison: Comparison) -> str:
    if comparison.is_conclusive:
        return ""
    return f"The second run cannot show that a problem is gone. {comparison.after.headline}."


def _was(finding: Finding) -> str:
    seconds = finding.cost.step_seconds
    costs = filter(None, (_count(finding), f"{quantity(seconds, 's')} a step" * bool(seconds)))
    return f"was {', '.join(costs) or shorten(finding.message, 200)}"


def _moved(was: Finding, now: Finding) -> str:
    notes = [f"was {_count(was)}, now {_count(now)}" * bool(_count(was) and _count(now))]
    notes.append(f"moved from line {was.line}" * bool(was.line and was.line != now.line))
    return "; ".join(filter(None, notes))


def _gone(comparison: Comparison) -> str:
    return "fixed" if comparison.is_conclusive else "not seen again"


def print_comparison(comparison: Comparison, file: TextIO) -> None:
    screen = Screen(file)
    is_healthy = comparison.after.verdict == "healthy" and not _differ(comparison)
    screen.paragraph(headline(comparison), style="bold green" if is_healthy else "bold yellow")
    for sentence in _sentences(comparison):
        screen.paragraph(sentence)
    screen.blank()
    screen.table(("before", "after", ""), list(changes.rows(comparison)), numeric=2)
    for title, items in _remarks(comparison).items():
        if items:
            screen.heading(title.capitalize())
        for finding, remark in items[:_SHOWN]:
            print_title(screen, finding, 2)
            if remark:
                screen.paragraph(remark, 4, style="dim")
        screen.shown(_SHOWN, len(items), "findings", 2)
    if new := grouped(comparison.new):
        screen.heading("New")
    for group in new[:_SHOWN]:
        print_group(screen, group)
    screen.shown(_SHOWN, len(new), "findings")


def _remarks(comparison: Comparison) -> dict[str, list[tuple[Finding, str]]]:
    """The problems that were there before, under their headings, each with a remark."""
    return {
        _gone(comparison): [(finding, _was(finding)) for finding in _causes(comparison.fixed)],
        "unchanged": [(now, _moved(was, now)) for was, now in _unchanged(comparison)],
    }


def _bullet(item: tuple[Finding, str]) -> str:
    finding, text = item
    return f"- **{finding.kind}** {code(printable(where(finding)))} {prose(printable(text))}"


def render_markdown(comparison: Comparison) -> str:
    """For a comment on an issue or a pull request."""
    rows = [(prose(name.strip()), old, new) for old, new, name in changes.rows(comparison)]
    blocks = [
        f"## xlalog: {headline(comparison)}",
        *map(prose, _sentences(comparison)),
        grid(("", "before", "after"), ("---", "--:", "--:"), rows),
    ]
    new = [(one, f"{shorten(one.message, 300)} {one.advice}") for one in _causes(comparison.new)]
    for title, items in (_remarks(comparison) | {"new": new}).items():
        if bullets := first(items, _SHOWN, "findings", _bullet):
            blocks += [f"### {title.capitalize()}", "\n".join(bullets.items), bullets.note]
    return "\n\n".join(filter(None, blocks)) + "\n"


def render_json(comparison: Comparison) -> str:
    return json.dumps(to_dict(comparison), indent=2) + "\n"


def to_dict(comparison: Comparison) -> Object:
    """Findings are as in the report's JSON."""
    reports = comparison.before, comparison.after
    kept = "verdict headline summary complete time peak_memory run_time device_time".split()
    before, after = ({key: plain(getattr(report, key)) for key in kept} for report in reports)
    was, now = (changes.phase_seconds(report.run_time) for report in reports)
    return {
        "schema_version": REPORT_SCHEMA,
        "conclusive": comparison.is_conclusive,
        "results": comparison.results and comparison.results.as_json(),
        "phases": [
            {"name": name.value, "before": was.get(name), "after": now.get(name)}
            for name in PhaseName
            if name in was or name in now
        ],
        "before": before,
        "after": after,
        "fixed": plain(comparison.fixed),
        "new": plain(comparison.new),
        "unchanged": [
            {"before": plain(old), "after": plain(new)} for old, new in comparison.unchanged
        ],
    }
