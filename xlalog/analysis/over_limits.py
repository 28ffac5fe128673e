"""Says which lines took a block past its limits. Nothing is excused, not even warm-up."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from xlalog.analysis import lookup
from xlalog.analysis.context import Context
from xlalog.analysis.repeats.judge import VariantSeries
from xlalog.model.graph import Frame, Stack
from xlalog.model.run import SCALAR_READ, Event
from xlalog.model.terms import Reason
from xlalog.model.wording import listing, plural, printable, shorten

_MOST_LINES = 10
_MOST_DETAILS = 3


class Allowance(NamedTuple):
    """The most of each that is allowed; None allows any number."""

    compilations: int | None
    reads: int | None
    fallbacks: int | None

    def passed_by(self, counts: Allowance) -> list[str]:
        """The names of the limits that these counts are over."""
        return [
            name
            for name, limit, count in zip(self._fields, self, counts, strict=True)
            if limit is not None and (count or 0) > limit
        ]


class _Charge(NamedTuple):
    line: Frame | None
    times: int
    detail: str


def explain(
    context: Context,
    limits: Allowance,
    counts: Allowance,
    reads: Iterable[tuple[Stack, int]],
    earlier: Mapping[Frame | None, str],
) -> str:
    """The message of the failed assertion.

    `reads` gives how many each stack made. `earlier` gives the graph that a line ran last in any
    block before this one.
    """
    charges = {
        "compilations": _compilations(context, earlier),
        "reads": (_charge(context, frames, times) for frames, times in reads if times),
        "fallbacks": (
            _charge(context, call.frames, call.calls, call.op)
            for call in context.run.fallbacks
            if call.op != SCALAR_READ
        ),
    }
    lines = []
    for name in limits.passed_by(counts):
        noun = name.removesuffix("s")
        lines.append(
            f"{plural(getattr(counts, name), noun)}, expected at most {getattr(limits, name)}:"
        )
        lines += _by_line(context, charges[name], noun)
        lines += _warm_up(context) if name == "compilations" else ()
    return printable("\n".join(lines))


def _warm_up(context: Context) -> Iterator[str]:
    """What to do if the compilations would be no problem in a whole job."""
    compiled = [event.compiled for event in context.run.timelines[0].events()]
    series = VariantSeries(Reason.UNKNOWN, sum(compiled), len(compiled), compiled[::-1].index(True))
    if series.has_settled and not series.is_problem:
        yield (
            f"  The last {series.cached_since:,} executions compiled nothing, so this may be only "
            "warm-up. If so, run a few steps before the block."
        )


def _charge(context: Context, frames: Stack, times: int, op: str | None = None) -> _Charge:
    place = context.stacks.place(frames)
    inside = place.library and f"in {place.library.file}:{place.library.line}"
    return _Charge(place.line, times, " ".join(filter(None, (op, inside))))


def _compilations(context: Context, earlier: Mapping[Frame | None, str]) -> Iterator[_Charge]:
    """Each is compared with the last graph from its line, or else with the last of all."""
    last: dict[Frame | None, str] = {}
    previous = None
    for event in context.run.timelines[0].events():
        trigger = _charge(context, event.frames, 1)
        record = context.run.graphs[event.graph or ""]
        if event.compiled and not record.detail:
            yield trigger
        elif event.compiled:
            before = last.get(trigger.line) or previous or earlier.get(trigger.line)
            change = _change(context, event, before, trigger.line in last)
            if change and previous is None:
                change = change._replace(detail=f"Since an earlier block: {change.detail}")
            yield change or trigger._replace(
                detail=_new_graph(context, record.key, trigger.line in last)
            )
        if record.detail:
            last[trigger.line] = previous = record.key


def _change(context: Context, event: Event, before: str | None, same_line: bool) -> _Charge | None:
    if before is None or event.graph is None:
        return None
    diff = lookup.diff(context, before, event.graph)
    is_related = same_line or diff.same + diff.changed > diff.added + diff.removed
    origins = [origin for origin in diff.origins if origin.location] if is_related else []
    if not origins:
        return None
    # A constant often just follows from another change, as a count of elements does.
    first = min(origins, key=lambda origin: origin.reason == Reason.CONSTANT)
    others = dict.fromkeys(
        _where(one.location) for one in origins if one.location != first.location
    )
    also = f" The graph also changes at {listing(list(others), _MOST_DETAILS)}." if others else ""
    return _Charge(first.location, 1, first.message + also)


def _new_graph(context: Context, key: str, ran_before: bool) -> str:
    """With no graph to compare, the inputs that the block made are the likeliest to be new."""
    if ran_before:
        return "The same ops as before. Tensors may be shared or sharded differently."
    graph = context.graphs.best(key)
    inputs: dict[Frame, str] = {}
    for node in graph.nodes if graph else ():
        if node.is_input and node.shape.dims and (line := context.stacks.place(node.frames).user):
            inputs.setdefault(line, f"{node.shape.text(layout=False)} from {_where(line)}")
    made = f" Its inputs: {listing(list(inputs.values()), _MOST_DETAILS)}." if inputs else ""
    return f"The first graph that this line ran in the block.{made}"


def _by_line(context: Context, charges: Iterable[_Charge], noun: str) -> Iterator[str]:
    lines: dict[Frame | None, list[_Charge]] = defaultdict(list)
    for charge in charges:
        lines[charge.line].append(charge)
    totals = {line: sum(charge.times for charge in there) for line, there in lines.items()}
    for line in sorted(lines, key=lambda line: -totals[line])[:_MOST_LINES]:
        source = shorten((context.sources.line(line) or "").strip(), 100)
        yield f"  {_where(line)}: {plural(totals[line], noun)}: {source}".removesuffix(": ")
        details = list(dict.fromkeys(charge.detail for charge in lines[line] if charge.detail))
        yield from (f"      {detail}" for detail in details[:_MOST_DETAILS])
        if len(details) > _MOST_DETAILS:
            yield f"      ... ({_MOST_DETAILS} of {len(details):,} shown)"
    if len(lines) > _MOST_LINES:
        yield f"  ... ({_MOST_LINES} of {len(lines):,} lines shown)"


def _where(frame: Frame | None) -> str:
    """`file:line`, which editors and terminals can follow."""
    if frame is None:
        return "an unknown line"
    return f"{frame.file.removeprefix(os.path.join(os.getcwd(), ''))}:{frame.line}"
