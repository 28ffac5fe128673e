"""Decompositions that torch does not have."""

from __future__ import annotations

from typing import Any

import torch

from xlalog.fixer.helpers.common import require, rule


@rule("aten::_embedding_bag")
def embedding_bag(
    weight: torch.Tensor,
    indices: torch.Tensor,
    offsets: torch.Tensor,
    scale_grad_by_freq: bool = False,
    mode: int = 0,
    sparse: bool = False,
    per_sample_weights: torch.Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int = -1,
) -> Any:
    require(not (scale_grad_by_freq or sparse) and mode in (0, 1))  # 0 is a sum and 1 a mean.
    starts = indices.new_zeros(len(indices) + 1).index_add(0, offsets, torch.ones_like(offsets))
    bags, counted = starts[:-1].cumsum(0) - 1, indices != padding_idx
    rows = weight[indices]
    if per_sample_weights is not None:
        rows = rows * per_sample_weights[:, None]
    sums = weight.new_zeros(len(offsets), weight.shape[1])
    sums = sums.index_add(0, bags, torch.where(counted[:, None], rows, 0))
    sizes = torch.zeros_like(offsets).index_add(0, bags, counted.to(offsets.dtype))
    result = sums / sizes.clamp(min=1)[:, None] if mode else sums
    return result[: len(offsets) - include_last_offset], bags, sizes, sizes.clone()


@rule("aten::scatter_reduce.two")
def scatter_reduce(
    tensor: torch.Tensor, dim: int, index: Any, source: Any, reduce: str, include_self: bool = True
) -> Any:
    """XLA reduces only together with what `tensor` holds, so make that something neutral."""
    require(not include_self and tensor.is_floating_point())
    neutral = {"sum": 0, "prod": 1, "amax": -torch.inf, "amin": torch.inf}[reduce]
    start = tensor.scatter(dim, index, torch.full_like(source, neutral))
    return start.scatter_reduce(dim, index, source, reduce)


@rule("aten::median.dim")
def median_along(tensor: torch.Tensor, dim: int, keepdim: bool = False) -> Any:
    require(tensor.dim() and tensor.numel())
    order = tensor.sort(dim=dim, stable=True).indices
    index = order.narrow(dim, (tensor.shape[dim] - 1) // 2, 1)
    nans = tensor.isnan()  # The median of values that hold a NaN is the first NaN.
    index = torch.where(nans.any(dim, keepdim=True), nans.int().argmax(dim, keepdim=True), index)
    values = tensor.gather(dim, index)
    return (values, index) if keepdim else (values.squeeze(dim), index.squeeze(dim))


@rule("aten::median")
def median(tensor: torch.Tensor) -> Any:
    flat = tensor.flatten()
    value = median_along(flat.detach(), 0)[0]
    # Equal values share the gradient, as they do that of a maximum.
    return flat.masked_fill(flat > value, -torch.inf).amax(0) if flat.requires_grad else value
