"""Guesses the compiler's buffers, for a graph whose assignment is not on record.

Ops run in the order given, and a value lives until its last use. Views take no memory, and an
elementwise op is merged into its only reader, as the compiler's fusion would merge it.
"""

from __future__ import annotations

from collections import Counter, defaultdict

from xlalog.analysis.forward_lines import is_view, op_name
from xlalog.model.graph import Assignment, Buffer, Graph, Node
from xlalog.model.sharding import sharding_of

_NO_BUFFER = frozenset({"constant", "Constant", "iota", "tuple"})
_ELEMENTWISE = frozenset(
    "add subtract multiply divide maximum minimum power negate abs sign exponential log sqrt rsqrt "
    "tanh logistic erf sine cosine floor compare select clamp and or not slice pad "
    "sub mul div pow neg exp relu gelu silu sigmoid where eq ne lt le gt ge masked_fill addcmul "
    "addcdiv lerp threshold_backward gelu_backward silu_backward generic_slice".split()
)
_REDUCTIONS = frozenset({"reduce", "sum", "mean"})


def estimate(graph: Graph) -> Assignment:
    nodes = {node.id: node for node in graph.nodes}
    sizes = _bytes_on_one_device(graph)
    readers: dict[int, list[Node]] = defaultdict(list)
    for node in graph.nodes:
        for operand in dict.fromkeys(node.operands):
            readers[operand.node].append(node)
    end = len(graph.nodes) + 1
    overwritten = Counter(sizes[id] for id in graph.updated if id in nodes)
    # For each node, the last time at which its operands are read.
    reads_at: dict[int, int] = {}
    buffers = []
    for time, node in reversed(list(enumerate(graph.nodes))):
        last_use = max((reads_at.get(one.id, time) for one in readers[node.id]), default=time)
        size = sizes[node.id]
        reads_at[node.id] = time
        if node.is_input:
            buffers.append(Buffer(node.id, size, 0, end, is_input=True))
        elif node.root is not None and overwritten[size] > 0:
            overwritten[size] -= 1
        elif node.root is not None:
            buffers.append(Buffer(node.id, size, 0, end, is_output=True))
        elif _is_merged(node, readers[node.id]):
            reads_at[node.id] = last_use
        else:
            buffers.append(Buffer(node.id, size, time, last_use + 1))
    return Assignment(0, tuple(buffers))


def _is_merged(node: Node, readers: list[Node]) -> bool:
    if is_view(node) or op_name(node) in _NO_BUFFER:
        return True
    if op_name(node) not in _ELEMENTWISE or len(readers) != 1:
        return False
    return op_name(readers[0]) in _ELEMENTWISE or op_name(readers[0]) in _REDUCTIONS


def _bytes_on_one_device(graph: Graph) -> dict[int, int]:
    """Under SPMD a result is taken to be split as finely as the most finely split operand."""
    pieces: dict[int, int] = {}
    for node in graph.nodes:
        marked = sharding_of(node)
        inherited = max((pieces.get(one.node, 1) for one in node.operands), default=1)
        pieces[node.id] = marked.pieces if marked else inherited
    return {node.id: -(-node.shape.bytes // pieces[node.id]) for node in graph.nodes}
