"""`.hlo.pb` files: the one form with both constants and each op's whole Python stack."""

from __future__ import annotations

import functools
import struct
import zlib
from collections.abc import Callable
from typing import Any

from xlalog.model.errors import ParseError
from xlalog.model.graph import Frame, Graph, Shape, Stack
from xlalog.read import limits
from xlalog.read.graphs.grammar import source_frames
from xlalog.read.graphs.hlo import Instruction, link

# The fields of XLA's hlo.proto and xla_data.proto that we read: name, number, type. `*` repeats.
# Text is declared as bytes, since paths need not be valid UTF-8. Other fields are kept unread.
_SCHEMA = {
    "Hlo": "module 1 Module",
    "Module": "name 1 bytes, computations 3 *Computation, entry_id 6 int64, index 17 FrameIndex",
    "Computation": "instructions 2 *Instruction, id 5 int64, root_id 6 int64",
    "Instruction": "name 1 bytes, opcode 2 bytes, shape 3 Shape, metadata 7 Metadata, "
    "literal 8 Literal, parameter 9 int64, dimensions 14 *int64, slice 17 *Slice, "
    "padding 21 Padding, channel 26 int64, id 35 int64, operands 36 *int64, calls 38 *int64",
    "Shape": "type 2 int64, dims 3 *int64, members 4 *Shape, layout 5 Layout, dynamic 6 *bool",
    "Layout": "order 1 *int64",
    "Metadata": "op_name 2 bytes, file 3 bytes, line 4 int32, frame 15 int32",
    "Literal": "preds 2 *bool, u8s 3 bytes, s32s 4 *int32, s64s 5 *int64, u32s 6 *uint32, "
    "u64s 7 *uint64, f32s 8 *float, f64s 9 *double, f16s 11 bytes, bf16s 13 bytes",
    "Slice": "start 1 int64, limit 2 int64, stride 3 int64",
    "Padding": "dims 1 *Edge",
    "Edge": "low 1 int64, high 2 int64",
    "FrameIndex": "files 1 *bytes, functions 2 *bytes, places 3 *Place, frames 4 *Link",
    "Place": "file 1 int32, function 2 int32, line 3 int32",
    "Link": "place 1 int32, parent 2 int32",
}
_DTYPES = (
    *("invalid", "pred", "s8", "s16", "s32", "s64", "u8", "u16", "u32", "u64", "f16", "f32"),
    *("f64", "tuple", "opaque", "c64", "bf16", "token", "c128", "f8e5m2", "f8e4m3fn", "s4", "u4"),
)
_READ = (
    *("name", "opcode", "shape", "metadata", "literal", "parameter", "dimensions", "slice"),
    *("padding", "channel", "id", "operands", "calls"),
)
_SHOWN_VALUES = 8


@functools.cache
def _message_class() -> Any:
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    kinds = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="hlo.proto", package="xlalog", syntax="proto3")
    for name, fields in _SCHEMA.items():
        message = file.message_type.add(name=name)
        for field_name, number, kind in map(str.split, fields.split(", ")):
            field = message.field.add(name=field_name, number=int(number))
            field.label = kinds.LABEL_REPEATED if kind[0] == "*" else kinds.LABEL_OPTIONAL
            if (kind := kind.lstrip("*")) in _SCHEMA:
                field.type, field.type_name = kinds.TYPE_MESSAGE, f".xlalog.{kind}"
            else:
                field.type = getattr(kinds, f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("xlalog.Hlo"))


def _decode(data: bytes) -> tuple[Any, Any]:
    """The whole message and its entry computation."""
    from google.protobuf.message import DecodeError

    try:
        message = _message_class().FromString(data)
    except DecodeError:
        raise ParseError("a damaged or cut-off HLO proto") from None
    for computation in message.module.computations:
        if computation.id == message.module.entry_id:
            return message, computation
    raise ParseError("an HLO proto without an entry computation")


def looks_like_proto(head: bytes) -> bool:
    """Whether a file starts as an HloProto does: field 1, and in it the module's name."""
    at = 1
    while at < min(len(head), 6) and head[at] & 0x80:
        at += 1
    if at == 1 or len(head) < at + 4 or head[0] != 0x0A or head[at + 1] != 0x0A:
        return False
    end = at + 3 + head[at + 2]
    # Next comes field 2, or field 3 in a proto that `rewritten` has put in its own order.
    return head[end : end + 1] in (b"\x12", b"\x1a")


def describe(data: bytes) -> tuple[int, int, int]:
    """The numbers of nodes, inputs and outputs, without building nodes."""
    _, entry = _decode(data)
    inputs = outputs = 0
    for item in entry.instructions:
        if item.opcode == b"parameter":
            # Past a few thousand inputs the runtime wraps them in one tuple.
            inputs += len(item.shape.members) or 1
        if item.id == entry.root_id:
            outputs = len(item.shape.members) or 1
    return len(entry.instructions), inputs, outputs


