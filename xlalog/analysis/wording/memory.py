"""What is said where memory runs out or keeps growing."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from xlalog.analysis.roots.memory import Shortage
from xlalog.analysis.wording import Words, crash
from xlalog.model.diagnosis import Diagnosis, Observation
from xlalog.model.memory import MAIN_MEMORIES, Memory, MemoryLine, PeakMemory, Pile
from xlalog.model.wording import in_torch_terms, plural, size

if TYPE_CHECKING:
    from xlalog.analysis.findings.memory_growth.finder import PileUp

_SHOWN = 3


def shortage(seen: Observation[Shortage], why: Diagnosis) -> Words:
    facts = seen.facts
    as_crash = crash.word(facts.crash, why)
    reported = list(_reported(facts.report)) if facts.report else []
    at_peak = list(_at_peak(facts.peak.memory)) if facts.peak and not facts.trusts_report else []
    preface = [as_crash.remark] * (not seen.is_problem)
    if facts.report and facts.report.has_one_too_large and why.cures[0].id == "smaller-tensor":
        preface.append("One tensor alone is larger than the device.")
    return Words(
        as_crash.message,
        (*map(in_torch_terms, [*at_peak, *reported]), *as_crash.evidence),
        preface=" ".join(preface),
    )


def _line(line: MemoryLine) -> str:
    where = line.location.place + " (backward)" * line.backward
    library = f" from {line.library_frame.place}" if line.library_frame else ""
    largest = f"; its largest is {line.largest}{library}" if line.largest else ""
    return f"{where} holds {size(line.bytes)}{largest}."


def _at_peak(peak: PeakMemory) -> Iterator[str]:
    # Lines that hold less than a hundredth would only push the cure off the screen.
    yield from (_line(one) for one in peak.lines[:_SHOWN] if one.bytes * 100 >= peak.bytes)
    parts = ", ".join(f"{size(amount)} {part}" for part, amount in peak.parts if amount)
    yield f"The graph needs {size(peak.bytes)} at its peak ({parts}), {peak.provenance}."


def _reported(report: Memory) -> Iterator[str]:
    if report.needed and report.available is not None:
        needed, available = size(report.needed), size(report.available)
        if report.phase == "compile":
            space = "memory" if report.space in MAIN_MEMORIES else report.space
            yield f"The program needs {needed} of {space}; the device has {available}."
        else:
            block = report.largest_free
            longest = f", at most {size(block)} of it in one piece" if block is not None else ""
            yield f"At {report.phase} time {needed} was asked for, with {available} free{longest}."
    for rank, allocation in enumerate(report.allocations[:_SHOWN], 1):
        what = (allocation.shape or allocation.label or "").partition("{")[0]
        padding = f", {size(allocation.padding)} of it padding" if allocation.padding > 0 else ""
        origin = f", from {allocation.frames[0].place}" if allocation.frames else ""
        order = f"Allocation {rank} of {len(report.allocations)}"
        yield f"{order}: {size(allocation.size)} {what}{padding}{origin}."


def growth(seen: Observation[PileUp], _: Diagnosis) -> Words:
    facts = seen.facts
    earlier, later = facts.counts.earlier, facts.counts.later
    rate = f"{'' if facts.piles else 'about '}{size(facts.bytes_per_step)} more every step"
    if facts.is_history:
        message = f"Tensors saved for a backward pass pile up: {rate}."
    else:
        pile = facts.piles[0]
        where = f" in `{pile.holder}`" if pile.holder else ""
        message = f"{_shape(pile)} tensors pile up{where}: {rate}."
    if not facts.piles:
        alive = (
            f"{plural(earlier.live, 'tensor')} were alive after step {earlier.sync:,} and "
            f"{later.live:,} after step {later.sync:,}. Python holds {later.tensors:,}."
        )
        return Words(message, [alive])
    taken = (
        f"Live tensors took {size(earlier.bytes)} after step {earlier.sync:,} and "
        f"{size(later.bytes)} after step {later.sync:,}."
    )
    each = (
        f"{plural(one.tensors, 'tensor')} of {_shape(one)}, {size(one.bytes)} each: "
        f"{one.added:,} of them new."
        for one in facts.piles[:_SHOWN]
    )
    return Words(message, [taken, *each])


def _shape(pile: Pile) -> str:
    return f"{pile.dtype.removeprefix('torch.')}{list(pile.dims)}"
