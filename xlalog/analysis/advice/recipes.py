"""What to do about a read, a fallback or a recompile in code that the user can rewrite."""

from __future__ import annotations

import re
from collections.abc import Sequence

from xlalog.analysis.advice import decompositions
from xlalog.analysis.advice.notes import USUAL_CAUSE
from xlalog.model.finding import Finding, Variation
from xlalog.model.terms import Reason

BEFORE_UPLOAD = (
    "This needs only the step's fresh data, so do it on the CPU before .to(device), for instance "
    "in the data loader's collate function."
)

_FIXED_SIZE = (
    "Keep the size fixed: in place of x[mask] or nonzero, multiply by the mask or use "
    "torch.where(mask, x, 0), and divide by mask.sum()."
)
_OPS = (
    (
        r"unique(?!_consecutive)|bincount",
        "Count with a fixed size instead: F.one_hot(x, classes).sum(0).",
    ),
    (r"nonzero|masked_select", _FIXED_SIZE),
    (
        r"repeat_interleave",
        "Give repeat_interleave a Python number in place of a tensor of counts, or gather with "
        "index_select and an index of fixed size.",
    ),
    (r"median", "Take the value from torch.sort, which runs on the device."),
    (r"isin", "Use (x.unsqueeze(-1) == values).any(-1), which runs on the device."),
    (
        r"embedding_bag",
        "Use nn.Embedding and reduce the result yourself, as in embedding(ids).mean(1). Bags of "
        "different lengths need padding and a mask.",
    ),
    (
        r"adaptive_(?:avg|max)_pool",
        "torch_xla runs adaptive pooling on the device only if the output size divides the input "
        "size. Choose one that does, which changes the results.",
    ),
    (
        r"upsample_(?:nearest|bilinear)2d_backward",
        "torch_xla's lowering of this op is written for TPUs, so check on one before changing it.",
    ),
    (r"ctc_loss", "torch_xla has no CTC loss, so each call is a round trip to the host."),
    (
        r"nms",
        "Keep a fixed number of boxes with torch.topk, and run nms on CPU copies of those after "
        "the sync. Keeping too few can change the results.",
    ),
)
_OTHER_OPS = (
    "torch_xla cannot run this op on the device. Write it with other ops, or move it out of the "
    "step."
)

_VISIBLE_READ = re.compile(r"\.(?:item|cpu|numpy|tolist)\(|\b(?:print|float|int|bool)\(|\bf[\"']")
_LATER = (
    "read it every N steps, or after the step with xm.add_step_closure. If you need it at once, "
    "call torch_xla.sync() between computing it and reading it."
)
# Ops that read an argument inside C++, where no frame shows it.
_HIDDEN_READS = (
    (
        r"\bone_hot\((?:[^(),]|\([^()]*\))*\)",
        "one_hot reads the largest label to choose its width. Pass num_classes.",
    ),
)
_TENSOR_INDEX = (
    "A 0-d tensor used as an index is read, and its value baked in. Use "
    "x.index_select(0, index.view(1)). Looping over a tensor on the device bakes in the position "
    "too: loop over it on the CPU, and move each item with .to(device)."
)


def for_read(source: str | None) -> str:
    """`source` is the line that reads, if its text is known."""
    if source is None:
        return f"Keep the value on the device, and {_LATER}"
    if hidden := hidden_read(source):
        return hidden
    if re.match(r"(?:if|elif|while|assert) ", source):
        return (
            "A Python condition on a tensor waits for its value. Compute both outcomes and choose "
            "with torch.where, or test only every N steps, after torch_xla.sync()."
        )
    if not _VISIBLE_READ.search(source):
        return (
            "Something on this line needs a tensor's value in Python: an index, a size, or an "
            "argument of max(), min() or range(). Use a tensor op for it, such as index_select or "
            "clamp, or keep that value on the CPU."
        )
    example = " (`total += loss.detach()`)" * ("+=" in source)
    return f"Keep the value on the device{example}, and {_LATER}"


def hidden_read(source: str) -> str | None:
    return next((text for pattern, text in _HIDDEN_READS if re.search(pattern, source)), None)


