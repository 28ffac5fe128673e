"""Puts a run-time helper around code that no edit can rewrite, such as a call into a library."""

from __future__ import annotations

import builtins
from collections.abc import Iterator, Sequence

import libcst as cst

from xlalog.fixer.helpers import HELPERS, generation_edits
from xlalog.fixer.rewrite import Candidate, Rewrite, expression
from xlalog.fixer.source import (
    Source,
    Statement,
    called,
    dotted,
    find,
    holds_the_step,
    is_sync,
    only,
    receiver,
)

_NO_OBJECTS = frozenset(dir(builtins)).union(HELPERS)


def around_statements(
    source: Source, _: Statement, statements: Sequence[Statement], names: Sequence[str], module: str
) -> Iterator[Candidate]:
    """`statements` follow each other. If they are a function's whole body, it is decorated."""
    first = statements[0]
    owner = (
        source.parent(source.parent(first)) if source.parent(first) is not source.module else None
    )
    is_whole_body = list(statements) == source.block(first)
    if (
        isinstance(owner, cst.FunctionDef)
        and is_whole_body
        and len(statements) > 1
        and not holds_the_step(owner)
    ):
        yield from around_its_function(source, first, names, module)
        return
    new = _not_yet_around(source, first, names)
    if not new or any(any(find(one, cst.Yield)) for one in statements):
        return
    rewrite = Rewrite(source)
    items = [cst.WithItem(_entered(source, name)) for name in new]
    if isinstance(owner, cst.With) and is_whole_body and called(owner.items[0].item) in HELPERS:
        first = owner
        rewrite.swap(owner, owner.with_changes(items=[*owner.items, *items]))
    else:
        body = [first.with_changes(leading_lines=()), *statements[1:]]
        rewrite.swap(first, cst.With(items, cst.IndentedBlock(body)))
        for other in statements[1:]:
            rewrite.remove(other)
    where = "the statement" if len(statements) == 1 else f"{len(statements)} statements"
    yield _candidate(rewrite, first, new, module, where)


def around_its_function(
    source: Source, statement: Statement, names: Sequence[str], module: str
) -> Iterator[Candidate]:
    function = source.function(statement)
    if function is None or holds_the_step(function):
        return
    new = _not_yet_around(source, function.body, names)
    if not new or function.asynchronous or any(find(function, cst.Yield)):
        return
    rewrite = Rewrite(source)
    added = [cst.Decorator(_entered(source, name)) for name in new]
    rewrite.swap(function, function.with_changes(decorators=[*function.decorators, *added]))
    yield _candidate(rewrite, function, new, module, f"{function.name.value}()")


def around_call(
    source: Source, statement: Statement, call: cst.Call, name: str, module: str
) -> Iterator[Candidate]:
    """`f(x)` becomes `name(f)(x)`, so that its arguments are computed as they were."""
    rewrite, callee = Rewrite(source), source.code(call.func)
    rewrite.swap(call.func, f"{name}({callee})")
    yield _candidate(rewrite, statement, [name], module, f"{callee}()")


def fixed_size_generation(
    source: Source, _: Statement, statements: Sequence[Statement], module: str
) -> Iterator[Candidate]:
    """For a loop that grows a sequence, or a call of `generate`, at any of the statements."""
    for text, names in generation_edits.rewrites(
        source.module.code, list(map(source.line, statements))
    ):
        rewrite = Rewrite(Source(text))
        rewrite.need(module, *names)
        yield Candidate(
            "fixed-size-generation", "generate at a fixed size", rewrite.text(), tuple(names)
        )


def calls_to_wrap(source: Source, statement: Statement, inside: Sequence[str]) -> list[cst.Call]:
    """The calls that may lead to the functions named `inside`, which are on the problem's stack.

    An optimizer and a model that it trains are left out: the device is there to run them.
    """
    calls = list(find(source.module, cst.Call))
    trained = {dotted(receiver(call)) for call in calls if called(call) == "parameters"}
    trained |= {dotted(receiver(call)) for call in calls if called(call) == "zero_grad"}
    head = getattr(statement, "test", statement if only(statement) else None)
    calls = [
        call
        for call in (find(head, cst.Call) if head else ())
        if dotted(call.func)
        and trained.isdisjoint({dotted(call.func), dotted(receiver(call)) or None})
    ]
    if named := [call for call in calls if called(call) in inside]:
        return named
    is_object = not {"forward", "__call__"}.isdisjoint(inside)
    return [
        call
        for call in (calls if is_object else ())
        if dotted(call.func).removeprefix("self.").isidentifier()
        and called(call) not in _NO_OBJECTS
    ]


def step_up_to(source: Source, statement: Statement, last: str) -> list[Statement]:
    """The part of a loop's body from its start to the statement, or on to `last`.

    That is "backward" or "sync". Empty if the statement is in no loop.
    """
    loops = [
        one for one in list(source.outward(statement))[1:] if isinstance(one, cst.For | cst.While)
    ]
    for top in source.outward(statement):
        if not loops or source.parent(source.parent(top)) not in loops:
            continue
        block = source.block(top)
        end = block.index(top)
        for at, one in enumerate(block[end:], end):
            if is_sync(one):
                break
            if last == "sync" or any(called(call) == last for call in find(one, cst.Call)):
                end = at
        if holds_the_step(source.parent(top)) or source.parent(source.parent(top)) is loops[-1]:
            return block[: end + 1]
    return []


def _entered(source: Source, name: str) -> cst.BaseExpression:
    """A helper's name may come with its arguments."""
    return expression(name if "(" in name else f"{name}()", source)


def _not_yet_around(source: Source, node: cst.CSTNode, names: Sequence[str]) -> list[str]:
    around = {
        called(head.item if isinstance(head, cst.WithItem) else head.decorator)
        for holder in source.around(node)
        for head in (*getattr(holder, "items", ()), *getattr(holder, "decorators", ()))
    }
    return [name for name in names if name.partition("(")[0] not in around]


def _candidate(
    rewrite: Rewrite, statement: Statement, names: Sequence[str], module: str, where: str
) -> Candidate:
    names = [name.partition("(")[0] for name in names]
    rewrite.explain(statement, HELPERS[names[0]].comment)
    rewrite.need(module, *names)
    change = f"put {', '.join(names)} around {where}"
    return Candidate("+".join(names).replace("_", "-"), change, rewrite.text(), tuple(names))
