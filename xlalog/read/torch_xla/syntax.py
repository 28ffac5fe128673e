"""Parses the lines that grammars/log.lark defines. Each distinct line goes to lark once."""

from collections.abc import Callable
from typing import Any, NamedTuple

from lark import Transformer

from xlalog.model.errors import ParseError
from xlalog.model.graph import Frame
from xlalog.read.graphs.grammar import Grammar, Memo

_FRAME_WIDTH = 4096


class Field(NamedTuple):
    """What one line says. `name` is that of the grammar's rule, and empty for a blank line."""

    name: str
    value: Any = None


class _Builder(Transformer[Any, Any]):
    def __default__(self, data: str, children: list[Any], meta: Any) -> Field:
        return Field(str(data), str(children[0] or "") if children else None)

    def block_line(self, children: list[Any]) -> tuple[str, Field]:
        return str(children[0]), children[1] or Field("")

    def tag(self, children: list[str]) -> Field:
        return Field("tag", children[0][1:-1])

    def count(self, children: list[str]) -> Field:
        direction, number = children
        return Field("count", (direction.lower().rstrip("s") + "s", int(number)))

    def size(self, children: list[str]) -> Field:
        name, amount, unit = children
        scale = 2**30 if unit.endswith("GB") else 2**20
        return Field("size", None if amount == "Unknown" else (str(name), float(amount) * scale))

    def frame(self, children: list[str]) -> Field:
        function, file, line = children
        return Field("frame", Frame(function[:-2], file[:-1], int(line[:-1])))


GRAMMAR = Grammar("log", ["block_line", "dump_line", "frame_line"], _Builder())


def _or_none(start: str) -> Callable[[str], Any]:
    def parse(text: str) -> Any:
        try:
            return GRAMMAR.parse(start, text)
        except ParseError:
            return None

    return parse


_BLOCK_LINES: Memo[tuple[str, Field] | None] = Memo(_or_none("block_line"))
_DUMP_LINES: Memo[Field | None] = Memo(_or_none("dump_line"))
_FRAME_LINES: Memo[Field | None] = Memo(_or_none("frame_line"))


def block_line_start(text: str) -> int | None:
    """Where in a line a block's prefix starts."""
    found = "Analysis:" in text and GRAMMAR.pattern("<BLOCK_KIND><_ANALYSIS>").search(text)
    return found.start() if found else None


def block_line(text: str) -> tuple[str, Field] | None:
    """The kind of block and the field, of a line from its prefix on."""
    return _BLOCK_LINES[text]


def dump_line(text: str) -> Field | None:
    """A line of a dumped graph's envelope, other than a frame. Other output may precede a mark."""
    if not ("Graph" in text or "GRAPH" in text or "Hashes" in text or text.endswith("]")):
        return None
    if GRAMMAR.pattern("<_ROOT_HASHES>|<_GRAPH_HASH>|<_GRAPH_NAME>").match(text):
        return _DUMP_LINES[text]
    marks = GRAMMAR.pattern("<TAG>|<_STACK_HEADING>|<_BEGIN>|<_END>")
    found = marks.search(text, max(0, len(text) - 40))
    return _DUMP_LINES[found[0]] if found else None


def frame_line(text: str) -> Frame | None:
    """`FUNCTION (FILE:LINE)`."""
    if " (" not in text or len(text) >= _FRAME_WIDTH:
        return None
    field = GRAMMAR.pattern("<FUNCTION>").match(text) and _FRAME_LINES[text]
    return field.value if field else None
