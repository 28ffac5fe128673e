"""Crashes for lack of device memory: which lines took it, how much was missing, and what to try."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator

from xlalog.analysis.context import Context
from xlalog.analysis.findings.out_of_memory.cures import cure, padding_of
from xlalog.analysis.memory.peak import Peak
from xlalog.model.finding import Finding
from xlalog.model.graph import Frame
from xlalog.model.memory import Memory, MemoryLine
from xlalog.model.origin import Origin
from xlalog.model.terms import Kind
from xlalog.model.wording import size

_SHOWN = 3


def explain(
    context: Context, finding: Finding, memory: Memory | None, peak: Peak | None
) -> Finding:
    """A crash as an out-of-memory finding. `peak` is of the graph that failed, if it is known."""
    advice = cure(memory, peak)
    return dataclasses.replace(
        finding,
        kind=Kind.OUT_OF_MEMORY,
        memory=memory,
        origin=_origin(context, finding, memory, peak),
        advice=advice if finding.is_problem else f"{finding.advice} {advice}",
        evidence=(
            *(_lines_at_peak(peak) if peak else ()),
            *(_reported(memory) if memory else ()),
            *finding.evidence,
        ),
    )


def _origin(
    context: Context, finding: Finding, memory: Memory | None, peak: Peak | None
) -> Origin | None:
    """The user's line behind the largest buffer, by the graph or else by the error's own list."""
    places = [one.place for one in peak.held[:1]] if peak else []
    places += (
        [context.stacks.node_place(one.frames) for one in memory.allocations[:1]] if memory else []
    )
    frame: Frame | None = next((place.user for place in places if place.user), None)
    if frame is None or (frame.file, frame.line) == (finding.file, finding.line):
        return None
    return context.origin(frame)


def _line_text(line: MemoryLine) -> str:
    where = line.location.place + " (backward)" * line.backward
    library = f" from {line.library_frame.place}" if line.library_frame else ""
    largest = f"; its largest is {line.largest}{library}" if line.largest else ""
    return f"{where} holds {size(line.bytes)}{largest}."


def _lines_at_peak(peak: Peak) -> Iterator[str]:
    memory = peak.memory
    # Lines that hold less than a hundredth would only push the cure off the screen.
    yield from (_line_text(one) for one in memory.lines[:_SHOWN] if one.bytes * 100 >= memory.bytes)
    parts = ", ".join(f"{size(amount)} {part}" for part, amount in memory.parts if amount)
    total = f"an estimated {size(memory.bytes)}" if memory.estimated else size(memory.bytes)
    yield f"The graph needs {total} at its peak: {parts}."


def _reported(memory: Memory) -> Iterator[str]:
    if memory.needed and memory.available is not None:
        needed, available = size(memory.needed), size(memory.available)
        if memory.phase == "compile":
            yield f"The program needs {needed} of {memory.space}; the device has {available}."
        else:
            block = memory.largest_free
            longest = f", at most {size(block)} of it in one piece" if block is not None else ""
            yield f"At {memory.phase} time {needed} was asked for, with {available} free{longest}."
    for rank, allocation in enumerate(memory.allocations[:_SHOWN], 1):
        what = (allocation.shape or allocation.label or "").partition("{")[0]
        padding = f", {size(waste)} of it padding" if (waste := padding_of(allocation)) > 0 else ""
        origin = f", from {allocation.frames[0].place}" if allocation.frames else ""
        order = f"Allocation {rank} of {len(memory.allocations)}"
        yield f"{order}: {size(allocation.size)} {what}{padding}{origin}."
