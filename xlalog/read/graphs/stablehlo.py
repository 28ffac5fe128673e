"""StableHLO. grammars/stablehlo.lark defines types and locations.

A graph's nodes are the arguments and top-level operations of its main function.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from lark import Transformer

from xlalog.model.errors import ParseError
from xlalog.model.graph import Graph, Node, Operand, Shape, Stack
from xlalog.model.patterns import regex
from xlalog.read import limits
from xlalog.read.graphs.grammar import Grammar, source_frames, tuple_shape

_STRING = r'"(?:[^"\\]|\\.){0,2000}"'
_TRAILING_LOCATION = regex(rf" ({_STRING}(?:\(#loc\d*\))?|\[[#\w, ]{{0,2000}}\]|#loc\d*)$")
_DEFINITION = regex(r"(#loc\d*) = ")
_OPERATION = regex(r'(%[^=]+) = "?([\w.]+)"?')
_VALUE = regex(r"(%\w+)(?:#(\d{1,9}))?")
_DONATED = regex(r"aliasing_output|buffer_donor = true")
_ARGUMENT = regex(r"(%\w+): ")
_HEX_ESCAPE = regex(rb"\\([0-9A-F]{2}|.)")
_INSIDE = ("%", "}", "^", '"', "return", "func.", "stablehlo.", "mhlo.", "reducer", "cond", "sdy.")
_ELEMENTS = {"i1": "pred", "complex<f32>": "c64", "complex<f64>": "c128"}


class _Location(NamedTuple):
    """A location before its aliases are looked up. `parts` are aliases or other places."""

    name: str | None = None
    frames: Stack = ()
    parts: tuple[Any, ...] = ()
    is_call: bool = False
    depth: int = 0


def _nested(parts: list[Any], name: str | None = None) -> _Location:
    depth = 1 + max((getattr(part, "depth", 0) for part in parts), default=0)
    if depth > limits.BRACKET_DEPTH:
        raise ParseError("a location nests too deeply")
    return _Location(name, parts=tuple(parts), depth=depth)


def _unquote(text: str) -> str:
    if not text.startswith('"'):
        return text
    raw = _HEX_ESCAPE.sub(
        lambda found: bytes.fromhex(found[1].decode()) if len(found[1]) == 2 else found[1],
        text[1:-1].encode(),
    )
    return raw.decode(errors="replace")


class _Builder(Transformer[Any, Any]):
    def types(self, children: list[Shape]) -> list[Shape]:
        return children

    def tensor(self, children: list[Any]) -> Shape:
        sizes = (children[0] or "").split("x")[:-1]
        return Shape(children[1], tuple(None if size == "?" else int(size) for size in sizes))

    def element(self, children: list[str]) -> str:
        name = f"{children[0]}<{children[1]}>" if len(children) > 1 else str(children[0])
        return _ELEMENTS.get(name) or re.sub(r"^i", "s", re.sub(r"^ui", "u", name)).lower()

    def tuple(self, children: list[Any]) -> Shape:
        return tuple_shape(children[0] or ())

    def token(self, _: list[str]) -> Shape:
        return Shape("token")

    def alias(self, children: list[str]) -> _Location:
        return _Location(parts=(str(children[0]),))

    def unknown(self, _: list[str]) -> _Location:
        return _Location()

    def position(self, children: list[str]) -> _Location:
        source, line, _ = re.sub(r" to \d*:\d+$", "", children[0]).rsplit(":", 2)
        return _Location(frames=source_frames(_unquote(source), int(line)))

    def named(self, children: list[Any]) -> _Location:
        return _nested(children[1:], _unquote(children[0]))

    def call_site(self, children: list[str]) -> _Location:
        return _Location(parts=(str(children[0]), str(children[1])), is_call=True)

    def fused(self, children: list[_Location]) -> _Location:
        return _nested(children)


GRAMMAR = Grammar("stablehlo", ["types", "location"], _Builder())
_TYPES = GRAMMAR.pieces("types")
_LOCATIONS = GRAMMAR.pieces("location")

_Resolved = tuple[str | None, Stack]


def _resolve(place: _Location | str, aliases: dict[str, _Resolved]) -> _Resolved:
    """The scope and stack of a location. MLIR defines an alias before any that uses it."""
    if isinstance(place, str):
        return aliases.get(place, (None, ()))
    parts = [_resolve(part, aliases) for part in place.parts]
    if place.is_call:
        return None, (parts[0][1] + parts[1][1])[: limits.STACK_FRAMES]
    scope = next((scope for scope, _ in parts if scope), None)
    frames = place.frames or next((frames for _, frames in parts if frames), ())
    names_op = place.name is not None and re.search(r"(?:^|/)(?:aten|xla|prim)__", place.name)
    if place.name and not names_op and len(frames) == 1 and not frames[0].function:
        return None, (frames[0]._replace(function=place.name),)
    return place.name or scope, frames


def _without_location(text: str) -> tuple[str, str]:
    if text.endswith(")") and (start := text.rfind(" loc(")) >= 0:
        return text[:start], text[start + 1 :]
    found = _TRAILING_LOCATION.search(text, max(0, len(text) - 2100))
    return (text[: found.start()], found[1]) if found else (text, "[unknown]")


def _statements(text: str) -> Iterator[tuple[int, str]]:
    """Alias definitions, then main's header and operations, each on one line without regions."""
    lines = [(number, line.strip()) for number, line in enumerate(text.split("\n"), 1)]
    lines = [(number, line) for number, line in lines if line]
    for (number, line), (_, following) in zip(lines, [*lines[1:], (0, "")], strict=False):
        if _DEFINITION.match(line):
            yield number, f"{line} {following}" if following.startswith("at #loc") else line
    functions = [index for index, (_, line) in enumerate(lines) if line.startswith("func.func")]
    start = next((index for index in functions if "@main(" in lines[index][1]), None)
    if start is None:
        start = functions[0] if functions else -1
    if start >= 0:
        yield lines[start]
    pending: tuple[int, str] | None = None
    depth = 0
    for number, line in lines[start + 1 :]:
        if depth == 0 and line.startswith(("%", "return", "func.return")):
            if pending:
                yield pending
            pending = number, line.removesuffix(" ({")
        depth += line.endswith("{") - line.startswith("}")
        if depth < 0:
            break
        if depth == 0 and line.startswith("}") and pending:
            yield pending[0], pending[1] + line.lstrip("})")
            pending = None
    if pending:
        yield pending


