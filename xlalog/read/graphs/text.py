"""torch_xla's text IR. grammars/ir.lark defines it.

Lines are cut into pieces at the grammar's own terminals, and lark reads each distinct piece once.
A line that cannot be cut, or whose pieces fail, goes to lark whole.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

from xlalog.model.errors import ParseError
from xlalog.model.graph import Graph, Node, Operand, Stack
from xlalog.read.graphs.grammar import Grammar, Memo, ShapeBuilder, source_frames

# A space lies inside a shape only if a bracket or a comma comes before the next one.
_SHAPE_TEXT = r"[^ \n]+(?: (?=[^ :\n]*[\]}),])[^ \n]+)*"
# A scope is cut apart from the other attributes, since few nodes share one.
_LINE = (
    rf"(?m)^[ \t]*(?:(<REFERENCE>) = ({_SHAPE_TEXT})(<OP>)"
    r"((?:<REFERENCE>(?:<_NEXT><REFERENCE>)*)?)\)(?:, scope=(<FREE_TEXT>)(?=, )|)|)(.*)"
)
NEXT_KEY = ", (?=<KEY>)"


class NodeTail(NamedTuple):
    """What follows a node's operands, in the order of Node's last fields."""

    attributes: tuple[tuple[str, str], ...]
    scope: str | None
    frames: Stack
    root: int | None


def tail_of(items: Iterable[tuple[str, Any]]) -> NodeTail:
    """Sort parsed attributes into a node's fields. `xla_shape` only repeats the shape."""
    fields: dict[str, Any] = {"scope": None, "location": (), "ROOT": None, "xla_shape": None}
    attributes = []
    for key, value in items:
        if key in fields:
            fields[key] = value
        else:
            attributes.append((key, value))
    return NodeTail(tuple(attributes), fields["scope"], fields["location"], fields["ROOT"])


def _operand(reference: str) -> Operand:
    node, _, output = reference[1:].partition(".")
    return tuple.__new__(Operand, (int(node), int(output) if output else None))


class _Builder(ShapeBuilder):
    def graph(self, nodes: list[Node]) -> list[Node]:
        return nodes

    def node(self, children: list[Any]) -> Node:
        reference, shape, op, *rest = children
        operands = tuple(_operand(item) for item in rest if isinstance(item, str))
        tail = tail_of(item for item in rest if not isinstance(item, str))
        return Node(_operand(reference).node, op[1:-1], shape, operands, *tail)

    def scope(self, children: list[str | None]) -> tuple[str, str]:
        return "scope", str(children[0] or "")

    def location(self, children: list[str | None]) -> tuple[str, Stack]:
        source, _, line = (children[0] or "").rpartition(":")
        known = line.isdecimal() and len(line) < 10
        return "location", source_frames(source, int(line)) if known else ()

    def root(self, children: list[str]) -> tuple[str, int]:
        return "ROOT", int(children[0])

    def pair(self, children: list[str]) -> tuple[str, str]:
        return children[0][:-1], "".join(children[1:])


GRAMMAR = Grammar("ir", ["shape", "attribute", "graph", "node"], _Builder())
SHAPES = GRAMMAR.pieces("shape")
ATTRIBUTES = GRAMMAR.pieces("attribute")


def _tail(text: str) -> NodeTail:
    before, *pieces = GRAMMAR.pattern(NEXT_KEY).split(text.rstrip())
    if before:
        raise ParseError("text between the operands and the first attribute")
    return tail_of([_attribute(piece) for piece in pieces])


def _attribute(piece: str) -> tuple[str, Any]:
    if piece.startswith("xla_shape=") and piece[10:] in SHAPES:
        return "xla_shape", None
    return ATTRIBUTES[piece]  # type: ignore[no-any-return]


def _operands(text: str) -> tuple[Operand, ...]:
    """Any separator but the usual one raises ValueError, which sends the line to lark."""
    return tuple(map(_OPERAND.__getitem__, text.split(", "))) if text else ()


_TAILS = Memo(_tail)
_OPERAND = Memo(_operand)
_OPERANDS = Memo(_operands)
_OPS = Memo(lambda token: token[1:-1])


def parse(text: str) -> Graph:
    """The nodes of an `IR { ... }` block, or of node lines without one."""
    nodes: list[Node] = []
    unparsed = []
    # tuple.__new__ skips the named tuple's Python-level constructor: a third of this loop's time.
    add, new, shapes, operand_lists, tails = nodes.append, tuple.__new__, SHAPES, _OPERANDS, _TAILS
    ops, lines = _OPS, GRAMMAR.pattern(_LINE).findall(text)
    for number, (reference, shape, op, operands, scope, tail) in enumerate(lines, 1):
        if op:
            try:
                head = (int(reference[1:]), ops[op], shapes[shape], operand_lists[operands])
                rest: tuple[Any, ...] = tails[tail]
                if scope and rest[1] is None:
                    rest = (rest[0], scope, rest[2], rest[3])
                add(new(Node, head + rest))
                continue
            except ValueError:  # A ParseError is one too.
                scope = scope and f", scope={scope}"
                tail = f"{reference} = {shape}{op}{operands}){scope}{tail}"
        if (line := tail.rstrip()) not in ("", "IR {", "}"):
            try:
                add(GRAMMAR.parse("node", line))
            except ParseError:
                unparsed.append(number)
    return Graph(tuple(nodes), "text", hides_constants(nodes), tuple(unparsed))


def hides_constants(nodes: Iterable[Node]) -> bool:
    """From 2.2 the runtime prints no attribute of an op, and so no constant."""
    return not any(key != "num_outputs" for node in nodes for key, _ in node.attributes)


def count_nodes(body: bytes) -> int:
    """How many nodes a graph has, without parsing it."""
    return body.count(b"\n  %")


class Gatherer:
    """Picks one graph's lines out of a log."""

    def __init__(self) -> None:
        self.closed = False
        self._last = -1

    @staticmethod
    def opens(line: str) -> bool:
        node = line[:1] == "%" and GRAMMAR.pattern(r"<REFERENCE> = .{0,4000}?<OP>").match(line)
        return line.endswith("IR {") or bool(node)

    def take(self, line: str, first: bool) -> str | None:
        """The line as the runtime would print it, or None if it is not part of this graph."""
        if first and line.endswith("IR {"):
            return "IR {"
        if self.closed:
            return None
        if line == "}":
            self.closed = True
            return line
        index = line[1:20].partition(" = ")[0]
        if line[:1] != "%" or not index.isdecimal() or int(index) <= self._last:
            return None
        self._last = int(index)
        return f"  {line}"
