"""Lays out the nodes of a graph diff in layers, with values flowing downwards."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from xlalog.model.wording import shorten
from xlalog.report.view.findings import NodeView

# In pixels. Text is set in a 12 px monospace font, so its width is known without a browser.
_CHARACTER = 7.3
_LINE = 16
_PADDING = 10
_GAP = 16
_LAYER_GAP = 28
_LONGEST_LABEL = 40
# In words as well as in colour.
_REMARKS = {"origin": "starts here", "added": "added", "removed": "removed"}

_Slot = tuple[int, int]
"""(layer, node): the node's box, or below its layer a gap through which its edges pass."""


class Label(NamedTuple):
    """A line of text in a box. `role` is op, old, new, detail or place; `y` is within the box."""

    role: str
    text: str
    y: int


class Box(NamedTuple):
    """A node, placed."""

    node: NodeView
    x: int
    y: int
    width: int
    height: int
    labels: Sequence[Label]


class Diagram(NamedTuple):
    """`edges` are SVG paths that end in their arrowheads."""

    width: int
    height: int
    boxes: Sequence[Box]
    edges: Sequence[str]


def draw(nodes: Sequence[NodeView]) -> Diagram:
    """The nodes, which come in dependency order, placed so that no edge runs behind a box."""
    depths = _depths(nodes)
    boxes = [_box(node) for node in nodes]
    layers = _layers(nodes, depths)

    def breadth(slot: _Slot) -> int:
        return boxes[slot[1]].width if depths[slot[1]] == slot[0] else 0

    widths = [sum(breadth(slot) + _GAP for slot in layer) for layer in layers]
    width, y = max(widths, default=0), 2
    centres: dict[_Slot, int] = {}
    bands: list[tuple[int, int]] = []
    for depth, layer in enumerate(layers):
        x, bottom = (width - widths[depth] + _GAP) // 2, y
        for slot in layer:
            centres[slot] = x + breadth(slot) // 2
            if breadth(slot):
                boxes[slot[1]] = boxes[slot[1]]._replace(x=x, y=y)
                bottom = max(bottom, y + boxes[slot[1]].height)
            x += breadth(slot) + _GAP
        bands.append((y, bottom))
        y = bottom + _LAYER_GAP

    edges = []
    for at, node in enumerate(nodes):
        sources = sorted(node.operands, key=lambda source: centres[depths[at] - 1, source])
        for port, source in enumerate(sources, 1):
            stops = [centres[depth, source] for depth in range(depths[source], depths[at])]
            stops.append(boxes[at].x + boxes[at].width * port // (len(sources) + 1))
            start = boxes[source].y + boxes[source].height
            edges.append(_edge(start, stops, bands[depths[source] :]))
    return Diagram(width, y - _LAYER_GAP + 2, boxes, edges)


def _depths(nodes: Sequence[NodeView]) -> list[int]:
    """Each node's layer: as low as its users allow, which keeps edges short."""
    depths: list[int] = []
    for node in nodes:
        depths.append(max((depths[source] + 1 for source in node.operands), default=0))
    for at in reversed(range(len(nodes))):
        users = (depths[user] for user, node in enumerate(nodes) if at in node.operands)
        depths[at] = min(users, default=depths[at] + 1) - 1
    return depths


def _layers(nodes: Sequence[NodeView], depths: Sequence[int]) -> list[list[_Slot]]:
    """The slots of each layer, in the order that a walk up from the outputs meets them."""
    layers: list[list[_Slot]] = [[] for _ in range(max(depths, default=-1) + 1)]
    used = {source for node in nodes for source in node.operands}
    pending = [(depths[at], at) for at in reversed(range(len(nodes))) if at not in used]
    while pending:
        depth, at = slot = pending.pop()
        if slot not in layers[depth]:
            layers[depth].append(slot)
            sources = nodes[at].operands if depth == depths[at] else (at,)
            pending += [(depth - 1, source) for source in reversed(sources)]
    return layers


def _box(node: NodeView) -> Box:
    lines = [("op", node.op)]
    if len(node.details) == 2:
        lines += [("old", f"- {node.details[0]}"), ("new", f"+ {node.details[1]}")]
    else:
        lines += [("detail", detail) for detail in node.details]
    remark = " \u00b7 ".join(filter(None, (node.place, _REMARKS.get(node.state))))
    lines += [("place", remark)] if remark else []
    labels = [
        Label(role, shorten(text, _LONGEST_LABEL), _LINE * (row + 1) + 2)
        for row, (role, text) in enumerate(lines)
    ]
    width = round(max(len(label.text) for label in labels) * _CHARACTER) + 2 * _PADDING
    return Box(node, 0, 0, width, _LINE * len(labels) + _PADDING + 1, labels)


def _edge(start: int, stops: Sequence[int], bands: Sequence[tuple[int, int]]) -> str:
    """Straight down through each layer's band, and curving only in the gaps between bands."""
    path = f"M{stops[0]} {start}"
    for step, (here, there) in enumerate(itertools.pairwise(stops)):
        leave, arrive = bands[step][1], bands[step + 1][0] - 6
        middle = (leave + arrive) // 2
        path += f"V{leave}C{here} {middle} {there} {middle} {there} {arrive}"
    return path + "v5m-3.5 -4.5l3.5 4.5l3.5 -4.5"
