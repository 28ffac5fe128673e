"""`.hlo.pb` files: the one form with both constants and each op's whole Python stack."""

from __future__ import annotations

from collections import Counter
from typing import Any

from xlalog.model.census import Census, label_of
from xlalog.model.graph import Graph, Node, Shape
from xlalog.read.graphs import proto_optimised
from xlalog.read.graphs.hlo import Instruction, link
from xlalog.read.graphs.proto_buffers import planned_bytes
from xlalog.read.graphs.proto_values import Tables, attributes
from xlalog.store.hlo_schema import decode, message_class, program, text_of

_WIRING = ("name", "id", "operands", "calls", "parameter", "channel")


def describe(data: bytes) -> tuple[int, int | None, int, int | None]:
    """The numbers of nodes, inputs and outputs, and the bytes of its memory plan if it has one.

    Wrapped inputs have no number to check: the runtime's own logs count them as one.
    """
    message, entry = decode(data)
    main = program(message, entry)
    inputs = outputs = 0
    for item in main.instructions:
        inputs += item.opcode == b"parameter"
        if item.id == main.root_id:
            outputs = len(item.shape.members) or 1
    planned = planned_bytes(message.assignment)
    return len(main.instructions), inputs if main is entry else None, outputs, planned


def parse(data: bytes) -> Graph:
    """The job's ops; or, of a module that the compiler has optimised, all that it will run."""
    message, entry = decode(data)
    if proto_optimised.is_optimised(message, entry):
        return proto_optimised.parse(message, entry)
    main, tables = program(message, entry), Tables(message.module)
    instructions, names, arguments = [], [], {}
    for index, item in enumerate(main.instructions):
        if item.opcode == b"parameter":
            arguments[item.parameter] = index
        names.append(text_of(item.name))
        head = str(item.id), item.id == main.root_id, text_of(item.opcode), tables.shape(item.shape)
        operands = tuple(map(str, item.operands))
        scope, frames = text_of(item.metadata.op_name) or None, tables.frames(item.metadata)
        instructions.append(Instruction(*head, operands, attributes(item), scope, frames))
    graph = Graph(
        link(instructions),
        "proto",
        names=tuple(names),
        inputs=tuple(index for _, index in sorted(arguments.items())),
        updated=frozenset(arguments[at] for at in _updated(message.module) if at in arguments),
    )
    return graph._replace(tiled=_tiled(graph, message.module.program_shape, tables))


def _tiled(graph: Graph, asked: Any, tables: Tables) -> dict[int, Shape]:
    outputs = [node.id for node in graph.roots]
    tiled: dict[int, Shape] = {}
    for ids, shapes in (graph.inputs, asked.parameters), (outputs, asked.result.members):
        pairs = zip(ids, shapes, strict=True) if len(ids) == len(shapes) else ()
        tiled |= {id: tables.shape(shape) for id, shape in pairs if shape.layout.tiles}
    return tiled


def census(data: bytes) -> Census:
    """The census of what `parse` gives for a graph as traced. Each distinct op is read once."""
    message, entry = decode(data)
    alike = Counter[bytes]()
    for item in program(message, entry).instructions:
        for field in _WIRING:
            item.ClearField(field)
        item.metadata.ClearField("op_name")
        alike[item.SerializeToString()] += 1
    tables, read, counts = Tables(message.module), message_class("Instruction").FromString, Census()
    for raw, times in alike.items():
        item = read(raw)
        op, shape, frames = (
            text_of(item.opcode),
            tables.shape(item.shape),
            tables.frames(item.metadata),
        )
        counts[label_of(Node(0, op, shape, (), attributes(item), None, frames))] += times
    return counts


def _updated(module: Any) -> list[int]:
    """The positions of the arguments that outputs overwrite. Wrapped ones are tuple members."""
    entries = (*module.aliases.entries, *module.donors.entries)
    return [entry.member[0] if entry.member else entry.parameter for entry in entries]
