"""Says what goes between the device and the host: reads, fallbacks and repeated uploads."""

from __future__ import annotations

from typing import TYPE_CHECKING

from xlalog.analysis.wording import Words
from xlalog.analysis.wording.behind import CAPTURE, explained
from xlalog.model.diagnosis import Diagnosis, Observation
from xlalog.model.wording import duration, listing, plural, size

if TYPE_CHECKING:
    from xlalog.analysis.findings.cpu_fallback import Calls
    from xlalog.analysis.findings.host_sync import HostRead
    from xlalog.analysis.findings.repeated_upload import Resent

_NOTABLE_WAIT_SECONDS = 10


def _how_often(times: int | None, steps: int | None) -> str:
    often = "once" if times == 1 else plural(times or 0, "time")
    return often + (f" in {plural(steps, 'step')}" if steps else "")


def reads(seen: Observation[HostRead], why: Diagnosis) -> Words:
    facts, often = seen.facts, _how_often(seen.cost.times, seen.facts.steps)
    message = {
        "before": f"Reads a tensor value before the step's sync, {often}.",
        "after": f"Reads a value after the step's sync, {often}. That splits no graph, but the "
        "host waits for the device when it could be tracing the next step.",
        "no sync": f"Reads a tensor value {often}, and waits for a graph each time.",
        "loop": f"Reads a tensor value {often} in a loop that has no sync, and waits for a graph "
        "each time.",
        "unknown": f"Reads from the device {often}.",
    }[facts.when]
    if facts.repeated:
        seconds = facts.repeated.seconds
        message += (
            " The read keeps only its own value, so the device does the work that leads to it "
            f"again for the next read or sync{f': {duration(seconds)} in all' if seconds else ''}."
        )
    evidence = []
    if facts.other_lines:
        places = [frame.place for frame in facts.other_lines]
        evidence.append(f"Some of the reads are at {listing(places, 5)}.")
    if facts.first_step:
        evidence.append(f"From step {facts.first_step:,} on, it reads in most steps.")
    if seen.is_problem:
        unplaced = f"Look for .item(), .cpu(), print() or an `if` on a tensor. {CAPTURE}"
        remark = "" if seen.place.frames else unplaced
    elif facts.when == "after":
        remark = "" if why.cures else "If that wait matters, read the value only every N steps."
    elif facts.waited >= _NOTABLE_WAIT_SECONDS:
        remark = (
            f"They split no graph, but the host waited {duration(facts.waited)} for them, part of "
            "it for the step itself. Read less often, or stack the values and read once."
        )
    else:
        remark = "These reads hold up few steps, or none, so they cost little."
    return explained(Words(message, evidence, remark=remark), seen, why)


def fallbacks(seen: Observation[Calls], why: Diagnosis) -> Words:
    facts, times = seen.facts, seen.cost.times
    subject, verb = listing(seen.ops, 4), "runs" if len(seen.ops) == 1 else "run"
    if facts.only_on == "TPU":
        return Words(
            f"{subject} of 64-bit integers ran on the device here, but falls back to the CPU on a "
            "TPU, which has no such product."
        )
    if not facts.is_named:
        subject, verb = f"One of {subject}", "runs"
    message = f"{subject} {verb} on the CPU{f', {_how_often(times, facts.steps)}' * bool(times)}."
    if facts.only_on == "CPU":
        return Words(message, remark="Nothing to change: on a TPU this runs on the device.")
    if not seen.is_problem:
        return Words(message, remark="So few calls cost little.")
    evidence = ["x[mask] and torch.where(mask) call nonzero."] * ("aten::nonzero" in seen.ops)
    if facts.executions:
        extra = plural(facts.executions, "more execution")
        evidence.append(f"The device must first compute its inputs, which takes {extra}.")
    if facts.backward:
        evidence.append(f"The backward pass makes {facts.backward:,} of the calls.")
    if not facts.is_certain:
        evidence.append(f"The log ties no op to a line; this is the best match. {CAPTURE}")
    remark = "" if seen.place.frames or facts.is_captured else CAPTURE
    return explained(Words(message, evidence, remark=remark), seen, why)


def uploads(seen: Observation[Resent], _: Diagnosis) -> Words:
    count, largest = seen.cost.per_step or 0, seen.facts.largest
    shape = f"[{', '.join(map(str, largest.shape))}]"
    if count > 1:
        return Words(
            f"Sends the same data to the device in every step: {size(seen.facts.bytes)} in "
            f"{count:.0f} uploads, the largest of shape {shape}."
        )
    when = "every step" if count == 1 else "most steps"
    return Words(f"Sends the same {size(largest.size)} tensor, {shape}, to the device in {when}.")
