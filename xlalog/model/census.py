"""A graph without its wiring: enough to tell how two graphs differ, at a fraction of the cost."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from xlalog.model.graph import Node

Attributes = tuple[tuple[str, str], ...]

Label = tuple[str, int, str, Attributes]
"""A node's op, a hash of its frames (0 for none), its shape without layout, and its attributes."""

Census = Counter[Label]
"""How many nodes have each label, in the order in which the labels first appear."""


def label_of(node: Node) -> Label:
    where = hash(node.frames) if node.frames else 0
    return node.op, where, node.shape.text(layout=False), node.attributes


def census_of(nodes: Iterable[Node]) -> Census:
    return Counter(map(label_of, nodes))
