"""What a frame's current statement does, from its bytecode: is it making data for the device?"""

from __future__ import annotations

import dis
import functools
import re
from types import CodeType
from typing import NamedTuple

_DEVICE = re.compile(r"(?:\w*_)?(?:device|dev|DEVICE)|xla(?::\d+)?")
_MADE_UP = re.compile(r"rand\w*|(?:standard_)?normal|zeros|ones|full|empty|arange|tri[lu]")
_MODULES = frozenset({"torch", "np", "numpy", "xm", "torch_xla", "self"})
_ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD")
_VARIABLES = ("LOAD_FAST", "LOAD_NAME", "LOAD_GLOBAL", "LOAD_DEREF")
_STORES = ("STORE_FAST", "STORE_NAME", "STORE_GLOBAL", "STORE_DEREF")
_ENDS = ("POP_TOP", "RETURN_", "POP_JUMP", "STORE_", "JUMP_")


class _Statement(NamedTuple):
    """`uploads` has, for each mention of a device, its offset and the variable that goes there."""

    last_offset: int
    loads: list[str]
    attributes: set[str]
    stores: set[str]
    uploads: list[tuple[int, str]]


def is_advancing_a_loop(code: CodeType, offset: int) -> bool:
    """Whether the frame is asking a `for` loop's iterator for its next item."""
    return offset in _loop_heads(code)


def makes_up_data(code: CodeType, offset: int) -> bool:
    """Whether the statement fills a tensor with random or fixed numbers. That is not loading."""
    statements = _from(code, offset)
    return bool(statements) and any(map(_MADE_UP.fullmatch, statements[0].attributes))


def feeds_an_upload(code: CodeType, offset: int) -> bool:
    """Whether the result of the running call goes to the device later in the same function."""
    statements = _from(code, offset)
    if not statements:
        return False
    if any(at > offset for at, _ in statements[0].uploads):
        return True
    data = _written(statements[0])
    for statement in statements[1:]:
        if any(name in data for _, name in statement.uploads):
            return True
        if data.intersection(statement.loads):
            data |= _written(statement)
        else:
            data -= statement.stores
    return False


def _written(statement: _Statement) -> set[str]:
    adds_to_a_list = statement.attributes & {"append", "extend"}
    return statement.stores | set(statement.loads[:1] if adds_to_a_list else ())


def _from(code: CodeType, offset: int) -> list[_Statement]:
    return [statement for statement in _statements(code) if statement.last_offset >= offset]


@functools.lru_cache(maxsize=256)
def _loop_heads(code: CodeType) -> frozenset[int]:
    return frozenset(one.offset for one in dis.get_instructions(code) if one.opname == "FOR_ITER")


@functools.lru_cache(maxsize=256)
def _statements(code: CodeType) -> list[_Statement]:
    groups: list[list[dis.Instruction]] = []
    has_ended = True
    for instruction in dis.get_instructions(code):
        if has_ended and not (groups and instruction.opname.startswith("STORE_")):
            groups.append([])
        groups[-1].append(instruction)
        has_ended = instruction.opname.startswith(_ENDS)
    return list(map(_statement, groups))


def _statement(instructions: list[dis.Instruction]) -> _Statement:
    found = _Statement(instructions[-1].offset, [], set(), set(), [])
    comprehension_uploads = False
    for one in instructions:
        # Newer Pythons join two loads or stores into one instruction.
        names = [name for name in _as_tuple(one.argval) if isinstance(name, str)]
        if one.opname.startswith(_STORES):
            found.stores.update(names)
        elif isinstance(one.argval, CodeType):
            inner = (*one.argval.co_names, *one.argval.co_freevars)
            comprehension_uploads |= any(map(_DEVICE.fullmatch, inner))
        elif one.opname.startswith("LOAD_"):
            for name in names:
                _note_load(found, one, name)
    if comprehension_uploads:
        found.uploads.extend((0, name) for name in found.loads)
    return found


def _note_load(statement: _Statement, instruction: dis.Instruction, name: str) -> None:
    is_attribute = instruction.opname in _ATTRIBUTES
    if _DEVICE.fullmatch(name) and instruction.opname != "LOAD_CLOSURE":
        # In `x.to(y.device)` it is x that moves.
        earlier = statement.loads[:-1] if is_attribute else statement.loads
        moved = [variable for variable in earlier if variable not in _MODULES]
        statement.uploads.append((instruction.offset, moved[-1] if moved else ""))
    elif is_attribute:
        statement.attributes.add(name)
    elif instruction.opname.startswith(_VARIABLES):
        statement.loads.append(name)


def _as_tuple(value: object) -> tuple[object, ...]:
    return value if isinstance(value, tuple) else (value,)
