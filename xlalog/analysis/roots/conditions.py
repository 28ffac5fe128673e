"""Works out which way a library's condition goes for given values. Nothing in it is executed."""

from __future__ import annotations

import ast
import enum
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from xlalog.analysis.code import statements
from xlalog.model.code import DEVICE_COUNTER, OBJECT
from xlalog.model.names import dotted_name

_LONGEST = 2000


class Vague(enum.Enum):
    """What is known of a value that is not a literal."""

    UNKNOWN = "nothing"
    OBJECT = "that it is not None"
    OTHER = "that it is not None, nor any literal in the condition"


_COMPARISONS: dict[type, Callable[[Any, Any], object]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Is: lambda left, right: left == right and type(left) is type(right),
    ast.IsNot: lambda left, right: left != right or type(left) is not type(right),
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.In: lambda item, items: item in items,
    ast.NotIn: lambda item, items: item not in items,
}
_DIFFERS = {ast.Is: False, ast.Eq: False, ast.In: False}
_DIFFERS |= {ast.IsNot: True, ast.NotEq: True, ast.NotIn: True}


def _parse(text: str) -> ast.expr | None:
    found = statements.tree(f"({text}\n)") if len(text) <= _LONGEST else None
    return found.body[0].value if found and isinstance(found.body[0], ast.Expr) else None


def literal(text: str) -> object:
    """A recorded value."""
    if text in (OBJECT, DEVICE_COUNTER):
        return Vague.OBJECT
    return Test(text, {}).value({})


def literal_of(node: ast.expr) -> object:
    """A value that is written out in the user's source."""
    return Test("", {}).value_of(node, {})


def argument_for(parameter: str, parameters: Sequence[str], function: str, call: str) -> str | None:
    """The dotted name that a statement passes as one of a function's parameters."""
    for node in statements.nodes(statements.parsed(call)):
        if isinstance(node, ast.Call) and (dotted_name(node.func) or "").endswith(function):
            passed = dict(zip([p for p in parameters if p != "self"], node.args, strict=False))
            passed |= {keyword.arg or "": keyword.value for keyword in node.keywords}
            return dotted_name(passed[parameter]) if parameter in passed else None
    return None


class Test:
    """An expression. A local in `definitions` stands for the expression that it was given."""

    def __init__(self, text: str, definitions: Mapping[str, str]) -> None:
        self._tree = _parse(text)
        self._definitions = {name: _parse(text) for name, text in definitions.items()}

    def _parts(self) -> Iterator[ast.AST]:
        waiting: list[ast.AST | None] = [self._tree]
        unused = dict(self._definitions)
        while waiting:
            if node := waiting.pop(0):
                yield node
                name = dotted_name(node)
                waiting += [unused.pop(name, None)] if name else ast.iter_child_nodes(node)

    @property
    def names(self) -> list[str]:
        """The dotted names that it depends on, without the locals that are defined."""
        found = dict.fromkeys(filter(None, map(dotted_name, self._parts())))
        return [name for name in found if name not in self._definitions]

    @property
    def words(self) -> list[str]:
        constants = (node.value for node in self._parts() if isinstance(node, ast.Constant))
        return [value for value in constants if isinstance(value, str)]

    def value(self, values: Mapping[str, object]) -> object:
        return self.value_of(self._tree, values)

    def value_of(self, node: ast.AST | None, values: Mapping[str, object]) -> object:
        try:
            return self._value(node, values)
        except RecursionError:
            return Vague.UNKNOWN

    def outcome(self, values: Mapping[str, object]) -> bool | None:
        """None if the values do not decide it."""
        return _truth(self.value(values))

    def _value(self, node: ast.AST | None, values: Mapping[str, object]) -> object:
        if name := node and dotted_name(node):
            if name in self._definitions:
                return self._value(self._definitions[name], values)
            return values.get(name, Vague.UNKNOWN)
        match node:
            case ast.Constant(value):
                return value
            case ast.Tuple(items) | ast.List(items) | ast.Set(items):
                members = tuple(self._value(item, values) for item in items)
                return Vague.UNKNOWN if any(isinstance(m, Vague) for m in members) else members
            case ast.UnaryOp(ast.USub(), ast.Constant(int(number) | float(number))):
                return -number
            case ast.Call(ast.Name("hasattr"), [holder, ast.Constant(str(key))]):
                return f"{dotted_name(holder)}.{key}" in values or Vague.UNKNOWN
            case ast.IfExp(test, body, otherwise):
                if (truth := _truth(self._value(test, values))) is not None:
                    return self._value(body if truth else otherwise, values)
            case ast.UnaryOp(ast.Not(), operand):
                truth = _truth(self._value(operand, values))
                return Vague.UNKNOWN if truth is None else not truth
            case ast.BoolOp(kind, operands):
                decisive = isinstance(kind, ast.Or)
                truths = [_truth(self._value(operand, values)) for operand in operands]
                if decisive in truths:
                    return decisive
                return Vague.UNKNOWN if None in truths else not decisive
            case ast.Compare(left, kinds, rights):
                sides = [self._value(side, values) for side in (left, *rights)]
                truths = list(map(_compare, kinds, sides, sides[1:]))
                return False if False in truths else Vague.UNKNOWN if None in truths else True
        return Vague.UNKNOWN


def _truth(value: object) -> bool | None:
    return None if isinstance(value, Vague) else bool(value)


def _compare(kind: ast.cmpop, left: object, right: object) -> bool | None:
    vague = [side for side in (left, right) if isinstance(side, Vague)]
    if not vague:
        try:
            return bool(_COMPARISONS[type(kind)](left, right))
        except TypeError:
            return None
    differ = vague == [Vague.OTHER] or (vague == [Vague.OBJECT] and None in (left, right))
    return _DIFFERS.get(type(kind)) if differ else None
