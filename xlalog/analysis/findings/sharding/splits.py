"""Follows the job's own shardings forward through a graph, to see how each tensor arrives.

The compiler reshards in healthy jobs too, so its collectives alone prove nothing. What shows a
mistake is two of the job's own shardings that disagree about one tensor.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from xlalog.analysis.graph.weights import weights
from xlalog.model.graph import Graph, Node
from xlalog.model.patterns import regex
from xlalog.model.sharding import Sharding, is_mark, sharding_of

_NUMBER = regex(r"[0-9]{1,9}")
_KEEP_DIMENSIONS = frozenset({"slice", "concatenate", "pad", "reduce-window"})
_MIX_DIMENSIONS = frozenset({"custom-call", "call", "while", "sort", "fft", "scatter", "gather"})


class Split(NamedTuple):
    """How a tensor lies, and the input or mark that is the `source` of that.

    `is_batch` means that it comes from splitting data along its first dimension, `is_weight`
    that it comes from a weight, and `is_suspect` that it comes from a mark already reported.
    """

    sharding: Sharding
    source: Node
    is_batch: bool = False
    is_weight: bool = False
    is_suspect: bool = False


class Conflict(NamedTuple):
    """At `node` a tensor that `arrives` one way is `wanted` another way.

    `wanted` is None where the op cuts across the pieces.
    """

    node: Node
    tensor: Node
    arrives: Split
    wanted: Sharding | None


def conflicts(graph: Graph) -> Iterator[Conflict]:
    nodes = {node.id: node for node in graph.nodes}
    weight_ids = weights(graph)
    splits: dict[int, Split] = {}
    # Tensor parallelism splits some weights along the dimension that a product sums over.
    sums_over_split = any(_sums_over_split_weight(node, nodes) for node in graph.nodes)
    for node in graph.nodes:
        operands = [
            (nodes[one.node], splits.get(one.node)) for one in node.operands if one.node in nodes
        ]
        marked = sharding_of(node) if node.is_input or is_mark(node) else None
        split = None
        if marked:
            is_weight = node.id in weight_ids
            split = Split(marked, node, marked.splits[:1] > (1,) and not is_weight, is_weight)
            for tensor, arrives in operands[:1]:
                if arrives and _disagree(arrives, marked, node, sums_over_split):
                    if not arrives.is_suspect:
                        yield Conflict(node, tensor, arrives, marked)
                    split = split._replace(is_suspect=not arrives.is_suspect)
                elif arrives and arrives.sharding == marked:
                    split = arrives._replace(source=node)
        elif node.frames and any(known for _, known in operands):
            yield from _conflicts_at_op(node, operands)
            split = _through(node, operands)
        if split and split.sharding.pieces > 1:
            splits[node.id] = split


_Operands = list[tuple[Node, Split | None]]


def _sums_over_split_weight(node: Node, nodes: dict[int, Node]) -> bool:
    """Whether this is the transpose of a Linear's weight that is split along its inputs."""
    source = nodes.get(node.operands[0].node) if node.op == "transpose" and node.operands else None
    marked = sharding_of(source) if source and source.is_input else None
    return bool(marked and marked.splits[-1:] > (1,))


def _lost_and_gained(old: Sharding, new: Sharding) -> tuple[bool, bool]:
    pairs = list(zip(old.splits, new.splits or (1,) * len(old.splits), strict=False))
    return any(a > b for a, b in pairs), any(a < b for a, b in pairs)


def _disagree(arrives: Split, marked: Sharding, mark: Node, sums_over_split: bool) -> bool:
    """Splitting further is free. Gathering is how tensor parallelism works, but not for a batch."""
    lost, gained = _lost_and_gained(arrives.sharding, marked)
    if arrives.is_weight and marked.splits[:1] > (1,) and not sums_over_split:
        return False  # Weights split as in FSDP are gathered, and then the mark decides.
    if lost and gained:
        return True
    if lost:
        return arrives.is_batch and arrives.sharding.splits[:1] > (1,) >= marked.splits[:1]
    # The same pieces on other devices: two axes of the mesh were swapped.
    source = arrives.source
    is_comparable = source.shape.dims == mark.shape.dims and sharding_of(source) == marked
    return (
        is_comparable and not gained and source.attribute("sharding") != mark.attribute("sharding")
    )


def _conflicts_at_op(node: Node, operands: _Operands) -> Iterator[Conflict]:
    if node.op == "slice":
        for tensor, split in operands[:1]:
            sizes = zip(
                tensor.shape.dims,
                node.shape.dims,
                split.sharding.splits if split else (),
                strict=False,
            )
            if split and any(old != new and pieces > 1 for old, new, pieces in sizes):
                yield Conflict(node, tensor, split, None)
    elif _is_elementwise(node, operands):
        firm = [(one, s) for one, s in operands if s and not s.is_weight and not s.is_suspect]
        for tensor, split in firm[1:]:
            first = firm[0][1]
            if all(_lost_and_gained(split.sharding, first.sharding)):
                together = math.prod(map(max, split.sharding.splits, first.sharding.splits))
                if together > first.sharding.devices:
                    yield Conflict(node, tensor, split, first.sharding)


