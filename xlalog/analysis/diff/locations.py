"""Gives source locations to a graph that was traced without them, from a relative that has them."""

from __future__ import annotations

from xlalog.analysis.diff.align import UNPAIRED, Alignment, Indexed
from xlalog.model.graph import Graph, Node


def borrowed(graph: Graph, lender: Graph) -> Graph:
    """A node takes the frames of its partner, or else those of the nearest node that feeds it."""
    alignment = Alignment(Indexed(lender), Indexed(graph))
    nodes: list[Node] = []
    for node, partner, operands in zip(
        graph.nodes, alignment.partner, alignment.new.operands, strict=True
    ):
        if partner != UNPAIRED:
            frames = lender.nodes[partner].frames
        else:
            feeding = (nodes[at].frames for at in sorted(operands, reverse=True))
            frames = next(filter(None, feeding), ())
        nodes.append(node._replace(frames=node.frames or frames))
    return graph._replace(nodes=tuple(nodes))
