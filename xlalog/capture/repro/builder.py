"""Gives an HLO computation inputs and outputs that torch can pass."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from xlalog.store.hlo_schema import DTYPES, message_class

TORCH_DTYPES = {
    "pred": "bool",
    "s8": "int8",
    "s16": "int16",
    "s32": "int32",
    "s64": "int64",
    "u8": "uint8",
    "f16": "float16",
    "bf16": "bfloat16",
    "f32": "float32",
    "f64": "float64",
    "c64": "complex64",
    "c128": "complex128",
}
"""The types that every torch_xla can upload. A value of another type is converted from s32."""

_S32, _TUPLE, _TOKEN = (DTYPES.index(name) for name in ("s32", "tuple", "token"))


class Input(NamedTuple):
    dims: tuple[int, ...]
    dtype: str


def _with_type(shape: Any, element_type: int) -> Any:
    other = type(shape)(type=element_type, dims=shape.dims, dynamic=shape.dynamic)
    other.layout.order[:] = shape.layout.order
    return other


class Builder:
    """Adds instructions to one computation."""

    def __init__(self, computation: Any, ids: Iterator[int]) -> None:
        self.computation = computation
        self.inputs: list[Input] = []
        self._ids = ids

    def copy(self, item: Any) -> Any:
        self.computation.instructions.append(item)
        return self.computation.instructions[-1]

    def input_like(self, item: Any) -> int:
        """The id of a value that comes from outside, with this instruction's shape and sharding."""
        value = self._input(item.shape)
        if item.HasField("sharding") and item.shape.type not in (_TUPLE, _TOKEN):
            # The runtime sets a parameter's sharding itself, so the job's is stated after it.
            marks = {"target": b"Sharding", "sharding": item.sharding}
            value = self._add(b"custom-call", item.shape, operands=[value], **marks).id
        return value

    def arrays_in(self, item: Any) -> list[Any]:
        """What torch can take as outputs: no tuples, and no tokens."""
        if item.shape.type != _TUPLE:
            return [] if item.shape.type == _TOKEN else [item]
        members = (
            self._add(b"get-tuple-element", shape, operands=[item.id], tuple_index=index)
            for index, shape in enumerate(item.shape.members)
        )
        return [array for member in members for array in self.arrays_in(member)]

    def finish(self, outputs: list[Any]) -> None:
        shape = message_class("Shape")
        if not self.inputs or not outputs:  # The runtime cannot call a computation without both.
            self._input(shape(type=_S32))
            outputs = outputs or [self.computation.instructions[-1]]
        result = shape(type=_TUPLE, members=[output.shape for output in outputs])
        root = self._add(b"tuple", result, operands=[output.id for output in outputs])
        self.computation.root_id = root.id
        self.computation.program_shape.result.CopyFrom(result)

    def _input(self, shape: Any) -> int:
        if shape.type == _TUPLE:
            members = [self._input(member) for member in shape.members]
            return int(self._add(b"tuple", shape, operands=members).id)
        if shape.type == _TOKEN:
            return int(self._add(b"after-all", shape).id)
        dtype = TORCH_DTYPES.get(DTYPES[shape.type]) if 0 <= shape.type < len(DTYPES) else None
        if dtype is None:
            whole_numbers = self._input(_with_type(shape, _S32))
            return int(self._add(b"convert", shape, operands=[whole_numbers]).id)
        item = self._add(b"parameter", shape, parameter=len(self.inputs))
        self.inputs.append(Input(tuple(shape.dims), dtype))
        self.computation.program_shape.parameters.append(shape)
        self.computation.program_shape.parameter_names.append(item.name)
        return int(item.id)

    def _add(self, opcode: bytes, shape: Any, **fields: Any) -> Any:
        at = next(self._ids)
        name = b"%s.%d" % (opcode, at)
        return self.computation.instructions.add(
            id=at, name=name, opcode=opcode, shape=shape, **fields
        )
