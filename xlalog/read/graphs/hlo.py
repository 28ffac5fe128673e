"""HLO text. grammars/hlo.lark defines an instruction.

A graph's nodes are the instructions of its entry computation. As with text IR, a line is cut into
pieces with the grammar's terminals, and lark reads each distinct piece once. A line that cannot be
cut goes to lark whole.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from xlalog.model.errors import ParseError
from xlalog.model.graph import Graph, Node, Operand, Shape, Stack
from xlalog.model.patterns import regex
from xlalog.read.graphs.grammar import Grammar, Memo, ShapeBuilder, source_frames
from xlalog.read.graphs.hlo_header import described_by
from xlalog.read.graphs.hlo_stacks import HEADINGS, ROW_START, Row, read_stacks

_HEADER = regex(r"\s*HloModule .*")
_DIGITS = regex(r"[0-9]+")
_SERIAL = regex(r"%|\.[0-9]+")
_ESCAPE = regex(rb"\\([0-3][0-7]{2}|.)")
# An instruction's name ends in a serial number, unlike most of what a job prints with ` = `.
_NUMBERED_NAME = regex(r"\S{1,200}(?: \S{1,200})?\.[0-9]+ = ")

# Attributes that name other computations, whose serial numbers shift with unrelated edits.
_COMPUTATIONS = frozenset(
    ["to_apply", "calls", "body", "condition", "select", "scatter", "branch_computations"]
)


class Instruction(NamedTuple):
    """An instruction before its operands' names are resolved."""

    name: str
    is_root: bool
    op: str
    shape: Shape
    operands: tuple[str, ...]
    attributes: tuple[tuple[str, str], ...]
    scope: str | None
    frames: Stack
    frame_id: int = 0
    parameter: int | None = None


def link(instructions: Sequence[Instruction]) -> tuple[Node, ...]:
    """Number the instructions, resolve their operands and mark the outputs."""
    ids = {item.name: Operand(index) for index, item in enumerate(instructions)}
    roots: dict[str, int] = {}
    for item in instructions:
        if item.is_root:
            outputs = item.operands if item.op == "tuple" else (item.name,)
            roots = {name: position for position, name in enumerate(outputs)}
    return tuple(
        Node(
            index,
            item.op,
            item.shape,
            tuple([ids[name] for name in item.operands if name in ids]),
            item.attributes,
            item.scope,
            item.frames,
            roots.get(item.name),
        )
        for index, item in enumerate(instructions)
    )


def unquote(literal: str) -> str:
    """A quoted string's text. XLA writes each byte of a non-ASCII path as an octal escape."""
    if "\\" not in literal:
        return literal.strip('"')
    raw = _ESCAPE.sub(
        lambda found: bytes([int(found[1], 8)]) if len(found[1]) == 3 else found[1],
        literal[1:-1].encode(),
    )
    return raw.decode(errors="replace")


def _instruction(
    root: object, name: str, shape: Shape, op: str, inside: Any, items: Iterable[tuple[str, Any]]
) -> Instruction:
    attributes = [("value", inside)] if op == "constant" else []
    scope, frames, frame_id = None, (), 0
    for key, value in items:
        if key == "metadata":
            scope, frames, frame_id = value
        else:
            attributes.append((key, value))
    operands = () if isinstance(inside, str) else inside
    head = name.lstrip("%"), bool(root), op, shape
    parameter = _number(inside) if op == "parameter" else None
    return Instruction(*head, operands, tuple(attributes), scope, frames, frame_id, parameter)


def _number(text: str | None) -> int | None:
    return int(text) if text and text.isdecimal() and len(text) < 10 else None


class _Builder(ShapeBuilder):
    def instruction(self, children: list[Any]) -> Instruction:
        root, name, shape, (op, inside), *items = children
        return _instruction(root, name, shape, op, inside, items)

    def call(self, children: list[Any]) -> tuple[str, Any]:
        return children[0][1:-1], children[1]

    def operands(self, names: list[str]) -> tuple[str, ...]:
        return tuple(names)

    def operand(self, children: list[Any]) -> str:
        return str(children[-1].lstrip("%"))

    def literal(self, children: list[str]) -> str:
        return "".join(children)

    def metadata(self, children: list[str]) -> tuple[str, tuple[str | None, Stack, int]]:
        fields = dict(zip(map(str, children[::2]), map(unquote, children[1::2]), strict=True))
        line, frame_id = (_number(fields.get(key)) for key in ("source_line=", "stack_frame_id="))
        frames = () if line is None else source_frames(fields.get("source_file=", ""), line)
        return "metadata", (fields.get("op_name=") or fields.get("op_type="), frames, frame_id or 0)

    def row(self, children: list[str]) -> Row:
        number, *rest = children
        if len(rest) == 1:
            return Row(int(number), unquote(rest[0]), {})
        fields = {key[:-1]: int(value) for key, value in zip(rest[::2], rest[1::2], strict=True)}
        return Row(int(number), "", fields)

    def pair(self, children: list[str]) -> tuple[str, str]:
        key, value = children[0][:-1], "".join(children[1:])
        return key, _SERIAL.sub("", value) if key in _COMPUTATIONS else value


GRAMMAR = Grammar(
    "hlo", ["shape", "operands", "literal", "attribute", "instruction", "row"], _Builder()
)
SHAPES = GRAMMAR.pieces("shape")
_LITERALS = GRAMMAR.pieces("literal")
_ATTRIBUTES = GRAMMAR.pieces("attribute")
_OPERAND_FORMS = GRAMMAR.pieces("operands")


