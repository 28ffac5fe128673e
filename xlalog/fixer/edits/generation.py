"""Gives a loop that generates a sequence a fixed shape."""

from __future__ import annotations

from collections.abc import Iterator

import libcst as cst

from xlalog.fixer.edits import syncs, wrapping
from xlalog.fixer.helpers import HELPERS
from xlalog.fixer.rewrite import Candidate, Rewrite
from xlalog.fixer.source import (
    MODULES,
    Loop,
    SourceFile,
    Statement,
    assignments,
    called,
    changed,
    dotted,
    find,
    is_sync,
    only,
    receiver,
)

# Calls on these take a growing sequence as it is.
_NOT_MODELS = MODULES.union("len print int list str range isinstance tokenizer decode".split())


def token_by_token(source: SourceFile, statement: Statement, module: str) -> Iterator[Candidate]:
    for call in find(statement, cst.Call) if only(statement) else ():
        if called(call) == "generate" and receiver(call):
            yield from wrapping.around_call(source, statement, call, "token_by_token", module)


def grow_in_buffer(source: SourceFile, statement: Statement, module: str) -> Iterator[Candidate]:
    """For `x = torch.cat((x, new), dim)` in a loop: a buffer for `x`, and models run on it."""
    for loop in source.outward(statement):
        if not isinstance(loop, Loop) or not (grown := _grown(source, loop)):
            continue
        rewrite, used = Rewrite(source), {"growing"}
        for name, dim in grown.values():
            growing = rewrite.helper(module, "growing")
            rewrite.insert_before(
                loop, f"{name} = {growing}({name}, dim={dim}{_room(source, loop)})"
            )
        rewrite.explain(loop, HELPERS["growing"].comment)
        if not any(map(is_sync, find(loop, cst.SimpleStatementLine))):
            rewrite.insert_after(list(grown)[-1], syncs.sync_call(source, rewrite))
        for call in _model_calls(source, loop, {name for name, _ in grown.values()}):
            rewrite.swap(call.func, f"{rewrite.helper(module, 'causal')}({source.code(call.func)})")
            used.add("causal")
        change = "generate at a fixed size"
        yield Candidate("fixed-size-generation", change, rewrite.text(), tuple(sorted(used)))


def _grown(source: SourceFile, loop: Loop) -> dict[Statement, tuple[str, str]]:
    """Each `x = torch.cat((x, new), dim)` of the loop's body, with its `x` and `dim`."""
    lines = list(find(loop, cst.SimpleStatementLine))
    done = (pair for one in source.before(loop) for pair in assignments(one))
    in_buffers = {dotted(target) for target, value in done if called(value) == "growing"}
    found: dict[Statement, tuple[str, str]] = {}
    for line in (one for one in lines if source.parent(one) is loop.body):
        for target, call in assignments(line):
            if not isinstance(call, cst.Call) or dotted(call.func) not in (
                "torch.cat",
                "torch.concat",
            ):
                continue
            first = call.args[0].value
            parts = first.elements if isinstance(first, cst.Tuple | cst.List) else []
            name, dim = dotted(target), source.code(call.args[1].value) if call.args[1:] else "0"
            is_appended = len(parts) > 1 and dotted(parts[0].value) == name
            # A name that the loop also sets some other way may have no value before it.
            setters = [
                *lines,
                *(one.with_changes(body=cst.IndentedBlock([])) for one in find(loop, cst.For)),
            ]
            is_own = sum(name in changed(one) for one in setters) == 1 and name not in in_buffers
            if is_appended and is_own and name.isidentifier() and dim.lstrip("-").isdecimal():
                found[line] = name, dim
    return found


def _room(source: SourceFile, loop: Loop) -> str:
    """The number of passes, if it can be written a second time without running anything."""
    passes = getattr(loop, "iter", None)
    if isinstance(passes, cst.Call) and dotted(passes.func) == "range" and len(passes.args) == 1:
        (count,) = passes.args
        if not (count.star or any(find(count, cst.Call)) or any(find(count, cst.NamedExpr))):
            return f", room={source.code(count.value)}"
    return ""


def _model_calls(source: SourceFile, loop: Loop, names: set[str]) -> Iterator[cst.Call]:
    """The calls that are handed a growing sequence, or a crop of one, and whose result is used.

    Any other is there for its effect, as `streamer.put(ids)` is, and must not see the padding.
    """

    def is_sequence(node: cst.BaseExpression) -> bool:
        if isinstance(node, cst.IfExp):
            return is_sequence(node.body) or is_sequence(node.orelse)
        return is_sequence(node.value) if isinstance(node, cst.Subscript) else dotted(node) in names

    for line in find(loop, cst.SimpleStatementLine):
        names |= {
            dotted(to) for to, value in assignments(line) if dotted(to) and is_sequence(value)
        }
    for call in find(loop, cst.Call):
        is_model = dotted(call.func) and _NOT_MODELS.isdisjoint(dotted(call.func).split("."))
        is_used = not isinstance(source.parent(call), cst.Expr)
        if is_model and is_used and any(is_sequence(one.value) for one in call.args):
            yield call
