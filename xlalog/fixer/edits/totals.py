"""Reads the numbers that a loop only collects, as an evaluation does, once the loop is over."""

from __future__ import annotations

from collections.abc import Iterator

import libcst as cst

from xlalog.fixer.edits import syncs
from xlalog.fixer.rewrite import Candidate, Rewrite, atom, bare, replaced
from xlalog.fixer.source import (
    Loop,
    SourceFile,
    Statement,
    called,
    changed,
    dotted,
    find,
    holds_the_step,
    lone_call,
    only,
    receiver,
    variables,
    walk,
)

_WHY = "Read these after the loop, so that the host need not wait for the device in each turn."


def read_after_loop(source: SourceFile, statement: Statement) -> Iterator[Candidate]:
    """For `total += loss.item() * n` and `losses.append(loss.item())` in a loop with no sync."""
    loop = source.loop(statement)
    if loop is None or loop.orelse or holds_the_step(loop) or source.is_in_a_try(statement):
        return
    block = source.block(statement)
    lines = {one: kept for one in block if (kept := _collected(source, loop, one))}
    if statement not in lines or any(isinstance(n, cst.Return | cst.Yield) for n in walk(loop)):
        return
    *_, last = lines
    between = [
        one for one in block[block.index(next(iter(lines))) : block.index(last)] if one not in lines
    ]
    if not all(map(only, between)) or changed(*between) & variables(*lines):
        return
    names: dict[cst.BaseExpression, str] = {}
    values = []
    for part in (part for kept in lines.values() for part in kept):
        tensor = receiver(part) if called(part) == "item" else None
        names[part] = source.unused_name("value" if tensor else "factor", names.values())
        values.append(_lasting(source, loop, tensor) if tensor else bare(source, part))
    swaps = {receiver(part) if called(part) == "item" else part: n for part, n in names.items()}

    rewrite, unread = Rewrite(source), source.unused_name("unread")
    rewrite.insert_before(loop, f"{unread} = []")
    rewrite.explain(loop, _WHY)
    for one in lines:
        rewrite.remove(one)
    row = values[0] if len(values) == 1 else f"({', '.join(values)})"
    rewrite.insert_after(last, f"{unread}.append({row})")
    rewrite.insert_after(last, syncs.sync_call(source, rewrite))
    reading = source.parse(f"for {', '.join(names.values())} in {unread}: pass")
    body = cst.IndentedBlock([replaced(source, one, swaps) for one in lines])
    rewrite.insert_after(loop, reading.with_changes(body=body))
    yield Candidate("read-after-loop", "read the values after the loop", rewrite.text())


def _collected(source: SourceFile, loop: Loop, statement: Statement) -> list[cst.BaseExpression]:
    """The parts of what a statement adds to a sum or a list that the loop does not look at."""
    small, call = only(statement), lone_call(statement)
    if isinstance(small, cst.AugAssign) and isinstance(small.operator, cst.AddAssign):
        name, value = dotted(small.target), small.value
    elif call and called(call) == "append" and len(call.args) == 1:
        name, value = dotted(receiver(call)), call.args[0].value
    else:
        return []
    if not name.isidentifier() or len(source.mentions(name, loop)) != 1:
        return []
    # A function that the loop calls may look at a variable from outside it.
    scope = source.scope(loop)
    if any(source.scope(use) is not scope for use in source.mentions(name, scope)):
        return []
    parts = list(_parts(value))
    reads = [one for one in find(value, cst.Call) if called(one) == "item"]
    return parts if reads and set(reads) <= set(parts) else []


def _parts(value: cst.BaseExpression) -> Iterator[cst.BaseExpression]:
    """The operands of arithmetic that may be something else in the next turn."""
    if isinstance(value, cst.BinaryOperation):
        yield from _parts(value.left)
        yield from _parts(value.right)
    elif not isinstance(value, cst.BaseNumber):
        yield value


def _lasting(source: SourceFile, loop: Loop, tensor: cst.BaseExpression) -> str:
    """Code for the tensor's present value, which holds on to no graph."""
    if isinstance(tensor, cst.Call | cst.BinaryOperation) and source.is_without_grad(tensor):
        return bare(source, tensor)
    setters = [one for one in find(loop, cst.SimpleStatementLine) if dotted(tensor) in changed(one)]
    is_new = isinstance(tensor, cst.Call | cst.BinaryOperation) or (
        len(setters) == 1 and isinstance(only(setters[0]), cst.Assign)
    )
    return f"{atom(source, tensor)}.detach(){'' if is_new else '.clone()'}"
