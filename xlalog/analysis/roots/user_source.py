"""Finds where the user sets an option or builds an object, and how that line would be edited."""

import ast
import functools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from xlalog.analysis.code import statements
from xlalog.analysis.context import Context
from xlalog.model.diagnosis import Edit
from xlalog.model.graph import Frame


class Call(NamedTuple):
    """`is_exact` is false for a line that was parsed on its own, whose columns are then off."""

    file: str
    node: ast.Call
    is_exact: bool

    @property
    def frame(self) -> Frame:
        return Frame("", self.file, self.node.lineno)

    @property
    def callee(self) -> str:
        """`BertModel` for `transformers.BertModel.from_pretrained(...)`."""
        parts = statements.name_of(self.node.func).split(".")
        is_factory = len(parts) > 1 and parts[-1].startswith("from_")
        return parts[-2] if is_factory else statements.called(self.node)

    def is_at(self, frame: Frame | None) -> bool:
        last = self.node.end_lineno if self.is_exact else None
        lines = range(self.node.lineno, (last or self.node.lineno) + 1)
        return frame is not None and frame.file == self.file and frame.line in lines

    def matches(self, pattern: str) -> bool:
        names = self.callee, statements.name_of(self.node.func)
        return any(re.fullmatch(pattern, name) for name in names)


class Setting(NamedTuple):
    """`name=value`, `"name": value` or `x.name = value`. Only the first has a `call`."""

    frame: Frame
    name: str
    value: object
    call: Call | None = None


class UserSource:
    """Each search starts in the file of `near`, and parses only files that hold what it wants."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._parsed = functools.cache(self._parse)

    def _parse(self, file: str) -> tuple[list[ast.AST], bool]:
        """A bundle holds only the lines that its report quotes, so those are parsed one by one."""
        text = self._context.sources.text(file)
        whole = statements.tree(text)
        found = list(statements.nodes(whole))
        for number, line in enumerate(() if whole else text.split("\n"), 1):
            for node in statements.nodes(statements.parsed(line)):
                node.lineno = number  # type: ignore[attr-defined]
                found.append(node)
        return sorted(found, key=lambda node: getattr(node, "lineno", 0)), whole is not None

    def _nodes(self, pattern: str, near: Frame | None) -> Iterator[tuple[str, ast.AST, bool]]:
        for file in self._context.sources.files_with(pattern, near):
            if self._context.stacks.is_user(Frame("", file, 0)):
                nodes, is_exact = self._parsed(file)
                yield from ((file, node, is_exact) for node in nodes)

    def call_to(self, patterns: Sequence[str], near: Frame | None) -> Call | None:
        """A call whose callee matches the first of the patterns that any does.

        It is the one at the line of `near`, if there is one there, and else the first.
        """
        for pattern in patterns:
            nodes = self._nodes(pattern, near)
            calls = (Call(file, n, exact) for file, n, exact in nodes if isinstance(n, ast.Call))
            if matching := [call for call in calls if call.matches(pattern)]:
                return max(matching, key=lambda call: call.is_at(near))
        return None

    def settings(self, word: str, near: Frame | None) -> Iterator[Setting]:
        """All those in the files that hold a word."""
        for file, node, is_exact in self._nodes(re.escape(word), near):
            call = Call(file, node, is_exact) if isinstance(node, ast.Call) else None
            for name, value in _pairs(node):
                frame = Frame("", file, value.lineno)
                yield Setting(frame, name.lstrip("_"), statements.literal(value), call)

    def setting(
        self, name: str, values: Sequence[object], classes: Sequence[str], near: Frame | None
    ) -> Setting | None:
        """Where an option of one of the classes is set. `values` are those it was seen to have."""

        def is_theirs(one: Setting) -> bool:
            return one.call is not None and one.call.callee in classes

        def fits(one: Setting) -> bool:
            if values and one.value is not statements.UNKNOWN:
                return one.value in values
            is_of_a_class = one.call is not None and one.call.callee[:1].isupper()
            return is_theirs(one) or not (is_of_a_class and classes)

        def fitness(one: Setting) -> tuple[bool, ...]:
            return bool(one.call and one.call.is_at(near)), is_theirs(one), one.value in values

        named = (one for one in self.settings(name, near) if one.name == name and fits(one))
        return max(named, key=fitness, default=None)

    def edit(self, call: Call, option: str, value: str) -> Edit:
        """Gives a call `option=value`, in place of any that it has."""
        node = call.node
        old = next((one.value for one in node.keywords if one.arg == option), None)
        changed = old or node
        text = None
        if call.is_exact and changed.lineno == changed.end_lineno and changed.end_col_offset:
            lines, end = self._context.sources.text(call.file).split("\n"), changed.end_col_offset
            line = "".join(lines[changed.lineno - 1 : changed.lineno])
            if old:
                text = statements.spliced(line, old.col_offset, end, value)
            elif not any(one.arg is None for one in node.keywords):
                before = statements.spliced(line, end - 1, len(line.encode(errors="replace")), "")
                comma = "" if before.rstrip().endswith(("(", ",")) else ", "
                text = statements.spliced(line, end - 1, end - 1, f"{comma}{option}={value}")
        return Edit(call.file, changed.lineno, text and text.strip(), call.callee, option, value)


def _pairs(node: ast.AST) -> Iterator[tuple[str, ast.expr]]:
    """The names that a node gives values to. An object's own attributes are no options."""
    match node:
        case ast.Call(keywords=keywords):
            yield from ((one.arg, one.value) for one in keywords if one.arg)
        case ast.Dict(keys, values):
            for key, value in zip(keys, values, strict=True):
                if isinstance(key, ast.Constant) and isinstance(key.value, str):
                    yield key.value, value
        case ast.Assign([ast.Attribute(ast.Name("self"))]):
            pass
        case ast.Assign(
            [ast.Name(name) | ast.Attribute(_, name) | ast.Subscript(_, ast.Constant(str(name)))],
            value,
        ):
            yield name, value
