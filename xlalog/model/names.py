"""Names the values and calls in source code. The probe imports this too, on Python 3.8."""

from __future__ import annotations

import ast
from collections.abc import Iterable


def dotted_name(node: ast.AST) -> str | None:
    """What a recorded value is called: `self.config.layerdrop`.

    `group["lr"]`, `group.get("lr")` and `getattr(group, "lr")` are all `group.lr`.
    """
    key: object
    if isinstance(node, ast.Name):
        return node.id
    if isinstance(node, ast.Attribute):
        holder, key = node.value, node.attr
    elif isinstance(node, ast.Subscript):
        is_wrapped = type(node.slice).__name__ == "Index"  # By Python 3.8.
        holder, key = node.value, _constant(vars(node.slice)["value"] if is_wrapped else node.slice)
    elif not isinstance(node, ast.Call):
        return None
    elif isinstance(node.func, ast.Attribute) and node.func.attr == "get" and node.args:
        holder, key = node.func.value, _constant(node.args[0])
    elif dotted_name(node.func) == "getattr" and len(node.args) > 1:
        holder, key = node.args[0], _constant(node.args[1])
    else:
        return None
    start = dotted_name(holder)
    return f"{start}.{key}" if start and isinstance(key, str) and key.isidentifier() else None


def called(node: ast.AST) -> str:
    """`item` for `loss.mean().item()`, and nothing if the node is no call."""
    function = node.func if isinstance(node, ast.Call) else None
    return getattr(function, "attr", None) or getattr(function, "id", "")


def callees(nodes: Iterable[ast.AST]) -> set[str]:
    """All that is `called` within the nodes."""
    return {called(one) for node in nodes for one in ast.walk(node) if isinstance(one, ast.Call)}


def _constant(node: ast.AST) -> object:
    return node.value if isinstance(node, ast.Constant) else None
