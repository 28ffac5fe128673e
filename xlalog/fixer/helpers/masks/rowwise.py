"""Deferred masks: ops that treat each row by itself."""

from __future__ import annotations

import math
from functools import reduce
from typing import Any

import torch

from xlalog.fixer.helpers.common import (
    map_tensors,
    name_of,
    require,
    rule,
    tensors_in,
    writes_first,
)
from xlalog.fixer.helpers.masks.indexing import nonzero
from xlalog.fixer.helpers.masks.selection import Selection, aligned, selections_in, whole_of

POINTWISE = """
    abs acos add addcdiv addcmul asin atan atan2 bitwise_and bitwise_not bitwise_or bitwise_xor ceil
    celu clamp clamp_max clamp_min clip clone cos cosh digamma div elu eq erf erfc exp exp2 expm1
    floor floor_divide fmod full_like ge gelu gt hardsigmoid hardswish hardtanh isclose isfinite
    isinf isnan le leaky_relu lerp lgamma log log10 log1p log2 log_sigmoid logaddexp logical_and
    logical_not logical_or logical_xor logit lt masked_fill maximum minimum mish mul nan_to_num ne
    neg ones_like pow reciprocal relu relu6 remainder round rsqrt rsub selu sigmoid sign silu sin
    sinh softplus sqrt square sub tan tanh true_divide trunc xlogy zeros_like
""".split()
OPERATORS = "add and div eq floordiv invert mod mul or pow sub truediv xor".split()
POINTWISE_NAMES = [
    *POINTWISE,
    *(f"{name}_" for name in POINTWISE),
    *(f"__{side}{name}__" for name in OPERATORS for side in ("", "r", "i")),
]


@rule(" ".join(POINTWISE_NAMES))
def pointwise(func: Any, *args: Any, **kwargs: Any) -> Selection:
    target, in_place = args[0] if args else None, writes_first(func, kwargs)
    require(not kwargs.get("requires_grad") and "device" not in kwargs)
    if in_place:
        require(isinstance(target, Selection))
        rows = target.rows  # type: ignore[union-attr]
        args, kwargs = map_tensors(
            lambda t: t.moved_to(rows) if isinstance(t, Selection) else t, (args, kwargs)
        )
    (args, kwargs), rows = aligned((args, kwargs))
    (back,) = {s.axis - s.dim() for s in selections_in((args, kwargs))}
    operands = [whole_of(tensor) for tensor in tensors_in((args, kwargs))]
    floats = [t.dtype for t in operands if t.dim() and t.is_floating_point()]

    def full(tensor: torch.Tensor) -> torch.Tensor:
        if isinstance(tensor, Selection):
            whole = whole_of(tensor)
            return whole.clone() if in_place and tensor is target else whole
        require(tensor.dim() < -back or tensor.shape[back] == 1)
        if not tensor.requires_grad:
            return tensor
        # Its gradient is a sum over the rows, which the dropped ones must stay out of.
        if floats and not tensor.dim():
            tensor = tensor.to(rows.mask.device, reduce(torch.promote_types, floats))
        tensor = tensor[(None,) * (-back - tensor.dim())]
        return rows.fill(tensor, tensor.dim() + back, 1)

    result = func(*map_tensors(full, args), **map_tensors(full, kwargs))
    if in_place and isinstance(target, Selection):
        return target.overwrite(result)
    return Selection(result, rows, result.dim() + back)


@rule("where")
def where(func: Any, *args: Any, **kwargs: Any) -> Any:
    if len(args) == 1 and not kwargs:
        return nonzero(func, args[0], as_tuple=True)
    return pointwise(func, *args, **kwargs)


@rule("dropout")
def dropout(func: Any, tensor: Any, p: float, training: bool, inplace: bool = False) -> Any:
    require(not (p and training))  # The random numbers depend on the size.
    return tensor


@rule("to type_as contiguous float double half bfloat16 long int bool")
def convert(func: Any, tensor: torch.Tensor, *args: Any, **kwargs: Any) -> torch.Tensor:
    result = func(whole_of(tensor), *map(whole_of, args), **kwargs)
    if not isinstance(tensor, Selection):
        return result
    require(result.device == tensor.device)
    return tensor if result is tensor.whole else Selection(result, tensor.rows, tensor.axis)


