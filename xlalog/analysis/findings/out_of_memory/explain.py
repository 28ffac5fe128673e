"""Crashes for lack of device memory: how much was missing, what took it, and what to try."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator

from xlalog.model.crash import Crash
from xlalog.model.finding import Finding
from xlalog.model.memory import Allocation, Memory
from xlalog.model.terms import Kind
from xlalog.model.wording import size

_SHOWN = 3
_SMALLER = (
    "Lower the batch size or sequence length, checkpoint activations "
    "(torch_xla.utils.checkpoint), or use bfloat16."
)
_BY_PHASE = {
    "load": "The program does not fit beside the tensors that are alive. Free those that you no "
    "longer need, or shard the model (SPMD or FSDP).",
    "run": "Live tensors have filled the device. Look for a list that collects tensors every "
    "step, and for a second copy of the model; then lower the batch size.",
}


def explain(finding: Finding, crash: Crash) -> Finding:
    """The crash as an out-of-memory finding."""
    memory = crash.memory
    cure = _advice(memory) if memory else _SMALLER
    return dataclasses.replace(
        finding,
        kind=Kind.OUT_OF_MEMORY,
        memory=memory,
        advice=cure if finding.is_problem else f"{finding.advice} {cure}",
        evidence=(*(_evidence(memory) if memory else ()), *finding.evidence),
    )


def _waste(allocation: Allocation) -> int:
    return allocation.size - (allocation.unpadded or allocation.size)


def _evidence(memory: Memory) -> Iterator[str]:
    if memory.needed and memory.available is not None:
        needed, available = size(memory.needed), size(memory.available)
        if memory.phase == "compile":
            yield f"The program needs {needed} of {memory.space}; the device has {available}."
        else:
            yield f"At {memory.phase} time {needed} was asked for, with {available} free."
    for rank, allocation in enumerate(memory.allocations[:_SHOWN], 1):
        what = (allocation.shape or allocation.label or "").partition("{")[0]
        padding = f", {size(waste)} of it padding" if (waste := _waste(allocation)) > 0 else ""
        origin = f", from {allocation.frames[0].place}" if allocation.frames else ""
        order = f"Allocation {rank} of {len(memory.allocations)}"
        yield f"{order}: {size(allocation.size)} {what}{padding}{origin}."


def _advice(memory: Memory) -> str:
    if memory.phase in _BY_PHASE:
        return _BY_PHASE[memory.phase]
    if memory.space == "smem":
        return (
            "A kernel's tables of indexes do not fit in smem. Lower what they grow with: in vLLM, "
            "--max-model-len or --max-num-seqs."
        )
    if memory.space != "hbm":
        return f"One kernel's working set does not fit in {memory.space}. Use smaller block sizes."
    excess = (memory.needed or 0) - (memory.available or 0)
    waste = sum(map(_waste, memory.allocations))
    parts = dict(memory.breakdown)
    if memory.allocations and memory.allocations[0].size - waste > (memory.available or math.inf):
        return "One tensor alone is larger than the device. Compute it in chunks, or shard it."
    if waste > 0 and waste >= excess / 2:
        return (
            f"Padding wastes {size(waste)}. A TPU pads two dimensions to multiples of 8 and 128, "
            f"so reshape the largest tensors to fit those. {_SMALLER}"
        )
    if parts.get("arguments", 0) > parts.get("program", 0):
        return "Weights and optimizer state take most of it. Shard them, or use bfloat16."
    return f"{_SMALLER} Check too that every step ends in torch_xla.sync()."
