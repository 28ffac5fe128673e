"""Cuts an HLO module down to some of its ops. What those read from the rest becomes an input."""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

from xlalog.capture.repro.builder import Builder, Input
from xlalog.model.errors import ParseError
from xlalog.store.hlo_schema import decode, message_class, program

_LARGEST_NEW_INPUT = 1 << 26
"""In elements. A larger value stays with the op that makes it: the host might not hold it."""
_NAME = b"repro.1"
"""XLA's builder aborts on a name that does not end in a number."""
_NEIGHBOURHOOD = 4
_COLLECTIVES = (b"all-", b"ragged-all-", b"collective-", b"reduce-scatter", b"send", b"recv")
_CALLERS = (b"call", b"while", b"conditional")


class Piece(NamedTuple):
    """A module that can be run by itself. `ops` counts its instructions, but for parameters.

    `proto` is an HloModuleProto without the table of Python stacks.
    """

    proto: bytes
    inputs: tuple[Input, ...]
    ops: int
    is_sharded: bool


class Program:
    """One computation of a module, whose ops are known by their instruction ids.

    Its `collectives` would wait for other processes, so they are no ops: their results are inputs.
    """

    def __init__(self, module: Any, computation_id: int) -> None:
        self._module = module
        self._computations = {one.id: one for one in module.computations}
        computation = self._computations[computation_id]
        self._instructions = {item.id: item for item in computation.instructions}
        self._users: dict[int, list[int]] = {at: [] for at in self._instructions}
        for item in computation.instructions:
            for operand in item.operands:
                self._users[operand].append(item.id)
        self._is_entry = computation_id == module.entry_id
        self._root = computation.root_id
        is_sharded = any(item.HasField("sharding") for item in computation.instructions)
        self.collectives = {
            item.id
            for item in computation.instructions
            if item.opcode.startswith(_COLLECTIVES) and not is_sharded
        }
        self.ops = [
            item.id
            for item in computation.instructions
            if item.opcode != b"parameter"
            and item.id not in self.collectives
            and not (item.id == self._root and item.opcode == b"tuple")
        ]

    @classmethod
    def of(cls, hlo_proto: bytes) -> Program:
        """The job's own computation in a dumped HloProto."""
        message, entry = decode(hlo_proto)
        _check_order(message.module)
        return cls(message.module, program(message, entry).id)

    def neighbours(self, ops: Collection[int]) -> set[int]:
        """The ops within a few edges, which the compiler might fuse or simplify with these."""
        found = set(ops)
        for _ in range(_NEIGHBOURHOOD):
            found.update(*[(*self._instructions[op].operands, *self._users[op]) for op in found])
        return found

    def callees(self, ops: Collection[int]) -> list[Program]:
        """The bodies of the calls, loops and branches among these ops."""
        callers = (self._instructions[op] for op in ops)
        called = (at for item in callers if item.opcode in _CALLERS for at in item.calls)
        return [Program(self._module, at) for at in dict.fromkeys(called)]

    def located(self, ops: Sequence[int]) -> bytes:
        """An HloProto for reading only: a node for each of these ops, with its Python stack.

        An op in a body has only its innermost frame: its stack was in another module's table.
        """
        hlo = message_class()()
        if self._is_entry:
            hlo.module.index.CopyFrom(self._module.index)
        entry = hlo.module.computations.add(root_id=-1)
        for op in ops:
            item = self._instructions[op]
            entry.instructions.add(
                id=op, opcode=item.opcode, shape=item.shape, metadata=item.metadata
            )
        return bytes(hlo.SerializeToString())

    def piece(self, ops: Collection[int]) -> Piece:
        """These ops alone. A value that the other ops, or the job, would use is an output."""
        kept = self._with_what_cannot_be_input(ops)
        ids = itertools.count(1 + max(_ids(self._module)))
        module = message_class("Module")(name=_NAME, entry_name=_NAME)
        module.computations.extend(self._called_by(kept))
        entry = Builder(module.computations.add(name=_NAME, id=next(ids)), ids)
        stand_ins: dict[int, int] = {}
        outputs = []
        for item in (one for at, one in self._instructions.items() if at in kept):
            for operand in item.operands:
                if operand not in kept and operand not in stand_ins:
                    stand_ins[operand] = entry.input_like(self._instructions[operand])
            copy = entry.copy(item)
            copy.operands[:] = [stand_ins.get(operand, operand) for operand in item.operands]
            copy.after[:] = [other for other in item.after if other in kept]
            users = self._users[item.id]
            if item.id == self._root or not users or not kept.issuperset(users):
                outputs += entry.arrays_in(copy)
        entry.finish(outputs)
        module.id = module.entry_id = entry.computation.id
        module.program_shape.CopyFrom(entry.computation.program_shape)
        items = [item for one in module.computations for item in one.instructions]
        for item in items:
            item.metadata.ClearField("frame")
        return Piece(
            bytes(module.SerializeToString()),
            tuple(entry.inputs),
            self._count(kept),
            any(item.HasField("sharding") for item in items),
        )

    def _count(self, ops: Collection[int]) -> int:
        return len(ops) + sum(callee._count(callee.ops) for callee in self.callees(ops))

    def _with_what_cannot_be_input(self, ops: Collection[int]) -> set[int]:
        kept, waiting = set(ops), list(ops)
        while waiting:
            for at in self._instructions[waiting.pop()].operands:
                operand = self._instructions[at]
                is_op = operand.opcode != b"parameter" and at not in self.collectives
                if at not in kept and is_op and _stays(operand.shape):
                    kept.add(at)
                    waiting.append(at)
        return kept

    def _called_by(self, ops: Collection[int]) -> list[Any]:
        """In the module's order, which puts each computation after those that it calls."""
        called = {at for op in ops for at in self._instructions[op].calls}
        for computation in reversed(self._module.computations):
            if computation.id in called:
                called.update(at for item in computation.instructions for at in item.calls)
        return [one for one in self._module.computations if one.id in called]


def _check_order(module: Any) -> None:
    """XLA writes each op and each computation before any that uses it."""
    computations: set[int] = set()
    for computation in module.computations:
        ops: set[int] = set()
        for item in computation.instructions:
            if not ops.issuperset(item.operands) or not computations.issuperset(item.calls):
                raise ParseError("the failing graph's proto is damaged: an op lacks an operand.")
            ops.add(item.id)
        computations.add(computation.id)


def _ids(module: Any) -> Iterator[int]:
    for computation in module.computations:
        yield computation.id
        yield from (item.id for item in computation.instructions)


def _stays(shape: Any) -> bool:
    is_large = math.prod(shape.dims) > _LARGEST_NEW_INPUT
    return is_large or any(shape.dynamic) or any(map(_stays, shape.members))
