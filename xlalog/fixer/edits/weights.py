"""Mends what `.to(device)` breaks: it makes new parameters. These change results, on purpose."""

from __future__ import annotations

from collections.abc import Iterator

import libcst as cst

from xlalog.fixer.edits.uploads import as_upload
from xlalog.fixer.rewrite import Candidate, Rewrite
from xlalog.fixer.source import (
    SourceFile,
    Statement,
    assignments,
    called,
    changed,
    dotted,
    find,
    receiver,
    variables,
)

_MOVE_FIRST = "The move to XLA makes new parameters, so it comes before the optimizer is made."


def optimizer_after_move(source: SourceFile, statement: Statement) -> Iterator[Candidate]:
    """The statement makes the optimizer, or moves the model. The move goes up if it can."""
    block = source.block(statement)
    for at, made in enumerate(block):
        calls = find(made, cst.Call) if assignments(made) else ()
        models = {dotted(receiver(call)) for call in calls if called(call).endswith("parameters")}
        move = next((one for one in block[at + 1 :] if _moved_model(source, one) in models), None)
        if move is None or statement not in (made, move):
            continue
        between, rewrite = block[at + 1 : block.index(move)], Rewrite(source)
        if not variables(move) & (changed(*between) | (models & variables(*between))):
            rewrite.remove(move)
            rewrite.insert_before(made, move)
            rewrite.explain(made, _MOVE_FIRST)
        elif not changed(made) & variables(*between):
            rewrite.remove(made)
            rewrite.insert_after(move, made.with_changes(leading_lines=()), _MOVE_FIRST)
        else:
            continue
        change = "make the optimizer after the move"
        yield Candidate("optimizer-after-move", change, rewrite.text(), keeps_results=False)


def tie_again(
    source: SourceFile, statement: Statement, first: str, second: str
) -> Iterator[Candidate]:
    """The statement moves the model. `first` and `second` are like `model.head.weight`."""
    model = _moved_model(source, statement)
    if not model or not all(
        part.isidentifier() or part.isdecimal()
        for name in (first, second)
        for part in name.split(".")
    ):
        return
    one, other = (
        model + "".join(f"[{p}]" if p.isdecimal() else f".{p}" for p in name.split(".")[1:])
        for name in (first, second)
    )
    rewrite = Rewrite(source)
    rewrite.insert_after(statement, f"{other} = {one}", "The move to XLA unties shared weights.")
    yield Candidate("tie-again", "tie the weights again", rewrite.text(), keeps_results=False)


def _moved_model(source: SourceFile, statement: Statement) -> str | None:
    """The `model` of `model.to(device)`, and of `model = Model().to(device)`."""
    if not isinstance(statement, cst.SimpleStatementLine):
        return None
    for call in find(statement, cst.Call):
        if as_upload(source, call):
            targets = [dotted(target) for target, _ in assignments(statement)]
            return dotted(receiver(call)) or next(iter(targets), None)
    return None
