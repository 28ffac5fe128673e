"""Guesses the compiler's buffers, for a graph whose assignment is not on record.

Ops run in the order given, and a value lives until its last use. Views take no memory, and an
elementwise op is merged into its only reader, as the compiler's fusion would merge it. An output
takes the place of a donated input of its size. Padding counts where a layout gives its tiles.
"""

from __future__ import annotations

import functools
import operator
from collections import Counter

from xlalog.analysis.graph.forward_lines import is_view, op_name
from xlalog.model.graph import Assignment, Buffer, Graph, Node, Shape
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
# Ops whose result can lie where their first operand does.
_SAME_MEMORY = frozenset(
    "reshape bitcast get-tuple-element scatter dynamic-update-slice dynamic_update_slice".split()
)


def estimate(graph: Graph) -> Assignment:
    pieces = _pieces(graph)
    bytes_of = functools.cache(operator.attrgetter("device_bytes"))

    def size_of(node: Node, shape: Shape | None = None) -> int:
        whole: int = bytes_of(shape or graph.tiled.get(node.id, node.shape))
        return -(-whole // pieces.get(node.id, 1))

    end = len(graph.nodes) + 1
    donated = Counter(size_of(node) for node in graph.nodes if node.id in graph.updated)
    # The bytes of each value that are written straight into a donated input.
    in_place = Counter[int]()
    last_use: dict[int, int] = {}
    only_reader: dict[int, Node | None] = {}
    buffers = []
    for time, node in zip(range(end - 2, -1, -1), reversed(graph.nodes), strict=True):
        size, reads_at = size_of(node), time
        if node.root is not None and not node.is_input:
            for part in [size_of(node, one) for one in node.shape.members] or [size]:
                in_place[node.id] += part if donated[part] > 0 else 0
                donated[part] -= 1
        if node.operands and op_name(node) in _SAME_MEMORY:
            in_place[node.operands[0].node] += in_place[node.id]
        own = max(0, size - in_place[node.id])
        if node.is_input:
            buffers.append(Buffer(node.id, size, 0, end, is_input=True))
        elif node.root is not None:
            buffers.append(Buffer(node.id, own, 0, end, is_output=True))
        elif _is_merged(node, only_reader.get(node.id)):
            reads_at = last_use.get(node.id, time)
        else:
            buffers.append(Buffer(node.id, own, time, last_use.get(node.id, time) + 1))
        for id, _ in node.operands:
            only_reader[id] = node if only_reader.get(id, node) is node else None
            if reads_at >= last_use.get(id, 0):
                last_use[id] = reads_at
    return Assignment(0, tuple(buffers))


def _is_merged(node: Node, only_reader: Node | None) -> bool:
    name = op_name(node)
    if name in _ELEMENTWISE:
        return only_reader is not None and op_name(only_reader) in _MERGING
    # An op that runs in the background is a `-start` and a `-done`, which has the result.
    return name in _NO_BUFFER or is_view(node) or name.endswith("-start")


def _pieces(graph: Graph) -> dict[int, int]:
    """Under SPMD a result is taken to be split as finely as the most finely split operand."""
    pieces: dict[int, int] = {}
    is_split = any(node.is_input and sharding_of(node) for node in graph.nodes)
    for node in graph.nodes if is_split and not graph.is_optimised else ():
        marked = sharding_of(node)
        inherited = max((pieces.get(one.node, 1) for one in node.operands), default=1)
        pieces[node.id] = marked.pieces if marked else inherited
    return pieces
