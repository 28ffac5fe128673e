"""A problem in a terminal: the line to change, why, what it costs, and the cure."""

from __future__ import annotations

from collections.abc import Sequence

from xlalog.model.finding import Finding
from xlalog.model.wording import shorten
from xlalog.report.terminal.screen import Screen
from xlalog.report.view import phrases
from xlalog.report.view.findings import (
    cost_phrases,
    rewritten,
    symptoms_worth_showing,
    title_library,
    trail,
)
from xlalog.report.view.limits import Limits

LIMITS = Limits(findings=10, rows=12, frames=8, items=5, message=900, width=400)
_SEVERITY_STYLES = {"error": "bold red", "warning": "bold yellow", "info": "dim"}
_MESSAGE_LINES = 4
_SYMPTOMS = 3


def where(finding: Finding) -> str:
    """`train.py:26, in transformers/masking_utils.py:353`. An origin comes before its finding."""
    user = phrases.user_place(finding.origin or finding, LIMITS)
    library = title_library(finding, LIMITS)
    return f"{user}, in {library}" if user and library else user or library


def print_title(screen: Screen, finding: Finding, indent: int = 0) -> None:
    kind = finding.kind if finding.is_problem else f"note: {finding.kind}"
    parts = [(kind, _SEVERITY_STYLES[finding.severity]), (where(finding), "bold cyan")]
    # The option to change is often late in a long line, so the line may wrap once.
    source = shorten((finding.origin or finding).source or "", 2 * (screen.width - indent) - 24)
    screen.columns([*parts, (source, "")], indent)


def print_group(screen: Screen, group: Sequence[Finding], same_cure: bool = False) -> None:
    """A root cause with its symptoms. `same_cure` says that its advice was printed just above."""
    finding, symptoms = group[0], symptoms_worth_showing(group)
    print_title(screen, finding)
    lines = LIMITS.paragraph(finding.message).split("\n")
    for line in lines[:_MESSAGE_LINES]:
        screen.paragraph(line, 2)
    screen.shown(_MESSAGE_LINES, len(lines), "lines of the message", 2)
    _trail(screen, finding)
    if finding.is_problem:
        for line in finding.evidence[: LIMITS.items]:
            screen.paragraph(LIMITS.paragraph(line), 2, style="dim")
        screen.shown(LIMITS.items, len(finding.evidence), "pieces of evidence", 2)
        # The message has the count already, so it is repeated only for want of a rate.
        brief = finding.cost._replace(times=None) if finding.cost.per_step else finding.cost
        if cost := cost_phrases(brief, LIMITS):
            screen.paragraph(f"Cost: {', '.join(cost)}.", 2, style="dim")
    for symptom in symptoms[:_SYMPTOMS]:
        screen.paragraph(_symptom(symptom, finding), 2, 2, style="dim")
    screen.shown(_SYMPTOMS, len(symptoms), "symptoms", 2)
    advice = "Same fix as above." if same_cure else finding.advice
    for at, part in enumerate(advice.split("\n")):
        screen.paragraph(part, 2, 3 * bool(at), "green" if finding.is_problem else "dim")
    if new := rewritten(finding, LIMITS):
        screen.columns([(f"{new.place} {new.label}", "cyan"), (new.source, "green")], 4)


def _trail(screen: Screen, finding: Finding) -> None:
    for label, place, source in trail(finding, LIMITS):
        start = f"{label} {place}".strip()
        if label and len(start) > screen.width - 4:
            screen.line(label, 4, "cyan")
            start = place
        shown = shorten(source, screen.width - 8)
        screen.columns([(start, "cyan"), (shown, "")], 4, clip=True)


def _symptom(finding: Finding, cause: Finding) -> str:
    """`It also causes host-sync at train.py:16 (10 reads).` No kind also causes itself."""
    place = phrases.user_place(finding, LIMITS) or phrases.library_place(finding, LIMITS)
    cost = ", ".join(cost_phrases(finding.cost._replace(per_step=None, trend=None), LIMITS))
    if finding.kind != cause.kind:
        what = " ".join(["It also causes", finding.kind, *finding.ops[:2]])
    elif (finding.file, finding.line) == (cause.file, cause.line):
        return f"That line costs more for the same reason: {cost}."
    else:
        what = "The same happens"
    return f"{what}{place and f' at {place}'}{cost and f' ({cost})'}."
