"""Cures for ops that run on the CPU."""

from __future__ import annotations

import re
from collections.abc import Sequence

from xlalog.analysis.cures import Advice
from xlalog.model.patterns import regex

SELECTS = regex(r"nonzero|masked_select")
"""The ops behind `x[mask]`, whose cure depends on what is done with the selection."""

DECOMPOSED = frozenset(
    "_adaptive_avg_pool2d _weight_norm_interface channel_shuffle col2im grid_sampler_2d huber_loss "
    "im2col linalg_cross logaddexp multi_margin_loss nansum renorm sinc upsample_bicubic2d "
    "upsample_linear1d upsample_nearest1d upsample_nearest3d".split()
)
"""tests/advice checks the values and gradients of each. torch's table has many more, but some of
those have no gradient, give another one, or end in the same fallback."""

# By id: the ops that it is for, and the advice.
_FOR_OPS = {
    "all-values": (
        r"unique(?!_consecutive)",
        Advice(
            "In place of the values that unique() finds, take a fixed set, torch.arange(n) of all "
            "that can occur, and mask those that are absent. F.one_hot(labels, n).sum(0) counts "
            "each; clamp a count to 1 before you divide by it.",
            tried=True,
        ),
    ),
    "count-with-one-hot": (
        r"bincount",
        Advice("In place of bincount, use F.one_hot(x, classes).sum(0).", tried=True),
    ),
    "repeat-by-number": (
        r"repeat_interleave",
        Advice(
            "If all the counts are equal, give repeat_interleave a Python number. Otherwise gather "
            "with index_select and an index of fixed size.",
            tried=True,
        ),
    ),
    "median-by-sort": (
        r"median",
        Advice("Take the median from torch.sort, which runs on the device.", tried=True),
    ),
    "isin-by-comparing": (
        r"isin",
        Advice("In place of isin, use (x.unsqueeze(-1) == values).any(-1).", tried=True),
    ),
    "plain-embedding": (
        r"embedding_bag",
        Advice(
            "Use nn.Embedding and reduce the result yourself, as in embedding(ids).mean(1). Bags "
            "of different lengths need padding and a mask.",
            tried=True,
        ),
    ),
    "dividing-pool": (
        r"adaptive_(?:avg|max)_pool",
        Advice(
            "torch_xla runs adaptive pooling on the device only if the output size divides the "
            "input size. You can choose one that does.",
            "the output has another size",
            tried=True,
        ),
    ),
    "nms-on-cpu": (
        r"::nms",
        Advice(
            "Keep a fixed number of boxes with torch.topk, and run nms on CPU copies of those "
            "after the sync.",
            "boxes beyond that number are lost",
            tried=True,
        ),
    ),
    "multiply-and-sum": (r"::dot$", Advice("In place of dot, use (a * b).sum().")),
}

CURES = {
    **{id: advice for id, (_, advice) in _FOR_OPS.items()},
    "decompose": Advice(
        "torch can compose this from ops that run on the device, with the same results. Add once, "
        "after the imports (tried on 2.9): `{code}`",
        tried=True,
    ),
    "use-other-ops": Advice(
        "torch_xla cannot run this op on the device. Write it with other ops, or move it out of "
        "the step."
    ),
}


def cure_for(op: str) -> str | None:
    """The id of a cure that replaces the op."""
    return next((id for id, (pattern, _) in _FOR_OPS.items() if re.search(pattern, op)), None)


def forward_op(op: str | None) -> str:
    """`torchvision::roi_align` for itself, and for `torchvision::_roi_align_backward.out`."""
    return re.sub(r"(?<=::)_+|_(?:backward|forward)|\..*", "", op or "")


def _name(op: str) -> str:
    return op.removeprefix("aten::").partition(".")[0].removesuffix("_backward")


def composable(ops: Sequence[str]) -> list[str]:
    """Those that `decompose` removes. A backward op goes with its forward op, and never alone."""
    cured = DECOMPOSED.intersection(op.removeprefix("aten::") for op in ops)
    return [op for op in ops if _name(op) in cured]


def registration(ops: Sequence[str]) -> str:
    """One statement that registers torch's own decompositions of `composable` ops."""
    listed = ", ".join(f"torch.ops.aten.{name}.default" for name in sorted(set(map(_name, ops))))
    return (
        f'for op in [{listed}]: torch.library.impl(op.name(), ("XLA", "AutogradXLA"), '
        "torch._decomp.decomposition_table[op])"
    )
