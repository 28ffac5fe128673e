"""Gives a source line to the nodes that have none.

The backward pass runs on a thread with no Python stack, and the compiler adds ops of its own.
A backward op reads tensors that its forward op saved, which is how the two are matched here.
"""

import functools
from collections import defaultdict, deque
from collections.abc import Iterator
from typing import NamedTuple

from xlalog.model.graph import Graph, Node, Stack
from xlalog.model.patterns import regex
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

LOOKUPS = frozenset({"gather", "embedding", "index_select"})
"""Ops that pick rows from their first operand."""

_SCATTERS = frozenset({"index_put", "index_add", "scatter_add", "embedding_dense"})
_AFFIXES = regex(r"^(?:(?:aten|xla|prim)(?:__|::))?_*|_backward.*$")
_SLICES = frozenset({"slice", "generic_slice", "split"})
_JOINS = frozenset({"concatenate", "pad", "cat", "stack"})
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
    return _bare(node.op if "::" in node.op else (node.scope or "").rpartition("/")[2])


@functools.lru_cache(maxsize=1024)
def _bare(name: str) -> str:
    return _AFFIXES.sub("", name[-100:])


def with_products_located(optimised: Graph, traced: Graph) -> Graph:
    """The compiler drops the location of a matrix product that it rewrites, but not its sizes.

    Products of the same sizes are taken to run in the order in which they were traced.
    """
    originals: dict[tuple[int, ...], deque[Node]] = defaultdict(deque)
    for sizes, node in _products(traced):
        originals[sizes].append(node)
    located = {}
    for sizes, node in _products(optimised):
        original = originals[sizes].popleft() if originals[sizes] else None
        if original and node.scope is None:
            located[node.id] = node._replace(scope=original.scope, frames=original.frames)
    return optimised._replace(nodes=tuple(located.get(node.id, node) for node in optimised.nodes))


def _products(graph: Graph) -> Iterator[tuple[tuple[int, ...], Node]]:
    shapes = {node.id: node.shape for node in graph.nodes}
    for node in graph.nodes:
        if node.op in PRODUCTS:
            sides = sorted(shapes[one.node].elements for one in node.operands)
            yield (node.shape.elements, *sides), node


def attributions(graph: Graph) -> dict[int, Attribution]:
    """By node id. Nodes are left out only if nothing connected to them has a line."""
    found = {node.id: Attribution(node.frames) for node in graph.nodes if node.frames}
    if not found:
        return found
    saved = _SavedTensors(graph)
    # One scalar serves many lines, so it speaks for none.
    shared = {node.id for node in graph.nodes if node.frames and node.shape.elements == 1}
    for node in graph.nodes:
        if node.frames or not node.operands:
            continue
        is_job_op = node.scope is not None or "::" in node.op
        if is_job_op and not is_view(node) and (forward := saved.forward_op_of(node)):
            found[node.id] = Attribution(forward.frames, True)
        elif known := [
            found[one.node] for one in node.operands if one.node in found and one.node not in shared
        ]:
            # An op with no saved tensor carries on the work of the gradient that it is given.
            source = next((one for one in reversed(known) if one.backward), known[0])
            found[node.id] = source._replace(backward=source.backward or is_job_op)
    for node in reversed(graph.nodes):
        if attribution := found.get(node.id):
            for id, _ in node.operands:
                found.setdefault(id, attribution)
    return found


def _gradient_of(node: Node, tensors_read: int) -> str | None:
    """The kind of op that gives this one's gradient, where that op reads none of its tensors."""
    if op_name(node) in LOOKUPS:
        return "scatter"
    if op_name(node) in _SLICES:
        return "join"
    is_scaling = _torch_op(node) in ("mul", "div") and tensors_read == 1
    return _torch_op(node) if is_scaling else None


class _SavedTensors:
    """The tensors of the forward pass, each with all its views taken as one."""

    def __init__(self, graph: Graph) -> None:
        self._nodes = {node.id: node for node in graph.nodes}
        self._base: dict[int, Node] = {}
        self._readers: dict[int, list[Node]] = defaultdict(list)
        self._matched: set[tuple[int, int]] = set()
        self._by_gradient: dict[tuple[str, int], Node] = {}
        # The compiler repeats a cheap op in each fusion that needs it. All copies count as one.
        first: dict[object, Node] = {}
        for node in graph.nodes:
            bases = self._bases(node)
            if is_view(node) and bases:
                self._base[node.id] = bases[0]
            elif node.frames and op_name(node) not in _LEAVES:
                same = node.op, node.shape.dims, node.location, node.attributes
                key = same, *[base.id for base in bases]
                self._base[node.id] = first.setdefault(key, node) if bases else node
                for base in bases:
                    self._readers[base.id].append(node)
                if bases and (gradient := _gradient_of(node, len(bases))):
                    self._by_gradient[gradient, bases[0].shape.elements] = node

    def _bases(self, node: Node) -> list[Node]:
        """The forward tensors that a node reads, without the scalars."""
        base_of = self._base.get
        return [base for id, _ in node.operands if (base := base_of(id)) and base.shape.dims]

    def forward_op_of(self, node: Node) -> Node | None:
        """The op whose gradient `node` computes, if what it reads or its size can tell."""
        bases, name = self._bases(node), _torch_op(node)
        gradient = "scatter" if name in _SCATTERS else "join" if op_name(node) in _JOINS else name
        if not bases or gradient == "scatter":
            return self._by_gradient.get((gradient, node.shape.elements))
        base = max(bases, key=lambda one: one.shape.elements)
        readers = self._readers[base.id]
        if op_name(node) in PRODUCTS:
            return self._forward_product(node, base) or base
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
