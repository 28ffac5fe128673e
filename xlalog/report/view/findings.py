"""A finding, with its source excerpt and its graph diff."""

from __future__ import annotations

import dataclasses
import textwrap
from collections.abc import Sequence
from typing import NamedTuple

from xlalog.model.diagnosis import Cost
from xlalog.model.diff import DiffNode, GraphDiff
from xlalog.model.finding import Finding
from xlalog.model.graph import Frame
from xlalog.model.origin import LibraryLine, Origin
from xlalog.model.wording import listing
from xlalog.report.view import phrases, tables
from xlalog.report.view.limits import Limits, Part, first
from xlalog.report.view.phrases import StackLine, quantity

_TRENDS = {"growing": "still going on at the end", "bounded": "stopped before the end"}
_HASH_LENGTH = 12
_MOST_SYMPTOMS = 8
_MOST_LIBRARY_LINES = 3


class NumberedLine(NamedTuple):
    """A line of source text. `named` marks the one that the finding names."""

    number: int
    text: str
    named: bool


class NodeView(NamedTuple):
    """A node of a diff. `details` is its shape and attributes, or the old and the new ones."""

    op: str
    state: str
    details: tuple[str, ...]
    place: str
    operands: tuple[int, ...]


class DiffView(NamedTuple):
    """`origins` holds (place, message) pairs. Operands are positions in `nodes`."""

    before: str
    after: str
    counts: str
    origins: Part[tuple[str, str]]
    nodes: Part[NodeView]


class QuotedLine(NamedTuple):
    """A line on the way from the trouble to the user's code. `label` may be empty."""

    label: str
    place: str
    source: str


class FindingView(NamedTuple):
    """A finding. What the input does not tell is empty.

    `place` and `code` are the origin's, if there is one. `trail` then holds the finding's own line.
    """

    kind: str
    severity: str
    reason: str
    place: str
    library: str
    message: str
    advice: str
    rewritten: QuotedLine | None
    cost: Sequence[str]
    evidence: Part[str]
    code: Part[NumberedLine]
    stack: Sequence[StackLine]
    graphs: str
    diff: DiffView | None
    memory: Sequence[tables.Table]
    trail: Sequence[QuotedLine]
    symptoms: Part[FindingView]


def group_view(group: Sequence[Finding], limits: Limits) -> FindingView:
    """A root cause and its symptoms, within the limits."""
    finding, named = group[0], group[0].origin or group[0]
    hashes = [limits.line(key[:_HASH_LENGTH]) for key in finding.graphs]
    memory = [
        table
        for build in (tables.memory_use, tables.allocations)
        if finding.memory and (table := build(finding.memory, limits))
    ]
    return FindingView(
        kind=limits.line(finding.kind),
        severity=limits.line(finding.severity),
        reason=limits.line(finding.reason or ""),
        place=phrases.user_place(named, limits),
        library=title_library(finding, limits),
        message=limits.paragraph(finding.message),
        advice=limits.paragraph(finding.advice),
        rewritten=rewritten(finding, limits),
        cost=cost_phrases(finding.cost, limits),
        evidence=first(finding.evidence, limits.items, "pieces of evidence", limits.paragraph),
        code=_code(named, limits),
        stack=phrases.stack(finding, limits),
        graphs=listing(hashes, min(limits.items, 4)),
        diff=_diff(finding.diff, limits) if finding.diff else None,
        memory=memory,
        trail=trail(finding, limits),
        symptoms=first(
            symptoms_worth_showing(group),
            min(limits.items, _MOST_SYMPTOMS),
            "symptoms",
            lambda it: group_view([dataclasses.replace(it, origin=None)], limits),
        ),
    )


def symptoms_worth_showing(group: Sequence[Finding]) -> list[Finding]:
    """One of the cause's own kind, at its line and with no cost of its own, adds nothing."""
    cause, *symptoms = group
    same = cause.kind, cause.file, cause.line
    return [one for one in symptoms if one.cost.times or (one.kind, one.file, one.line) != same]


def rewritten(finding: Finding, limits: Limits) -> QuotedLine | None:
    """The user's line as the best cure would have it."""
    edit = finding.cure.edit if finding.cure else None
    if not (edit and edit.text):
        return None
    return QuotedLine(
        "would read", phrases.place(Frame("", edit.file, edit.line), limits), limits.line(edit.text)
    )


def title_library(finding: Finding, limits: Limits) -> str:
    """The library's line goes in the title only if the trail does not show it."""
    return "" if finding.origin or finding.library_lines else phrases.library_place(finding, limits)


