"""Turns `x[mask]` into `torch.where`, where it feeds a mean, a sum, a loss or an assignment."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import libcst as cst

from xlalog.fixer.rewrite import Candidate, Rewrite, atom, bare, replaced
from xlalog.fixer.source import (
    CONDITIONAL,
    SourceFile,
    Statement,
    assignments,
    called,
    changed,
    dotted,
    find,
    only,
    receiver,
    variables,
    walk,
)

POINTWISE = frozenset(
    "abs neg square sqrt rsqrt pow exp expm1 log log2 log10 log1p reciprocal sigmoid logsigmoid "
    "tanh sin cos relu softplus clamp clamp_min clamp_max clip sign minimum maximum float detach "
    "isnan isinf isfinite bool".split()
)
_LOSSES = frozenset(
    "mse_loss l1_loss smooth_l1_loss huber_loss binary_cross_entropy "
    "binary_cross_entropy_with_logits".split()
)
_OPERATORS = (cst.BinaryOperation, cst.UnaryOperation, cst.Comparison)
_WHY = "torch.where keeps the shapes fixed; indexing by a mask would stop XLA at every step."


class _NotExact(Exception):
    """The selection is used in a way that depends on its size."""


def mask_as_where(source: SourceFile, statement: Statement) -> Iterator[Candidate]:
    """First with the statement's neighbours that use the same mask, then without them."""
    if not isinstance(statement, cst.SimpleStatementLine):
        return
    lines = [one for one in source.block(statement) if isinstance(one, cst.SimpleStatementLine)]
    masks = filter(None, map(_mask_of, find(statement, cst.Subscript)))
    for mask in {bare(source, mask): mask for mask in masks}.values():
        for statements in (lines, [statement]):
            try:
                text = _FullSize(source, mask, statements).text()
            except _NotExact:
                continue
            yield Candidate("mask-as-where", "use torch.where in place of the mask", text)
            break


def is_pointwise(node: cst.CSTNode) -> bool:
    """Whether each element of the result comes from the same element of the operands."""
    if isinstance(node, _OPERATORS):
        return not isinstance(getattr(node, "operator", None), cst.MatrixMultiply | cst.Not)
    return called(node) in POINTWISE and isinstance(getattr(node, "func", None), cst.Attribute)


def operands(node: cst.CSTNode) -> list[cst.BaseExpression]:
    if isinstance(node, cst.Call):
        return [*filter(None, [receiver(node)]), *(argument.value for argument in node.args)]
    if isinstance(node, cst.Comparison):
        return [node.left, *(one.comparator for one in node.comparisons)]
    return [child for child in node.children if isinstance(child, cst.BaseExpression)]


def is_number(node: cst.CSTNode) -> bool:
    """`2`, `-1e9`, `float("-inf")` or `math.pi`."""
    if called(node) == "float" and not receiver(node):
        return all(isinstance(one, cst.SimpleString) for one in operands(node))
    return not variables(node) and not any(
        isinstance(n, cst.Call | cst.BaseString) for n in walk(node)
    )


def _mask_of(node: cst.Subscript) -> cst.BaseExpression | None:
    """The index, if it may be a mask and costs nothing to work out again."""
    index = node.slice[0].slice
    if len(node.slice) != 1 or not isinstance(index, cst.Index) or not variables(index):
        return None
    is_pure = all(is_pointwise(call) for call in find(index, cst.Call))
    return index.value if is_pure and (dotted(index.value) or is_pointwise(index.value)) else None


