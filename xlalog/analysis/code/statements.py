"""Python source as syntax trees. It may be a stranger's, or a fragment, and is never run."""

from __future__ import annotations

import ast
import warnings
from collections.abc import Iterator

from xlalog.model.names import called as called

UNKNOWN = object()
"""The value of whatever is not a literal."""
_LONGEST_FILE = 1_000_000
_LONGEST_LINE = 1_500  # Too short for a chain of attributes that is deeper than Python's stack.
# What makes a whole statement of a line that is only the start, the middle or the end of one.
_COMPLETIONS = ("{}", "{}\n pass", "if 0: pass\n{}\n pass", "_({}\n)", "{}\n)", "{{{}\n}}", "_({}")


def tree(text: str) -> ast.Module | None:
    if len(text) > _LONGEST_FILE:
        return None
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.parse(text)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def parsed(line: str | None) -> ast.stmt | None:
    """The statement that one line is, or is part of."""
    if not line or len(line) > _LONGEST_LINE:
        return None
    trees = (tree(form.format(line.strip())) for form in _COMPLETIONS)
    return next((found.body[0] for found in trees if found and found.body), None)


def literal(written: str | ast.expr) -> object:
    """A number, a string, None, True or False. Anything else is UNKNOWN."""
    node = getattr(parsed(written), "value", None) if isinstance(written, str) else written
    match node:
        case ast.Constant(value):
            return value
        case ast.UnaryOp(ast.USub(), ast.Constant(int(number) | float(number))):
            return -number
    return UNKNOWN


def nodes(statement: ast.AST | None) -> Iterator[ast.AST]:
    return ast.walk(statement) if statement else iter(())


def name_of(node: ast.AST) -> str:
    """`self.cache` for that expression, and nothing for one that is more than names and dots."""
    parts = []
    while isinstance(node, ast.Attribute):
        parts.append(node.attr)
        node = node.value
    return ".".join([node.id, *reversed(parts)]) if isinstance(node, ast.Name) else ""


def calls(statement: ast.AST | None, *names: str) -> list[ast.Call]:
    return [n for n in nodes(statement) if isinstance(n, ast.Call) and called(n) in names]


def assigned(statement: ast.AST | None) -> list[str]:
    stored = (n for n in nodes(statement) if isinstance(getattr(n, "ctx", None), ast.Store))
    return list(filter(None, map(name_of, stored)))


def used(statement: ast.AST | None) -> list[str]:
    loaded = (n for n in nodes(statement) if isinstance(getattr(n, "ctx", None), ast.Load))
    return list(filter(None, map(name_of, loaded)))


def spliced(line: str, start: int, end: int | None, text: str) -> str:
    """The line with `text` between two of a tree's columns, which count bytes."""
    raw = line.encode(errors="replace")
    return f"{raw[:start].decode(errors='replace')}{text}{raw[end:].decode(errors='replace')}"
