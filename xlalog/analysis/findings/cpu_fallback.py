"""Ops that torch_xla cannot lower, and so runs on the CPU."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterator
from typing import Literal, NamedTuple

from xlalog.analysis.context import Context
from xlalog.analysis.cpu_calls import CpuCall
from xlalog.analysis.cures import cure
from xlalog.analysis.cures.fallbacks import forward_op
from xlalog.analysis.diff.align import Indexed
from xlalog.analysis.finder import Finder
from xlalog.analysis.graph.forward_lines import op_name
from xlalog.analysis.repeats.judge import severity
from xlalog.analysis.roots.rules import FOR_ROUND_TRIPS
from xlalog.analysis.wording import round_trips
from xlalog.model.diagnosis import Cost, Diagnosis, Observation, Place
from xlalog.model.terms import Cause, Kind, Severity

SET_UP_CALLS = 2
"""A fallback that is called twice at most is part of setting up."""
RARE_CALL_SHARE = 0.05
"""So is one that is called in one step of twenty, as for logging."""
FEWEST_STEPS_FOR_RARE = 5
"""In a shorter run, a call or two may be one in every other step."""
LOWERED_ON_A_TPU = ("aten::upsample_bilinear2d_backward", "aten::upsample_nearest2d_backward")
"""torch_xla sends these to the CPU on other backends only."""
_OTHER_STACKS = 8


class Calls(NamedTuple):
    """`executions` are those that the calls force, and `backward` the calls of the backward pass.

    Without `is_named`, only one of the observation's ops is meant. Without `is_certain`, the line
    is a best match. `only_on` is the one backend on which the op falls back.
    """

    steps: int | None
    is_captured: bool
    executions: int = 0
    backward: int = 0
    is_named: bool = True
    is_certain: bool = True
    only_on: Literal["CPU", "TPU"] | None = None


def find(context: Context) -> Iterator[Observation[Calls]]:
    for calls in _by_cause(context):
        yield _placed(context, calls)
    named, counters = {call.op for call in context.cpu_calls}, context.run.totals.calls
    unplaced: dict[bool, list[str]] = defaultdict(list)
    for op in () if None in named else context.run.fallback_ops:
        unplaced[_is_harmless(context, op)] += [op] * (op not in named)
    for ops in filter(None, unplaced.values()):
        total = sum(counters[op] for op in ops) if all(op in counters for op in ops) else None
        yield _observed(context, Place(), ops, total)
    yield from _only_on_a_tpu(context)


def _is_harmless(context: Context, op: str | None) -> bool:
    """Whether it falls back only because the job did not run on a TPU."""
    is_elsewhere = context.run.environment.device in ("TPU", "CUDA", "GPU")
    return (op or "").partition(".")[0] in LOWERED_ON_A_TPU and not is_elsewhere


def _by_cause(context: Context) -> list[list[CpuCall]]:
    """The calls of one line go together, but for other ops in other files of a library."""
    causes: dict[object, list[CpuCall]] = defaultdict(list)
    key_of: dict[object, object] = {}
    for call in sorted(context.cpu_calls, key=lambda call: (not call.place.frames, -call.calls)):
        if call.place.frames:
            line = call.place.user or call.place.library
            function = context.library_function(call.place.frames)
            key = key_of.setdefault((line, call.op), (line, function and function[0]))
            key_of.setdefault(forward_op(call.op), key)
        else:
            # The backward pass has no frames. Its fallbacks go with the line that set them up.
            key = key_of.get(forward_op(call.op))
        causes[key, _is_harmless(context, call.op)].append(call)
    return list(causes.values())


def _observed(
    context: Context, place: Place, ops: list[str], calls: int | None
) -> Observation[Calls]:
    """A call or two while setting up costs nothing."""
    steps, is_harmless = context.steps or 0, all(_is_harmless(context, op) for op in ops)
    most = max(SET_UP_CALLS, RARE_CALL_SHARE * steps)
    is_rare = calls is not None and calls <= most and steps >= FEWEST_STEPS_FOR_RARE
    facts = Calls(steps, bool(context.run.environment.command))
    return Observation(
        Kind.CPU_FALLBACK,
        facts._replace(only_on="CPU") if ops and is_harmless else facts,
        place,
        severity(not (is_rare or (ops and is_harmless))),
        cost=Cost(calls, "calls", context.per_step(calls) if calls else None),
        ops=tuple(ops),
    )


def _placed(context: Context, calls: list[CpuCall]) -> Observation[Calls]:
    place = max(calls, key=lambda call: (bool(call.place.frames), call.calls)).place
    total = -(-sum(call.calls for call in calls) // max(1, len(context.run.timelines)))
    ops = list(dict.fromkeys(call.op for call in calls if call.op))
    lines = {(call.place.user, call.place.library) for call in calls}
    sites = [
        tally
        for site, tally in context.sites.items()
        if site.cause == Cause.FALLBACK and (site.user, site.library) in lines
    ]
    stacks = dict.fromkeys(call.place.frames for call in calls)
    seen = _observed(context, place, ops or list(context.run.fallback_ops), total)
    return dataclasses.replace(
        seen,
        facts=seen.facts._replace(
            executions=sum(tally.executions for tally in sites),
            backward=sum(call.calls for call in calls if not call.place.frames),
            is_named=bool(ops),
            is_certain=all(call.certain for call in calls),
        ),
        graphs=tuple(key for tally in sites for key in tally.graphs)[:2],
        stacks=tuple(one for one in stacks if one not in ((), place.frames))[:_OTHER_STACKS],
    )


def _only_on_a_tpu(context: Context) -> Iterator[Observation[Calls]]:
    """A TPU has no dot product of 64-bit integers, which the CPU backend computes."""
    run, places = context.run, {}
    keys = {key for tally in context.sites.values() for key in list(tally.graphs)[-1:]}
    is_possible = run.environment.device == "CPU" and run.counters.get("xla::dot")
    for graph in filter(None, map(context.graphs.best, sorted(keys) if is_possible else ())):
        for node, operands in zip(graph.nodes, Indexed(graph).operands, strict=True):
            ranks = [len(graph.nodes[at].shape.dims) for at in operands]
            if op_name(node) in ("dot", "matmul") and node.shape.dtype == "s64" and ranks == [1, 1]:
                place = context.stacks.node_place(node.frames)
                places[place.user] = place
    facts = Calls(context.steps, True, only_on="TPU")
    for place in places.values():
        yield Observation(Kind.CPU_FALLBACK, facts, place, Severity.INFO, ops=("aten::dot",))


def _only_a_note(_: Context, seen: Observation[Calls]) -> Diagnosis | None:
    cures = (cure("multiply-and-sum"),) * (seen.facts.only_on == "TPU")
    return Diagnosis(cures=cures) if not seen.is_problem else None


def could_show(context: Context) -> bool:
    """Dumps and blocks take a fallback for a read. Only counters and the tracker name it."""
    run = context.run
    return bool(run.totals.has_counters or run.fallbacks or run.fallback_ops)


FINDER = Finder(
    Kind.CPU_FALLBACK,
    find,
    could_show,
    unit_seconds=0.1,
    rules=(_only_a_note, *FOR_ROUND_TRIPS),
    word=round_trips.fallbacks,
)