def recipe_for(op: str) -> str | None:
    return next((text for pattern, text in _OPS if re.search(pattern, op)), None)


def replaces_the_call(finding: Finding) -> bool:
    """Whether its recipe is about a whole op, and so holds for a library's wrapper of the op."""
    sized_by = finding.variation and finding.variation.sized_by
    ops = [sized_by] if sized_by else finding.ops
    return bool(ops) and _FIXED_SIZE not in map(recipe_for, ops)


def for_fallback(ops: Sequence[str]) -> str:
    cures: dict[str, str] = {}
    composable = decompositions.composable(ops)
    for op in ops:
        cure = decompositions.cure(composable) if op in composable else recipe_for(op)
        cures.setdefault(cure or _OTHER_OPS, op)
    if len(cures) <= 1:
        return next(iter(cures), _OTHER_OPS)
    ranked = sorted(cures, key=lambda cure: cure == _OTHER_OPS)
    return " ".join(f"{cures[cure]}: {cure}" for cure in ranked[:3])


def for_recompile(reason: str | None, variation: Variation, reads_there: bool) -> str:
    """`reads_there` says that the same line also reads a tensor's value."""
    if reason == Reason.GROWTH:
        if variation.job_syncs:
            return "The job syncs, but not between these reads. Sync inside the loop that reads."
        return (
            "Call torch_xla.sync() at the end of every step, or iterate over an MpDeviceLoader, "
            "which does it for you."
        )
    if reason == Reason.SHAPE:
        return _for_shape(variation)
    if reason == Reason.CONSTANT:
        return _for_constant(variation, reads_there)
    if reason == Reason.STRUCTURE:
        return (
            "Run the same ops every step: a fixed number of rounds, with torch.where on "
            "torch.tensor([flag]).to(device) to mask what is not needed. Without gradients, "
            "torch_xla.sync() inside the loop also lets one graph be reused."
        )
    if variation.were_compared:
        return "Look for sharding, buffer donation or XLA flags that change during the run."
    return USUAL_CAUSE


def _for_constant(variation: Variation, reads_there: bool) -> str:
    if not re.search("slice|select|narrow|roll|pad", variation.op):
        return (
            "Pass the value as a tensor, torch.tensor([value]).to(device), so that it is an input. "
            "The brackets matter. An op that takes only numbers has to be written with others."
        )
    if reads_there:
        return _TENSOR_INDEX
    return (
        "Index with a tensor in place of a Python number: x.index_select(dim, index) or "
        "x.index_copy(dim, index, y), with index made on the CPU and moved by .to(device). A "
        "table or a schedule can stay on the CPU, and be indexed there."
    )


def _for_shape(variation: Variation) -> str:
    if variation.sized_by:
        return f"The size depends on the data. {recipe_for(variation.sized_by) or _FIXED_SIZE}"
    if variation.is_appended_to:
        return (
            "A tensor is appended to every step, as a key-value cache is. Make it full size once "
            "and write into it with index_copy, the position being a tensor on the device (in "
            "transformers, a StaticCache)."
        )
    if not variation.is_input:
        return (
            "Give the result one size: use the largest, and mask the part that is not needed or "
            "cut it off on the CPU."
        )
    return for_input(variation)


def for_input(variation: Variation, where: str = "") -> str:
    """`where` says who should do it: ` in collate()`."""
    shapes = variation.shapes
    if len({shape.dtype for shape in shapes}) > 1:
        return f"Convert the input to one dtype{where} before it moves to the device."
    note = " torch.compile builds an XLA program for each size." * variation.by_dynamo
    if len({shape.dims[1:] for shape in shapes}) == 1:
        return (
            f"Pad batches to one size{where} and mask the padding. If only last batches are "
            f"short, use drop_last=True, which leaves data out.{note}"
        )
    if shapes and all(len(shape.dims) >= 4 for shape in shapes):
        return (
            f"Resize the images to one size{where}, or to a few, which changes the results. Or "
            f"pad them, and mask the padding.{note}"
        )
    return f"Pad batches to one length{where}, or to a few buckets, and mask the padding.{note}"
