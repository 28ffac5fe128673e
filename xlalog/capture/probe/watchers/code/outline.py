"""What a file's text says about one line: its statement, its class, and the way to it."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from .....model.names import callees, dotted_name
from ...sources import ESCAPE, parse

WIDTH = 240

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_EXITS = (ast.Return, ast.Continue, ast.Break)
_COMMENT = re.compile(r"""(?:^|\s)#[^\n]*""")
_RANDOM = re.compile(r"\b(?:rand\w*|uniform_?|choices?|bernoulli_?)\(")
_HARMLESS_CALLS = frozenset({"isinstance", "hasattr", "getattr", "len", "callable"})


class Condition(NamedTuple):
    """The line is reached only if `test` is `holds`. For a loop, `test` is what it runs over.

    How often line `marker` runs, against line `line`, tells which way it went. `is_shared` says
    that the other way makes the line's calls too.
    """

    line: int
    source: str
    test: str
    holds: bool
    marker: int
    is_loop: bool = False
    is_shared: bool = False


class Outline(NamedTuple):
    """`definitions` gives the expression behind each tested local, if it is assigned just once
    or is a flag that `if` statements set.

    `names` holds the dotted names in the statement, the tests and the definitions. `start` is the
    first line of the function, as its code object has it, and 0 outside any function.
    `is_check` says that the statement does nothing but raise or warn if its test fails.
    """

    source: str
    owner: str | None
    start: int
    parameters: list[str]
    conditions: list[Condition]
    definitions: dict[str, str]
    names: list[str]
    is_check: bool

    def is_random(self, condition: Condition) -> bool:
        words = re.findall(r"\w+", condition.test)
        texts = [condition.test, *(self.definitions.get(word, "") for word in words)]
        return any(map(_RANDOM.search, texts))


