"""Decompositions: ops that XLA lacks, built from ops that it has."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch.utils._python_dispatch import TorchDispatchMode

from xlalog.fixer.helpers.common import aten, functionalized, map_tensors, tensors_in

REGISTERING = threading.Lock()


@contextmanager
def decomposed(*names: str) -> Iterator[None]:
    """Builds each op that would fall back to the CPU from others, mostly as torch itself does.

    Those with no XLA kernel are found. Name any whose kernel refuses some arguments, as in
    `decomposed("aten::kthvalue")`. An op whose backward pass would fall back is decomposed
    before autograd sees it, and that lasts beyond the block.
    """
    ops = frozenset(name.split(".")[0] for name in names)
    with REGISTERING:
        for op in with_backward_falling_back(ops):
            decompose_for_autograd(op)
    with Decompose(ops):
        yield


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
    if scale_grad_by_freq or sparse or mode not in (0, 1):  # 0 is a sum and 1 a mean.
        return NotImplemented
    starts = indices.new_zeros(len(indices) + 1).index_add(0, offsets, torch.ones_like(offsets))
    bags, counted = starts[:-1].cumsum(0) - 1, indices != padding_idx
    rows = (
        weight[indices]
        if per_sample_weights is None
        else weight[indices] * per_sample_weights[:, None]
    )
    sums = weight.new_zeros(len(offsets), weight.shape[1])
    sums = sums.index_add(0, bags, torch.where(counted[:, None], rows, 0))
    sizes = torch.zeros_like(offsets).index_add(0, bags, counted.to(offsets.dtype))
    result = sums / sizes.clamp(min=1)[:, None] if mode else sums
    return result[: len(offsets) - include_last_offset], bags, sizes, sizes.clone()


def scatter_reduce(
    tensor: torch.Tensor, dim: int, index: Any, source: Any, reduce: str, include_self: bool = True
) -> Any:
    """XLA reduces only together with what `tensor` holds, so make that something neutral."""
    neutral = {"sum": 0, "prod": 1, "amax": -torch.inf, "amin": torch.inf}
    if include_self or reduce not in neutral or not tensor.is_floating_point():
        return NotImplemented
    start = tensor.scatter(dim, index, torch.full_like(source, neutral[reduce]))
    return start.scatter_reduce(dim, index, source, reduce)


def median_along(tensor: torch.Tensor, dim: int, keepdim: bool = False) -> Any:
    if not tensor.dim() or not tensor.numel():
        return NotImplemented
    order = tensor.sort(dim=dim, stable=True).indices
    index = order.narrow(dim, (tensor.shape[dim] - 1) // 2, 1)
    nans = tensor.isnan()  # The median of values that hold a NaN is the first NaN.
    index = torch.where(nans.any(dim, keepdim=True), nans.int().argmax(dim, keepdim=True), index)
    values = tensor.gather(dim, index)
    return (values, index) if keepdim else (values.squeeze(dim), index.squeeze(dim))


def median(tensor: torch.Tensor) -> Any:
    if not tensor.numel():
        return NotImplemented
    flat = tensor.flatten()
    value = median_along(flat.detach(), 0)[0]
    # Equal values share the gradient, as they do that of a maximum.
    return flat.masked_fill(flat > value, -torch.inf).amax(0) if flat.requires_grad else value


OWN = {
    aten._embedding_bag.default: embedding_bag,
    aten.scatter_reduce.two: scatter_reduce,
    aten.median.dim: median_along,
    aten.median.default: median,
}
DECOMPOSITIONS = {**decomposition_table, **OWN}


def has_key(op: Any, *keys: str) -> bool:
    known = torch._C._dispatch_has_kernel(op.name())
    return known and any(torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), k) for k in keys)


@cache
def has_kernel(op: Any) -> bool:
    """Whether XLA runs the op, or torch builds it from others for every device."""
    return has_key(op, "XLA", "CompositeExplicitAutograd", "CompositeImplicitAutograd")


def repeatable(op: Any) -> bool:
    return not (op._schema.is_mutable or torch.Tag.nondeterministic_seeded in op.tags)


@cache
def with_backward_falling_back(names: frozenset[str]) -> list[Any]:
    found = [
        aten._embedding_bag.default,
        aten.median.default,
        aten.im2col.default,
        aten.col2im.default,
    ]
    for op in decomposition_table:
        name = f"{op.__name__.split('.')[0]}_backward"
        backward = getattr(getattr(aten, name, None), "default", None)
        if not backward or not has_key(backward, "CPU", "CompositeExplicitAutograd"):
            continue
        if op.namespace != "aten" or has_key(op, "AutogradXLA", "CompositeImplicitAutograd"):
            continue
        lacks = not has_key(backward, "XLA") and not (has_kernel(op) and has_kernel(backward))
        if repeatable(op) and (lacks or f"aten::{name}" in names):
            found.append(op)
    return found


@cache
def decompose_for_autograd(op: Any) -> torch.library.Library:
    def kernel(*args: Any, **kwargs: Any) -> Any:
        with suppress(RuntimeError, TypeError, AssertionError):
            if (result := DECOMPOSITIONS[op](*args, **kwargs)) is not NotImplemented:
                return result
        device = tensors_in(args)[0].device  # This is what the fallback does.
        result = op(*map_tensors(torch.Tensor.cpu, args), **map_tensors(torch.Tensor.cpu, kwargs))
        return map_tensors(lambda tensor: tensor.to(device), result)

    library = torch.library.Library("aten", "IMPL")
    library.impl(op, kernel, "AutogradXLA")
    return library  # The cache keeps it, and so the kernel, alive.


class Decompose(TorchDispatchMode):
    def __init__(self, names: frozenset[str]) -> None:
        super().__init__()
        self.names = names
        self.open: set[Any] = set()

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if self.applies(op) and any(tensor.is_xla for tensor in tensors_in((args, kwargs))):
            self.open.add(op)
            try:
                # The mode stays on, since the parts may need decomposing too.
                with suppress(RuntimeError, TypeError, AssertionError), self:
                    result = functionalized(DECOMPOSITIONS[op], args, kwargs)
                    if result is not NotImplemented:
                        return result
            finally:
                self.open.remove(op)
        return op(*args, **kwargs)

    def applies(self, op: Any) -> bool:
        if op not in DECOMPOSITIONS or op in self.open or not repeatable(op):
            return False
        return op in OWN or op._schema.name in self.names or not has_kernel(op)
