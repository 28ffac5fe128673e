"""Drops an `.item()` whose number only goes back into tensor arithmetic."""

from __future__ import annotations

import builtins
from collections.abc import Iterator

import libcst as cst

from xlalog.fixer.edits.branches import branch_as_where
from xlalog.fixer.edits.reads import RECORDS
from xlalog.fixer.rewrite import Candidate, Rewrite, atom, bare, replaced
from xlalog.fixer.source import (
    SourceFile,
    Statement,
    called,
    dotted,
    find,
    holds_the_step,
    lone_call,
    only,
    receiver,
    variables,
)

_ARITHMETIC = (cst.Add, cst.Subtract, cst.Multiply, cst.Divide, cst.Power, cst.Minus)
_TAKE_A_TENSOR = frozenset("add add_ sub sub_ mul mul_ div div_ clamp clamp_ where".split())
_ROOTS = ("math.sqrt", "math.exp", "math.log", "np.sqrt", "np.exp", "np.log")
_HOST_MODULES = ("math", "np", "numpy", "random", "time")


class _Escapes(Exception):
    """The number is used as only a Python number can be."""


def keep_on_device(source: SourceFile, statement: Statement) -> Iterator[Candidate]:
    head = statement if isinstance(statement, cst.SimpleStatementLine) else cst.Pass()
    reads = [call for call in find(head, cst.Call) if called(call) == "item" and receiver(call)]
    flow = _Flow(source, source.scope(statement))
    try:
        for read in reads:
            flow.follow(read)
    except _Escapes:
        return
    if not flow.reaches_a_tensor:
        return
    swaps: dict[cst.CSTNode, str] = {}

    def code(node: cst.BaseExpression | None) -> cst.BaseExpression:
        new: cst.BaseExpression = replaced(source, node, swaps)
        return new

    for node in sorted([*reads, *flow.calls], key=lambda one: -len(list(source.around(one)))):
        if node in reads:
            swaps[node] = (
                f"{atom(source, code(receiver(node)))}.detach()" + ".float()" * flow.is_summed
            )
        elif called(node) in ("max", "min"):
            ours, other = sorted((one.value for one in node.args), key=lambda v: v not in flow.seen)
            side = "min" if called(node) == "max" else "max"
            swaps[node] = f"{atom(source, code(ours))}.clamp({side}={bare(source, code(other))})"
        else:
            swaps[node] = f"{atom(source, code(node.args[0].value))}.{called(node)}()"
    for value in flow.logged:
        swaps[value] = f"{atom(source, code(value))}.item()"
    rewrite = Rewrite(source)
    for old, new in swaps.items():
        rewrite.swap(old, new)
    rewrite.explain(statement, "This stays a tensor: .item() would make XLA stop and read it.")
    yield Candidate("keep-on-device", "keep the number on the device", rewrite.text())


