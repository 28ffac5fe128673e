"""Two runs side by side, in a terminal, as Markdown or as JSON."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from typing import TextIO

from xlalog.model.finding import Finding
from xlalog.model.report import Comparison, grouped
from xlalog.model.step_time import StepTime
from xlalog.model.version import REPORT_SCHEMA
from xlalog.model.wording import printable, shorten
from xlalog.report import json_report
from xlalog.report.markdown.text import code, grid, prose
from xlalog.report.terminal.findings import print_group, print_title, where
from xlalog.report.terminal.screen import Screen
from xlalog.report.view.limits import first
from xlalog.report.view.peak_memory import peak_text
from xlalog.report.view.phrases import quantity
from xlalog.report.view.step_time import PART_NAMES, job_seconds, known_parts

_SHOWN = 10


def headline(comparison: Comparison) -> str:
    """Problems are counted, so symptoms go with their cause."""
    fixed, new = grouped(comparison.fixed), grouped(comparison.new)
    unchanged = _unchanged(comparison)
    return f"{len(fixed):,} {_gone(comparison)}, {len(new):,} new, {len(unchanged):,} unchanged"


def _causes(findings: Sequence[Finding]) -> list[Finding]:
    return [group[0] for group in grouped(findings)]


def _unchanged(comparison: Comparison) -> list[tuple[Finding, Finding]]:
    """The first finding that remains of each problem, as it was and as it is."""
    was = {id(now): before for before, now in comparison.unchanged}
    remaining = [now for now in comparison.after.findings if id(now) in was]
    return [(was[id(now)], now) for now in _causes(remaining)]


def _step_change(comparison: Comparison) -> str:
    times = comparison.before.time, comparison.after.time
    old, new = (time and job_seconds(time) for time in times)
    return f"A step went from {quantity(old, 's')} to {quantity(new, 's')}." if old and new else ""


def _time_rows(before: StepTime | None, after: StepTime | None) -> Iterator[tuple[str, str, str]]:
    steps = [time and job_seconds(time) for time in (before, after)]
    if any(steps):
        yield quantity(steps[0], "s"), quantity(steps[1], "s"), "time of a step"
    old, new = (known_parts(time.parts) if time else {} for time in (before, after))
    for part, name in PART_NAMES.items():
        if old.get(part) or new.get(part):
            yield quantity(old.get(part), "s"), quantity(new.get(part), "s"), f"{name}, a step"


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
    rows += _time_rows(before.time, after.time)
    if before.peak_memory or after.peak_memory:
        rows.append((peak_text(before.peak_memory), peak_text(after.peak_memory), "peak memory"))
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
    for sentence in filter(None, (_step_change(comparison), _doubt(comparison))):
        screen.paragraph(sentence)
    screen.blank()
    screen.table(("before", "after", ""), _totals(comparison), numeric=2)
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
    rows = [(name, old, new) for old, new, name in _totals(comparison)]
    blocks = [
        f"## xlalog: {headline(comparison)}",
        prose(_step_change(comparison)),
        prose(printable(shorten(_doubt(comparison), 400))),
        grid(("", "before", "after"), ("---", "--:", "--:"), rows),
    ]
    new = [(one, f"{shorten(one.message, 300)} {one.advice}") for one in _causes(comparison.new)]
    for title, items in (_remarks(comparison) | {"new": new}).items():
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
