"""The runtime's complaint that one graph ran for over 30 seconds."""

from collections.abc import Iterator

from xlalog.analysis.advice import notes as advice
from xlalog.analysis.context import Context
from xlalog.analysis.finder import Finder
from xlalog.model.finding import Finding
from xlalog.model.terms import Kind, Severity
from xlalog.model.wording import duration


def find(context: Context) -> Iterator[Finding]:
    if symptom := context.run.totals.slow_execution:
        took = duration(symptom.seconds) if symptom.seconds else "over 30 s"
        yield Finding(
            kind=Kind.SLOW_EXECUTION,
            severity=Severity.WARNING,
            message=f"The longest execution of a graph took {took}.",
            advice="Check that every step ends in a sync, so that steps do not pile up into "
            f"one graph, and that no rank is waiting for another. {advice.CAPTURE}",
        )


def could_show(context: Context) -> bool:
    return context.run.executions is not None and not context.run.only_dumps


FINDER = Finder(Kind.SLOW_EXECUTION, find, could_show)
