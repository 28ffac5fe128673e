"""Says what changes from one compile to the next."""

from __future__ import annotations

from collections import Counter

from xlalog.analysis.context import Context
from xlalog.analysis.diff.change import Change
from xlalog.analysis.diff.describe import PASSED_OTHERWISE
from xlalog.analysis.findings.recompile.cause import RecompileCause
from xlalog.model.terms import Reason
from xlalog.model.wording import listing, shorten

_VALUES_WIDTH = 44


def what_changes(context: Context, cause: RecompileCause, sized_by: str | None) -> str:
    """`sized_by` is the CPU fallback whose result decides a size."""
    if cause.reason == Reason.GROWTH:
        return _growth(context, cause)
    if changes := cause.typical_changes:
        if passing := Counter(change.passing for change in changes).most_common(1)[0][0]:
            return PASSED_OTHERWISE[passing]
        changes = [change for change in changes if not change.passing]
        if cause.reason == Reason.SHAPE:
            return _shape(changes, sized_by)
        return _constant(changes) if cause.reason == Reason.CONSTANT else _structure(changes)
    if any(case.explained.difference for case in cause.cases):
        return "The graphs differ in nothing that was printed."
    return "Each runs a graph not seen before; the input does not show how they differ."


def _values(changes: list[Change]) -> list[str]:
    return list(
        dict.fromkeys(value for one in changes for value in (one.before, one.after) if value)
    )


def _shape(changes: list[Change], sized_by: str | None) -> str:
    """`Input s64[4,N] changes: N = 47, 44.`, where one letter can stand for all that moves."""
    node = changes[0].node
    # A fallback's result comes back as an input, which the user would look for in their batch.
    maker = sized_by if node.is_input else node.label
    shapes = [side.shape for one in changes for side in (one.old, one.new) if side]
    kind = node.shape.dtype, len(node.shape.dims)
    sizes = list(dict.fromkeys(s.dims for s in shapes if (s.dtype, len(s.dims)) == kind))
    moving = [axis for axis, seen in enumerate(zip(*sizes, strict=True)) if len(set(seen)) > 1]
    if not moving or any(len({dims[axis] for axis in moving}) > 1 for dims in sizes):
        subject = f"The result of {maker}" if maker else "An input"
        return f"{subject} changes: {listing(_values(changes), 5)}."
    dims = ",".join("N" if axis in moving else str(size) for axis, size in enumerate(sizes[0]))
    pattern = f"{kind[0]}[{dims}]"
    subject = f"The result of {maker}, {pattern}," if maker else f"Input {pattern}"
    return f"{subject} changes: N = {listing([dims[moving[0]] for dims in sizes])}."


def _constant(changes: list[Change]) -> str:
    op = changes[0].node.op
    if not changes[0].after:
        return (
            "The graphs print alike but hash differently, so a Python value is baked into them, "
            f"most likely by {op}."
        )
    values = [shorten(value, 48) for value in _values(changes)]
    values = [f"({value})" if "=" in value and "," in value else value for value in values]
    if all(value.startswith("other=") for value in values):
        return f"A Python value is baked into {changes[0].node.label}, and changes."
    is_literal = op.lower().endswith("constant")
    holder = "the graph" if is_literal else changes[0].node.label.rpartition(" in ")[2]
    shown = max(2, min(6, _VALUES_WIDTH // (max(map(len, values)) + 2)))
    return f"A Python value is baked into {holder}: {listing(values, shown)}."


def _structure(changes: list[Change]) -> str:
    first = changes[0]
    if first.old and first.new:
        return f"{first.node.op} takes a varying number of tensors: {listing(_values(changes))}."
    ops = listing(list(dict.fromkeys(op for change in changes for op in change.ops)), 6)
    if all(change.before == change.after for change in changes):
        return f"Ops run in another order from step to step: {ops}."
    counted = first.ops[0]
    counts = _values([change for change in changes if change.ops[0] == counted])
    if len(counts) < 3:
        return f"Some steps run ops that others do not: {ops}."
    return f"Ops repeat a varying number of times: {ops}. {counted} runs {listing(counts)} times."


def _growth(context: Context, cause: RecompileCause) -> str:
    cases = cause.busiest
    last = max((case.compile for case in cases), key=lambda one: one.position)
    ends = [
        context.run.graphs[c.graph] for c in (cases[0].explained.earlier, last) if c and c.graph
    ]
    text = "Nothing syncs between these reads, so each graph replays the last"
    for unit in ("nodes", "inputs"):
        sizes = [getattr(record, unit) for record in ends]
        if len(sizes) == 2 and None not in sizes:
            return f"{text}: {sizes[0]:,} {unit} grow to {sizes[1]:,}."
    return f"{text}."
