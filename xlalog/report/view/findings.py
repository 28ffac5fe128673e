"""A finding, with its source excerpt and its graph diff."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from typing import NamedTuple

from xlalog.model.diff import DiffNode, GraphDiff
from xlalog.model.finding import Cost, Finding
from xlalog.model.wording import listing
from xlalog.report.view import phrases, tables
from xlalog.report.view.limits import Limits, Part, first
from xlalog.report.view.phrases import StackLine, quantity

_TRENDS = {"growing": "still growing", "bounded": "stopped before the end"}
_HASH_LENGTH = 12


class CodeLine(NamedTuple):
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


class FindingView(NamedTuple):
    """A finding. What the input does not tell is empty."""

    kind: str
    severity: str
    reason: str
    place: str
    function: str
    library: str
    message: str
    advice: str
    cost: Sequence[str]
    evidence: Part[str]
    code: Part[CodeLine]
    stack: Sequence[StackLine]
    graphs: str
    diff: DiffView | None
    memory: Sequence[tables.Table]


def finding_view(finding: Finding, limits: Limits) -> FindingView:
    """The finding within the limits."""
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
        place=phrases.user_place(finding, limits),
        function=limits.line(finding.function or ""),
        library=phrases.library_place(finding, limits),
        message=limits.paragraph(finding.message),
        advice=limits.paragraph(finding.advice),
        cost=cost_phrases(finding.cost, limits),
        evidence=first(finding.evidence, limits.items, "pieces of evidence", limits.paragraph),
        code=_code(finding, limits),
        stack=phrases.stack(finding, limits),
        graphs=listing(hashes, min(limits.items, 4)),
        diff=_diff(finding.diff, limits) if finding.diff else None,
        memory=memory,
    )


def cost_phrases(cost: Cost, limits: Limits) -> list[str]:
    """`10 compilations`, `1 per step`, `138 s compiling`: whichever are known."""
    unit = limits.line(cost.unit or "times")
    parts = []
    if cost.times is not None:
        parts.append(
            f"{quantity(cost.times)} {unit.removesuffix('s') if cost.times == 1 else unit}"
        )
    if cost.per_step:
        noun = "" if parts else f" {unit.removesuffix('s') if cost.per_step == 1 else unit}"
        parts.append(f"{quantity(cost.per_step)}{noun} per step")
    if cost.compile_seconds:
        parts.append(f"{quantity(cost.compile_seconds, 's')} compiling")
    if cost.trend in _TRENDS:
        parts.append(_TRENDS[cost.trend])
    return parts


def _code(finding: Finding, limits: Limits) -> Part[CodeLine]:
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
        CodeLine(number, text, number == finding.line)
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
