"""Did the fix work? Pairs the findings of two reports, though their lines may have moved."""

from __future__ import annotations

from collections.abc import Callable

from xlalog.model.finding import Finding
from xlalog.model.graph import Frame
from xlalog.model.report import Comparison, Report
from xlalog.model.terms import Kind


def _file(finding: Finding) -> str | None:
    return finding.file and Frame("", finding.file, 0).basename


def _library(finding: Finding) -> tuple[str, str] | None:
    frame = finding.library_frame
    return frame and (frame.basename, frame.function)


# What two findings of one kind and reason must share, from the surest sign to the weakest.
_SIGNS: tuple[Callable[[Finding], object], ...] = (
    lambda f: f.source and (_file(f), f.function, f.source, _library(f)),
    lambda f: f.source and (f.source, _library(f)),
    lambda f: (_file(f), f.line, f.function, _library(f), f.ops),
    lambda f: (_file(f), f.function, _library(f), f.ops),
    _library,
    lambda f: f.kind == Kind.CPU_FALLBACK and f.ops,
    lambda f: f.message,
)


def _same_by(sign: Callable[[Finding], object]) -> Callable[[Finding, Finding], bool]:
    def same(one: Finding, other: Finding) -> bool:
        return one.reason == other.reason and bool(sign(one)) and sign(one) == sign(other)

    return same


def _may_be_same(one: Finding, other: Finding) -> bool:
    """A poorer input shows the same trouble without its reason or its line."""
    return any(f.reason == "unknown" or not (f.file or f.library_frame) for f in (one, other))


def pair_up(before: Report, after: Report) -> Comparison:
    old, new = list(before.problems), list(after.problems)
    unchanged = []
    for same in (*map(_same_by, _SIGNS), _may_be_same):
        for finding in list(old):
            alike = [other for other in new if other.kind == finding.kind and same(finding, other)]
            if alike:
                twin = min(alike, key=lambda other: abs((other.line or 0) - (finding.line or 0)))
                old.remove(finding)
                new.remove(twin)
                unchanged.append((finding, twin))
    return Comparison(before, after, tuple(old), tuple(new), tuple(unchanged))
