"""Chooses the advice for an out-of-memory error, from its own report and from the failed graph."""

from __future__ import annotations

from xlalog.analysis.advice import memory as advice
from xlalog.analysis.memory.peak import Held, Peak
from xlalog.analysis.thresholds.memory import (
    DOMINANT_PART_SHARE,
    DOMINANT_TENSOR_SHARE,
    PADDING_SHARE,
    SMALL_REQUEST_SHARE,
)
from xlalog.model.memory import Allocation, Memory, MemoryPart
from xlalog.model.wording import size

MAIN_MEMORIES = ("hbm", "dram", "host")
"""The spaces that hold a graph's tensors. The others are a kernel's scratch memory."""


def padding_of(allocation: Allocation) -> int:
    return allocation.size - (allocation.unpadded or allocation.size)


def cure(memory: Memory | None, peak: Peak | None) -> str:
    if memory is None:
        return _for_graph(peak) if peak else advice.UNKNOWN_PROGRAM
    if memory.space not in MAIN_MEMORIES:
        return advice.BY_SPACE.get(memory.space, advice.ON_CHIP.format(space=memory.space))
    if memory.phase in advice.BY_PHASE:
        if memory.needed and (memory.available or 0) >= memory.needed:
            return advice.FRAGMENTED
        if peak and _is_to_blame(peak, memory):
            return _for_graph(peak)
        return advice.BY_PHASE[memory.phase]
    return _for_padding(memory) or (_for_graph(peak) if peak else _for_report(memory))


def _is_to_blame(peak: Peak, memory: Memory) -> bool:
    """Whether the graph is what did not fit, rather than the last of many things.

    A request that is a small part of the graph's own peak fails only on a device that was full.
    """
    return (memory.needed or peak.memory.bytes) >= SMALL_REQUEST_SHARE * peak.memory.bytes


def _for_padding(memory: Memory) -> str | None:
    waste = sum(map(padding_of, memory.allocations))
    missing = (memory.needed or 0) - (memory.available or 0)
    if waste <= 0 or waste < PADDING_SHARE * missing or _too_large(memory):
        return None
    return advice.PADDING.format(waste=size(waste))


def _too_large(memory: Memory) -> Allocation | None:
    """The largest allocation, if it would not fit even alone and without its padding."""
    for largest in memory.allocations[:1]:
        if memory.available and largest.size - padding_of(largest) > memory.available:
            return largest
    return None


def _for_report(memory: Memory) -> str:
    if largest := _too_large(memory):
        tensor = (largest.shape or "the largest tensor").partition("{")[0]
        return advice.TOO_LARGE.format(tensor=tensor)
    parts = dict(memory.breakdown)
    if parts.get("arguments", 0) > max(parts.get("program", 0), parts.get("temporaries", 0)):
        return advice.WEIGHTS
    return advice.UNKNOWN_PROGRAM


def _dims(held: Held) -> tuple[int, ...]:
    """In any order, since the compiler may keep a gradient transposed."""
    return tuple(sorted(length or 0 for length in held.shape.dims)) if held.shape else ()


def _for_graph(peak: Peak) -> str:
    total, parts = peak.memory.bytes, dict(peak.memory.parts)
    # Gradients, and the optimizer's state in its first step, have the shapes of the weights.
    shapes = {_dims(one) for one in peak.held if one.part == MemoryPart.WEIGHTS}
    weights = sum(one.bytes for one in peak.held if _dims(one) in shapes)
    if weights > DOMINANT_PART_SHARE * total:
        return advice.WEIGHTS
    for largest in peak.held[:1]:
        if largest.shape and largest.bytes >= DOMINANT_TENSOR_SHARE * total:
            return advice.ONE_TENSOR.format(tensor=largest.shape.text(layout=False))
    if parts[MemoryPart.OUTPUTS] > DOMINANT_PART_SHARE * total:
        return advice.OUTPUTS
    return advice.SMALLER
