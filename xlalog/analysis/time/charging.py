"""Gives each finding the seconds that it adds to a mean step. No second is given twice."""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from xlalog.analysis.context import Context
from xlalog.analysis.time.breakdown import shown_rank, shown_step
from xlalog.analysis.time.means import MeanStep
from xlalog.analysis.time.reads import repeated_work
from xlalog.model.finding import Finding
from xlalog.model.samples import Doing
from xlalog.model.terms import Kind

_READERS = (Kind.HOST_SYNC, Kind.CPU_FALLBACK)

Charges = Iterator[tuple[int, float]]
"""Seconds, by a finding's index."""


def charge(context: Context, findings: Sequence[Finding]) -> list[Finding]:
    """The findings with `cost.step_seconds`, where it can be measured.

    Compiling, reading and the rest are disjoint. The finders of input waits, slow tracing and
    repeated uploads price their own findings, from seconds that are none of those.
    """
    rank = shown_rank(context)
    step = shown_step(rank, findings) if rank else None
    seconds: dict[int, float] = defaultdict(float)
    readers = {at: one for at, one in enumerate(findings) if one.kind in _READERS}
    reads = _sampled_reads(context, readers, step) if step else _counted_reads(context, readers)
    for at, took in (*_compiles(context, findings, step), *reads):
        seconds[at] += took
    return [
        dataclasses.replace(one, cost=one.cost._replace(step_seconds=seconds[at]))
        if at in seconds and one.cost.step_seconds is None
        else one
        for at, one in enumerate(findings)
    ]


def _compiles(context: Context, findings: Sequence[Finding], step: MeanStep | None) -> Charges:
    """Findings share the compile part by their own compile times, and never exceed it."""
    claims = {
        at: one.cost.compile_seconds
        for at, one in enumerate(findings)
        if one.cost.compile_seconds and one.cost.unit == "compilations"
    }
    steps = step.steps if step else context.steps
    if claims and steps:
        claimed = sum(claims.values()) / steps
        whole = step.parts.compile if step else (context.run.totals.compile_seconds or 0) / steps
        scale = min(1, whole / claimed) if step or whole else 1
        yield from ((at, took / steps * scale) for at, took in claims.items())


def _sampled_reads(context: Context, readers: Mapping[int, Finding], step: MeanStep) -> Charges:
    """A read costs the work that the device does again, and its wait while the device idles.

    The rest of a wait is the step's own work, which would be waited for somewhere else.
    """
    by_line: dict[tuple[str, int] | None, list[int]] = defaultdict(list)
    for at, finding in readers.items():
        by_line[(finding.file, finding.line) if finding.file and finding.line else None].append(at)
    seconds = dict.fromkeys(readers, 0.0)
    for stack in step.stacks:
        if stack.doing == Doing.READ:
            user = context.stacks.place(stack.frames).user
            # A read too short to meet a sample has its seconds, and no stack.
            sharers = by_line.get((user.file, user.line), []) if user else list(readers)
            for at, share in _shares(readers, sharers):
                seconds[at] += share * stack.parts.steady
    for line, work in repeated_work(context).items():
        for at, share in _shares(readers, by_line.get(line, []) if work.seconds else []):
            repeated = share * (work.seconds or 0) / (context.steps or step.steps)
            seconds[at] = max(0, seconds[at] - repeated)
            yield at, repeated
    claimed = sum(seconds.values())
    idle = max(0, step.parts.steady - (step.device_busy or 0))
    scale = min(1, idle / claimed) if claimed else 1
    yield from ((at, took * scale) for at, took in seconds.items())


def _counted_reads(context: Context, readers: Mapping[int, Finding]) -> Charges:
    """Without samples, each read or fallback is taken to wait as long as the runtime's mean."""
    totals, steps = context.run.totals, context.steps
    if totals.read_seconds and totals.reads and steps:
        claimed = sum(finding.cost.times or 0 for finding in readers.values())
        seconds = totals.read_seconds * min(1, claimed / totals.reads) / steps
        yield from ((at, share * seconds) for at, share in _shares(readers, list(readers)))


def _shares(readers: Mapping[int, Finding], sharers: Sequence[int]) -> Iterator[tuple[int, float]]:
    times = {at: readers[at].cost.times or 1 for at in sharers}
    yield from ((at, count / sum(times.values())) for at, count in times.items())