def trail(finding: Finding, limits: Limits) -> list[QuotedLine]:
    """The library's lines, then the user's line that reaches them, unless the title has it."""
    lines = finding.library_lines[-min(limits.items, _MOST_LIBRARY_LINES) :]
    if not lines and finding.origin and finding.library_frame:
        lines = (LibraryLine(finding.library_frame),)
    quoted = [
        QuotedLine(
            f"in {limits.line(line.owner)}," if line.owner and line.owner != above else "",
            limits.path(f"{line.frame.file}:{line.frame.line}"),
            limits.line((line.source or "").strip()),
        )
        for line, above in zip(lines, [None, *(line.owner for line in lines)], strict=False)
    ]
    origin = finding.origin
    if origin and finding.file and (origin.file, origin.line) != (finding.file, finding.line):
        label = "reached from" if quoted else "shows at"
        source = limits.line((finding.source or "").strip())
        quoted.append(QuotedLine(label, phrases.user_place(finding, limits), source))
    return quoted


def cost_phrases(cost: Cost, limits: Limits) -> list[str]:
    """`10 compilations`, `1 per step`, `138 s compiling`: whichever are known."""
    unit = limits.line(cost.unit or "times")
    parts = [f"{quantity(cost.step_seconds, 's')} a step"] if cost.step_seconds else []
    if cost.times:
        parts.append(
            f"{quantity(cost.times)} {unit.removesuffix('s') if cost.times == 1 else unit}"
        )
    if cost.per_step:
        noun = f" {unit.removesuffix('s') if cost.per_step == 1 else unit}" * (not cost.times)
        parts.append(f"{quantity(cost.per_step)}{noun} per step")
    if cost.compile_seconds:
        parts.append(f"{quantity(cost.compile_seconds, 's')} compiling")
    if parts and cost.trend in _TRENDS:
        parts.append(_TRENDS[cost.trend])
    return parts


def _code(finding: Finding | Origin, limits: Limits) -> Part[NumberedLine]:
    filled = [at for at, (_, text) in enumerate(finding.excerpt) if text.strip()]
    lines = finding.excerpt[filled[0] : filled[-1] + 1] if filled else ()
    if not lines and finding.source:
        lines = ((finding.line or 0, finding.source),)
    named = next((at for at, (number, _) in enumerate(lines) if number == finding.line), 0)
    start = max(0, min(named - limits.items // 2, len(lines) - limits.items))
    shown = lines[start : start + limits.items]
    block = "\n".join(limits.line(text[: limits.width + 1].expandtabs(4)) for _, text in shown)
    texts = textwrap.dedent(block).split("\n")
    code = [
        NumberedLine(number, text, number == finding.line)
        for (number, _), text in zip(shown, texts, strict=False)
    ]
    return Part(code, len(lines), "source lines")


def _diff(diff: GraphDiff, limits: Limits) -> DiffView:
    counts = {"changed": diff.changed, "added": diff.added, "removed": diff.removed}
    differing = [f"{count:,} {state}" for state, count in counts.items() if count]
    return DiffView(
        before=limits.line(diff.before[:_HASH_LENGTH]),
        after=limits.line(diff.after[:_HASH_LENGTH]),
        counts=", ".join([*differing, f"{diff.same:,} unchanged"]),
        origins=first(
            diff.origins,
            min(limits.items, 6),
            "origins",
            lambda origin: (phrases.place(origin.location, limits), limits.line(origin.message)),
        ),
        nodes=_nodes(diff.excerpt, diff.same + sum(counts.values()), limits),
    )


def _nodes(excerpt: Sequence[DiffNode], total: int, limits: Limits) -> Part[NodeView]:
    """Where there are too many, unchanged neighbours go first and origins last."""
    worth = {"origin": 0, "same": 2}
    by_worth = sorted(range(len(excerpt)), key=lambda at: worth.get(excerpt[at].state, 1))
    positions: dict[str, int] = {}
    nodes: list[NodeView] = []
    for node in (excerpt[at] for at in sorted(by_worth[: limits.items])):
        details = dict.fromkeys(limits.line(text) for text in (node.before, node.after) if text)
        operands = dict.fromkeys(positions[name] for name in node.operands if name in positions)
        where = phrases.place(node.location, limits)
        op, state = limits.line(node.op), limits.line(node.state)
        positions[node.id] = len(nodes)
        nodes.append(NodeView(op, state, tuple(details), where, tuple(operands)))
    return Part(nodes, max(total, len(excerpt)), "nodes")
