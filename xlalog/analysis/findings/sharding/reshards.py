"""Tensors that move between devices in every step because two of the job's shardings disagree."""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from xlalog.analysis.context import Context
from xlalog.analysis.cures import cure
from xlalog.analysis.findings.sharding.splits import Conflict, conflicts
from xlalog.analysis.graph.collectives import SUMS, added_collectives
from xlalog.model.diagnosis import Diagnosis, Observation
from xlalog.model.graph import Frame, Graph, Node, Stack
from xlalog.model.sharding import Collective, is_mark
from xlalog.model.terms import Kind, Reason, Severity

RESHARD_BYTES = 64 * 1024
"""Below this, moving a tensor costs only the latency of one collective, as a summed loss does."""


class Resharded(NamedTuple):
    """`bytes` move at one line, most in `conflict`, whose tensor gets its split at `split_at`."""

    conflict: Conflict
    bytes: int
    split_at: Frame | None
    collectives: list[Collective]


def find(context: Context, key: str, graph: Graph) -> Iterator[Observation[Resharded]]:
    by_line: dict[Frame | None, list[Conflict]] = defaultdict(list)
    for conflict in conflicts(graph):
        if conflict.tensor.shape.bytes >= RESHARD_BYTES:
            by_line[_line(context, conflict.node)].append(conflict)
    added = added_collectives(context, key) if by_line else None
    moves = None if added is None else [one for one in added if one.op not in SUMS]
    if moves == []:
        return  # The compiler found a way to move nothing.
    for line, same in by_line.items():
        conflict = max(same, key=lambda one: one.tensor.shape.bytes)
        lines = {
            line,
            _line(context, conflict.tensor),
            *_lines_of_readers(context, graph, conflict),
        }
        nearby = [one for one in moves or () if one.location in lines]
        if conflict.wanted is None and not any(one.op == "collective-permute" for one in nearby):
            continue
        tensors = {one.tensor.id: one.tensor.shape.bytes for one in same}
        split_at = _line(context, conflict.arrives.source)
        yield Observation(
            Kind.SHARDING,
            Resharded(conflict, sum(tensors.values()), split_at, nearby),
            context.stacks.node_place(_without_marking(conflict.node.frames)),
            # A fused projection that is cut in three is common, and often cheap enough.
            severity=Severity.WARNING if conflict.wanted else Severity.INFO,
            reason=Reason.RESHARD,
            graphs=(key,),
        )


def diagnose(context: Context, seen: Observation[Resharded]) -> Diagnosis:
    conflict = seen.facts.conflict
    if conflict.wanted is None:
        return Diagnosis(cures=(cure("separate-pieces"),))
    if is_mark(conflict.node):
        spec = conflict.arrives.sharding.spec(len(conflict.tensor.shape.dims))
        return Diagnosis(cures=(cure("mark-as-it-arrives", spec=spec),))
    source = conflict.arrives.source
    marked = context.stacks.node_place(source.frames).user if is_mark(source) else None
    return Diagnosis(cures=(cure("mark-both-alike"),), origin=marked)


def _without_marking(frames: Stack) -> Stack:
    """The frames inside `mark_sharding` itself say nothing, unless there are no others."""
    callers = itertools.dropwhile(lambda frame: "/torch_xla/distributed/" in frame.file, frames)
    return tuple(callers) or frames


def _line(context: Context, node: Node) -> Frame | None:
    return context.stacks.node_place(node.frames).line


def _lines_of_readers(context: Context, graph: Graph, conflict: Conflict) -> set[Frame | None]:
    readers = (n for n in graph.nodes if any(one.node == conflict.node.id for one in n.operands))
    return {_line(context, node) for node in readers if node.frames}