class _FullSize:
    """Follows each selection by one mask up to where its size stops mattering."""

    def __init__(
        self, source: SourceFile, mask: cst.BaseExpression, statements: Sequence[Statement]
    ) -> None:
        self._source = source
        self._mask, self._mask_atom = bare(source, mask), atom(source, mask)
        self._selections = [
            node
            for statement in statements
            for node in find(statement, cst.Subscript)
            if (index := _mask_of(node)) and bare(source, index) == self._mask
        ]
        self._sized: set[cst.CSTNode] = set()
        self._ends: set[cst.CSTNode] = set()
        self._swaps: dict[cst.CSTNode, str] = {}
        for selection in self._selections:
            self._follow(selection)
        self._check(variables(mask))

    def _follow(self, node: cst.CSTNode) -> None:
        self._sized.add(node)
        source = self._source
        user = self._user(node)
        if is_pointwise(user):
            self._follow(user)
        elif self._is_end(user):
            self._ends.add(user)
        else:
            statement = source.statement_of(node)
            name = next((dotted(t) for t, value in assignments(statement) if value is node), "")
            uses = [
                one for later in source.after(statement) for one in source.mentions(name, later)
            ]
            if "." in name or len(source.mentions(name, source.scope(node))) != len(uses) + 1:
                raise _NotExact
            if name in changed(*source.after(statement)):
                raise _NotExact
            for use in uses:
                self._follow(use)

    def _user(self, node: cst.CSTNode) -> cst.CSTNode:
        user = self._source.parent(node)
        if isinstance(user, cst.Arg | cst.ComparisonTarget | cst.AssignTarget):
            return self._source.parent(user)
        holder = self._source.parent(user)
        return holder if isinstance(user, cst.Attribute) and receiver(holder) is node else user

    def _is_end(self, node: cst.CSTNode) -> bool:
        if isinstance(node, cst.Assign | cst.AugAssign):
            return _target(node) in self._selections
        if not isinstance(node, cst.Call) or any(one.keyword or one.star for one in node.args):
            return False
        if called(node) in ("mean", "sum"):
            return isinstance(node.func, cst.Attribute) and len(operands(node)) == 1
        return called(node) in {*_LOSSES, "cross_entropy"} and not receiver(node)

    def _check(self, mask_variables: set[str]) -> None:
        """Whatever meets a selection must be one too, or else a number, and the mask must hold."""
        for node in self._sized.difference(self._selections):
            for operand in operands(node):
                if not (
                    operand in self._sized | self._ends or dotted(operand) or is_number(operand)
                ):
                    raise _NotExact
        for end in self._ends:
            if isinstance(end, cst.Assign | cst.AugAssign):
                is_known = end.value in self._sized or is_number(end.value)
            elif called(end) == "cross_entropy":
                is_known = [one in self._selections for one in operands(end)] == [True, True]
            else:
                is_known = self._sized.issuperset(operands(end))
            if not is_known:
                raise _NotExact
        source = self._source
        touched = {source.statement_of(node) for node in self._sized}
        self._first, last = min(touched, key=source.line), max(touched, key=source.line)
        span = [
            s
            for s in source.block(self._first)
            if s is self._first or s in source.after(self._first)
        ]
        if changed(*(s for s in span if source.line(s) < source.line(last))) & mask_variables:
            raise _NotExact

    def text(self) -> str:
        source, rewrite = self._source, Rewrite(self._source)
        named: dict[tuple[Statement, str], str] = {}
        for selection in self._selections:
            self._swaps[selection] = whole = source.code(selection.value)
            user, statement = self._user(selection), source.statement_of(selection)
            if user in self._ends and called(user) not in _LOSSES:
                continue
            # What was dropped may be NaN, and would reach the gradients through a log or a product.
            self._swaps[selection] = safe = f"torch.where({self._mask}, {whole}, 1)"
            is_plain = not any(isinstance(n, CONDITIONAL) for n in walk(statement))
            if is_plain and whole.isidentifier() and self._is_crowded(statement):
                if (statement, whole) not in named:
                    named[statement, whole] = source.unused_name(f"safe_{whole}")
                    rewrite.insert_before(statement, f"{named[statement, whole]} = {safe}")
                self._swaps[selection] = named[statement, whole]
        for end in sorted(self._ends, key=lambda node: -len(list(source.around(node)))):
            self._swaps[end] = self._ending(end)
        for node, code in self._swaps.items():
            rewrite.swap(node, code)
        rewrite.explain(self._first, _WHY)
        rewrite.need("torch")
        return rewrite.text()

    def _is_crowded(self, statement: Statement) -> bool:
        """Whether the line would get too many `torch.where` to read."""
        return len({*self._selections, *self._ends}.intersection(walk(statement))) > 2

    def _code(self, node: cst.BaseExpression) -> str:
        return bare(self._source, replaced(self._source, node, self._swaps))

    def _ending(self, end: cst.CSTNode) -> str:
        source, mask = self._source, self._mask
        if isinstance(end, cst.Assign | cst.AugAssign):
            return self._assignment(end)
        assert isinstance(end, cst.Call)
        name, given = called(end), [self._code(one) for one in operands(end)]
        if name == "cross_entropy":
            scores = f"torch.where({self._mask_atom}[..., None], {given[0]}, 0).flatten(0, -2)"
            labels = f"torch.where({mask}, {given[1]}, -100).flatten()"
            return f"{source.code(end.func)}({scores}, {labels})"
        each = given[0]
        if name in _LOSSES:
            each = f'{source.code(end.func)}({", ".join(given)}, reduction="none")'
        total = f"torch.where({mask}, {each}, 0).sum()"
        if name == "sum":
            return total
        mean = f"{total} / {self._mask_atom}.sum()"
        return (
            f"({mean})"
            if isinstance(source.parent(end), (*_OPERATORS, cst.Attribute, cst.Subscript))
            else mean
        )

    def _assignment(self, end: cst.Assign | cst.AugAssign) -> str:
        source, target = self._source, _target(end)
        assert isinstance(target, cst.Subscript)
        if not dotted(target.value) or only(source.statement_of(end)) is not end:
            raise _NotExact
        whole, value = source.code(target.value), self._code(end.value)
        if isinstance(end, cst.AugAssign):
            sign = source.code(end.operator).strip().removesuffix("=")
            value = f"{whole} {sign} {value if is_number(end.value) else f'({value})'}"
        elif is_number(end.value):
            return f"{whole}.masked_fill_({self._mask}, {value})"
        return f"{whole}.copy_(torch.where({self._mask}, {value}, {whole}))"


def _target(node: cst.Assign | cst.AugAssign) -> cst.CSTNode | None:
    if isinstance(node, cst.AugAssign):
        return node.target
    return node.targets[0].target if len(node.targets) == 1 else None