class ParsedFile:
    """Raises SyntaxError or ValueError if the text is not Python."""

    def __init__(self, text: str) -> None:
        self._lines = text.encode().split(b"\n")
        self._tree = parse(text)

    def outline(self, line: int) -> Outline | None:
        path = list(_path_to(self._tree, line))
        if not path:
            return None
        nodes = [node for node, _ in path]
        inside = [at for at, node in enumerate(nodes[:-1]) if isinstance(node, _FUNCTIONS)]
        function: Any = nodes[inside[-1]] if inside else None
        steps = path[inside[-1] + 1 :] if inside else path
        statement = nodes[-1]
        calls = _work_in(_own_parts(statement))
        conditions: list[Condition] = []
        for at, (node, block) in enumerate(steps):
            for earlier in block[: block.index(node)]:
                conditions += self._exits(earlier, [], calls)
            if at + 1 < len(steps):
                conditions += self._enclosing(node, steps[at + 1][1], calls)
        conditions += self._short_circuits(statement)
        definitions = self._definitions(function or self._tree, conditions, line)
        tested = [ast.parse(f"({one.test}\n)") for one in conditions]
        tested += [ast.parse(f"({text}\n)") for text in definitions.values()]
        return Outline(
            self._heading(statement),
            next((node.name for node in reversed(nodes) if isinstance(node, ast.ClassDef)), None),
            min(node.lineno for node in [function, *function.decorator_list]) if function else 0,
            _parameters(function) if function else [],
            conditions,
            definitions,
            sorted({name for node in [*tested, *_own_parts(statement)] for name in _names(node)}),
            _is_check(statement),
        )

    def _text(self, node: Any) -> str:
        lines = self._lines[node.lineno - 1 : node.end_lineno]
        lines[-1] = lines[-1][: node.end_col_offset]
        lines[0] = lines[0][node.col_offset :]
        return ESCAPE.sub("__", b"\n".join(lines).decode())

    def _heading(self, node: Any) -> str:
        """A statement on one line, without the block that it opens."""
        body = getattr(node, "body", None)
        last = max(node.lineno, body[0].lineno - 1) if body else node.end_lineno
        text = b"\n".join(self._lines[node.lineno - 1 : last]).decode()
        text = re.sub(
            r"(?<=[(\[]) |,? (?=[)\]])| (?=\.[a-z])", "", " ".join(_COMMENT.sub("", text).split())
        )
        return text if len(text) <= WIDTH else text[: WIDTH - 3] + "..."

    def _enclosing(
        self, node: ast.AST, block: Sequence[ast.stmt], calls: set[str]
    ) -> Iterator[Condition]:
        marker = block[0].lineno
        if isinstance(node, ast.If):
            test, holds = self._text(node.test), block is node.body
            is_shared = bool(calls) and calls <= _work_in(node.orelse if holds else node.body)
            yield Condition(node.lineno, self._heading(node), test, holds, marker, False, is_shared)
        elif isinstance(node, (ast.For, ast.While)) and block is node.body:
            test = self._text(node.iter if isinstance(node, ast.For) else node.test)
            yield Condition(node.lineno, self._heading(node), test, True, marker, is_loop=True)

    def _exits(self, node: ast.AST, tests: list[str], calls: set[str]) -> Iterator[Condition]:
        """An earlier `if` that returns or skips ahead must not have been taken."""
        if not isinstance(node, ast.If):
            return
        test = f"({self._text(node.test)})"
        for block, taken in ((node.body, test), (node.orelse, f"not {test}")):
            for child in block:
                if isinstance(child, _EXITS):
                    whole = " and ".join([*tests, taken])
                    found = Condition(node.lineno, self._heading(node), whole, False, child.lineno)
                    yield found._replace(is_shared=bool(calls) and calls <= _work_in(block))
                yield from self._exits(child, [*tests, taken], calls)

    def _short_circuits(self, statement: ast.stmt) -> Iterator[Condition]:
        """In `if check and x.any():` and `f(x) if check else x`, `check` guards the work."""
        line, source = statement.lineno, self._heading(statement)
        for part in _own_parts(statement):
            if isinstance(part, ast.BoolOp):
                for operand in part.values[:-1]:
                    if _does_work(operand):
                        break
                    holds = isinstance(part.op, ast.And)
                    yield Condition(line, source, self._text(operand), holds, line)
            elif isinstance(part, ast.IfExp) and _does_work(part.body) != _does_work(part.orelse):
                yield Condition(line, source, self._text(part.test), _does_work(part.body), line)

    def _definitions(self, scope: Any, conditions: list[Condition], line: int) -> dict[str, str]:
        tested = {word for one in conditions for word in re.findall(r"\w+", one.test)}
        if not tested:
            return {}
        stores = _parameters(scope) if isinstance(scope, _FUNCTIONS) else []
        assigned: dict[str, list[ast.Assign]] = {}
        for node in ast.walk(scope):
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                stores.append(node.id)
            elif isinstance(node, ast.Assign) and node.lineno < line:
                target = node.targets[0]
                if isinstance(target, ast.Name) and target.id in tested:
                    assigned.setdefault(target.id, []).append(node)
        texts = {
            name: self._flag(scope, nodes) if nodes[1:] else self._text(nodes[0].value)
            for name, nodes in assigned.items()
            if stores.count(name) == len(nodes)
        }
        return {name: text for name, text in texts.items() if text and len(text) <= WIDTH}

    def _flag(self, scope: ast.AST, assignments: list[ast.Assign]) -> str | None:
        """`skip = False`, and then `if a: skip = True`, give `True if (a) else False`."""
        if not all(isinstance(getattr(one.value, "value", None), bool) for one in assignments):
            return None
        first, *later = sorted(assignments, key=lambda one: one.lineno)
        around_first = [block for _, block in _path_to(scope, first.lineno)]
        text = self._text(first.value)
        for assignment in later:
            path = list(_path_to(scope, assignment.lineno))
            if path[-1][0] is not assignment:
                return None  # The path stops at a `match`, whose cases are not read.
            tests = []
            for (node, _), (_, block) in zip(path, path[1:]):  # noqa: RUF007
                if block in around_first:
                    continue
                if not isinstance(node, ast.If):
                    return None  # What a loop or a `try` did cannot be told from the tests.
                tests.append(f"{'not ' * (block is node.orelse)}({self._text(node.test)})")
            value = self._text(assignment.value)
            text = f"{value} if {' and '.join(tests)} else {text}" if tests else value
        return text


def _path_to(node: ast.AST, line: int) -> Iterator[tuple[Any, list[Any]]]:
    """The statements that hold a line, outermost first, each with the block that it is in."""
    for field in ("body", "orelse", "handlers", "finalbody"):
        block = getattr(node, field, [])
        for child in block:
            if child.lineno <= line <= child.end_lineno:
                yield child, block
                yield from _path_to(child, line)
                return


def _own_parts(statement: ast.AST) -> list[ast.AST]:
    """The expressions of a statement, without those of the blocks inside it."""
    parts = ast.iter_child_nodes(statement)
    return [part for part in parts if isinstance(part, (ast.expr, ast.withitem))]


def _is_check(statement: ast.AST) -> bool:
    if not isinstance(statement, ast.If) or statement.orelse:
        return isinstance(statement, ast.Assert)
    last = statement.body[-1]
    warns = isinstance(last, ast.Expr) and any("warn" in name for name in _work_in([last]))
    return isinstance(last, ast.Raise) or warns


def _parameters(function: Any) -> list[str]:
    arguments = function.args
    return [one.arg for one in (*arguments.posonlyargs, *arguments.args, *arguments.kwonlyargs)]


def _work_in(nodes: Sequence[ast.AST]) -> set[str]:
    """The functions and methods that are called, but for those that touch no tensor."""
    return {name.rstrip("_") for name in callees(nodes)} - _HARMLESS_CALLS


def _does_work(node: ast.AST) -> bool:
    return bool(_work_in([node]))


def _names(node: ast.AST) -> Iterator[str]:
    if name := dotted_name(node):
        yield name
    else:
        for child in ast.iter_child_nodes(node):
            yield from _names(child)
