"""What the `HloModule` line says about memory: which inputs are donated, and how they are tiled."""

from __future__ import annotations

from collections.abc import Mapping

from xlalog.model.errors import ParseError
from xlalog.model.graph import Graph, Shape
from xlalog.model.patterns import regex

_DONATED = regex(r"\(([0-9]{1,9}), \{([0-9]{0,9})[0-9,]*\}(?:, \w+-alias)?\)")
_LAYOUTS = regex(r"(.*?)->(.*?)(?:, [a-z_]+=|$)")
_ARRAY = regex(r"\b[a-z][a-z0-9]{0,15}\[[^\]]{0,200}\](?:\{[^{}]{0,200}\})?")


def described_by(graph: Graph, header: str, shapes: Mapping[str, Shape]) -> Graph:
    """The graph with what its header adds. `shapes` parses a shape's text."""
    # Inputs that are wrapped in one tuple are told apart by the ops that unpack it.
    members = {
        (node.operands[0].node, node.attribute("index")): node.id
        for node in graph.nodes
        if node.op == "get-tuple-element" and node.operands
    }
    donated = [
        (graph.inputs[int(position)], member)
        for position, member in _DONATED.findall(header)
        if int(position) < len(graph.inputs)
    ]
    updated = (members.get(one) if one[1] else one[0] for one in donated)
    tiled: dict[int, Shape] = {}
    asked = header.partition("entry_computation_layout=")[2]
    if "T(" in asked and (layouts := _LAYOUTS.match(asked)):
        outputs = [node.id for node in graph.roots]
        for ids, text in zip((graph.inputs, outputs), layouts.groups(), strict=True):
            try:
                given = [shapes[one] for one in _ARRAY.findall(text)]
            except ParseError:
                continue
            tiled.update(zip(ids, given, strict=True) if len(ids) == len(given) else ())
    return graph._replace(
        updated=frozenset(id for id in updated if id is not None),
        tiled=tiled,
        is_optimised="is_scheduled=true" in header,
    )
