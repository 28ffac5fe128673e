"""Single compiles that take minutes."""

from collections.abc import Iterator
from typing import NamedTuple

from xlalog.analysis.context import Context
from xlalog.analysis.cures import cure
from xlalog.analysis.finder import Finder
from xlalog.analysis.wording.recompile import slow_compile
from xlalog.model.diagnosis import Cost, Diagnosis, Observation, Place
from xlalog.model.terms import Kind

SLOW_COMPILE_SECONDS = 300
"""This is where torch_xla's own profiler complains."""


class Slowest(NamedTuple):
    """The longest compilation. `seconds` is 0 where the profiler only complains."""

    seconds: float
    nodes: int | None = None


def find(context: Context) -> Iterator[Observation[Slowest]]:
    graphs, found = context.run.graphs, False
    for tally in context.sites.values():
        each = {key: graphs[key].compile_seconds or 0 for key in tally.compiled}
        if slow := tuple(key for key, took in each.items() if took >= SLOW_COMPILE_SECONDS):
            found, worst = True, max(slow, key=each.__getitem__)
            facts, cost = Slowest(each[worst], graphs[worst].nodes), Cost(len(slow), "compilations")
            yield Observation(
                Kind.SLOW_COMPILE, facts, tally.place, cost=cost, graphs=slow, compiled=slow
            )
    complaint = context.run.totals.slow_compile
    longest = max((complaint and complaint.seconds) or 0, context.run.totals.longest_compile or 0)
    if not found and (complaint or longest >= SLOW_COMPILE_SECONDS):
        compiling = [tally.place for tally in context.sites.values() if tally.compilations]
        place = compiling[0] if len(compiling) == 1 else Place()
        cost = Cost(1, "compilations", None, longest or None)
        yield Observation(Kind.SLOW_COMPILE, Slowest(longest), place, cost=cost)


def could_show(context: Context) -> bool:
    return bool(context.run.totals.compile_seconds or context.compile_seconds(context.compiled))


FINDER = Finder(
    Kind.SLOW_COMPILE,
    find,
    could_show,
    unit_seconds=10,
    rules=(lambda *_: Diagnosis(cures=(cure("smaller-graph"),)),),
    word=slow_compile,
)
