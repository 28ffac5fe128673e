"""The work that a read makes the device do twice.

A read computes all that leads to its value, and keeps only that value. The next read or sync
computes the rest of it again.
"""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from xlalog.analysis.context import Context, Group
from xlalog.analysis.graph.forward_lines import PRODUCTS, is_view, op_name
from xlalog.analysis.time.breakdown import shown_rank
from xlalog.analysis.time.means import Seconds
from xlalog.model.graph import Graph, Node
from xlalog.model.terms import SYNC_CAUSES, Cause

_MOST_EVENTS = 20_000
_MOST_GRAPHS = 24
_MOST_NODES = 100_000

Line = tuple[str, int]


class RepeatedWork(NamedTuple):
    """The `share` of a line's graphs that is computed again, and its `seconds` in the whole run."""

    share: float
    seconds: float | None


def repeated_work(context: Context) -> dict[Line, RepeatedWork]:
    """By the file and line of the user's that reads."""
    rank = shown_rank(context)
    groups = context.groups_of([rank.rank] if rank else ())
    busy: dict[Line, float] = defaultdict(float)
    for trail in rank.thread.trails if rank else ():
        if user := context.stacks.place(trail.frames).user:
            busy[user.file, user.line] += max(
                0, min(trail.device_busy, Seconds(*trail.parts).device)
            )
    return {
        line: RepeatedWork(share, share * busy[line] if busy else None)
        for group in groups[:1]
        for line, share in _shares(context, group)
    }


def _shares(context: Context, group: Group) -> Iterator[tuple[Line, float]]:
    """Only the commonest graphs are opened, and a line's others are taken to be like them."""
    work: dict[str, dict[int, float]] = {}
    nodes = 0
    done: dict[Line, float] = defaultdict(float)
    again: dict[Line, float] = defaultdict(float)
    for (line, keys), times in Counter(_reads_and_later_graphs(group)).most_common():
        new = {key for key in keys if key not in work}
        more = sum(map(context.graphs.size, new))
        if len(work) + len(new) > _MOST_GRAPHS or nodes + more > _MOST_NODES:
            continue
        nodes += more
        work |= {key: _work(context.graphs.best(key)) for key in new}
        own, *later = (work[key] for key in keys)
        done[line] += times * sum(own.values())
        again[line] += times * sum(own[op] for op in own if any(op in one for one in later))
    return ((line, again[line] / done[line]) for line in done if done[line])


def _reads_and_later_graphs(group: Group) -> Iterator[tuple[Line, tuple[str, ...]]]:
    """Each read's line and graph, and the next graph and the last that work on the same batch.

    A batch ends at a sync, or before a line runs the same graph again.
    """
    batch: dict[tuple[Line | None, str], None] = {}
    for site, event in itertools.islice(group.walk(), _MOST_EVENTS):
        if not (event.executed and event.graph):
            continue
        is_read = site.cause in (Cause.READ, Cause.FALLBACK)
        run = (site.user.file, site.user.line) if is_read and site.user else None, event.graph
        if run in batch:
            yield from _with_later_graphs(list(batch))
            batch.clear()
        batch[run] = None
        if site.cause in SYNC_CAUSES:
            yield from _with_later_graphs(list(batch))
            batch.clear()
    yield from _with_later_graphs(list(batch))


def _with_later_graphs(
    batch: list[tuple[Line | None, str]],
) -> Iterator[tuple[Line, tuple[str, ...]]]:
    for at, (line, graph) in enumerate(batch):
        if line:
            later = batch[at + 1 : at + 2] + batch[max(at + 2, len(batch) - 1) :]
            yield line, (graph, *(key for _, key in later))


def _work(graph: Graph | None) -> dict[int, float]:
    """Roughly what each op costs, by a hash of the op and all that leads to it."""
    hashes: dict[int, int] = {}
    nodes = {node.id: node for node in graph.nodes} if graph else {}
    work: dict[int, float] = defaultdict(float)
    for node in nodes.values():
        operands = tuple(hashes.get(one.node) for one in node.operands)
        # An input has the line of whichever op reads it first.
        hashes[node.id] = hash((node.op, node.shape.dims, operands and node.frames, operands))
        if operands and not is_view(node) and node.op != "tuple":
            work[hashes[node.id]] += _cost(node, nodes)
    return work


def _cost(node: Node, nodes: dict[int, Node]) -> float:
    """Multiplying m by k with k by n takes m k n steps, the root of the three sizes' product."""
    sizes = [nodes[one.node].shape.elements for one in node.operands if one.node in nodes]
    sizes = [min(size, 2**60) for size in (node.shape.elements, *sizes)]
    if op_name(node) in PRODUCTS and len(sizes) >= 3:
        return float((sizes[0] * sizes[1] * sizes[2]) ** 0.5)
    return max(sizes)
