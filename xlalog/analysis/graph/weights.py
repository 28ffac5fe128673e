"""Tells a graph's weights from its other inputs. The runtime does not."""

from typing import NamedTuple

from xlalog.analysis.graph.forward_lines import LOOKUPS, PRODUCTS, is_view, op_name
from xlalog.model.graph import Graph, Node

_FLOATS = ("f", "bf")


class LayerWeights(NamedTuple):
    """The ids of the inputs that the forward pass multiplies by, and of those that it looks up."""

    matrices: frozenset[int]
    tables: frozenset[int]


def layer_weights(graph: Graph) -> LayerWeights:
    """A weight is the side of a product that the step updates, and otherwise the right side."""
    matrices, tables, batches = set(), set(), set()
    behind: dict[int, Node] = {}
    has_locations = any(node.frames for node in graph.nodes)
    for node in graph.nodes:
        if node.is_input:
            behind[node.id] = node
        sources = [behind.get(id) for id, _ in node.operands[:2]]
        if not any(sources):
            continue
        if (is_view(node) or node.op == "slice") and sources[0]:
            behind[node.id] = sources[0]
        elif has_locations and not node.frames:
            continue  # The backward pass also multiplies by the batch.
        elif op_name(node) in LOOKUPS and sources[0]:
            if sources[0].shape.dtype.startswith(_FLOATS):
                tables.add(sources[0].id)
        elif op_name(node) in PRODUCTS and len(sources) == 2:
            batch, weight = sources
            if batch and batch.id in graph.updated:
                batch, weight = weight, batch
            if weight and (len(weight.shape.dims) == 2 or "conv" in node.op):
                matrices.add(weight.id)
            if batch and batch.id not in graph.updated:
                batches.add(batch.id)
    return LayerWeights(frozenset(matrices - batches), frozenset(tables))


def weights(graph: Graph) -> set[int]:
    """With biases and scales, and all else that the step updates, such as the optimizer's state."""
    layers = layer_weights(graph)
    vectors = (
        node.id
        for node in graph.nodes
        if node.is_input and len(node.shape.dims) == 1 and node.shape.dtype.startswith(_FLOATS)
    )
    return {*layers.matrices, *layers.tables, *vectors, *graph.updated}
