"""Puts a run-time helper around code that no edit can rewrite, such as a call into a library."""

from __future__ import annotations

import builtins
from collections.abc import Iterator, Sequence

import libcst as cst

from xlalog.fixer.helpers import HELPERS
from xlalog.fixer.rewrite import Candidate, Rewrite, expression
from xlalog.fixer.source import (
    CONDITIONAL,
    SourceFile,
    Statement,
    assignments,
    called,
    dotted,
    find,
    holds_the_step,
    is_sync,
    only,
    receiver,
    variables,
    walk,
)

_NO_OBJECTS = frozenset(dir(builtins)).union(HELPERS)


def around_statements(
    source: SourceFile,
    _: Statement,
    statements: Sequence[Statement],
    names: Sequence[str],
    module: str,
) -> Iterator[Candidate]:
    """`statements` follow each other. If they are a function's whole body, it is decorated."""
    first = statements[0]
    is_whole_body = list(statements) == source.block(first)
    owner = next(source.around(source.parent(first)), None) if is_whole_body else None
    if isinstance(owner, cst.FunctionDef) and len(statements) > 1 and not holds_the_step(owner):
        yield from around_its_function(source, first, names, module)
        return
    new = _not_yet_around(source, first, names)
    if not new or any(map(_pauses, statements)):
        return
    rewrite = Rewrite(source)
    items = [cst.WithItem(_entered(source, rewrite, name, module)) for name in new]
    if isinstance(owner, cst.With) and called(owner.items[0].item) in HELPERS:
        first = owner
        rewrite.swap(owner, owner.with_changes(items=[*owner.items, *items]))
    else:
        rewrite.enclose(statements, cst.With(items, cst.IndentedBlock(statements)))
    where = "the statement" if len(statements) == 1 else f"{len(statements)} statements"
    yield _candidate(rewrite, first, new, where)


def around_its_function(
    source: SourceFile, statement: Statement, names: Sequence[str], module: str
) -> Iterator[Candidate]:
    function = source.function(statement)
    if function is None or holds_the_step(function) or function.asynchronous or _pauses(function):
        return
    if new := _not_yet_around(source, function.body, names):
        rewrite = Rewrite(source)
        added = [cst.Decorator(_entered(source, rewrite, name, module)) for name in new]
        rewrite.swap(function, function.with_changes(decorators=[*function.decorators, *added]))
        yield _candidate(rewrite, function, new, f"{function.name.value}()")


def around_call(
    source: SourceFile, statement: Statement, call: cst.Call, name: str, module: str
) -> Iterator[Candidate]:
    """`f(x)` becomes `name(f)(x)`, so that its arguments are computed as they were."""
    rewrite, callee = Rewrite(source), source.code(call.func)
    rewrite.swap(call.func, f"{rewrite.helper(module, name)}({callee})")
    yield _candidate(rewrite, statement, [name], f"{callee}()")


def calls_to_wrap(
    source: SourceFile, statement: Statement, inside: Sequence[str]
) -> list[cst.Call]:
    """The calls that may lead to the functions named `inside`, which are on the problem's stack.

    An optimizer and a model that it trains are left out: the device is there to run them.
    """
    trained = _receivers(source, "parameters", "zero_grad")
    head = getattr(statement, "test", statement if only(statement) else None)
    calls = [
        call
        for call in (find(head, cst.Call) if head else ())
        if dotted(call.func)
        and trained.isdisjoint(
            map(dotted, (call.func, receiver(call), *(a.value for a in call.args)))
        )
    ]
    if named := [call for call in calls if called(call) in inside]:
        return named
    is_object = not {"forward", "__call__"}.isdisjoint(inside)
    return [
        call
        for call in (calls if is_object else ())
        if dotted(call.func).removeprefix("self.").isidentifier()
        and called(call) not in _NO_OBJECTS
        and not called(call)[0].isupper()  # That makes an object, and does not call it.
    ]


def follows_a_model(source: SourceFile, statement: Statement) -> bool:
    """Whether the statement reads a model's output before any sync. The host cannot know that."""
    models = _receivers(source, "parameters", "eval", "train")
    head = getattr(statement, "test", statement)
    if not (
        read := [t for c in find(head, cst.Call) if called(c) == "item" and (t := receiver(c))]
    ):
        return False
    needed = variables(*read)
    for one in (s for holder in source.outward(statement) for s in source.before(holder)[::-1]):
        if is_sync(one):
            break
        for target, value in assignments(one):
            if variables(target) & needed:
                if any(dotted(call.func) in models for call in find(value, cst.Call)):
                    return True
                needed |= variables(value)
    return False


def may_branch(statement: Statement) -> bool:
    """False for a line that reads with `.item()` and tests nothing."""
    nodes = list(walk(statement))
    tests = any(isinstance(node, (*CONDITIONAL, cst.While, cst.Assert)) for node in nodes)
    return tests or "item" not in map(called, nodes)


def _receivers(source: SourceFile, *methods: str) -> set[str]:
    """The names on which the file calls one of these methods."""
    calls = (call for call in find(source.module, cst.Call) if called(call) in methods)
    return {dotted(receiver(call)) for call in calls} - {""}


def step_up_to(source: SourceFile, statement: Statement, last: str) -> list[Statement]:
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


def _pauses(node: cst.CSTNode) -> bool:
    """A helper would stay on in whatever code runs meanwhile."""
    return any(isinstance(one, cst.Yield | cst.Await) for one in walk(node))


def _entered(source: SourceFile, rewrite: Rewrite, name: str, module: str) -> cst.BaseExpression:
    """A helper's name may come with its arguments."""
    name, _, arguments = name.partition("(")
    return expression(f"{rewrite.helper(module, name)}({arguments or ')'}", source)


def _not_yet_around(source: SourceFile, node: cst.CSTNode, names: Sequence[str]) -> list[str]:
    around = {
        name.value
        for holder in source.around(node)
        for head in (*getattr(holder, "items", ()), *getattr(holder, "decorators", ()))
        for name in find(head, cst.Name)
    }
    return [name for name in names if name.partition("(")[0] not in around]


def _candidate(
    rewrite: Rewrite, statement: Statement, names: Sequence[str], where: str
) -> Candidate:
    names = [name.partition("(")[0] for name in names]
    rewrite.explain(statement, HELPERS[names[0]].comment)
    change = f"put {', '.join(names)} around {where}"
    return Candidate("+".join(names).replace("_", "-"), change, rewrite.text(), tuple(names))
