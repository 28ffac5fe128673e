"""The parts of XLA's hlo.proto and xla_data.proto that we read. Other fields are kept unread."""

from __future__ import annotations

from typing import Any

from xlalog.model.errors import ParseError
from xlalog.store.protobuf import message_classes

# Text is declared as bytes, since paths need not be valid UTF-8. Fields numbered 1000 are ours, and
# XLA ignores them: each is a digest of what redaction has since changed.
_SCHEMA = {
    "Hlo": "module 1 Module, assignment 3 Assignment",
    "Module": "name 1 bytes, entry_name 2 bytes, computations 3 *Computation, "
    "program_shape 4 ProgramShape, id 5 int64, entry_id 6 int64, schedule 7 Schedule, "
    "aliases 8 Aliases, index 17 FrameIndex, donors 18 Donors, notes 19 Notes",
    "Computation": "name 1 bytes, instructions 2 *Instruction, program_shape 4 ProgramShape, "
    "id 5 int64, root_id 6 int64",
    "ProgramShape": "parameters 1 *Shape, result 2 Shape, parameter_names 3 *bytes",
    "Instruction": "name 1 bytes, opcode 2 bytes, shape 3 Shape, metadata 7 Metadata, "
    "literal 8 Literal, parameter 9 int64, tuple_index 13 int64, dimensions 14 *int64, "
    "slice 17 *Slice, padding 21 Padding, channel 26 int64, target 28 bytes, id 35 int64, "
    "operands 36 *int64, after 37 *int64, calls 38 *int64, sharding 40 Sharding, "
    "backend_config 43 bytes, notes 68 Notes, config_digest 1000 bytes",
    "Shape": "type 2 int64, dims 3 *int64, members 4 *Shape, layout 5 Layout, dynamic 6 *bool",
    "Layout": "order 1 *int64, tiles 6 *Tile, bits 7 int64, space 8 int64",
    "Tile": "dims 1 *int64",
    "Metadata": "op_type 1 bytes, op_name 2 bytes, file 3 bytes, line 4 int32, frame 15 int32",
    "Literal": "shape 1 Shape, preds 2 *bool, u8s 3 bytes, s32s 4 *int32, s64s 5 *int64, "
    "u32s 6 *uint32, u64s 7 *uint64, f32s 8 *float, f64s 9 *double, members 10 *Literal, "
    "f16s 11 bytes, bf16s 13 bytes, digest 1000 bytes, "
    + ", ".join(f"packed{number} {number} bytes" for number in (12, *range(15, 40))),
    "Slice": "start 1 int64, limit 2 int64, stride 3 int64",
    "Padding": "dims 1 *Edge",
    "Edge": "low 1 int64, high 2 int64",
    "Sharding": "type 1 int32, tiles 3 *int64, devices 4 *int64, members 5 *Sharding, "
    "last_is_copies 6 bool, metadata 7 *Metadata, last_kinds 8 *int32, grid 9 *int64, "
    "grid_order 10 *int32",
    "Notes": "entries 1 *Note",
    "Note": "key 1 bytes, value 2 bytes",
    "FrameIndex": "files 1 *bytes, functions 2 *bytes, places 3 *Place, frames 4 *Link",
    "Place": "file 1 int32, function 2 int32, line 3 int32",
    "Link": "place 1 int32, parent 2 int32",
    "Schedule": "entries 1 *Scheduled",
    "Scheduled": "computation 1 int64, order 2 Order",
    "Order": "ids 1 *int64",
    "Aliases": "entries 1 *Alias",
    "Alias": "parameter 2 int64, member 3 *int64",
    "Donors": "entries 1 *Donor",
    "Donor": "parameter 1 int64, member 2 *int64",
    "Assignment": "values 1 *Value, allocations 3 *Allocation, traces 4 *Trace",
    "Value": "id 1 int64, size 2 int64, defined_at 3 Definition",
    "Definition": "name 2 bytes, member 3 *int64, id 4 int64",
    "Allocation": "index 1 int64, size 2 int64, is_thread_local 3 bool, is_input 5 bool, "
    "parameter 6 int64, is_output 7 bool, space 8 int64, held 9 *Held, member 10 *int64, "
    "is_constant 12 bool",
    "Held": "value 1 int64",
    "Trace": "events 1 *Event",
    "Event": "kind 1 int32, value 2 int64, computation 3 bytes, shares_with 5 int64",
}
DTYPES = (
    *("invalid", "pred", "s8", "s16", "s32", "s64", "u8", "u16", "u32", "u64", "f16", "f32"),
    *("f64", "tuple", "opaque", "c64", "bf16", "token", "c128", "f8e5m2", "f8e4m3fn", "s4", "u4"),
    *("f8e4m3b11fnuz", "f8e5m2fnuz", "f8e4m3fnuz", "s2", "u2", "f8e4m3", "f8e3m4", "s1", "u1"),
    *("f4e2m1fn", "f8e8m0fnu", "buffer"),
)
"""The element types, by their number in a Shape."""

_class_of = message_classes(_SCHEMA)


def message_class(name: str = "Hlo") -> Any:
    return _class_of(name)


def decode(data: bytes) -> tuple[Any, Any]:
    """The whole message and its entry computation."""
    from google.protobuf.message import DecodeError

    try:
        message = message_class().FromString(data)
    except DecodeError:
        raise ParseError("a damaged or cut-off HLO proto") from None
    for computation in message.module.computations:
        if computation.id == message.module.entry_id:
            return message, computation
    raise ParseError("an HLO proto without an entry computation")


def program(message: Any, entry: Any) -> Any:
    """The computation that holds the job's ops, which is usually the entry.

    With 3,200 inputs or more the runtime wraps it: the entry then takes one tuple, unpacks it and
    calls the real computation.
    """
    items = entry.instructions
    if len(items) < 2 or items[-1].opcode != b"call" or not items[0].shape.members:
        return entry
    if any(item.opcode not in (b"parameter", b"get-tuple-element") for item in items[:-1]):
        return entry
    called = (one for one in message.module.computations if one.id in items[-1].calls)
    return next(called, entry)


def text_of(raw: bytes) -> str:
    return raw.decode(errors="replace")
