"""HLO text. grammars/hlo.lark defines an instruction.

A graph's nodes are the instructions of its entry computation. As with text IR, lark reads each
distinct piece of a line once, and any line that resists cutting whole.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from xlalog.model.errors import ParseError
from xlalog.model.graph import Graph, Node, Operand, Shape, Stack
from xlalog.read.graphs.grammar import Grammar, Memo, ShapeBuilder, source_frames

_NAME = r"[A-Za-z_][A-Za-z0-9_.\-]*"
_HEAD = re.compile(rf"(ROOT )?%?({_NAME}) = ")
_OPCODE = re.compile(r" ([a-z][a-z0-9_\-]*)\(")
_CALL_END = re.compile(r"\)(?=, [A-Za-z_][A-Za-z0-9_\-]*=|$)")
_NEXT_KEY = re.compile(r", (?=[A-Za-z_][A-Za-z0-9_\-]*=)")
_OPERAND_NAME = re.compile(rf"(?<![A-Za-z0-9_.\-])({_NAME})(?=,|$)")
_DIGITS = re.compile(r"[0-9]+")
_SERIAL = re.compile(r"%|\.[0-9]+")
_ESCAPE = re.compile(rb"\\([0-3][0-7]{2}|.)")
_INSTRUCTION = re.compile(rf"(?:ROOT )?%?{_NAME} = \(*[a-z][a-z0-9]*\[[0-9,<=?]*\]")
_LOOSE = re.compile(r"(?:ROOT )?%?[A-Za-z_][\w\-.]{0,200}\.[0-9]+ = ")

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
    scope, frames = None, ()
    for key, value in items:
        if key == "metadata":
            scope, frames = value
        else:
            attributes.append((key, value))
    operands = () if isinstance(inside, str) else inside
    return Instruction(name, bool(root), op, shape, operands, tuple(attributes), scope, frames)


class _Builder(ShapeBuilder):
    def instruction(self, children: list[Any]) -> Instruction:
        root, name, shape, (op, inside), *items = children
        return _instruction(root, name.lstrip("%"), shape, op, inside, items)

    def call(self, children: list[Any]) -> tuple[str, Any]:
        return children[0][1:-1], children[1]

    def operands(self, names: list[str]) -> tuple[str, ...]:
        return tuple(names)

    def operand(self, children: list[Any]) -> str:
        return str(children[-1].lstrip("%"))

    def literal(self, children: list[str]) -> str:
        return "".join(children)

    def metadata(self, children: list[str]) -> tuple[str, tuple[str | None, Stack]]:
        fields = dict(zip(map(str, children[::2]), map(unquote, children[1::2]), strict=True))
        line = fields.get("source_line=", "")
        known = line.isdecimal() and len(line) < 10
        frames = source_frames(fields.get("source_file=", ""), int(line)) if known else ()
        return "metadata", (fields.get("op_name=") or fields.get("op_type="), frames)

    def pair(self, children: list[str]) -> tuple[str, str]:
        key, value = children[0][:-1], "".join(children[1:])
        return key, _SERIAL.sub("", value) if key in _COMPUTATIONS else value


GRAMMAR = Grammar(
    "hlo", [["shape", "operands", "literal", "attribute"], ["instruction"]], _Builder()
)
_SHAPES = GRAMMAR.pieces("shape")
_LITERALS = GRAMMAR.pieces("literal")
_ATTRIBUTES = GRAMMAR.pieces("attribute")
_OPERAND_FORMS = GRAMMAR.pieces("operands")


def _tail(text: str) -> list[tuple[str, Any]]:
    return [_ATTRIBUTES[piece] for piece in _NEXT_KEY.split(text)[1:]]


_TAILS = Memo(_tail)


def _from_pieces(line: str) -> Instruction:
    head = _HEAD.match(line)
    opcode = head and _OPCODE.search(line, head.end())
    end = opcode and _CALL_END.search(line, opcode.end())
    if not (head and opcode and end):
        raise ParseError("not an instruction")
    inside: Any = line[opcode.end() : end.start()]
    if opcode[1] in ("constant", "parameter"):
        inside = _LITERALS[inside]
    else:
        # Operand lists differ in their numbers alone, so lark checks each form once.
        count = len(_OPERAND_FORMS[_DIGITS.sub("0", inside)])
        inside = tuple(_OPERAND_NAME.findall(inside))
        if len(inside) != count:
            raise ParseError("operands were miscut")
    shape = _SHAPES[line[head.end() : opcode.start()]]
    return _instruction(head[1], head[2], shape, opcode[1], inside, _TAILS[line[end.end() :]])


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


def parse(text: str) -> Graph:
    """The entry computation of a module, or loose instruction lines."""
    first, entry = _entry(text.encode())
    instructions, unparsed = [], []
    for number, line in enumerate(map(str.strip, entry.decode().split("\n")), first):
        if line and not line.startswith(("HloModule ", "}")) and not line.endswith("{"):
            try:
                instructions.append(parse_instruction(line))
            except ParseError:
                unparsed.append(number)
    names = tuple(item.name for item in instructions)
    return Graph(link(instructions), "hlo", unparsed=tuple(unparsed), names=names)


def count_nodes(body: bytes) -> int:
    """How many nodes a graph has, without parsing it."""
    return sum(b" = " in line for line in _entry(body)[1].split(b"\n"))


class Gatherer:
    """Picks one module's lines out of a log."""

    def __init__(self) -> None:
        self.closed = False
        self._in_entry = False

    @staticmethod
    def opens(line: str) -> bool:
        if line.startswith("ENTRY "):
            return line.endswith("{")
        if line.startswith("HloModule "):
            return line.count(" ") == 1 or "=" in line
        return bool(_LOOSE.match(line) and _INSTRUCTION.match(line))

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
        if _INSTRUCTION.match(line) or _LOOSE.match(line):
            return f"  {line}"
        return line if line.endswith(" {") and (line[0] == "%" or line.count(" ") == 1) else None