@rule(
    "dtype device layout ndim dim requires_grad is_cuda is_xla is_cpu is_sparse is_nested "
    "is_floating_point is_complex new_zeros new_ones new_full new_empty"
)
def describe(func: Any, tensor: Selection, *args: Any, **kwargs: Any) -> Any:
    return func(whole_of(tensor), *args, **kwargs)


@rule("shape size numel nelement __len__")
def measure(func: Any, tensor: Selection, dim: int | None = None) -> Any:
    """The selected size costs one read for each mask, but no compilation for each size."""
    require(isinstance(tensor, Selection))
    name, shape = name_of(func), list(tensor.whole.shape)
    dim = 0 if name == "__len__" else dim
    if dim is None or range(len(shape))[dim] == tensor.axis:
        shape[tensor.axis] = tensor.rows.count()
    if dim is not None:
        return shape[dim]
    return torch.Size(shape) if name in ("shape", "size") else math.prod(shape)


@rule("detach data unsqueeze squeeze t T mT transpose permute expand")
def rearrange(func: Any, tensor: Selection, *args: Any, **kwargs: Any) -> Selection:
    require(isinstance(tensor, Selection))
    name, shape, axis = name_of(func), list(tensor.whole.shape), tensor.axis
    if name == "squeeze":
        dim = [*args, *kwargs.values(), None][0]
        others = dim is not None and range(len(shape))[dim] != axis
        require(others or (shape[axis] > 1 and tensor.rows.count() != 1))
    # Where the axis goes shows on an empty tensor, in which it alone has the size 0.
    require(all(shape))
    shape[axis] = 0
    moved = func(torch.empty(shape), *args, **kwargs).shape.index(0)
    view = Selection(func(tensor.whole, *args, **kwargs), tensor.rows, moved)
    return tensor.view_by(view, lambda base: func(base, *args, **kwargs))


@rule("view reshape flatten")
def reshape(func: Any, tensor: Selection, *args: Any, **kwargs: Any) -> Selection:
    require(isinstance(tensor, Selection) and math.prod(tensor.whole.shape[: tensor.axis]) == 1)
    row = tensor.whole.shape[tensor.axis + 1 :]
    if name_of(func) == "flatten":
        require(tensor.axis == 0)
        first, *rest = func(tensor.whole, *args, **kwargs).shape
    else:
        first, *rest = args[0] if isinstance(args[0], (tuple, list)) else args
        require(first == -1 or first == tensor.rows.known != 0)
        rest = list(torch.empty(row, device="meta").reshape(rest).shape) if first != -1 else rest
    require(all(type(size) is int and size > 0 for size in rest))
    times, left = divmod(math.prod(row), math.prod(rest))
    require(times and not left)
    view = Selection(tensor.whole.reshape(-1, *rest), tensor.rows.repeated(times), 0)
    return tensor.view_by(view, lambda base: func(base, *args, **kwargs))


@rule("linear layer_norm embedding one_hot")
def layer(func: Any, tensor: Selection, *args: Any, **kwargs: Any) -> Selection:
    require(isinstance(tensor, Selection) and not selections_in((args, kwargs)))
    name = name_of(func)
    mixed = len(args[0]) if name == "layer_norm" else int(name == "linear")
    require(tensor.axis < tensor.dim() - mixed)
    require(not any(map(kwargs.get, ("max_norm", "scale_grad_by_freq", "sparse"))))
    require(name != "embedding" or not tensor.is_floating_point())  # Or it would be the table.
    require(name != "one_hot" or [*args, *kwargs.values(), -1][0] > 0)
    return Selection.of(func(tensor.filled(0), *args, **kwargs), tensor.rows, tensor.axis)


@rule("matmul __matmul__ mm mv dot")
def matmul(func: Any, left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    require(right.dim() <= 2)
    if not isinstance(right, Selection):
        require(left.axis < left.dim() - 1)
        return Selection.of(func(left.filled(0), right), left.rows, left.axis)
    if not isinstance(left, Selection):
        require(right.axis == 1)
        return Selection.of(func(left, right.filled(0)), right.rows, left.dim() - 1)
    require(left.axis == left.dim() - 1 and right.axis == 0)
    return func(left.filled(0), right.moved_to(left.rows).filled(0))
