"""The compiler's plan for a graph's memory, in the two text files that `--xla_dump_to` writes.

`-buffer-assignment.txt` lists each allocation, the values that it holds, the instruction behind
each value and when the value is alive. `-memory-usage-report.txt` has only the allocations, in
rounded sizes. An allocation with a colour lies in another memory than the device's main one.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from xlalog.model.errors import ParseError
from xlalog.model.graph import Assignment, Buffer, Graph, Shape
from xlalog.model.patterns import regex
from xlalog.read.graphs import hlo

# Newer reports give a total for each memory, and no list of allocations.
_TOTAL = regex(r"(?:^Total bytes used|\(color=0\)\nTotal bytes): ([0-9]{1,18})", re.MULTILINE)
_ALLOCATION = regex(
    r"allocation ([0-9]{1,9}): (?:0x\w{1,16}, )?size ([0-9]{1,18}(?:\.[0-9]{1,9})?)([KMGTP]?)(.*)"
)
_VALUE = regex(
    r" value: <([0-9]{1,18}) ([^\s{>]{1,500})(?:\{([0-9,]*)\})?[^>]{0,50}> "
    r"\(size=([0-9]{1,18}),offset=([0-9]{1,18})\): (.*)"
)
_ELSEWHERE = regex(r", (?:color [1-9]|constant|thread-local)")
_PARAMETER = regex(r"parameter ([0-9]{1,6})(?:.*ShapeIndex \{([0-9]{1,6}))?")
_SHAPE = regex(r"\|([^|]*)\|")
_INSTRUCTION = regex(r"^ from instruction: ?(.*)", re.MULTILINE)
_LIVE = regex(r"^    ([^\s{]+)\{([0-9,]*)\}:([0-9]{1,7})-([0-9]{1,7})$", re.MULTILINE)


class _Value(NamedTuple):
    """`member` says which of an instruction's results it is."""

    instruction: str
    member: str
    size: int
    offset: int
    shape: str


class _Allocation(NamedTuple):
    size: int
    traits: str
    values: list[_Value]


def _allocations(text: str) -> tuple[list[_Allocation], int]:
    """Those in main memory, and their bytes. A report may leave its smallest ones out."""
    found: dict[str, _Allocation] = {}
    values: list[_Value] = []
    for line in text.partition("\nUsed values:")[0].split("\n"):
        if value := _VALUE.match(line):
            values.append(_Value(value[2], value[3] or "", int(value[4]), int(value[5]), value[6]))
        elif head := _ALLOCATION.search(line):
            size = round(float(head[2]) * 1024 ** " KMGTP".index(head[3] or " "))
            values = found.setdefault(head[1], _Allocation(size, head[4], [])).values
    total = _TOTAL.search(text)
    if not total:
        raise ParseError("a memory plan that is cut off")
    # Constants count as part of the program, as they do in the runtime's own totals.
    others = sum(one.size for one in found.values() if _ELSEWHERE.search(one.traits))
    main = [one for one in found.values() if not _ELSEWHERE.search(one.traits)]
    return main, max(0, int(total[1]) - others)


def planned_bytes(text: bytes) -> int:
    end = text.find(b"\nUsed values:")
    return _allocations(text[: end if end >= 0 else None].decode())[1]


class _Nodes:
    """A node for each value that takes memory, made from its instruction where that is given."""

    def __init__(self, text: str) -> None:
        self.instructions: list[hlo.Instruction] = []
        self._lines = {
            line.removeprefix("ROOT ").lstrip("%").partition(" ")[0]: line
            for line in _INSTRUCTION.findall(text)
        }

    def add(self, name: str, shape: str, op: str) -> int:
        item = hlo.Instruction(name, False, op, Shape("opaque"), (), (), None, ())
        try:
            item = item._replace(shape=hlo.SHAPES[shape.strip()])
            whole = hlo.parse_instruction(self._lines[name])
            item = whole._replace(is_root=False, shape=item.shape)
        except (ParseError, KeyError):
            pass  # Its size is known all the same.
        self.instructions.append(item)
        return len(self.instructions) - 1


def parse(text: str) -> Graph:
    """A graph of only the ops whose results take memory."""
    allocations, total = _allocations(text)
    alive = {(name, member): (int(a), int(b) + 1) for name, member, a, b in _LIVE.findall(text)}
    whole_run = 0, max((end for _, end in alive.values()), default=1)
    nodes, arguments = _Nodes(text), {}
    buffers: list[Buffer] = []
    for one in allocations:
        parameter, is_output = _PARAMETER.search(one.traits), "maybe-live-out" in one.traits
        is_timed = one.values and all(value[:2] in alive for value in one.values)
        if is_timed and not (parameter or is_output):
            buffers += _temporaries(one.values, alive, nodes)
            continue
        op, shape = "parameter" if parameter else "output", _SHAPE.search(one.traits)
        node = None
        if one.values:
            # Temporaries may borrow an output's memory before it is written.
            value = max(one.values, key=lambda it: (it.size, alive.get(it[:2], whole_run)[1]))
            node = nodes.add(value.instruction, value.shape, op)
        elif shape:
            node = nodes.add("", shape[1], op)
        if parameter and node is not None:
            arguments[int(parameter[2] or parameter[1])] = node
        buffers.append(Buffer(node, one.size, *whole_run, bool(parameter), is_output))
    return Graph(
        hlo.link(nodes.instructions),
        "plan",
        names=tuple(item.name for item in nodes.instructions),
        inputs=tuple(arguments.get(at, -1) for at in range(max(arguments, default=-1) + 1)),
        assignment=Assignment(total, tuple(buffers)),
    )


def _temporaries(
    values: list[_Value], alive: dict[tuple[str, str], tuple[int, int]], nodes: _Nodes
) -> Iterator[Buffer]:
    """Values at one offset hold it in turn: an op may write its result over its operand."""
    ordered = sorted(values, key=lambda one: (one.offset, alive[one[:2]]))
    for value, following in itertools.zip_longest(ordered, ordered[1:]):
        start, end = alive[value[:2]]
        if following and following.offset == value.offset:
            end = min(end, alive[following[:2]][0])
        if start < end:
            yield Buffer(nodes.add(value.instruction, value.shape, "value"), value.size, start, end)
