"""Single compiles that take minutes."""

from __future__ import annotations

from collections.abc import Iterator

from xlalog.analysis.advice import notes as advice
from xlalog.analysis.code.stacks import Place
from xlalog.analysis.context import Context
from xlalog.analysis.finder import Finder
from xlalog.analysis.thresholds.slow import SLOW_COMPILE_SECONDS
from xlalog.model.finding import Cost, Finding
from xlalog.model.terms import Kind, Severity
from xlalog.model.wording import duration


def find(context: Context) -> Iterator[Finding]:
    graphs = context.run.graphs
    found = False
    for tally in context.sites.values():
        slow = [
            key
            for key in tally.compiled
            if (graphs[key].compile_seconds or 0) >= SLOW_COMPILE_SECONDS
        ]
        if slow:
            found = True
            worst = graphs[max(slow, key=lambda key: graphs[key].compile_seconds or 0)]
            size = f" of {worst.nodes:,} nodes" if worst.nodes else ""
            yield context.finding(
                tally.place,
                kind=Kind.SLOW_COMPILE,
                severity=Severity.WARNING,
                message=f"A graph{size} took {duration(worst.compile_seconds or 0)} to compile.",
                advice=advice.SLOW_COMPILE,
                cost=Cost(len(slow), "compilations", None, context.compile_seconds(slow)),
                graphs=tuple(slow),
                compiled=tuple(slow),
            )
    complaint = context.run.totals.slow_compile
    longest = max((complaint and complaint.seconds) or 0, context.run.totals.longest_compile or 0)
    if not found and (complaint or longest >= SLOW_COMPILE_SECONDS):
        compiling = [tally.place for tally in context.sites.values() if tally.compilations]
        place = compiling[0] if len(compiling) == 1 else Place()
        yield context.finding(
            place,
            kind=Kind.SLOW_COMPILE,
            severity=Severity.WARNING,
            message=f"The longest compile took {duration(longest) if longest else 'over 5 min'}.",
            advice=advice.SLOW_COMPILE
            if place.frames
            else f"{advice.SLOW_COMPILE} {advice.CAPTURE}",
            cost=Cost(1, "compilations", None, longest or None),
        )


def could_show(context: Context) -> bool:
    return bool(context.run.totals.compile_seconds or context.compile_seconds(context.compiled))


FINDER = Finder(Kind.SLOW_COMPILE, find, could_show, unit_seconds=10)
