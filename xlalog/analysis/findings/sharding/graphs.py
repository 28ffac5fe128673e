"""The graphs that an SPMD job ran again and again, and how their inputs are split."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from xlalog.analysis.context import Context
from xlalog.model.graph import Graph, Node
from xlalog.model.run import GraphBody
from xlalog.model.sharding import Sharding, is_mark, sharding_of

REPEATED_RUNS = 2
"""A graph that ran once may move data on purpose, as when it gathers weights to save them."""


class ShardedInput(NamedTuple):
    node: Node
    sharding: Sharding

    @property
    def bytes_on_a_device(self) -> int:
        return self.node.shape.bytes // self.sharding.pieces


def inputs_of(graph: Graph) -> list[ShardedInput]:
    """Those with a sharding. One that is marked as soon as it is read counts as so marked."""
    marks = {node.operands[0].node: node for node in graph.nodes if is_mark(node) and node.operands}
    marked = (
        (node, sharding_of(marks.get(node.id, node))) for node in graph.nodes if node.is_input
    )
    return [ShardedInput(node, sharding) for node, sharding in marked if sharding]


def spmd_graphs(context: Context) -> Iterator[tuple[str, Graph]]:
    """With their keys, most often run first."""
    without_spmd: set[str | None] = set()
    for key, body in context.once(repeated_graphs).items():
        graph = None if key in without_spmd else context.graphs.parse(body)
        if graph is None or not any(node.is_input for node in graph.nodes):
            continue
        if any(node.attribute("sharding") for node in graph.nodes if node.is_input):
            yield key, graph
        else:
            # Under SPMD every input of every graph of the process has a sharding.
            without_spmd |= _graphs_beside(context, key)


def _graphs_beside(context: Context, key: str) -> set[str | None]:
    """All those of the ranks that ran this one."""
    by_group = ({event.graph for event, _ in group.counts} for group in context.groups)
    return set().union(*(graphs for graphs in by_group if key in graphs))


def repeated_graphs(context: Context) -> dict[str, GraphBody]:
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
