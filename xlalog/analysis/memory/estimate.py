"""Guesses the compiler's buffers, for a graph whose assignment is not on record.

Ops run in the order given, and a value lives until its last use. Views take no memory, and an
elementwise op is merged into its only reader, as the compiler's fusion would merge it.
"""

from __future__ import annotations

import functools
import operator
from collections import Counter

from xlalog.analysis.forward_lines import is_view, op_name
from xlalog.model.graph import Assignment, Buffer, Graph, Node
from xlalog.model.sharding import sharding_of

_NO_BUFFER = frozenset(
    {"constant", "Constant", "iota", "tuple", "opt-barrier", "optimization_barrier"}
)
_ELEMENTWISE = frozenset(
    "add subtract multiply divide maximum minimum power negate abs sign exponential log sqrt rsqrt "
    "tanh logistic erf sine cosine floor compare select clamp and or not slice pad "
    "sub mul div pow neg exp relu gelu silu sigmoid where eq ne lt le gt ge masked_fill addcmul "
    "addcdiv lerp threshold_backward gelu_backward silu_backward generic_slice".split()
)
_MERGING = _ELEMENTWISE | {"reduce", "sum", "mean"}


def estimate(graph: Graph) -> Assignment:
    sizes = _bytes_on_one_device(graph)
    end = len(graph.nodes) + 1
    overwritten = Counter(sizes[id] for id in graph.updated if id in sizes)
    last_use: dict[int, int] = {}
    only_reader: dict[int, Node | None] = {}
    buffers = []
    for time, node in zip(range(end - 2, -1, -1), reversed(graph.nodes), strict=True):
        size, reads_at = sizes[node.id], time
        if node.is_input:
            buffers.append(Buffer(node.id, size, 0, end, is_input=True))
        elif node.root is not None and overwritten[size] > 0:
            overwritten[size] -= 1
        elif node.root is not None:
            buffers.append(Buffer(node.id, size, 0, end, is_output=True))
        elif _is_merged(node, only_reader.get(node.id)):
            reads_at = last_use.get(node.id, time)
        else:
            buffers.append(Buffer(node.id, size, time, last_use.get(node.id, time) + 1))
        for id, _ in node.operands:
            only_reader[id] = node if only_reader.get(id, node) is node else None
            if reads_at >= last_use.get(id, 0):
                last_use[id] = reads_at
    return Assignment(0, tuple(buffers))


def _is_merged(node: Node, only_reader: Node | None) -> bool:
    name = op_name(node)
    if name in _ELEMENTWISE:
        return only_reader is not None and op_name(only_reader) in _MERGING
    return name in _NO_BUFFER or is_view(node)


def _bytes_on_one_device(graph: Graph) -> dict[int, int]:
    """Under SPMD a result is taken to be split as finely as the most finely split operand."""
    bytes_of = functools.cache(operator.attrgetter("bytes"))
    if not any(node.is_input and sharding_of(node) for node in graph.nodes):
        return {node.id: bytes_of(node.shape) for node in graph.nodes}
    pieces: dict[int, int] = {}
    for node in graph.nodes:
        marked = sharding_of(node)
        inherited = max((pieces.get(one.node, 1) for one in node.operands), default=1)
        pieces[node.id] = marked.pieces if marked else inherited
    return {node.id: -(-bytes_of(node.shape) // pieces[node.id]) for node in graph.nodes}
