"""What the syntax of a user's file says: its blocks, and which lines make data for an upload."""

from __future__ import annotations

import ast
import functools
import re
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from .....model.names import callees
from ...sources import parsed

_MADE_UP = re.compile(r"rand\w*|(?:standard_)?normal|zeros|ones|full|empty|arange|tri[lu]")
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_MOVES_ITSELF = ("to", "type_as")
_WITHOUT_GRAD = frozenset({"no_grad", "inference_mode"})

_tree = functools.lru_cache(maxsize=64)(parsed)


class _Statement(NamedTuple):
    """A simple statement, or the heading of a compound one."""

    lines: range
    parts: list[ast.AST]


@functools.lru_cache(maxsize=None)  # noqa: UP033 - for Python 3.8.
def blocks(file: str) -> list[tuple[int, int, str]]:
    """The first line, last line and kind of each block, as `model.samples.BlockKind` has them."""
    found = []
    for node in ast.walk(_tree(file)):
        if isinstance(node, ast.If):
            arms = filter(None, (node.body, node.orelse))
            found += [(arm[0].lineno, arm[-1].end_lineno or 0, "branch") for arm in arms]
        elif isinstance(node, ast.stmt) and (kind := _kind(node)):
            found.append((node.lineno, node.end_lineno or 0, kind))
    return found


def _kind(node: ast.stmt) -> str | None:
    if isinstance(node, ast.With) and _WITHOUT_GRAD & callees(node.items):
        return "no_grad"
    if isinstance(node, (ast.For, ast.While)):
        return "loop"
    return "function" if isinstance(node, _FUNCTIONS) else None


def makes_up_data(file: str, line: int) -> bool:
    """Whether the statement fills a tensor with random or fixed numbers. That is not loading."""
    calls = (name for one in _from(file, line)[:1] for name in callees(one.parts))
    return any(map(_MADE_UP.fullmatch, calls))


def feeds_an_upload(file: str, line: int, callee: str | None, uploads: Collection[int]) -> bool:
    """Whether what the line is computing goes, within its function, to a line that uploads.

    `callee` is the Python function that it has called, if any.
    """
    statements = _from(file, line) if uploads else []
    data: set[str] = set()
    for statement in statements:
        parts, is_upload = statement.parts, any(at in statement.lines for at in uploads)
        moved = _moved(parts) if is_upload else []
        if statement is statements[0]:
            if callees(moved) and callee not in callees(parts) - callees(moved):
                return True
            data = set() if is_upload else _written(parts)
        elif is_upload and data & _names(moved or parts, ast.Load):
            return True
        elif data & _names(parts, ast.Load):
            data |= _written(parts)
        else:
            data -= _names(parts, ast.Store)
    return False


def _moved(parts: list[ast.AST]) -> list[ast.AST]:
    """What a line that uploads sends. Empty where a function that it calls does the sending."""
    moved: list[ast.AST] = []
    for call in (node for node in _walk(parts) if isinstance(node, ast.Call)):
        if isinstance(call.func, ast.Attribute) and call.func.attr in _MOVES_ITSELF:
            moved.append(call.func.value)
        elif any(keyword.arg == "device" for keyword in call.keywords):
            moved += call.args[:1]
    for node in _walk(parts):
        sent = _names(moved, ast.Load)
        if isinstance(node, ast.comprehension) and sent & _names([node.target], ast.Store):
            moved.append(node.iter)
    return moved


def _written(parts: list[ast.AST]) -> set[str]:
    """The variables that are assigned, appended to, or given an item or an attribute."""
    changed = [
        node.value
        for node in _walk(parts)
        if isinstance(node, (ast.Attribute, ast.Subscript))
        and (isinstance(node.ctx, ast.Store) or getattr(node, "attr", "") in ("append", "extend"))
    ]
    return _names(parts, ast.Store) | _names(changed, ast.Load)


def _walk(parts: Iterable[ast.AST]) -> Iterator[ast.AST]:
    return (node for part in parts for node in ast.walk(part))


def _names(parts: Iterable[ast.AST], use: type) -> set[str]:
    return {n.id for n in _walk(parts) if isinstance(n, ast.Name) and isinstance(n.ctx, use)}


@functools.lru_cache(maxsize=1024)
def _from(file: str, line: int) -> list[_Statement]:
    """The statement at a line, and those after it in its function."""
    tree = _tree(file)
    for scope in [tree, *(node for node in ast.walk(tree) if isinstance(node, _FUNCTIONS))]:
        if scope is tree or scope.lineno <= line <= (scope.end_lineno or 0):  # type: ignore[union-attr]
            statements = list(_statements(scope))
            for at, statement in enumerate(statements):
                if line in statement.lines:
                    return statements[at:]
    return []


def _statements(block: ast.AST) -> Iterator[_Statement]:
    for node in ast.iter_child_nodes(block):
        if isinstance(node, (ast.stmt, ast.ExceptHandler)) and not isinstance(node, _FUNCTIONS):
            inner = list(_statements(node))
            children = ast.iter_child_nodes(node)
            parts = [one for one in children if not isinstance(one, (ast.stmt, ast.ExceptHandler))]
            last = max((getattr(one, "end_lineno", 0) for one in _walk(parts)), default=0)
            yield _Statement(range(node.lineno, last + 1), parts)
            yield from inner
