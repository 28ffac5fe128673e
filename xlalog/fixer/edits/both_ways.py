"""Makes a function of an `if` on a tensor, so that `both_branches` can trace each way."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import libcst as cst

from xlalog.fixer.helpers import HELPERS
from xlalog.fixer.rewrite import Candidate, Rewrite, atom, replaced
from xlalog.fixer.source import (
    SourceFile,
    Statement,
    assignments,
    changed,
    dotted,
    find,
    holds_the_step,
    variables,
    walk,
)

_LEAVING = (cst.Return, cst.Break, cst.Continue, cst.Yield, cst.Await, cst.Global, cst.Nonlocal)
_NAME = "either_way"


def as_function(source: SourceFile, branch: Statement, module: str) -> Iterator[Candidate]:
    """For an `if` that only sets variables, as one that adds a term to the loss does."""
    function = source.function(branch)
    if not isinstance(branch, cst.If) or (function and function.name.value.startswith(_NAME)):
        return
    span: list[Statement] = [branch]
    # A term that is 0 on one way and a tensor on the other is alike on both once it is added.
    for one in source.after(branch)[:1]:
        if assignments(one) and variables(one) & changed(branch) and not any(find(one, cst.Call)):
            span.append(one)
    inside = {node for one in span for node in walk(one)}
    if any(isinstance(node, _LEAVING) for node in inside) or holds_the_step(branch):
        return
    given = sorted(changed(*span) & _bound(source, branch))
    results = sorted(
        name
        for name in changed(*span)
        if "." in name
        or any(
            use not in inside and not isinstance(source.parent(use), cst.AssignTarget)
            for use in source.mentions(name, source.scope(branch))
        )
    )
    has_value_either_way = changed(*span[1:]).union(given).issuperset(results)
    if not results or not has_value_either_way or any("." in name for name in results):
        return
    rewrite, swaps = Rewrite(source), _out_of_place(source, branch, given)
    call, returned = f"{source.unused_name(_NAME)}({', '.join(given)})", ", ".join(results)
    body = [replaced(source, one, swaps) for one in span]
    body.append(source.parse(f"return {returned}"))
    made = source.parse(f"@{rewrite.helper(module, 'both_branches')}\ndef {call}: pass")
    rewrite.enclose(span, made.with_changes(body=cst.IndentedBlock(body)))
    use = source.parse(f"{returned} = {call}")
    rewrite.insert_after(branch, use.with_changes(leading_lines=[cst.EmptyLine(indent=False)]))
    rewrite.explain(branch, HELPERS["both_branches"].comment)
    change = "trace both ways of the `if`"
    yield Candidate("both-branches", change, rewrite.text(), ("both_branches",))


def _bound(source: SourceFile, statement: Statement) -> set[str]:
    """The names that are sure to have a value when the statement is reached."""
    earlier: list[cst.CSTNode] = [
        s for one in source.outward(statement) for s in source.before(one)
    ]
    for one in earlier:
        earlier += one.body.body if isinstance(one, cst.With) else ()
    function = source.function(statement)
    parameters = {one.name.value for one in find(function.params, cst.Param)} if function else set()
    return changed(*filter(assignments, earlier)) | parameters


def _out_of_place(
    source: SourceFile, branch: cst.If, names: Sequence[str]
) -> dict[cst.CSTNode, str]:
    """`loss += term` as `loss = loss + term`, where no other name can stand for that tensor."""
    swaps: dict[cst.CSTNode, str] = {}
    for step in find(branch, cst.AugAssign):
        name = dotted(step.target)
        last_use = [one for one in source.before(branch) if name in variables(one)][-1:]
        values = [value for one in last_use for to, value in assignments(one) if dotted(to) == name]
        is_new = any(isinstance(value, cst.Call | cst.BinaryOperation) for value in values)
        if name in names and is_new and isinstance(step.operator, cst.AddAssign):
            is_product = isinstance(
                getattr(step.value, "operator", None), cst.Multiply | cst.Divide
            )
            term = source.code(step.value) if is_product else atom(source, step.value)
            swaps[step] = f"{name} = {name} + {term}"
    return swaps
