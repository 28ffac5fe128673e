"""Tensors that move between devices in every step because two of the job's shardings disagree."""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator

from xlalog.analysis.advice import sharding as advice
from xlalog.analysis.collectives import SUMS, added_collectives
from xlalog.analysis.context import Context
from xlalog.analysis.findings.sharding.splits import Conflict, conflicts
from xlalog.analysis.findings.sharding.wording import partition_spec
from xlalog.analysis.thresholds.sharding import RESHARD_BYTES
from xlalog.model.finding import Finding
from xlalog.model.graph import Frame, Graph, Node, Stack
from xlalog.model.origin import Origin
from xlalog.model.sharding import Collective, is_mark
from xlalog.model.terms import Kind, Reason, Severity
from xlalog.model.wording import listing, size


def find(context: Context, key: str, graph: Graph) -> Iterator[Finding]:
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
        yield context.finding(
            context.stacks.node_place(_without_marking(conflict.node.frames)),
            kind=Kind.SHARDING,
            reason=Reason.RESHARD,
            # A fused projection that is cut in three is common, and often cheap enough.
            severity=Severity.WARNING if conflict.wanted else Severity.INFO,
            message=_message(conflict, sum(tensors.values())),
            advice=_advice(conflict),
            evidence=tuple(_evidence(context, conflict, nearby)),
            origin=None if is_mark(conflict.node) else _where_marked(context, conflict),
            graphs=(key,),
        )


def _without_marking(frames: Stack) -> Stack:
    """The frames inside `mark_sharding` itself say nothing, unless there are no others."""
    callers = itertools.dropwhile(lambda frame: "/torch_xla/distributed/" in frame.file, frames)
    return tuple(callers) or frames


def _line(context: Context, node: Node) -> Frame | None:
    place = context.stacks.node_place(node.frames)
    return place.user or place.inner


def _lines_of_readers(context: Context, graph: Graph, conflict: Conflict) -> set[Frame | None]:
    readers = (n for n in graph.nodes if any(one.node == conflict.node.id for one in n.operands))
    return {_line(context, node) for node in readers if node.frames}


def _where_marked(context: Context, conflict: Conflict) -> Origin | None:
    source = conflict.arrives.source
    frame = context.stacks.node_place(source.frames).user if is_mark(source) else None
    if frame is None or conflict.wanted is None:
        return None
    return context.origin(frame)


def _message(conflict: Conflict, total: int) -> str:
    arrival = f"{conflict.tensor.shape.text(layout=False)} arrives {conflict.arrives.sharding}"
    if conflict.wanted is None:
        clash = "and is cut across its pieces"
    elif not is_mark(conflict.node):
        clash = f"and meets a tensor that is {conflict.wanted}"
    elif conflict.wanted == conflict.arrives.sharding:
        clash = "and is marked with the mesh's axes swapped"
    else:
        clash = f"and is marked {conflict.wanted}"
    return f"{arrival} {clash}: {size(total)} is resharded every step."


def _advice(conflict: Conflict) -> str:
    if conflict.wanted is None:
        return advice.CUT_ACROSS
    if not is_mark(conflict.node):
        return advice.MISMATCH
    spec = partition_spec(conflict.arrives.sharding, len(conflict.tensor.shape.dims))
    return advice.WRONG_MARK.format(spec=spec)


def _evidence(context: Context, conflict: Conflict, nearby: list[Collective]) -> Iterator[str]:
    source = conflict.arrives.source
    if line := _line(context, source):
        what = source.shape.text(layout=False)
        how = "the mark at" if is_mark(source) else f"the input {what}, first used at"
        yield f"It gets its split from {how} {line.place}."
    amounts = Counter[str]()
    for one in nearby:
        amounts[f"{one.op} at {one.location.place if one.location else '?'}"] += one.shape.bytes
    if amounts:
        each = [f"{what} ({size(amount)})" for what, amount in amounts.most_common()]
        yield f"On each device the compiler added {listing(each, 3)}."
