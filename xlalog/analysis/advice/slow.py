"""What to do about a slow job, by reason, by op and by the library line that is to blame."""

from __future__ import annotations

import re
from collections.abc import Sequence

from xlalog.analysis.code.stacks import Place
from xlalog.analysis.context import Context
from xlalog.analysis.diff.changes import op_name
from xlalog.analysis.findings.recompile.causes import Case, RecompileCause
from xlalog.model.terms import Cause

CAPTURE = "To find the line, run the job with `xlalog capture train.py`."
USUAL_CAUSE = f"The usual cause is a shape that changes from step to step. {CAPTURE}"
SETTLED = "Nothing to change unless start-up is too slow: each is compiled once and then reused."
SWEEP = (
    "Each is compiled once. To have one graph, work on all the tensors first, and then sync or "
    "read once: `torch.stack(values).tolist()`."
)

_DATA_DEPENDENT = re.compile(r"nonzero|unique|masked_select|repeat_interleave|bincount|nms")
_FIXED_SIZE = (
    "Keep the size fixed: in place of x[mask] or nonzero, multiply by the mask or use "
    "torch.where(mask, x, 0), and divide by mask.sum()."
)
_GENERATE = (
    "generate() reads a stop flag and grows its cache at every token, which XLA cannot reuse. "
    "Decode in a loop of your own over fixed-size tensors: a StaticCache, the position as a "
    "tensor on the device, and torch_xla.sync() after each token."
)

# Lines of well-known libraries, as `file:function`, and what their users can do about them.
_LIBRARY_READS = (
    (r"transformers/generation/", _GENERATE),
    (
        r"transformers/(?:masking_utils|modeling_attn_mask_utils)",
        "transformers reads the attention mask to see whether SDPA can do without it. Build the "
        'model with attn_implementation="eager", which gives the same results.',
    ),
    (
        r"transformers/trainer\.py:_(?:inner_training_loop|run_epoch)",
        "Set logging_nan_inf_filter=False in TrainingArguments: the filter reads each step's loss.",
    ),
    (
        r"transformers/trainer\.py:_maybe_log",
        "Raise logging_steps in TrainingArguments: each log entry reads the loss.",
    ),
    (
        r"lightning.*(?:logger_connector|progress|apply_func)",
        "Lightning turns logged tensors into numbers. In self.log(), leave out prog_bar=True or "
        "pass on_step=False, on_epoch=True; and raise the Trainer's log_every_n_steps.",
    ),
    (
        r"torch/amp/grad_scaler|torch/cuda/amp/grad_scaler",
        "The gradient scaler reads a flag every step. On a TPU use bfloat16, which needs none.",
    ),
    (
        r"torch/optim/",
        "This optimizer reads values from the device, such as its step count. Use "
        "torch_xla.amp.syncfree's optimizers, or pass capturable=True if it takes that.",
    ),
    (
        r"torch/distributions/distribution\.py",
        "torch.distributions checks its arguments by reading them. Pass validate_args=False.",
    ),
    (
        r"torchmetrics/",
        "torchmetrics checks its inputs by reading them. Build the metric with "
        "validate_args=False, and call compute() once an epoch.",
    ),
)
_OPS = (
    (r"unique|bincount", "Count with a fixed size instead: F.one_hot(x, classes).sum(0)."),
    (r"nonzero|masked_select", _FIXED_SIZE),
    (
        r"median|quantile",
        "Take the value from torch.sort or torch.kthvalue, which run on the device.",
    ),
    (r"isin", "Use (x.unsqueeze(-1) == values).any(-1), which runs on the device."),
    (
        r"ctc_loss",
        "torch_xla has no CTC loss. Write its recursion with logsumexp over padded lengths, or "
        "accept one round trip a step.",
    ),
    (r"nms", "Select a fixed number of boxes with torch.topk, and suppress by masking."),
)
_OTHER_OPS = (
    "Write it with ops that torch_xla lowers, or move it out of the step (into the data loader, "
    "say). If neither works, ask pytorch/xla to lower it."
)


def _library_advice(context: Context, place: Place) -> str | None:
    above = (
        place.frames[: place.frames.index(place.user)]
        if place.user in place.frames
        else place.frames
    )
    lines = [f"{context.stacks.short(frame).file}:{frame.function}" for frame in above]
    if any(line.startswith("transformers/generation/") for line in lines):
        return _GENERATE
    for line in lines[:8]:
        for pattern, text in _LIBRARY_READS:
            if re.match(rf"(?:pytorch_)?(?:{pattern})", line):
                return text
    return None