def _is_elementwise(node: Node, operands: _Operands) -> bool:
    if node.op in _MIX_DIMENSIONS or node.op in _RULES:
        return False
    return all(one.shape.dims in (node.shape.dims, ()) for one, _ in operands)


def _through(node: Node, operands: _Operands) -> Split | None:
    """None where it cannot be told."""
    if node.op in _RULES:
        return _RULES[node.op](node, operands)
    if node.op in _KEEP_DIMENSIONS or _is_elementwise(node, operands):
        known = [
            split
            for one, split in operands
            if split and len(one.shape.dims) == len(node.shape.dims)
        ]
        return min(known, key=lambda split: (split.is_weight, not split.is_batch), default=None)
    return None


def _with(split: Split, splits: list[int]) -> Split:
    return split._replace(sharding=split.sharding._replace(splits=tuple(splits)))


def _pieces_by_axis(split: Split | None) -> dict[int, int]:
    return dict(enumerate(split.sharding.splits)) if split else {}


def _axes(node: Node) -> list[int]:
    return [int(axis) for axis in _NUMBER.findall(node.attribute("dimensions") or "")]


def _transpose(node: Node, operands: _Operands) -> Split | None:
    split = operands[0][1]
    return split and _with(split, [_pieces_by_axis(split).get(axis, 1) for axis in _axes(node)])


def _broadcast(node: Node, operands: _Operands) -> Split | None:
    split = operands[0][1]
    moved = dict(zip(_axes(node), split.sharding.splits if split else (), strict=False))
    return split and _with(split, [moved.get(axis, 1) for axis in range(len(node.shape.dims))])


def _reduce(node: Node, operands: _Operands) -> Split | None:
    split, gone = operands[0][1], _axes(node)
    kept = [pieces for axis, pieces in _pieces_by_axis(split).items() if axis not in gone]
    return _with(split, kept) if split and len(kept) == len(node.shape.dims) else None


def _reshape(node: Node, operands: _Operands) -> Split | None:
    """A split goes to the dimension that starts at the same place in memory."""
    tensor, split = operands[0]

    def starts(dims: tuple[int | None, ...]) -> list[int]:
        return [math.prod(size or 1 for size in dims[:axis]) for axis in range(len(dims))]

    pieces = zip(starts(tensor.shape.dims), split.sharding.splits if split else (), strict=False)
    left = {start: number for start, number in pieces if number > 1}
    new = zip(starts(node.shape.dims), node.shape.dims, strict=True)
    splits = [left.pop(start, 1) if size != 1 else 1 for start, size in new]
    return _with(split, splits) if split and not left else None


def _product(node: Node, operands: _Operands) -> Split | None:
    """Rows are split as the left side's are, and columns as the right side's."""
    if len(operands) != 2 or len(node.shape.dims) < 2:
        return None
    (left, rows), (right, columns) = operands
    if (
        left.shape.dims[:-1] != node.shape.dims[:-1]
        or right.shape.dims[-1:] != node.shape.dims[-1:]
    ):
        return None
    by_row = list(rows.sharding.splits[:-1]) if rows else [1] * (len(node.shape.dims) - 1)
    by_column = math.prod(columns.sharding.splits[-1:]) if columns else 1
    if rows and math.prod(by_row) > 1:
        if math.prod(by_row) * by_column <= rows.sharding.devices and not rows.is_batch:
            return _with(rows, [*by_row, by_column])
        # Where both sides want the same devices, the batch keeps them and the weight is gathered.
        return _with(rows, [*by_row, 1]) if rows.is_batch or by_column == 1 else None
    return columns and _with(columns, [*by_row, by_column])


def _first_dimension(operand: int) -> Callable[[Node, _Operands], Split | None]:
    """For ops that keep the rows of one operand, and whose other dimensions we do not follow."""

    def rule(node: Node, operands: _Operands) -> Split | None:
        for tensor, split in operands[operand : operand + 1]:
            if split and node.shape.dims and tensor.shape.dims[:1] == node.shape.dims[:1]:
                rest = [1] * (len(node.shape.dims) - 1)
                return _with(split, [*split.sharding.splits[:1], *rest])
        return None

    return rule


_RULES: dict[str, Callable[[Node, _Operands], Split | None]] = {
    "transpose": _transpose,
    "broadcast": _broadcast,
    "reduce": _reduce,
    "reshape": _reshape,
    "dot": _product,
    "gather": _first_dimension(1),
    "convolution": _first_dimension(0),
}
