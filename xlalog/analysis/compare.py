"""Did the fix work? Pairs the problems of two reports by their roots."""

from __future__ import annotations

from collections.abc import Callable

from xlalog.model.diagnosis import Root, RootKind
from xlalog.model.finding import Finding
from xlalog.model.graph import Frame
from xlalog.model.report import Comparison, Report


def _root(finding: Finding) -> tuple[object, ...]:
    """Its root without the line's number, which any edit above the line moves."""
    root = finding.root or Root(RootKind.LINE, finding.kind)
    frame = root.frame or Frame(finding.function or "", finding.file or "", 0)
    return root.kind, root.name, frame.basename, frame.function


def _library(finding: Finding) -> tuple[str, str] | None:
    frame = finding.library_frame
    return frame and (frame.basename, frame.function)


# What two findings of one kind and reason must share, from the surest sign to the weakest. The last
# few find a symptom again that has a root of its own now that its cause is cured.
_SIGNS: tuple[Callable[[Finding], object], ...] = (
    lambda f: f.source and (_root(f), f.source, _library(f)),
    lambda f: f.source and (f.source, _library(f)),
    lambda f: (_root(f), _library(f), f.ops),
    lambda f: _root(f)[0] != RootKind.LINE and _root(f)[:2],
    lambda f: f.file and (Frame("", f.file, 0).basename, f.function, _library(f), f.ops),
    lambda f: f.file and (Frame("", f.file, 0).basename, f.line, _library(f)),
    _library,
    lambda f: f.ops,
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
        # Where several would do, the nearest lines go together.
        pairs = [(a, b) for a in old for b in new if a.kind == b.kind and same(a, b)]
        for one, twin in sorted(pairs, key=lambda p: abs((p[0].line or 0) - (p[1].line or 0))):
            if one in old and twin in new:
                old.remove(one)
                new.remove(twin)
                unchanged.append((one, twin))
    return Comparison(before, after, tuple(old), tuple(new), tuple(unchanged))
