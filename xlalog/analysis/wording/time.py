"""The words for waiting for input, slow tracing, and a device that is slow or idle."""

from __future__ import annotations

from typing import TYPE_CHECKING

from xlalog.analysis.wording import Words
from xlalog.model.diagnosis import Diagnosis, Observation
from xlalog.model.metrics import Totals
from xlalog.model.wording import duration, listing, plural, rank_list

if TYPE_CHECKING:
    from xlalog.analysis.findings.input_wait import InputWait
    from xlalog.analysis.findings.slow_tracing import SlowLoop
    from xlalog.analysis.time.from_metrics import IdleDevice

_MANY_UPLOADS = 100
_ITERABLE = (
    "An IterableDataset must split its data by get_worker_info(), or each worker repeats it all."
)
_TRAINER = (
    "In TrainingArguments these are dataloader_num_workers and dataloader_persistent_workers."
)


def input_wait(seen: Observation[InputWait], why: Diagnosis) -> Words:
    facts, step = seen.facts, seen.facts.step
    if facts.is_hidden:
        message = (
            f"The loader makes a batch every {duration(step.batch_seconds)}, and a step needs one "
            f"every {duration(facts.work)}. Once the batches that it made during warm-up are "
            "used, the device idles for the difference."
        )
    else:
        message = (
            f"Waits {duration(step.parts.input)} for data in each step, "
            f"{step.parts.input / step.parts.steady:.0%} of the step, while the device idles."
        )
    if why.origin:
        message += f" {facts.share:.0%} of the loading is at {why.origin.place}."
    evidence = []
    if len(facts.ranks) < facts.all_ranks:
        ranks = plural(facts.all_ranks, "rank")
        evidence.append(f"Of {ranks}, these wait: {rank_list(facts.ranks)}.")
    if facts.slow.library:
        under = facts.slow.library.place
        evidence.append(f"{facts.share:.0%} of the loading time is under {under}.")
    functions = {frame.function for stack in step.fetching for frame in stack.frames}
    is_trainer = seen.place.library and seen.place.library.file.startswith("transformers/")
    remarks = [_ITERABLE] * ("__getitem__" not in functions) + [_TRAINER] * bool(is_trainer)
    return Words(message, evidence, remark=" ".join(remarks))


def slow_tracing(seen: Observation[SlowLoop], why: Diagnosis) -> Words:
    loop = seen.facts
    return Words(
        f"{'This loop' if loop.other_lines else 'This line'} makes {loop.nodes:,} small ops in "
        f"each step, {loop.node_share:.0%} of those traced. That takes the host "
        f"{duration(seen.cost.step_seconds or 0)}, {loop.time_share:.0%} of the step, and the "
        "device waits.",
        [f"The loop's other lines: {listing(loop.other_lines)}."] if loop.other_lines else [],
        remark=""
        if why.cures
        else "torch.compile would trace it once, but does not work where replicas are threads.",
    )


def slow_execution(seen: Observation[float | None], why: Diagnosis) -> Words:
    took = duration(seen.facts) if seen.facts else "over 30 s"
    return Words(
        f"The longest execution of a graph took {took}.",
        ["That includes its wait behind earlier graphs, of which a TPU queues up to 32."],
        remark="`xlalog capture --profile train.py` names the lines that the time goes to.",
    )


def idle_device(idle: IdleDevice, totals: Totals) -> str:
    uploads = round((totals.uploads or 0) / (totals.executions or 1))
    each = f", with {uploads:,} uploads for each" if uploads >= _MANY_UPLOADS else ""
    return (
        f"the device works {idle.share:.0%} of the time. The host gives it a graph only every "
        f"{duration(idle.period)}{each}. `xlalog capture --light` shows where the host's time goes"
    )
