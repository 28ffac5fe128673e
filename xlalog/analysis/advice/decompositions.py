"""The cure for a CPU fallback that torch can compose from other ops, in a library's code too."""

from __future__ import annotations

from collections.abc import Sequence

TRIED = frozenset(
    "_adaptive_avg_pool2d _weight_norm_interface channel_shuffle col2im grid_sampler_2d huber_loss "
    "im2col linalg_cross logaddexp multi_margin_loss nansum renorm sinc upsample_bicubic2d "
    "upsample_linear1d upsample_nearest1d upsample_nearest3d".split()
)
"""tests/advice checks the values and gradients of each. torch's table has many more, but some of
those have no gradient, give another one, or end in the same fallback."""


def _forward(op: str) -> str:
    """`huber_loss` for `aten::huber_loss_backward.out`."""
    return op.removeprefix("aten::").partition(".")[0].removesuffix("_backward")


def composable(ops: Sequence[str]) -> list[str]:
    """Those that the cure removes. A backward op goes with its forward op, and never alone."""
    cured = TRIED.intersection(op.removeprefix("aten::") for op in ops)
    return [op for op in ops if _forward(op) in cured]


def code(ops: Sequence[str]) -> str:
    """One statement that registers torch's own decompositions of `composable` ops."""
    listed = ", ".join(f"torch.ops.aten.{name}.default" for name in sorted(set(map(_forward, ops))))
    return (
        f'for op in [{listed}]: torch.library.impl(op.name(), ("XLA", "AutogradXLA"), '
        "torch._decomp.decomposition_table[op])"
    )


def cure(ops: Sequence[str]) -> str:
    return (
        "torch can compose this from ops that run on the device, with the same results. Add once, "
        f"after the imports (tried on 2.9): `{code(ops)}`"
    )
