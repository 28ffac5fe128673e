"""Picks the errors that are for lack of device memory."""

from collections.abc import Iterator

from xlalog.analysis.context import Context
from xlalog.analysis.finder import Finder
from xlalog.analysis.findings.crash.finder import could_show, errors
from xlalog.analysis.findings.out_of_memory.explain import explain
from xlalog.model.finding import Finding
from xlalog.model.terms import Kind


def find(context: Context) -> Iterator[Finding]:
    for finding, crash in context.once(errors):
        if crash and crash.out_of_memory:
            yield explain(finding, crash)


FINDER = Finder(Kind.OUT_OF_MEMORY, find, could_show, ends_job=True)
