"""Says what changes from one compilation to the next."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from xlalog.analysis.diff.change import Change
from xlalog.analysis.diff.describe import PASSED_OTHERWISE
from xlalog.analysis.repeats.counters import Counted, Evictions
from xlalog.analysis.repeats.guards import Guards
from xlalog.analysis.repeats.jax import Jitted
from xlalog.analysis.repeats.sweeps import Sweep
from xlalog.analysis.repeats.variation import Variation
from xlalog.analysis.wording import Words, compile
from xlalog.analysis.wording.behind import CAPTURE, explained
from xlalog.model.diagnosis import Diagnosis, Observation
from xlalog.model.samples import Unsynced
from xlalog.model.terms import Reason
from xlalog.model.wording import (
    duration,
    in_torch_terms,
    listing,
    op_called,
    plural,
    ranks_called,
    shorten,
)

if TYPE_CHECKING:
    from xlalog.analysis.findings.slow_compile import Slowest

_VALUES_WIDTH = 44
_USUAL_CAUSE = f"The usual cause is a shape that changes from step to step. {CAPTURE}"
_WHY: dict[str | None, str] = {
    Reason.SHAPE: ", one for each new shape",
    Reason.CONSTANT: ", one for each new value",
    Reason.STRUCTURE: ", one for each new set of ops",
}


def word(seen: Observation[Any], why: Diagnosis) -> Words:
    facts, times = seen.facts, seen.cost.times or 0
    match facts:
        case Guards():
            return compile.guards(seen)
        case Jitted():
            return compile.jitted(seen)
        case Sweep():
            return Words(
                f"{plural(times, 'compilation')}. This line runs a graph for each of many "
                "different tensors, as a loop over the parameters does."
            )
        case Evictions(graphs):
            return Words(
                f"{plural(times, 'avoidable compilation')}. The job has "
                f"{plural(graphs, 'distinct graph')}, and compiles them again after the cache "
                "drops them."
            )
        case Unsynced(steps):
            return Words(
                f"{plural(steps, 'optimizer step')} and no sync, so each graph holds all the steps "
                "before it, and takes longer to compile and to run."
            )
        case Counted():
            return _counted(facts)
    message = f"{_count(seen)}{_what_changes(facts)}"
    return explained(Words(message, [*_evidence(seen)], *_advice(seen, why)), seen, why)


def _counted(facts: Counted) -> Words:
    during = f" in {plural(facts.executions, 'execution')}" if facts.executions else ""
    during = f" in {plural(facts.steps, 'step')}" if facts.steps else during
    last = facts.last_step
    return Words(
        f"{plural(facts.compilations, 'compilation')}{during}. A healthy job compiles a few times "
        "at the start and then no more.",
        [f"None came after step {last:,}, so they may all be start-up."] if last else [],
        remark=_USUAL_CAUSE,
    )


def _advice(seen: Observation[Variation], why: Diagnosis) -> tuple[str, str]:
    """What goes before the cures, and what after them or in their place."""
    repeat = seen.facts.repeat
    if not seen.is_problem:
        single = "A single compilation is only a pause. If more follow, this is the line to change."
        return "", single if repeat.is_late else compile.SETTLED
    if repeat.leader and (size := repeat.leader.place.user):
        what = "count" if repeat.reason == Reason.STRUCTURE else "value"
        return "", f"The {what} follows the size at {size.place}, so curing that cures this too."
    if why.cures:
        return "The size depends on the data." * bool(seen.facts.sized_by), ""
    if any(case.explained.difference for case in repeat.cases):
        return "", "Look for sharding, buffer donation or XLA flags that change during the run."
    return "", _USUAL_CAUSE


def _count(seen: Observation[Variation]) -> str:
    times, repeat = seen.cost.times or 0, seen.facts.repeat
    if seen.is_problem:
        why = f"{_WHY.get(seen.reason, '')}, and the job waits for each" * (times > 1)
        return f"{plural(times, 'avoidable compilation')}{why}. " * bool(times)
    late = {c.compile.identity: c.compile for c in repeat.cases if repeat.is_late}
    steps = [f"{one.step:,}" for one in late.values() if one.group.steps]
    when = f", in step{'s' * (len(steps) > 1)} {listing(steps, 3)}" if steps else ""
    return f"{plural(times, 'extra compilation')}{when}. "


def _what_changes(facts: Variation) -> str:
    repeat = facts.repeat
    if repeat.reason == Reason.GROWTH:
        return _growth(facts)
    if changes := repeat.typical_changes:
        if passing := Counter(change.passing for change in changes).most_common(1)[0][0]:
            return PASSED_OTHERWISE[passing]
        changes = [change for change in changes if not change.passing]
        if repeat.reason == Reason.SHAPE:
            return in_torch_terms(_shape(changes, facts.sized_by))
        return _constant(changes) if repeat.reason == Reason.CONSTANT else _structure(changes)
    if any(case.explained.difference for case in repeat.cases):
        return "The graphs differ in nothing that was printed."
    return "Each runs a graph not seen before; the input does not show how they differ."


def _values(changes: list[Change]) -> list[str]:
    return list(dict.fromkeys(v for one in changes for v in (one.before, one.after) if v))


def _shape(changes: list[Change], sized_by: str | None) -> str:
    """`Input int64[4, N] changes: N = 47, 44.`, where one letter can stand for all that moves."""
    node = changes[0].node
    # A fallback's result comes back as an input, which the user would look for in their batch.
    maker = op_called(sized_by or "" if node.is_input else node.label)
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
    node = changes[0].node
    if not changes[0].after:
        return (
            "A Python value is part of the graph, and changes. The log does not print it; it most "
            f"likely lies in {op_called(node.op)}."
        )
    values = [shorten(value, 48) for value in _values(changes)]
    values = [f"({value})" if "=" in value and "," in value else value for value in values]
    values = [v.strip("{}").replace("], [", ", ") if v.startswith("{[") else v for v in values]
    is_literal = node.op.lower().endswith("constant")
    subject = "A Python value" + f" used in {op_called(node.label)}" * (not is_literal)
    if any(value.startswith(("other=", "padding=")) for value in values):
        return f"{subject} is part of the graph, and changes."
    shown = max(2, min(6, _VALUES_WIDTH // (max(map(len, values)) + 2)))
    return f"{subject} is part of the graph: {listing(values, shown)}."


def _structure(changes: list[Change]) -> str:
    first = changes[0]
    if first.old and first.new:
        op = op_called(first.node.op)
        return f"{op} takes a varying number of tensors: {listing(_values(changes))}."
    ops = listing(list(dict.fromkeys(op_called(op) for one in changes for op in one.ops)), 6)
    if all(change.before == change.after for change in changes):
        return f"Ops run in another order from step to step: {ops}."
    counts = sorted(map(int, _values([one for one in changes if one.ops[0] == first.ops[0]])))
    if len(counts) < 3:
        return f"Some steps run ops that others do not: {ops}."
    return (
        f"Some steps run more ops than others, as a loop of varying length does: {ops}. A step "
        f"calls {op_called(first.ops[0])} between {counts[0]} and {counts[-1]} times here."
    )


def _growth(facts: Variation) -> str:
    text = "Nothing syncs between these reads, so each does all the earlier work again"
    for unit in ("nodes", "inputs"):
        sizes = [getattr(record, unit) for record in facts.ends]
        if len(sizes) == 2 and None not in sizes:
            return f"{text}: {sizes[0]:,} {unit} grow to {sizes[1]:,}."
    return f"{text}."


def _evidence(seen: Observation[Variation]) -> Iterator[str]:
    facts, repeat = seen.facts, seen.facts.repeat
    user = repeat.place.user
    if shared := len(seen.compiled) - (seen.cost.times or 0):
        yield f"It also changes in {plural(shared, 'compilation')} that another finding counts."
    lines = dict.fromkeys(place.user for place in repeat.also)
    if others := [line.place for line in lines if line and line != user]:
        hidden = repeat.reason == Reason.CONSTANT and not any(c.after for c in repeat.changes)
        yield f"{'It may also be at' if hidden else 'The same happens at'}: {listing(others, 5)}."
    if repeat.at_trigger and any(change.node.frames for change in repeat.changes):
        yield (
            "The log does not tie the change to a line of yours, and this line only runs the "
            "graph. `xlalog capture` records whole stacks, which lead to the line that calls it."
        )
    elif repeat.at_trigger and repeat.changes:
        yield "The op that changes has no source location; this line only runs the graph."
    differences = [case.explained.difference for case in repeat.cases]
    if not repeat.at_trigger and all(one and one.borrows_lines for one in differences):
        yield (
            "This graph was traced without source locations, so the line is that of an earlier "
            "one. A new op is placed at the op that feeds it."
        )
    if user and facts.is_foreign and (trigger := repeat.cases[0].compile.site.user):
        yield (
            f"No stack passes through {user.basename}, so it may be a library's. "
            f"The graph runs from {trigger.place}."
        )
    if any(differences) and not repeat.is_mixed and (textless := differences.count(None)):
        yield f"{textless:,} of the graphs are counted here though their text was not kept."
    if facts.ranks:
        yield f"Only on {ranks_called(facts.ranks)}."
    if seen.cost.compile_seconds and not facts.is_timed:
        yield "The compile time is an estimate, from the mean in the metrics."


def slow_compile(seen: Observation[Slowest], _: Diagnosis) -> Words:
    seconds, nodes = seen.facts
    graph = f"A graph of {nodes:,} nodes" if nodes else "A graph"
    message = f"{graph} took {duration(seconds) if seconds else 'over 5 min'} to compile."
    return Words(message, remark="" if seen.place.frames else CAPTURE)
