"""Loads the grammars and gives each distinct piece of text to lark once."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable
from typing import Any, Generic, TypeVar

from lark import Lark, Transformer
from lark.exceptions import LarkError

from xlalog.model.errors import LimitError, ParseError
from xlalog.model.graph import Frame, Shape, Stack
from xlalog.model.patterns import regex
from xlalog.model.wording import shorten
from xlalog.read import limits

T = TypeVar("T")
_REMEMBERED = 100_000
_TERMINAL = regex(r"(?<!\?P)<([A-Z_]+)>")


def grammar_path(name: str) -> str:
    """A grammar's file: inside the package when installed, beside it in a checkout."""
    package = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
    installed = os.path.join(package, "grammars", f"{name}.lark")
    if os.path.exists(installed):
        return installed
    return os.path.join(os.path.dirname(package), "grammars", f"{name}.lark")


class Memo(dict[str, T], Generic[T]):
    """A function's results by argument. Indexing a dict is much cheaper than a cached call."""

    def __init__(self, function: Callable[[str], T]) -> None:
        self._function = function

    def __missing__(self, text: str) -> T:
        value = self._function(text)
        if len(self) >= _REMEMBERED:
            self.clear()
        if len(text) < 4096:
            self[text] = value
        return value


class Grammar:
    """An LALR parser for the symbols `starts`, which is built on first use. Raises ParseError."""

    def __init__(self, name: str, starts: list[str], builder: Transformer[Any, Any]) -> None:
        self.name = name
        self.starts = starts
        self._builder = builder
        self._lark: Lark | None = None
        self._patterns: dict[str, re.Pattern[str]] = {}

    def _parser(self) -> Lark:
        self._lark = self._lark or Lark.open(
            grammar_path(self.name), parser="lalr", start=self.starts, transformer=self._builder
        )
        return self._lark

    def terminal(self, name: str) -> str:
        """A terminal's regular expression, as a group that captures nothing."""
        return f"(?:{self._parser().get_terminal(name).pattern.to_regexp()})"

    def pattern(self, template: str) -> re.Pattern[str]:
        """A regular expression in which each `<NAME>` stands for that terminal.

        Fast paths are made of these, so that the grammar stays the one definition of the syntax.
        The first call builds a parser: make it when there is text to read, not on import.
        """
        if template not in self._patterns:
            expanded = _TERMINAL.sub(lambda found: self.terminal(found[1]), template)
            self._patterns[template] = re.compile(expanded)
        return self._patterns[template]

    def parse(self, start: str, text: str) -> Any:
        """What the builder makes of `text`, read as the symbol `start`."""
        parser = self._parser()
        try:
            return parser.parse(text, start=start)
        except LarkError as error:
            column = getattr(error, "column", "?")
            raise ParseError(
                f"not a valid {start} at column {column}: {shorten(text, 80)!r}"
            ) from None

    def pieces(self, start: str) -> Memo[Any]:
        """`parse` for one symbol, remembered."""
        return Memo(lambda text: self.parse(start, text))


class Bracketed(str):
    """The text of a bracketed group, which knows how deeply it nests."""

    depth: int

    @classmethod
    def join(cls, parts: Iterable[str]) -> Bracketed:
        parts = list(parts)
        group = cls("".join(parts))
        group.depth = _checked_depth(1 + max(getattr(part, "depth", 0) for part in parts))
        return group


def _checked_depth(depth: int) -> int:
    if depth > limits.BRACKET_DEPTH:
        raise LimitError(f"brackets nest deeper than the limit of {limits.BRACKET_DEPTH}")
    return depth


def tuple_shape(members: Iterable[Shape]) -> Shape:
    """A tuple of shapes, refused if it nests past the limit."""
    shape = Shape("tuple", members=tuple(members))
    level, depth = [shape], 0
    while level := [inner for outer in level for inner in outer.members if inner.members]:
        depth = _checked_depth(depth + 1)
    return shape


class ShapeBuilder(Transformer[Any, Any]):
    """Builds the rules of shape.lark, which lark prefixes on import."""

    def shape__array(self, children: list[Any]) -> Shape:
        dtype, dims, layout = children
        sizes = dims[1:-1].replace(" ", "").split(",") if len(dims) > 2 else []
        return Shape(
            str(dtype),
            tuple([None if size == "?" else int(size.lstrip("<=")) for size in sizes]),
            None if layout is None else layout[1:-1],
            tuple([axis for axis, size in enumerate(sizes) if size[0] == "<"]),
        )

    def shape__tuple(self, children: list[Shape]) -> Shape:
        return tuple_shape(children)

    def group(self, children: list[str]) -> str:
        return Bracketed.join(children)


def source_frames(source: str, line: int) -> Stack:
    """The frame of `FUNC@BASENAME` or of a bare path; none for the runtime's placeholder."""
    if line < 0 or not source:
        return ()
    function, at, file = source.partition("@")
    if not at or "/" in function or "\\" in function:
        return (Frame("", source, line),)
    return (Frame(function, file, line),)