class _Cuts(NamedTuple):
    """Where a line is cut into pieces."""

    head: re.Pattern[str]
    opcode: re.Pattern[str]
    literal_opcode: re.Pattern[str]
    call_end: re.Pattern[str]
    next_key: re.Pattern[str]
    operand_name: re.Pattern[str]
    shaped_head: re.Pattern[str]


@functools.cache
def _cuts() -> _Cuts:
    attribute = r", (?=<KEY>|<_METADATA>)"
    shape = GRAMMAR.terminal("shape__DTYPE") + GRAMMAR.terminal("shape__DIMS")
    templates = (
        r"(<ROOT>)?(<NAME>) = ",
        r"<OPCODE>",
        r"<LITERAL_OPCODE>",
        rf"\)(?={attribute}|$)",
        attribute,
        r"(?<![^ /])%?(<NAME>)(?=,|$)",
        rf"<ROOT>?<NAME> = \(*{shape}",
    )
    return _Cuts(*map(GRAMMAR.pattern, templates))


def _tail(text: str) -> list[tuple[str, Any]]:
    return [_ATTRIBUTES[piece] for piece in _cuts().next_key.split(text)[1:]]


_TAILS = Memo(_tail)


def _from_pieces(line: str) -> Instruction:
    cuts = _cuts()
    head = cuts.head.match(line)
    opcode = head and cuts.opcode.search(line, head.end())
    end = opcode and cuts.call_end.search(line, opcode.end())
    if not (head and opcode and end):
        raise ParseError("not an instruction")
    inside: Any = line[opcode.end() : end.start()]
    if cuts.literal_opcode.match(opcode[0]):
        inside = _LITERALS[inside]
    else:
        # Operand lists differ in their numbers alone, so lark checks each form once.
        count = len(_OPERAND_FORMS[_DIGITS.sub("0", inside)])
        inside = tuple(cuts.operand_name.findall(inside))
        if len(inside) != count:
            raise ParseError("operands were miscut")
    shape, items = SHAPES[line[head.end() : opcode.start()]], _TAILS[line[end.end() :]]
    return _instruction(head[1], head[2], shape, opcode[0][1:-1], inside, items)


def parse_instruction(line: str) -> Instruction:
    """One stripped line."""
    try:
        return _from_pieces(line)
    except ParseError:
        return GRAMMAR.parse("instruction", line)  # type: ignore[no-any-return]


def _entry(body: bytes) -> tuple[int, bytes]:
    """The entry computation and its first line's number; the whole text if it was cut off."""
    start = body.rfind(b"\nENTRY ") + 1
    if not start and not body.startswith(b"ENTRY "):
        return 1, body
    end = body.find(b"\n}", start)
    return body.count(b"\n", 0, start) + 1, body[start : end if end >= 0 else None]


def _stack_tables(text: str) -> tuple[dict[int, Stack], list[int]]:
    if HEADINGS[0] not in text:
        return {}, []
    lines = map(str.strip, text.partition("\nENTRY ")[0].split("\n"))
    return read_stacks(enumerate(lines, 1), functools.partial(GRAMMAR.parse, "row"))


def parse(text: str) -> Graph:
    """The entry computation of a module, or loose instruction lines."""
    first, entry = _entry(text.encode())
    stacks, unparsed = _stack_tables(text)
    instructions = []
    for number, line in enumerate(map(str.strip, entry.decode().split("\n")), first):
        if line and not line.startswith(("HloModule ", "}")) and not line.endswith("{"):
            try:
                item = parse_instruction(line)
            except ParseError:
                unparsed += [] if line in HEADINGS or ROW_START.match(line) else [number]
                continue
            instructions.append(
                item._replace(frames=stacks[item.frame_id]) if item.frame_id in stacks else item
            )
    names = tuple(item.name for item in instructions)
    arguments = {item.parameter: index for index, item in enumerate(instructions)}
    inputs = tuple(arguments.get(at, -1) for at in range(len(arguments.keys() - {None})))
    graph = Graph(link(instructions), "hlo", unparsed=tuple(unparsed), names=names, inputs=inputs)
    header = _HEADER.match(text)
    return described_by(graph, header[0], SHAPES) if header else graph


def count_nodes(body: bytes) -> int:
    """How many nodes a graph has, without parsing it."""
    return sum(b" = " in line for line in _entry(body)[1].split(b"\n"))


class Gatherer:
    """Picks one module's lines out of a log."""

    def __init__(self) -> None:
        self.closed = False
        self._in_entry = False
        self._in_tables = False

    @staticmethod
    def opens(line: str) -> bool:
        if line.startswith("ENTRY "):
            return line.endswith("{")
        if line.startswith("HloModule "):
            return line.count(" ") == 1 or "=" in line
        return bool(_NUMBERED_NAME.match(line) and _cuts().shaped_head.match(line))

    def take(self, line: str, first: bool) -> str | None:
        """The line as the runtime would print it, or None if it is not part of this graph."""
        if self.closed or line.startswith("HloModule "):
            return line if first else None
        if line.startswith("ENTRY "):
            self._in_entry = True
            return line
        if line == "}" or line.startswith(("}, ", "} // ")):
            self.closed = self._in_entry
            return line
        if line in HEADINGS or (self._in_tables and ROW_START.match(line)):
            self._in_tables = True
            return line
        self._in_tables = False
        if _cuts().shaped_head.match(line) or (
            _NUMBERED_NAME.match(line) and _cuts().head.match(line)
        ):
            return f"  {line}"
        return line if line.endswith(" {") and (line[0] == "%" or line.count(" ") == 1) else None
