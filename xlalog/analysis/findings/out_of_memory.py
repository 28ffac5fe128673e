"""Picks the errors that are for lack of device memory."""

from collections.abc import Iterator

from xlalog.analysis.context import Context
from xlalog.analysis.finder import Finder
from xlalog.analysis.findings.crash.finder import could_show, failures
from xlalog.analysis.memory import failed_peak
from xlalog.analysis.roots.memory import Shortage, diagnose_shortage
from xlalog.analysis.wording.memory import shortage
from xlalog.model.diagnosis import Observation
from xlalog.model.memory import MAIN_MEMORIES
from xlalog.model.terms import Kind


def find(context: Context) -> Iterator[Observation[Shortage]]:
    for seen in context.once(failures):
        if seen.facts.root and seen.facts.root.crash.out_of_memory:
            report = seen.facts.root.crash.memory
            is_about_graph = seen.is_problem and (report is None or report.space in MAIN_MEMORIES)
            facts = Shortage(seen, report, context.once(failed_peak) if is_about_graph else None)
            yield Observation(
                Kind.OUT_OF_MEMORY,
                facts,
                seen.place,
                seen.severity,
                source=seen.source,
                graphs=seen.graphs,
                memory=report,
            )


FINDER = Finder(
    Kind.OUT_OF_MEMORY, find, could_show, ends_job=True, rules=(diagnose_shortage,), word=shortage
)
