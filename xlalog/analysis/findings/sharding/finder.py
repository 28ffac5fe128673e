"""Looks at the shardings of every graph that the job ran again and again."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from xlalog.analysis.context import Context
from xlalog.analysis.finder import Finder
from xlalog.analysis.findings.sharding import replicas, reshards
from xlalog.analysis.thresholds.sharding import REPEATED_RUNS
from xlalog.model.finding import Finding
from xlalog.model.run import GraphBody
from xlalog.model.terms import Kind


def find(context: Context) -> Iterator[Finding]:
    """Graphs that differ only in their sizes repeat a mistake, so each line is reported once."""
    seen = set()
    without_spmd: set[str | None] = set()
    for key, body in context.once(_repeated_graphs).items():
        graph = None if key in without_spmd else context.graphs.parse(body)
        if graph is None or not any(node.is_input for node in graph.nodes):
            continue
        if not any(node.attribute("sharding") for node in graph.nodes if node.is_input):
            # Under SPMD every input of every graph of the process has a sharding.
            without_spmd |= _graphs_beside(context, key)
            continue
        for finding in (*replicas.find(context, key, graph), *reshards.find(context, key, graph)):
            if (line := (finding.reason, finding.file, finding.line)) not in seen:
                seen.add(line)
                yield finding


def _graphs_beside(context: Context, key: str) -> set[str | None]:
    """All those of the ranks that ran this one."""
    by_group = ({event.graph for event, _ in group.counts} for group in context.groups)
    return set().union(*(graphs for graphs in by_group if key in graphs))


def _repeated_graphs(context: Context) -> dict[str, GraphBody]:
    """Those in a form that prints shardings, most often run first.

    Where a line compiles a new graph at every run, its last graph stands for a repeated one.
    """
    runs = Counter[str]()
    for counts in context.counts:
        runs |= Counter({event.graph: times for event, times in counts if event.graph})
    keys = [key for key, times in runs.most_common() if times >= REPEATED_RUNS]
    for tally in context.sites.values():
        if tally.executions >= REPEATED_RUNS * len(context.counts):
            keys += list(tally.graphs)[-1:]
    records = map(context.run.graphs.__getitem__, keys)
    bodies = {record.key: record.detail or record.body for record in records}
    return {key: body for key, body in bodies.items() if body and body.form in ("proto", "hlo")}


def could_show(context: Context) -> bool:
    return bool(context.once(_repeated_graphs))


FINDER = Finder(Kind.SHARDING, find, could_show)