class _Function:
    """The nodes of one function, built statement by statement."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self._aliases: dict[str, _Resolved] = {}
        self._values: dict[str, Operand] = {}

    def read(self, statement: str) -> None:
        if definition := _DEFINITION.match(statement):
            place = _LOCATIONS[statement[definition.end() :]]
            self._aliases[definition[1]] = _resolve(place, self._aliases)
        elif statement.startswith("func.func"):
            self._arguments(statement)
        elif operation := _OPERATION.match(statement):
            self._operation(operation[1], operation[2], statement[operation.end() :])
        elif "return" in statement[:12]:
            for position, operand in enumerate(self._operands(statement.partition(" : ")[0])):
                self.nodes[operand.node] = self.nodes[operand.node]._replace(root=position)
        else:
            raise ParseError("not an operation")

    def _arguments(self, header: str) -> None:
        inside = header.partition(") -> ")[0].removesuffix(") {")
        _, *pieces = _ARGUMENT.split(inside)
        for name, piece in zip(pieces[::2], pieces[1::2], strict=True):
            rest, location = _without_location(piece.removesuffix(", "))
            kind, brace, extra = rest.partition(" {")
            attributes = (("with", "{" + extra),) if brace else ()
            self._add([name], Node(0, "parameter", _TYPES[kind][0], (), attributes), location)

    def _operation(self, results: str, op: str, rest: str) -> None:
        rest, location = _without_location(rest)
        middle, _, types = rest.rpartition(" : ")
        shape = _TYPES[types.rpartition(" -> ")[2]][-1]
        op = op.removeprefix("stablehlo.").removeprefix("mhlo.")
        detail = _VALUE.sub("", middle).replace("()", "").strip(" ,")
        key = "value" if op == "constant" else "with"
        attributes = ((key, detail),) if detail.strip("(), ") else ()
        names = [name for name, _ in _VALUE.findall(results)]
        self._add(names, Node(0, op, shape, self._operands(middle), attributes), location)

    def _operands(self, text: str) -> tuple[Operand, ...]:
        return tuple(
            Operand(self._values[name].node, int(output)) if output else self._values[name]
            for name, output in _VALUE.findall(text)
            if name in self._values
        )

    def _add(self, names: list[str], node: Node, location: str) -> None:
        scope, frames = _resolve(_LOCATIONS[location], self._aliases)
        index = len(self.nodes)
        self.nodes.append(node._replace(id=index, scope=scope, frames=frames))
        for output, name in enumerate(names):
            self._values[name] = Operand(index, output if len(names) > 1 else None)


def parse(text: str) -> Graph:
    """The main function of a module."""
    function, unparsed = _Function(), []
    for number, statement in _statements(text):
        try:
            function.read(statement)
        except ParseError:
            unparsed.append(number)
    inputs = [node for node in function.nodes if node.is_input]
    return Graph(
        tuple(function.nodes),
        "stablehlo",
        unparsed=tuple(sorted(unparsed)),
        updated=frozenset(one.id for one in inputs if _DONATED.search(one.attribute("with") or "")),
    )


def count_nodes(body: bytes) -> int:
    """How many nodes a graph has, without parsing it."""
    return sum(
        len(_ARGUMENT.findall(statement)) if statement[0] == "f" else statement[0] == "%"
        for _, statement in _statements(body.decode())
    )


class Gatherer:
    """Picks one module's lines, and the aliases around it, out of a log."""

    def __init__(self) -> None:
        self.closed = False
        self._depth = 0
        self._aliases: set[str] = set()

    @staticmethod
    def opens(line: str) -> bool:
        is_module = line.startswith(("module @", "func.func ")) and line.endswith("{")
        return is_module or bool(_DEFINITION.match(line))

    def take(self, line: str, first: bool) -> str | None:
        """The line as the runtime would print it, or None if it is not part of this graph."""
        if definition := _DEFINITION.match(line):
            repeated = definition[1] in self._aliases
            self._aliases.add(definition[1])
            return None if repeated else line
        if line.startswith("at #loc"):
            return f" {line}"
        starts = not self.closed and not self._depth and self.opens(line)
        if not starts and not (self._depth and line.startswith(_INSIDE)):
            return None
        self._depth -= line.startswith("}")
        indented = "  " * min(self._depth, 8) + line
        self._depth += line.endswith("{")
        self.closed = not self._depth
        return indented
