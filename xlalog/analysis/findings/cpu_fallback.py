"""Ops that torch_xla cannot lower, and so runs on the CPU."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterator

from xlalog.analysis.advice import notes as advice
from xlalog.analysis.context import Context
from xlalog.analysis.cpu_calls import CpuCall
from xlalog.analysis.finder import Finder
from xlalog.analysis.thresholds import round_trips as limits
from xlalog.model.finding import Cost, Finding
from xlalog.model.terms import Cause, Kind, Severity
from xlalog.model.wording import listing, plural

_OTHER_STACKS = 8


def find(context: Context) -> Iterator[Finding]:
    for calls in _by_cause(context):
        yield _placed(context, calls)
    named = {call.op for call in context.cpu_calls}
    unplaced = [op for op in context.run.fallback_ops if op not in named]
    if unplaced and None not in named:
        yield _unplaced(context, unplaced)


def _by_cause(context: Context) -> list[list[CpuCall]]:
    """The calls of one line go together, but for other ops in other files of a library."""
    causes: dict[object, list[CpuCall]] = defaultdict(list)
    key_of: dict[object, object] = {}
    for call in sorted(context.cpu_calls, key=lambda call: (not call.place.frames, -call.calls)):
        if call.place.frames:
            line = call.place.user or call.place.library
            function = context.library_function(call.place.frames)
            key = key_of.setdefault((line, call.op), (line, function and function[0]))
            key_of.setdefault(_forward_op(call.op), key)
        else:
            # The backward pass has no frames. Its fallbacks go with the line that set them up.
            key = key_of.get(_forward_op(call.op))
        causes[key].append(call)
    return list(causes.values())


def _forward_op(op: str | None) -> str:
    """`torchvision::roi_align` for itself, and for `torchvision::_roi_align_backward.out`."""
    return re.sub(r"(?<=::)_+|_(?:backward|forward)|\..*", "", op or "")


def _severity(context: Context, calls: int | None) -> Severity:
    """A call or two while setting up costs nothing."""
    steps = context.steps or 0
    most = max(limits.SET_UP_CALLS, limits.RARE_CALL_SHARE * steps)
    is_rare = calls is not None and calls <= most and steps >= limits.FEWEST_STEPS_FOR_RARE
    return Severity.INFO if is_rare else Severity.WARNING


def _run(ops: list[str]) -> str:
    return "run" if len(ops) > 1 else "runs"


def _during(context: Context, calls: int) -> str:
    return plural(calls, "time") + (f" in {plural(context.steps, 'step')}" if context.steps else "")


def _placed(context: Context, calls: list[CpuCall]) -> Finding:
    place = max(calls, key=lambda call: (bool(call.place.frames), call.calls)).place
    ranks = max(1, len(context.run.timelines))
    per_op: Counter[str | None] = Counter()
    for call in calls:
        per_op[call.op] += call.calls
    total = -(-per_op.total() // ranks)
    ops = [op for op in per_op if op]
    subject = listing(ops, 4) if ops else f"One of {listing(context.run.fallback_ops, 4)}"
    lines = {(call.place.user, call.place.library) for call in calls}
    sites = [
        tally
        for site, tally in context.sites.items()
        if site.cause == Cause.FALLBACK and (site.user, site.library) in lines
    ]
    evidence = []
    if forced := sum(tally.executions for tally in sites):
        evidence.append(f"It forces {plural(forced, 'execution')} before the step's sync.")
    if backward := sum(call.calls for call in calls if not call.place.frames):
        evidence.append(f"The backward pass makes {backward:,} of the calls.")
    if not all(call.certain for call in calls):
        evidence.append(f"The log ties no op to a line; this is the best match. {advice.CAPTURE}")
    stacks = dict.fromkeys(call.place.frames for call in calls)
    return context.finding(
        place,
        kind=Kind.CPU_FALLBACK,
        severity=_severity(context, total),
        message=f"{subject} {_run(ops)} on the CPU, {_during(context, total)}.",
        advice="",
        evidence=tuple(evidence),
        cost=Cost(total, "calls", context.per_step(total)),
        ops=tuple(ops or context.run.fallback_ops),
        graphs=tuple(key for tally in sites for key in tally.graphs)[:2],
        other_stacks=tuple(one for one in stacks if one not in ((), place.frames))[:_OTHER_STACKS],
    )


def _unplaced(context: Context, ops: list[str]) -> Finding:
    counters = context.run.totals.calls
    total = sum(counters[op] for op in ops) if all(op in counters for op in ops) else None
    during = "" if total is None else f", {_during(context, total)}"
    return Finding(
        kind=Kind.CPU_FALLBACK,
        severity=_severity(context, total),
        message=f"{listing(ops)} {_run(ops)} on the CPU{during}.",
        advice="",
        cost=Cost(total, "calls", context.per_step(total) if total else None),
        ops=tuple(ops),
    )


def could_show(context: Context) -> bool:
    """Dumps and blocks take a fallback for a read. Only counters and the tracker name it."""
    run = context.run
    return bool(run.totals.has_counters or run.fallbacks or run.fallback_ops)


FINDER = Finder(Kind.CPU_FALLBACK, find, could_show, unit_seconds=0.1)
