"""Changes to one file. Whatever they do not touch keeps its layout and its comments."""

from __future__ import annotations

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import libcst as cst

from xlalog.fixer.source import Node, SourceFile, Statement, dotted, find

_COMMENT_WIDTH = 96


class Candidate(NamedTuple):
    """A cure to try: the whole new `text` of one file, and the `helpers` that it imports.

    `change` says what it does, as in "read the value after the sync".
    """

    cure: str
    change: str
    text: str
    helpers: tuple[str, ...] = ()
    keeps_results: bool = True


class Rewrite(cst.CSTTransformer):
    """Collects changes, each given as the code to put in, and makes them all in `text`."""

    def __init__(self, source: SourceFile) -> None:
        super().__init__()
        self._source = source
        self._swapped: dict[cst.CSTNode, cst.CSTNode] = {}
        self._ahead: dict[cst.CSTNode, list[Statement]] = {}
        self._behind: dict[cst.CSTNode, list[Statement]] = {}
        self._removed: set[cst.CSTNode] = set()
        self._comments: dict[cst.CSTNode, str] = {}
        self._imports: dict[tuple[str, str], str] = {}
        self._helpers: set[str] = set()
        self._settings: list[Statement] = []

    def swap(self, node: cst.CSTNode, new: str | cst.CSTNode) -> None:
        """Replace an expression, or what a line holds, or a whole statement."""
        if isinstance(new, str) and isinstance(node, cst.BaseExpression):
            new = expression(new, self._source)
        elif isinstance(new, str):
            line = self._parse(new)
            new = line if isinstance(node, Statement) else line.children[0]
        if isinstance(node, Statement):
            new = new.with_changes(leading_lines=node.leading_lines)
        self._swapped[node] = new

    def enclose(self, statements: Sequence[Statement], holder: Any) -> None:
        """Replace statements by a `with` or a function of them. Their comment stays on top."""
        first, *rest = holder.body.body
        body = cst.IndentedBlock([first.with_changes(leading_lines=()), *rest])
        self.swap(statements[0], holder.with_changes(body=body))
        self._removed.update(statements[1:])

    def insert_before(self, statement: Statement, new: str | Statement) -> None:
        self._ahead.setdefault(statement, []).append(self._parse(new))

    def insert_after(self, statement: Statement, new: str | Statement, why: str = "") -> None:
        added = _commented(self._parse(new), why) if why else self._parse(new)
        self._behind.setdefault(statement, []).append(added)

    def remove(self, statement: Statement) -> None:
        self._removed.add(statement)

    def explain(self, statement: Statement, why: str) -> None:
        """Put a comment above a statement, and above what is inserted before it."""
        self._comments[statement] = why

    def need(self, module: str, alias: str = "") -> None:
        """Import a module, unless the file does."""
        known = {
            name.evaluated_alias or name.evaluated_name.split(".")[0]
            for one in self._top_imports(cst.Import)
            for name in one.names
        }
        if (alias or module) not in known:
            self._imports["import", module] = f"import {module}" + f" as {alias}" * bool(alias)

    def _top_imports(self, kind: type[Node]) -> list[Node]:
        lines = filter(_is_import, self._source.module.body)
        return [one for line in lines for one in find(line, kind)]

    def helper(self, module: str, name: str) -> str:
        """Import a helper, and return how to spell it. The file may have its own `causal`."""
        ours = [one for one in self._top_imports(cst.ImportFrom) if dotted(one.module) == module]
        known = {alias.evaluated_name for one in ours[:1] for alias in find(one, cst.ImportAlias)}
        if name not in known and self._source.mentions(name):
            self.need(module)
            return f"{module}.{name}"
        self._helpers.add(name)
        line = f"from {module} import {', '.join(sorted(known | self._helpers))}"
        if ours:
            self.swap(ours[0], line)
        else:
            self._imports["from", module] = line
        return name

    def add_setting(self, code: str, why: str) -> None:
        """Add a statement below the imports."""
        statement = self._parse(code).with_changes(leading_lines=[cst.EmptyLine()])
        self._settings.append(_commented(statement, why))

    def text(self) -> str:
        module = self._source.module
        new = module.visit(self)
        added = [self._parse(line) for line in self._imports.values()] + self._settings
        at = _import_position(new.body)
        return new.with_changes(body=[*new.body[:at], *added, *new.body[at:]]).code

    def on_leave(self, original_node: Any, updated_node: Any) -> Any:
        node: Any = self._swapped.get(original_node, updated_node)
        if not isinstance(original_node, Statement):
            return node
        kept = [] if original_node in self._removed else [node]
        ahead = self._ahead.get(original_node, [])
        if ahead and kept:  # Blank lines and comments stay on top.
            ahead = [ahead[0].with_changes(leading_lines=node.leading_lines), *ahead[1:]]
            kept = [node.with_changes(leading_lines=())]
        statements = [*ahead, *kept, *self._behind.get(original_node, [])]
        if why := self._comments.get(original_node):
            statements[0] = _commented(statements[0], why)
        return statements[0] if len(statements) == 1 else cst.FlattenSentinel(statements)

    def _parse(self, code: str | Statement) -> Statement:
        return self._source.parse(code) if isinstance(code, str) else code


def expression(code: str, source: SourceFile) -> cst.BaseExpression:
    try:
        return cst.parse_expression(code, source.module.config_for_parsing)
    except cst.ParserSyntaxError:  # Its lines were held together by the brackets around it.
        return cst.parse_expression(f"({code})", source.module.config_for_parsing)


def replaced(source: SourceFile, node: Any, swaps: Mapping[Any, str]) -> Any:
    """A copy of a node, with some of the expressions in it replaced."""
    rewrite = Rewrite(source)
    for old, new in swaps.items():
        rewrite.swap(old, new)
    return node.visit(rewrite)


def atom(source: SourceFile, node: cst.BaseExpression) -> str:
    """An expression's code, in brackets if a `.` could not follow it."""
    is_atom = isinstance(node, cst.Name | cst.Attribute | cst.Call | cst.Subscript) or node.lpar
    return source.code(node) if is_atom else f"({source.code(node)})"


def bare(source: SourceFile, node: cst.BaseExpression) -> str:
    """An expression's code as an argument, which needs no brackets."""
    keeps_them = isinstance(node, cst.Tuple | cst.GeneratorExp | cst.NamedExpr)
    return source.code(node if keeps_them else node.with_changes(lpar=(), rpar=()))


def _commented(statement: Statement, why: str) -> Statement:
    lines = list(statement.leading_lines)
    for line in textwrap.wrap(why, _COMMENT_WIDTH):
        if all(old.comment is None or old.comment.value != f"# {line}" for old in lines):
            lines.append(cst.EmptyLine(comment=cst.Comment(f"# {line}")))
    return statement.with_changes(leading_lines=lines)


def _is_import(statement: cst.CSTNode) -> bool:
    is_line = isinstance(statement, cst.SimpleStatementLine)
    return is_line and any(isinstance(s, cst.Import | cst.ImportFrom) for s in statement.children)


def _import_position(body: Sequence[Statement]) -> int:
    """After the imports at the top. Lines among them may set variables that torch_xla reads."""
    at = 0
    for index, statement in enumerate(body):
        is_docstring = index == 0 and isinstance(statement.children[0], cst.Expr)
        if _is_import(statement) or (is_docstring and not any(find(statement, cst.Call))):
            at = index + 1
        elif isinstance(statement, cst.FunctionDef | cst.ClassDef | cst.For | cst.While | cst.With):
            break
    return at
