"""Adds the sync that a step lacks."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import takewhile

import libcst as cst

from xlalog.fixer.rewrite import Candidate, Rewrite
from xlalog.fixer.source import SourceFile, Statement, called, dotted, find, is_sync, lone_call

WHY = "End the step here, so that XLA runs it as one graph and can reuse that graph."
_UPDATES = ("step", "optimizer_step")


def add_sync(source: SourceFile, statement: Statement) -> Iterator[Candidate]:
    if last := end_of_step(source, statement):
        rewrite = Rewrite(source)
        rewrite.insert_after(last, sync_call(source, rewrite), WHY)
        yield Candidate("add-sync", "end each step with a sync", rewrite.text())


def end_of_step(source: SourceFile, statement: Statement) -> Statement | None:
    """The statement that a sync should follow: the update of the weights, or else a loop's last.

    None if this step has its sync.
    """
    loop = source.loop(statement)
    for holder in source.outward(statement):
        block = source.block(holder)
        if any(map(is_sync, block)):
            return None
        is_loop_body = source.parent(source.parent(holder)) is loop if loop else False
        updates = [one for one in block if called(lone_call(one)) in _UPDATES]
        if updates and (loop or source.function(statement)):
            return [updates[-1], *takewhile(_finishes_the_update, source.after(updates[-1]))][-1]
        if is_loop_body:
            return block[-1]
    return None


def _finishes_the_update(statement: Statement) -> bool:
    """A gradient scaler's `update()` does. `bar.update(1)` and `meter.update(loss)` do not."""
    call = lone_call(statement)
    is_a_scalers = call is not None and called(call) == "update" and not call.args
    return is_a_scalers or called(call) == "zero_grad"


def sync_call(source: SourceFile, rewrite: Rewrite) -> str:
    """In the file's own spelling, since `torch_xla.sync` came only with 2.4."""
    if any(dotted(one).startswith("xm.") for one in find(source.module, cst.Attribute)):
        return "xm.mark_step()"
    rewrite.need("torch_xla")
    return "torch_xla.sync()"
