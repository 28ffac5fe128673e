"""Turns an `if` on a tensor into `torch.where`, where both ways are cheap and safe to compute."""

from __future__ import annotations

from collections.abc import Iterator

import libcst as cst

from xlalog.fixer.edits.masks import is_number, is_pointwise, operands
from xlalog.fixer.rewrite import Candidate, Rewrite, atom, bare, replaced
from xlalog.fixer.source import (
    SourceFile,
    Statement,
    called,
    dotted,
    find,
    lone_call,
    only,
    receiver,
    variables,
    walk,
)

_WHY = "Choose on the device: an `if` on a tensor would make XLA stop and read it."
_SCALINGS = (cst.MultiplyAssign, cst.DivideAssign)
_CHANGE = "use torch.where in place of the branch"


def branch_as_where(source: SourceFile, statement: Statement) -> Iterator[Candidate]:
    rewrite = Rewrite(source)
    if isinstance(statement, cst.If) and (scaled := _scaled_always(source, statement)):
        rewrite.swap(statement, scaled)
    elif isinstance(statement, cst.If):
        taken = _assignment(source, statement.body)
        if taken is None or isinstance(statement.orelse, cst.If):
            return
        name = taken[0]
        other = (
            _assignment(source, statement.orelse.body)
            if statement.orelse
            else (name, cst.Name(name))
        )
        if other is None or other[0] != name:
            return
        if not (choice := _choice(source, statement.test, taken[1], other[1])):
            return
        rewrite.swap(statement, f"{name} = {choice}")
    else:
        node = next(find(statement, cst.IfExp), None) if only(statement) else None
        if not (node and (choice := _choice(source, node.test, node.body, node.orelse))):
            return
        rewrite.swap(node, choice)
    rewrite.explain(statement, _WHY)
    rewrite.need("torch")
    yield Candidate("branch-as-where", _CHANGE, rewrite.text())


def _scaled_always(source: SourceFile, branch: cst.If) -> Statement | None:
    """The body of an `if` that only scales gradients, as a clip does, by 1 if the test fails."""
    condition = _on_device(source, branch.test)
    if branch.orelse or not condition or not isinstance(branch.body, cst.IndentedBlock):
        return None
    line = body = branch.body.body[0]
    while isinstance(line, cst.For | cst.If) and not line.orelse and len(line.body.body) == 1:
        if isinstance(line, cst.If) and not source.code(line.test).endswith("is not None"):
            return None
        if any(find(branch.test, cst.Call)) and "grad" in condition:
            return None  # The loop would change the test as it went.
        line = line.body.body[0]  # type: ignore[assignment]
    small, call = only(line), lone_call(line)
    if isinstance(small, cst.AugAssign) and isinstance(small.operator, _SCALINGS):
        scaled, factor = dotted(small.target), small.value
    elif call and called(call) in ("mul_", "div_") and len(call.args) == 1:
        scaled, factor = dotted(receiver(call)), call.args[0].value
    else:
        return None
    if len(branch.body.body) != 1 or ".grad" not in scaled or not _is_arithmetic(factor, True):
        return None
    chosen = f"torch.where({condition}, {bare(source, factor)}, 1.0)"
    always: Statement = replaced(source, body, {factor: chosen})
    return always


def _assignment(source: SourceFile, body: cst.BaseSuite) -> tuple[str, cst.BaseExpression] | None:
    """The name and the value, if the body is just `name = value`. `x *= 2` would change aliases."""
    small = only(body.body[0] if isinstance(body, cst.IndentedBlock) else body)
    if len(body.body) != 1 or not isinstance(small, cst.Assign) or len(small.targets) != 1:
        return None
    target = small.targets[0].target
    return (target.value, small.value) if isinstance(target, cst.Name) else None


def _choice(
    source: SourceFile, test: cst.BaseExpression, one: cst.BaseExpression, other: cst.BaseExpression
) -> str | None:
    """The way not taken gets a gradient of 0, where the `if` gave it none.

    So it may bring in no tensor of its own, which an optimizer would then move, and may hold no
    division or root, which can turn that 0 into NaN.
    """
    is_without_grad = source.is_without_grad(test)
    if not variables(one) or not variables(other):
        return None  # A Python number would become a tensor.
    if not all(_is_arithmetic(way, is_without_grad) for way in (one, other)):
        return None
    if not is_without_grad and _names(one) != _names(other):
        return None
    condition = _on_device(source, test)
    return condition and f"torch.where({condition}, {bare(source, one)}, {bare(source, other)})"


def _names(node: cst.BaseExpression) -> set[str]:
    """With all their attributes, since `out.loss` and `out.aux` are two tensors."""
    roots = {name.split(".")[0] for name in variables(node)}
    return {name for name in map(dotted, walk(node)) if name.split(".")[0] in roots}


def _is_arithmetic(node: cst.BaseExpression, may_be_infinite: bool) -> bool:
    if dotted(node) or is_number(node):
        return True
    if isinstance(node, cst.BinaryOperation) and isinstance(node.operator, cst.Divide):
        is_finite = is_number(node.right)
    else:
        is_finite = isinstance(
            getattr(node, "operator", None), cst.Add | cst.Subtract | cst.Multiply | cst.Minus
        )
    if not is_pointwise(node) or not (is_finite or may_be_infinite):
        return False
    return all(_is_arithmetic(operand, may_be_infinite) for operand in operands(node))


def _on_device(source: SourceFile, test: cst.BaseExpression) -> str | None:
    """The test as a tensor of truth values: no `.item()`, and `~` for `not`."""
    if isinstance(test, cst.UnaryOperation) and isinstance(test.operator, cst.Not):
        inner = _on_device(source, test.expression)
        return inner and f"~({inner})"
    is_comparison = isinstance(test, cst.Comparison) and len(test.comparisons) == 1
    if not is_comparison and called(test) not in ("any", "all", "isnan", "isinf", "isfinite"):
        return None
    reads = {
        call: atom(source, tensor)
        for call in find(test, cst.Call)
        if called(call) == "item" and (tensor := receiver(call))
    }
    return bare(source, replaced(source, test, reads))