def _text(raw: bytes) -> str:
    return raw.decode(errors="replace")


def _shape(shape: Any) -> Shape:
    dtype = _DTYPES[shape.type] if 0 <= shape.type < len(_DTYPES) else f"type{shape.type}"
    if dtype == "tuple":
        return Shape(dtype, members=tuple(map(_shape, shape.members)))
    return Shape(
        dtype,
        tuple([size if size >= 0 else None for size in shape.dims]),
        ",".join(map(str, shape.layout.order)) or None,
        tuple([axis for axis, dynamic in enumerate(shape.dynamic) if dynamic]),
    )


def _literal(literal: Any) -> str:
    digest = f"#{zlib.crc32(literal.SerializeToString()):08x}"
    for field, values in literal.ListFields():
        if field.name == "bf16s":
            halves = struct.iter_unpack("2s", values[: min(len(values) & ~1, 32)])
            values = [struct.unpack("<f", b"\0\0" + half)[0] for (half,) in halves]
        elif field.name == "f16s":
            values = [value for (value,) in struct.iter_unpack("<e", values[: len(values) & ~1])]
        shown = [f"{v:.8g}" if isinstance(v, float) else str(v) for v in values[:_SHOWN_VALUES]]
        if len(values) > _SHOWN_VALUES:
            shown.append(f"... {digest}")
        return shown[0] if len(shown) == 1 else f"{{{', '.join(shown)}}}"
    return digest


def _attributes(item: Any) -> tuple[tuple[str, str], ...]:
    """The attributes as HLO text prints them. This empties `item`."""
    found = []
    if item.opcode == b"constant":
        found.append(("value", _literal(item.literal)))
    if item.dimensions:
        found.append(("dimensions", f"{{{','.join(map(str, item.dimensions))}}}"))
    if item.slice:
        ranges = (f"[{s.start}:{s.limit}{f':{s.stride}' * (s.stride != 1)}]" for s in item.slice)
        found.append(("slice", f"{{{', '.join(ranges)}}}"))
    if item.padding.dims:
        found.append(("padding", "x".join(f"{edge.low}_{edge.high}" for edge in item.padding.dims)))
    for name in _READ:
        item.ClearField(name)
    # Every instruction carries a few empty submessages, which are not worth a digest.
    if len(rest := item.SerializeToString()) > 6 or rest[2::3].strip(b"\0"):
        found.append(("other", f"#{zlib.crc32(rest):08x}"))
    return tuple(found)


def _stacks(index: Any) -> list[Stack]:
    """The stack of each frame id. Ids start at 1, and a parent precedes its children."""
    files, functions = [["", *map(_text, names)] for names in (index.files, index.functions)]
    stacks: list[Stack] = [()]
    try:
        places = [Frame(functions[p.function], files[p.file], p.line) for p in index.places]
        for frame in index.frames:
            stack = (places[frame.place - 1], *stacks[frame.parent])
            stacks.append(stack[: limits.STACK_FRAMES])
    except IndexError:
        raise ParseError("an HLO proto with a damaged table of stack frames") from None
    return stacks


def parse(data: bytes) -> Graph:
    """The entry computation of an HloProto."""
    message, entry = _decode(data)
    stacks = _stacks(message.module.index)
    shapes: dict[bytes, Shape] = {}
    instructions = []
    for item in entry.instructions:
        key, metadata = item.shape.SerializeToString(), item.metadata
        if key not in shapes:
            shapes[key] = _shape(item.shape)
        if 0 < metadata.frame < len(stacks):
            frames = stacks[metadata.frame]
        else:
            frames = source_frames(_text(metadata.file), metadata.line)
        scope = _text(metadata.op_name) or None
        head = str(item.id), item.id == entry.root_id, _text(item.opcode), shapes[key]
        operands = tuple(map(str, item.operands))
        instructions.append(Instruction(*head, operands, _attributes(item), scope, frames))
    return Graph(link(instructions), "proto")


def rewritten(data: bytes, rewrite: Callable[[str], str]) -> bytes:
    """The same proto with `rewrite` applied to its paths and scope names."""
    message, _ = _decode(data)

    @functools.cache
    def convert(raw: bytes) -> bytes:
        return rewrite(_text(raw)).encode()

    index = message.module.index
    index.files[:] = [convert(file) for file in index.files]
    for computation in message.module.computations:
        for item in computation.instructions:
            if item.HasField("metadata"):
                item.metadata.file = convert(item.metadata.file)
                item.metadata.op_name = convert(item.metadata.op_name)
    return bytes(message.SerializeToString())