def for_read(context: Context, place: Place) -> str:
    if known := _library_advice(context, place):
        return known
    if re.match(r"(?:if|elif|while|assert) ", context.sources.line(place.user) or ""):
        return (
            "A Python condition on a tensor waits for its value. Compute both outcomes and choose "
            "with torch.where, or test only every N steps, after torch_xla.sync()."
        )
    if place.library:
        return (
            f"{place.library.file.partition('/')[0]} reads it in {place.library.function}(). "
            "Call it less often or after torch_xla.sync(), or turn off the option that needs it."
        )
    return (
        "Keep the value on the device (`total += loss.detach()`) and read it every N steps, or "
        "read it after the step with xm.add_step_closure."
    )


def for_fallback(context: Context, place: Place, ops: Sequence[str]) -> str:
    if known := _library_advice(context, place):
        return known
    cures: dict[str, str] = {}
    for op in ops:
        cure = next((text for pattern, text in _OPS if re.search(pattern, op)), _OTHER_OPS)
        cures.setdefault(cure, op)
    if len(cures) <= 1:
        return next(iter(cures), _OTHER_OPS)
    ranked = sorted(cures, key=lambda cure: cure == _OTHER_OPS)
    return " ".join(f"{cures[cure]}: {cure}" for cure in ranked[:3])


def for_recompile(context: Context, cause: RecompileCause) -> str:
    if _library_advice(context, cause.place) == _GENERATE:
        return _GENERATE
    if cause.reason == "growth":
        return (
            "Call torch_xla.sync() at the end of every step, or iterate over an MpDeviceLoader, "
            "which does it for you."
        )
    if cause.reason == "shape":
        return _for_shape(context, cause)
    if cause.reason == "constant":
        if any(
            re.search("slice|select|narrow|roll|pad", change.node.op) for change in cause.changes
        ):
            return (
                "Index with a tensor in place of a Python number: x.index_select(dim, index) or "
                "x.index_copy(dim, index, y), with index made on the CPU and moved by .to(device)."
            )
        return "Pass the value as a tensor, torch.tensor(value).to(device), so that it is an input."
    if cause.reason == "structure":
        return (
            "Run the same ops every step: a fixed number of rounds, with torch.where to mask what "
            "is not needed. Or call torch_xla.sync() inside the loop, so that one graph is reused."
        )
    if any(case.explained.changes for case in cause.cases):
        return "Look for sharding, buffer donation or XLA flags that change during the run."
    return USUAL_CAUSE


def _is_appended_to(case: Case) -> bool:
    change, changes = case.change, case.explained.changes
    if not (change and changes and change.node.is_input):
        return False
    graph = changes.alignment.new
    joined = any(
        op_name(graph.nodes[at]) in ("cat", "concatenate") for at in graph.users[change.at]
    )
    return joined and all(before < after for before, after in change.steps)


def _for_shape(context: Context, cause: RecompileCause) -> str:
    lines = {cause.place.user, *(place.user for place in cause.also)}
    if any(
        call.place.user in lines and _DATA_DEPENDENT.search(call.op or "")
        for call in context.cpu_calls
    ):
        return f"The size depends on the data. {_FIXED_SIZE}"
    if cause.place.library and cause.place.library.function == "torch_pad_and_concatenate":
        return (
            "The Trainer joins predictions into a tensor that grows with each evaluation batch. "
            "Set eval_do_concat_batches=False in TrainingArguments."
        )
    if (typical := cause.typical) and all(map(_is_appended_to, typical)):
        return (
            "A tensor is appended to every step, as a key-value cache is. Make it full size once "
            "and write into it with index_copy, the position being a tensor on the device (in "
            "transformers, a StaticCache)."
        )
    changes = cause.typical_changes
    if not changes or not changes[0].node.is_input:
        return "Give the result one size: use the largest, and mask the part that is not needed."
    old, new = changes[0].old, changes[0].node
    if old and old.shape.dtype != new.shape.dtype:
        return "Convert the input to one dtype before it moves to the device."
    compiled = cause.cases[0].explained.compile.site.cause == Cause.DYNAMO
    note = " torch.compile builds an XLA program for each size." * compiled
    if old and old.shape.dims[1:] == new.shape.dims[1:]:
        return f"Pad batches to one size and mask the padding, or use drop_last=True.{note}"
    return f"Pad batches to one length, or to a few buckets.{note}"
