"""The line to change and the cures, where memory runs out."""

from typing import Any, NamedTuple

from xlalog.analysis.context import Context
from xlalog.analysis.cures import cure
from xlalog.analysis.memory.peak import Held, Peak
from xlalog.model.diagnosis import Cure, Diagnosis, Observation
from xlalog.model.memory import MAIN_MEMORIES, Basis, Memory, MemoryPart
from xlalog.model.wording import in_torch_terms, size

DOMINANT_TENSOR_SHARE = 0.2
"""A tensor with a fifth of the peak, and its few copies beside it, is worth shrinking by itself."""
DOMINANT_PART_SHARE = 0.5
"""Only a part with over half of the peak decides the cure; otherwise it is the activations."""
PADDING_SHARE = 0.5
"""Padding is named as the cure when it makes up half of the memory that is missing."""
SMALL_REQUEST_SHARE = 0.1
"""A refused request under a tenth of its graph's peak means that others filled the device."""
_ACTIVATIONS = ("checkpoint", "smaller-batch", "bfloat16")
_WEIGHTS = ("shard-weights", "bfloat16")
_BY_PHASE = {"load": "free-tensors", "run": "find-kept-tensors"}
_BY_SPACE = {"smem": "smaller-index-tables", "sparsecore": "fewer-lookups"}


class Shortage(NamedTuple):
    """An out-of-memory error: as a `crash`, its own `report`, and the graph that failed."""

    crash: Observation[Any]
    report: Memory | None
    peak: Peak | None

    @property
    def trusts_report(self) -> bool:
        """The device's own list of allocations wins over an estimate from the graph."""
        is_planned = self.peak and self.peak.memory.basis == Basis.PLAN
        return bool(self.report and self.report.allocations) and not is_planned


def diagnose_shortage(context: Context, seen: Observation[Shortage]) -> Diagnosis:
    """The origin is the user's line behind the largest buffer."""
    _, report, peak = facts = seen.facts
    listed = report.allocations[:1] if report else ()
    places = [context.stacks.node_place(one.frames) for one in listed]
    if peak and not facts.trusts_report:
        places[:0] = [one.place for one in peak.held[:1]]
    elif peak:
        # The error may give no line of the user's, but it does say which tensor is meant.
        shapes = [(one.shape or "").partition("{")[0] for one in listed]
        places += [one.place for one in peak.held if one.shape and one.shape.text(False) in shapes]
    origin = next((place.user for place in places if place.user), None)
    return Diagnosis(cures=cures_for(report, None if facts.trusts_report else peak), origin=origin)


def cures_for(report: Memory | None, peak: Peak | None) -> tuple[Cure, ...]:
    if report is None:
        return _for_graph(peak) if peak else _for_report(Memory("compile"))
    if report.space not in MAIN_MEMORIES:
        return (cure(_BY_SPACE.get(report.space, "smaller-blocks"), space=report.space),)
    if report.phase in _BY_PHASE:
        if report.needed and (report.available or 0) >= report.needed:
            return (cure("defragment"),)
        if peak and _is_to_blame(peak, report):
            return _for_graph(peak)
        return (cure(_BY_PHASE[report.phase]),)
    waste = sum(one.padding for one in report.allocations)
    missing = (report.needed or 0) - (report.available or 0)
    if waste > 0 and waste >= PADDING_SHARE * missing and not report.has_one_too_large:
        return cure("fit-the-tiles", waste=size(waste)), cure("smaller-batch")
    return _for_graph(peak) if peak and not _is_mostly_inputs(report) else _for_report(report)


def _is_to_blame(peak: Peak, report: Memory) -> bool:
    """Whether the graph is what did not fit, rather than the last of many things.

    A request that is a small part of the graph's own peak fails only on a device that was full.
    """
    return (report.needed or peak.memory.bytes) >= SMALL_REQUEST_SHARE * peak.memory.bytes


def _is_mostly_inputs(report: Memory) -> bool:
    parts = dict(report.breakdown)
    return parts.get("arguments", 0) > max(parts.get("program", 0), parts.get("temporaries", 0))


def _for_report(report: Memory) -> tuple[Cure, ...]:
    if _is_mostly_inputs(report) and not report.has_one_too_large:
        return tuple(map(cure, _WEIGHTS))
    for largest in report.allocations[:1]:
        is_dominant = report.needed and largest.size >= DOMINANT_TENSOR_SHARE * report.needed
        if is_dominant or report.has_one_too_large:
            tensor = (largest.shape or "the largest tensor").partition("{")[0]
            return (cure("smaller-tensor", tensor=in_torch_terms(tensor)),)
    return tuple(map(cure, (*_ACTIVATIONS, "sync-every-step")))


def _dims(held: Held) -> tuple[int, ...]:
    """In any order, since the compiler may keep a gradient transposed."""
    return tuple(sorted(length or 0 for length in held.shape.dims)) if held.shape else ()


def _for_graph(peak: Peak) -> tuple[Cure, ...]:
    total, parts = peak.memory.bytes, dict(peak.memory.parts)
    # Gradients, and the optimizer's state in its first step, have the shapes of the weights.
    shapes = {_dims(one) for one in peak.held if one.part == MemoryPart.WEIGHTS}
    weights = sum(one.bytes for one in peak.held if _dims(one) in shapes)
    if weights > DOMINANT_PART_SHARE * total:
        return tuple(map(cure, _WEIGHTS))
    for largest in peak.held[:1]:
        if largest.shape and largest.bytes >= DOMINANT_TENSOR_SHARE * total:
            return (cure("smaller-tensor", tensor=in_torch_terms(largest.shape.text(False))),)
    if parts[MemoryPart.OUTPUTS] > DOMINANT_PART_SHARE * total:
        return (cure("drop-outputs"),)
    return tuple(map(cure, _ACTIVATIONS))
