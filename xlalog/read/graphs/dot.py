"""torch_xla's dot output. grammars/dot.lark defines statements; labels hold text IR's pieces."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from typing import Any

from lark import Transformer

from xlalog.model.errors import ParseError
from xlalog.model.graph import Graph, Node, Operand
from xlalog.model.patterns import regex
from xlalog.read.graphs import text as text_ir
from xlalog.read.graphs.grammar import Grammar

_PORT = regex(r"\b([io])=([0-9]{1,9})")
_STATEMENT = regex(r"node[0-9]+ ")


class _Builder(Transformer[Any, Any]):
    def vertex(self, children: list[str]) -> Node:
        name, label = children
        op, _, rest = label[9:-2].replace('\\"', '"').partition("\\n")
        shape, *pieces = rest.split("\\n")
        items = []
        for piece in pieces:
            # The runtime cuts a value at 64 characters, which can leave a bracket open.
            with contextlib.suppress(*([ParseError] if piece.endswith("...") else [])):
                items.append(text_ir.ATTRIBUTES[piece])
        return Node(int(name[4:]), op, text_ir.SHAPES[shape], (), *text_ir.tail_of(items))

    def edge(self, children: list[Any]) -> tuple[int, int, Operand]:
        source, target, label = children
        ports = {key: int(value) for key, value in _PORT.findall(label or "")}
        return int(target[4:]), ports.get("i", 0), Operand(int(source[4:]), ports.get("o"))


GRAMMAR = Grammar("dot", ["statement"], _Builder())
_STATEMENTS = GRAMMAR.pieces("statement")


def parse(text: str) -> Graph:
    """The nodes of a `digraph`, with its edges as their operands."""
    vertices, unparsed = [], []
    edges: dict[int, dict[int, Operand]] = defaultdict(dict)
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        if line in ("", "digraph G {", "}"):
            continue
        try:
            statement = _STATEMENTS[line]
        except ParseError:
            unparsed.append(number)
            continue
        if isinstance(statement, Node):
            vertices.append(statement)
        else:
            target, position, operand = statement
            edges[target][position] = operand
    nodes = tuple(
        node._replace(operands=tuple(edges[node.id][key] for key in sorted(edges[node.id])))
        for node in vertices
    )
    return Graph(nodes, "dot", text_ir.hides_constants(nodes), tuple(unparsed))


def count_nodes(body: bytes) -> int:
    """How many nodes a graph has, without parsing it."""
    return body.count(b"\n  node") - body.count(b" -> node")


class Gatherer:
    """Picks one graph's lines out of a log."""

    def __init__(self) -> None:
        self.closed = False

    @staticmethod
    def opens(line: str) -> bool:
        return line == "digraph G {"

    def take(self, line: str, first: bool) -> str | None:
        """The line as the runtime would print it, or None if it is not part of this graph."""
        if first:
            return line
        if self.closed:
            return None
        self.closed = line == "}"
        return line if self.closed else f"  {line}" if _STATEMENT.match(line) else None
