"""Picks the errors that are for lack of device memory."""

from collections.abc import Iterator

from xlalog.analysis.context import Context
from xlalog.analysis.finder import Finder
from xlalog.analysis.findings.crash.finder import could_show, errors
from xlalog.analysis.findings.out_of_memory.cures import MAIN_MEMORIES
from xlalog.analysis.findings.out_of_memory.explain import explain
from xlalog.analysis.memory import failed_peak
from xlalog.model.finding import Finding
from xlalog.model.terms import Kind


def find(context: Context) -> Iterator[Finding]:
    for finding, crash in context.once(errors):
        if crash and crash.out_of_memory:
            is_about_graph = crash.memory is None or crash.memory.space in MAIN_MEMORIES
            peak = context.once(failed_peak) if finding.is_problem and is_about_graph else None
            yield explain(context, finding, crash.memory, peak)


FINDER = Finder(Kind.OUT_OF_MEMORY, find, could_show, ends_job=True)
