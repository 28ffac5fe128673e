"""A module after the compiler's passes, as one flat graph in the order in which it runs.

Fusions, calls and loop bodies are written out in place, because a source location may be only on
the ops inside them. Shapes are those on one device.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from xlalog.model.errors import LimitError
from xlalog.model.graph import Graph, Node, Operand
from xlalog.read import limits
from xlalog.read.graphs.proto_buffers import assignment
from xlalog.read.graphs.proto_values import Tables, attributes, sharding_text
from xlalog.store.hlo_schema import text_of

_WRITTEN_OUT = (b"fusion", b"call", b"while", b"conditional", b"async-start")


def is_optimised(message: Any, entry: Any) -> bool:
    if message.HasField("assignment") or message.module.schedule.entries:
        return True
    return any(item.opcode == b"fusion" for item in entry.instructions)


def parse(message: Any, entry: Any) -> Graph:
    flat = _Flattener(message.module)
    result = flat.write_out(entry, None, 0)
    nodes = flat.nodes
    if result is not None:
        outputs = nodes[result].operands if nodes[result].op == "tuple" else [Operand(result)]
        for position, output in enumerate(outputs):
            nodes[output.node] = nodes[output.node]._replace(root=position)
    return Graph(
        tuple(nodes),
        "proto",
        names=tuple(flat.names),
        inputs=tuple(index for _, index in sorted(flat.arguments.items())),
        assignment=assignment(message.assignment, flat.node_defined_at, flat.arguments),
        written_out=flat.written_out,
        is_optimised=True,
    )


class _Flattener:
    """`arguments` maps the position of each input to its node."""

    def __init__(self, module: Any) -> None:
        self.nodes: list[Node] = []
        self.names: list[str] = []
        self.arguments: dict[int, int] = {}
        self.written_out: dict[str, range] = {}
        self._tables = Tables(module)
        self._unwritten = {one.id: one for one in module.computations}
        self._orders = {one.computation: one.order.ids for one in module.schedule.entries}
        self._node_of: dict[int | bytes, int] = {}

    def node_defined_at(self, definition: Any) -> int | None:
        """Older releases name the instruction, and newer ones give its id."""
        node = self._node_of.get(definition.name or definition.id)
        for member in definition.member:
            node = self._member(node, member)
        return node

    def _member(self, node: int | None, member: int) -> int | None:
        if node is None or self.nodes[node].op != "tuple":
            return node
        operands = self.nodes[node].operands
        return operands[member].node if 0 <= member < len(operands) else node

    def write_out(self, computation: Any, passed: Sequence[int] | None, depth: int) -> int | None:
        """Add a computation's nodes, and return its result. The entry is `passed` nothing."""
        if depth > limits.BRACKET_DEPTH:
            raise LimitError(f"calls nest deeper than the limit of {limits.BRACKET_DEPTH}")
        del self._unwritten[computation.id]
        place = {id: at for at, id in enumerate(self._orders.get(computation.id, ()))}
        made: dict[int, int] = {}
        for item in sorted(computation.instructions, key=lambda item: place.get(item.id, 0)):
            id, name = item.id, item.name
            operands = [made[operand] for operand in item.operands if operand in made]
            if item.opcode == b"parameter" and passed is None:
                node = self._add_input(item)
            elif item.opcode == b"parameter" and 0 <= item.parameter < len(passed or ()):
                node = (passed or ())[item.parameter]
            else:
                node = self._add_op(item, operands, depth)
            made[id] = self._node_of[id] = self._node_of[name] = node
        return made.get(computation.root_id)

    def _add_input(self, item: Any) -> int:
        if not item.shape.members:
            position = item.parameter
            self.arguments[position] = self._add(item, ())
            return self.arguments[position]
        # Wrapped parameters: each member of the one tuple is an input.
        shape, shardings = self._tables.shape(item.shape), item.sharding.members
        for position, member in enumerate(shape.members):
            own = tuple(("sharding", sharding_text(s)) for s in shardings[position : position + 1])
            node = Node(len(self.nodes), "parameter", member, (), own)
            self.arguments[position] = self._append(node, item.name)
        members = tuple(map(Operand, self.arguments.values()))
        return self._append(Node(len(self.nodes), "tuple", shape, members), item.name)

    def _add_op(self, item: Any, operands: list[int], depth: int) -> int:
        is_unpacking = item.opcode == b"get-tuple-element" and operands
        if is_unpacking and (member := self._member(operands[0], item.tuple_index)) != operands[0]:
            return member or 0
        if item.opcode not in _WRITTEN_OUT:
            return self._add(item, operands)
        first, results = len(self.nodes), []
        for branch, called in enumerate(item.calls):
            if called in self._unwritten:
                passed = operands[branch + 1 :] if item.opcode == b"conditional" else operands
                results.append(self.write_out(self._unwritten[called], passed, depth + 1))
        # A loop calls its body first and its condition second.
        result = results[0] if results else None
        if result is None or result < first:
            return self._add(item, operands)
        self.written_out[text_of(item.name)] = range(first, len(self.nodes))
        # A loop that the compiler made of one op, such as a scatter, is all that op's work.
        scope, frames = text_of(item.metadata.op_name), self._tables.frames(item.metadata)
        for id in range(first, len(self.nodes)) if item.opcode == b"while" else [result]:
            if scope and self.nodes[id].scope is None:
                self.nodes[id] = self.nodes[id]._replace(scope=scope, frames=frames)
        return result

    def _add(self, item: Any, operands: Sequence[int]) -> int:
        name, op, shape = item.name, text_of(item.opcode), self._tables.shape(item.shape)
        scope, frames = text_of(item.metadata.op_name) or None, self._tables.frames(item.metadata)
        linked = tuple(map(Operand, operands))
        node = Node(len(self.nodes), op, shape, linked, attributes(item), scope, frames)
        return self._append(node, name)

    def _append(self, node: Node, name: bytes) -> int:
        self.nodes.append(node)
        self.names.append(text_of(name))
        return node.id
