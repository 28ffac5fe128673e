"""What to do about a library that the user cannot rewrite, from what the probe found in it."""

from __future__ import annotations

import re
from collections.abc import Sequence

UNTRIED = "That may change the results, or the input that it accepts."
ANOTHER_OP = "It only picks another op, which may run on the CPU too."
WITH_A_CAPTURE = "`xlalog capture` would show the library's lines and the options that lead there."
ANOTHER_OPTIMIZER = "Use another optimizer, such as AdamW, which changes the results."
# Work that need not be part of the step, by the `file:function` that the user calls.
_ELSEWHERE = (
    (
        r"(?:metrics?\b|^torcheval/).*:(?:update|forward|compute|wrapped_func)$",
        "Keep the metric on the CPU, and update it with CPU copies in xm.add_step_closure.",
    ),
    (
        r"metrics/functional/",
        "If the step does not need the result, compute it on CPU copies in xm.add_step_closure.",
    ),
    (
        r"/(?:transforms|data|augment\w*)/",
        "If it needs only the batch, call it on the CPU, before .to(device).",
    ),
)


def set_option(subject: str, was: str, change: str, taker: str | None, partly: bool) -> str:
    """`was` is `momentum=None`, and `change` is `Set momentum=0.1`."""
    skipped = "this line, though not the others" if partly else "it"
    where = f" in {taker}" if taker else ""
    return f"{subject} does this because of {was}. {change}{where} to skip {skipped}. {UNTRIED}"


def steady_branch(subject: str, was: str, change: str, taker: str | None) -> str:
    where = f" in {taker}" if taker else ""
    return (
        f"With {was}, {subject} takes this branch in some steps only, and each path is a graph of "
        f"its own. {change}{where}. That changes the results."
    )


def varying_branch(subject: str | None, is_loop: bool) -> str:
    what = (
        "loop runs a varying number of times" if is_loop else "branch is taken in some steps only"
    )
    if subject:
        return f"In {subject}, this {what}, and xlalog found no option that steadies it."
    return (
        f"This {what}. Run it every step, and keep or drop its result with torch.where, on "
        "torch.tensor([flag]).to(device). Without the brackets the flag would be baked in."
    )


def counter_on_device(subject: str, name: str) -> str:
    return (
        f"{subject} reads its own `{name}`, which moved to the device with it. After .to(device), "
        f"put that back on the CPU in each {subject}: `m.{name} = m.{name}.cpu()`."
    )


def reads_its_argument(subject: str, name: str, after_sync: bool) -> str:
    cure = "It needs that value." if after_sync else "Move this call after torch_xla.sync()."
    return f"{subject} reads the `{name}` that you give it. {cure}"


def own_loss(subject: str, name: str, recipe: str) -> str:
    return (
        f"{subject} does this for its loss. Leave `{name}` out of the call, and compute the loss "
        f"yourself from what it returns. {recipe}"
    )


def only_a_check(function: str) -> str:
    return (
        f"The read only checks the input, so a copy of {function}() without it computes the same."
    )


def no_option(subject: str, what: str, was_recorded: bool) -> str:
    """`what` is `reads a value`. Only a capture can show that no option leads there."""
    found = "xlalog found no option that avoids it." if was_recorded else WITH_A_CAPTURE
    return f"{subject} {what}. {found}"


def run_elsewhere(file: str, function: str) -> str | None:
    called = f"{file}:{function}"
    return next((text for pattern, text in _ELSEWHERE if re.search(pattern, called)), None)


def rewrite(recipe: str) -> str:
    return f"You would have to replace that code. {recipe}"


def pad_in_collator(collator: str, options: Sequence[str]) -> str:
    if "pad_to_multiple_of" in options:
        return (
            f"Give {collator} pad_to_multiple_of=, large enough to leave only a few lengths. The "
            "model must mask the padding, as it does if given the attention_mask."
        )
    return f"Pad what {collator} returns to one length, or to a few buckets, and mask the padding."


def unclear_owner(place: str, caller: str | None) -> str:
    otherwise = f"; otherwise look at what {caller} calls" if caller else ""
    return (
        f"The log gives only the name {place}, which may be torch's file or one of yours. If it is "
        f"yours, change that line{otherwise}."
    )