class _Flow:
    """Follows a number to all its uses. `calls` and `logged` hold those that need rewriting."""

    def __init__(self, source: SourceFile, scope: cst.CSTNode) -> None:
        self._source = source
        self._scope = scope
        self._names: set[str] = set()
        self.seen: set[cst.CSTNode] = set()
        self.calls: list[cst.Call] = []
        self.logged: list[cst.BaseExpression] = []
        self.reaches_a_tensor = False
        self.is_summed = False

    def follow(self, node: cst.BaseExpression) -> None:
        if node in self.seen:
            return
        self.seen.add(node)
        user = self._source.parent(node)
        if isinstance(user, cst.Arg | cst.ComparisonTarget):
            user = self._source.parent(user)
        if isinstance(user, cst.BinaryOperation | cst.UnaryOperation | cst.Comparison):
            self._into_operation(user, node)
        elif isinstance(user, cst.GeneratorExp | cst.ListComp) and node is user.elt:
            total = self._source.parent(self._source.parent(user))
            if not isinstance(total, cst.Call) or dotted(total.func) != "sum":
                raise _Escapes
            self.follow(total)
        elif isinstance(user, cst.Call):
            self._into_call(user, node)
        elif isinstance(user, cst.AugAssign) and self._is_tensor(user.target):
            self.reaches_a_tensor = True
        elif isinstance(user, cst.AugAssign):
            self._into_sum(user.target)
        elif isinstance(user, cst.Assign) and len(user.targets) == 1:
            self._into_name(user.targets[0].target)
        elif isinstance(user, cst.If) and isinstance(node, cst.Comparison):
            # The next cure will make this a torch.where.
            if not any(branch_as_where(self._source, user)):
                raise _Escapes
            self.reaches_a_tensor = True
        elif not isinstance(user, cst.FormattedStringExpression) or user.conversion:
            raise _Escapes

    def _into_operation(self, user: cst.BaseExpression, node: cst.BaseExpression) -> None:
        others = [one for one in user.children if one is not node]
        others = [
            one.comparator if isinstance(one, cst.ComparisonTarget) else one for one in others
        ]
        if not isinstance(getattr(user, "operator", cst.Add()), _ARITHMETIC):
            raise _Escapes
        statement = only(self._source.statement_of(user))
        is_summed = isinstance(statement, cst.AugAssign) and not self._is_tensor(statement.target)
        if any(map(self._is_tensor, others)) and not is_summed:
            self.reaches_a_tensor = True
        else:
            self.follow(user)

    def _into_call(self, call: cst.Call, node: cst.BaseExpression) -> None:
        name = dotted(call.func)
        if name in _ROOTS or name in ("max", "min"):
            if len(call.args) != (1 if name in _ROOTS else 2):
                raise _Escapes
            if call not in self.seen:
                self.calls.append(call)
                self.follow(call)
        elif called(call) in RECORDS and lone_call(self._source.statement_of(call)) is call:
            self.logged.append(node)
        elif called(call) in _TAKE_A_TENSOR and not name.startswith(_HOST_MODULES):
            self.reaches_a_tensor = True
        else:
            raise _Escapes

    def _into_sum(self, target: cst.BaseExpression) -> None:
        """Only a sum that starts again in each step. One over the run needs Python's precision."""
        source = self._source
        starts = [
            use
            for use in source.mentions(dotted(target), self._scope)
            if isinstance(source.parent(use), cst.AssignTarget)
        ]
        if not starts or not all(
            source.loop(source.statement_of(use)) or not holds_the_step(self._scope)
            for use in starts
        ):
            raise _Escapes
        self.is_summed = True
        self._into_name(target)

    def _into_name(self, target: cst.BaseExpression) -> None:
        if not isinstance(target, cst.Name):
            raise _Escapes
        if target.value not in self._names:
            self._names.add(target.value)
            for use in self._source.mentions(target.value, self._scope):
                user = self._source.parent(use)
                if getattr(user, "target", None) is not use and isinstance(use, cst.Name):
                    self.follow(use)

    def _is_tensor(self, node: cst.CSTNode, looks_up: bool = True) -> bool:
        """By how the code treats it. If this is wrong, a number becomes a tensor of equal value."""
        if isinstance(node, cst.Call):
            name = dotted(node.func)
            is_number = called(node) in ("item", "size", "numel") or name in dir(builtins)
            return not is_number and name.split(".")[0] not in _HOST_MODULES
        if isinstance(node, cst.BinaryOperation | cst.UnaryOperation):
            return any(self._is_tensor(child, looks_up) for child in node.children)
        if isinstance(node, cst.Attribute):
            return node.attr.value in ("grad", "data", "weight", "T")
        if not isinstance(node, cst.Name) or not looks_up or variables(node) & self._names:
            return False
        for use in self._source.mentions(node.value, self._scope):
            user = self._source.parent(use)
            holder = self._source.parent(user)
            taker = (
                dotted(holder.func)
                if isinstance(holder, cst.Call) and user in holder.args[:1]
                else ""
            )
            if isinstance(user, cst.Attribute) or taker.startswith(("torch.", "F.")):
                return True
            is_set = isinstance(user, cst.AssignTarget) and isinstance(holder, cst.Assign)
            if is_set and self._is_tensor(holder.children[-1], False):
                return True
        return False
