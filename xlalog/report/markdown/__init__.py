"""The report as Markdown, to paste into a GitHub issue as it is."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Iterator, Sequence

from xlalog.model.report import Report
from xlalog.model.terms import Kind
from xlalog.report.markdown.text import code, fenced, grid, prose
from xlalog.report.view.findings import DiffView, FindingView, NodeView
from xlalog.report.view.limits import Limits, fit
from xlalog.report.view.report import ReportView, report_view
from xlalog.report.view.tables import Cell, Table

MOST_BYTES = 60_000
"""GitHub takes 65,536 characters, and the author needs some of them."""

_LIMITS = Limits(findings=20, rows=15, frames=30, items=20, message=2000, width=200)


def render(report: Report, *, removed: Sequence[str] = ()) -> str:
    """`removed` names the kinds of thing that redaction took out of the report."""

    def within(limits: Limits) -> str:
        return _joined(_report(report_view(report, removed, limits))) + "\n"

    return fit(within, _LIMITS, MOST_BYTES)


def _joined(blocks: Iterable[str]) -> str:
    return "\n\n".join(block for block in blocks if block)


def _section(title: str, *blocks: str) -> str:
    return f"### {title}\n\n{_joined(blocks)}" if any(blocks) else ""


def _folded(title: str, *blocks: str) -> str:
    """The title is HTML, so it must never hold text from a log."""
    body = _joined(blocks)
    return f"<details><summary>{title}</summary>\n\n{body}\n\n</details>" if body else ""


def _report(view: ReportView) -> Iterator[str]:
    yield f"## xlalog: {prose(view.verdict)}"
    yield prose(view.headline)
    yield from map(prose, view.leads)
    yield prose(view.unchecked)
    names, values = zip(*view.totals, strict=True)
    yield grid(names, ["--:"] * len(names), [values])
    findings = (_joined(_finding(finding)) for finding in view.findings.items)
    yield _section("Findings", *findings, view.findings.note)
    if view.fallback_ops:
        yield f"Ran on the CPU: {prose(view.fallback_ops)}"
    warnings = (f"- {code(name)} {prose(message)}" for name, message in view.warnings.items)
    yield _section("About the input", "\n".join(warnings), view.warnings.note)
    for section in view.sections:
        tables = (_table(table, with_source=True) for table in section.tables)
        yield _section(section.title, prose(section.detail), *tables)
    settings = [(prose(name), code(value)) for name, value in view.environment.items]
    environment = grid(("Name", "Value"), ("---", "---"), settings)
    yield _section("Environment", environment, view.environment.note)
    yield _section("Executions by Python frame", _table(view.sites), _site_stacks(view.sites))
    yield _section("Ranks that ran the same graphs", _table(view.rank_groups))
    yield _section("Metrics", _table(view.metrics), _folded("Counters", _table(view.counters)))
    yield f"---\n\n{prose(view.footer)}"


def _finding(finding: FindingView) -> Iterator[str]:
    title = f"#### {prose(finding.severity.capitalize())}: {prose(finding.kind)}"
    title += f" ({prose(finding.reason)})" if finding.reason else ""
    title += f" at {code(finding.place)}" if finding.place else ""
    yield title + (f", in {code(finding.library)}" if finding.library else "")
    is_quoted = finding.kind in (Kind.CRASH, Kind.OUT_OF_MEMORY)
    yield fenced(_wrapped(finding.message)) if is_quoted else _text(finding.message)
    if finding.code:
        width = len(str(finding.code.items[-1].number))
        lines = (
            f"{'>' if line.named else ' '} {line.number:>{width}}  {line.text}".rstrip()
            for line in finding.code.items
        )
        yield _joined([fenced(lines, "python"), finding.code.note])
    yield "\n".join(
        " ".join(filter(None, ["-", prose(step.label), code(step.place), code(step.source)]))
        for step in finding.trail
    )
    if finding.advice:
        lead, *causes = finding.advice.split("\n")
        yield f"**What to do:** {prose(lead)}"
        yield "\n".join(f"- {prose(cause)}" for cause in causes)
    if new := finding.rewritten:
        yield _joined([f"{code(new.place)} {new.label}:", fenced([new.source], "python")])
    if finding.cost:
        yield f"**Cost:** {prose(', '.join(finding.cost))}."
    yield "\n".join(f"- {prose(evidence)}" for evidence in finding.evidence.items)
    yield finding.evidence.note
    if finding.symptoms:
        yield "**With the same cause:**"
        yield "\n".join(map(_symptom, finding.symptoms.items))
        yield finding.symptoms.note
    yield _folded("Memory", *map(_table, finding.memory))
    if finding.diff:
        yield _folded(f"Graph diff: {finding.diff.counts}", *_diff(finding.diff))
    if finding.stack:
        yield _folded("Stack, innermost first", fenced(line.text for line in finding.stack))


def _symptom(finding: FindingView) -> str:
    return f"- {prose(finding.kind)} {code(finding.place)} {prose(finding.message)}"


def _wrapped(text: str) -> Iterator[str]:
    """GitHub does not wrap a code block, and an error's one line can fill many."""
    for line in text.split("\n"):
        yield from textwrap.wrap(line, 100, break_long_words=False, break_on_hyphens=False)


def _text(text: str) -> str:
    """Prose, but for the lines after the first, whose layout is some program's."""
    opening, _, rest = text.partition("\n")
    return _joined([prose(opening), fenced([rest]) if rest else ""])


def _diff(diff: DiffView) -> Iterator[str]:
    yield f"From graph {code(diff.before)} to {code(diff.after)}."
    yield "\n".join(f"- {code(place)} {prose(message)}" for place, message in diff.origins.items)
    yield diff.origins.note
    if diff.nodes:
        numbered = enumerate(diff.nodes.items)
        yield fenced((line for at, node in numbered for line in _node_lines(at, node)), "diff")
    yield diff.nodes.note


def _node_lines(position: int, node: NodeView) -> Iterator[str]:
    call = f"%{position} = {node.op}({', '.join(f'%{at}' for at in node.operands)})"
    remark = "  <- starts here" if node.state == "origin" else ""
    sign = {"added": "+", "removed": "-", "same": " "}.get(node.state, "!")
    signs = "-+" if len(node.details) == 2 else sign
    for sign, detail in zip(signs, node.details or ("",), strict=True):
        yield f"{sign} {call}  {detail}  {node.place}".rstrip() + remark


def _site_stacks(sites: Table) -> str:
    frames = (row[0] for row in sites.rows.items if row[0].stack)
    stacks = (_joined([code(it.text), fenced(line.text for line in it.stack)]) for it in frames)
    return _folded("Stacks, innermost first", *stacks)


def _table(table: Table, with_source: bool = False) -> str:
    if not table:
        return ""
    rules = ["--:" if cell.style == "number" else "---" for cell in table.rows.items[0]]
    rows = [[_cell(cell) for cell in row] for row in table.rows.items]
    for cells, row in zip(rows, table.rows.items if with_source else (), strict=False):
        cells[0] = f"{cells[0]} {code(row[0].source)}".rstrip()
    return _joined([grid(table.columns, rules, rows), table.rows.note])


def _cell(cell: Cell) -> str:
    return code(cell.text) if cell.style == "code" else prose(cell.text)
