"""Gives a source line to the nodes that have none.

The backward pass runs on a thread with no Python stack, and the compiler adds ops of its own.
A backward op reads tensors that its forward op saved, which is how the two are matched here.
"""

from __future__ import annotations

import re
from collections import defaultdict
from typing import NamedTuple

from xlalog.model.graph import Graph, Node, Stack
from xlalog.model.sharding import is_mark

VIEWS = frozenset(
    "reshape transpose broadcast bitcast convert copy view permute expand t cast squeeze "
    "unsqueeze get-tuple-element custom_sharding".split()
)
"""Ops whose result is their operand, differently arranged or typed."""

PRODUCTS = frozenset(
    "dot convolution mm matmul bmm addmm baddbmm einsum convolution_overrideable".split()
)
"""Matrix products and convolutions."""

_AFFIXES = re.compile(r"^(?:(?:aten|xla|prim)(?:__|::))?_*|_backward.*$")
_LEAVES = frozenset({"constant", "Constant", "iota"})


class Attribution(NamedTuple):
    """The stack that a node is charged to. `backward` if it belongs to that line's gradient."""

    frames: Stack = ()
    backward: bool = False


def op_name(node: Node) -> str:
    """`mm` for `aten::mm`. An HLO opcode stays as it is."""
    return node.op.rpartition(":")[2]


def is_view(node: Node) -> bool:
    return bool(node.operands) and (op_name(node) in VIEWS or is_mark(node))


def _torch_op(node: Node) -> str:
    """`gelu` for anything lowered from aten::gelu or aten::gelu_backward."""
    name = node.op if "::" in node.op else (node.scope or "").rpartition("/")[2]
    return _AFFIXES.sub("", name[-100:])


def attributions(graph: Graph) -> dict[int, Attribution]:
    """By node id. Nodes are left out only if nothing connected to them has a line."""
    found = {node.id: Attribution(node.frames) for node in graph.nodes if node.frames}
    if not found:
        return found
    saved = _SavedTensors(graph)
    for node in graph.nodes:
        if node.frames or not node.operands:
            continue
        is_job_op = node.scope is not None or "::" in node.op
        if is_job_op and not is_view(node) and (forward := saved.forward_op_of(node)):
            found[node.id] = Attribution(forward.frames, True)
        elif known := [found[one.node] for one in node.operands if one.node in found]:
            # An op with no saved tensor carries on the work of the gradient that it is given.
            source = next((one for one in reversed(known) if one.backward), known[0])
            found[node.id] = source._replace(backward=source.backward or is_job_op)
    for node in reversed(graph.nodes):
        for operand in node.operands:
            if node.id in found and operand.node not in found:
                found[operand.node] = found[node.id]
    return found


class _SavedTensors:
    """The tensors of the forward pass, each with all its views taken as one."""

    def __init__(self, graph: Graph) -> None:
        self._nodes = {node.id: node for node in graph.nodes}
        self._base: dict[int, Node] = {}
        self._readers: dict[int, list[Node]] = defaultdict(list)
        self._matched: set[tuple[int, int]] = set()
        for node in graph.nodes:
            bases = [self._base[one.node] for one in node.operands if one.node in self._base]
            if is_view(node) and bases:
                self._base[node.id] = bases[0]
            elif node.frames and op_name(node) not in _LEAVES:
                self._base[node.id] = node
                for base in bases:
                    self._readers[base.id].append(node)

    def forward_op_of(self, node: Node) -> Node | None:
        """The op whose gradient `node` computes, if `node` reads something that it saved."""
        bases = [self._base[one.node] for one in node.operands if one.node in self._base]
        bases = [base for base in bases if base.shape.dims]  # One scalar serves many ops.
        if not bases:
            return None
        base = max(bases, key=lambda one: one.shape.elements)
        readers = self._readers[base.id]
        if op_name(node) in PRODUCTS:
            return self._forward_product(node, base) or base
        name = _torch_op(node)
        alike = [one for one in (base, *readers) if _torch_op(one) == name]
        if alike:
            return alike[-1]
        # Softmax and ReLU save their result. Most other ops save what they read.
        is_result = "softmax" in name or name == "threshold" or not readers
        return base if is_result else readers[0]

    def _forward_product(self, node: Node, base: Node) -> Node | None:
        """A gradient is the size of the product's other operand. Equal ones take turns."""
        products = [one for one in self._readers[base.id] if op_name(one) in PRODUCTS]

        def fitness(product: Node) -> tuple[bool, bool, int]:
            others = (
                self._nodes[one.node].shape.elements
                for one in product.operands
                if one.node in self._nodes and self._base.get(one.node) is not base
            )
            is_free = (product.id, base.id) not in self._matched
            return node.shape.elements in others, is_free, product.id

        best = max(products, key=fitness, default=None)
        if best:
            self._matched.add((best.id, base.id))
        return best
