"""Deferred masks: ops along a dimension, and losses."""

from __future__ import annotations

import inspect
import math
from typing import Any

import torch

from xlalog.fixer.helpers.common import RULES, map_tensors, name_of, require, rule, tensors_in
from xlalog.fixer.helpers.masks.rowwise import pointwise
from xlalog.fixer.helpers.masks.selection import Rows, Selection, aligned, selections_in

# Where each op takes its `dim`, and the default. None is every dimension.
DIM_ARGUMENT: dict[str, tuple[int, int | None]] = {
    **dict.fromkeys("sum mean prod any all count_nonzero var std logsumexp".split(), (1, None)),
    **dict.fromkeys("max min amax amin argmax argmin softmax log_softmax".split(), (1, None)),
    **dict.fromkeys("norm linalg_norm linalg_vector_norm".split(), (2, None)),
    **dict.fromkeys("cat concat stack unbind cumsum gather".split(), (1, 0)),
    **dict.fromkeys("normalize cosine_similarity".split(), (2, 1)),
    "sort": (1, -1),
    "topk": (2, -1),
    "split": (2, 0),
    "chunk": (2, 0),
}
# What a dropped row must hold to leave an op's result alone.
NEUTRAL = {
    **dict.fromkeys("sum any count_nonzero norm linalg_vector_norm".split(), 0.0),
    **dict.fromkeys("prod all".split(), 1.0),
    **dict.fromkeys("max amax logsumexp softmax log_softmax".split(), -math.inf),
    **dict.fromkeys("min amin".split(), math.inf),
}


@rule(" ".join(name for name in DIM_ARGUMENT if name not in ("cat", "concat")))
def along(func: Any, *args: Any, **kwargs: Any) -> Any:
    name, operands = name_of(func), tensors_in((args, kwargs))
    if name in ("max", "min") and len(operands) == 2:
        return RULES["maximum"](func, *args, **kwargs)
    first = next(tensor for tensor in operands if isinstance(tensor, Selection))
    require(all(tensor.dim() == first.dim() for tensor in operands))
    at, default = DIM_ARGUMENT[name]
    dim = args[at] if len(args) > at else kwargs.get("dim", kwargs.get("axis", default))
    every = range(first.dim() + (name == "stack"))
    given = every if dim is None else dim if isinstance(dim, (tuple, list)) else [dim]
    require(given and all(type(d) is int for d in given))
    dims = [every[d] for d in given]
    require(all(isinstance(t, Selection) and t.axis == first.axis for t in operands))
    # The index of a gather may be shorter than its input.
    require(name != "gather" or all(t.rows is first.rows for t in operands))
    if first.axis in dims and name != "stack":
        require(len(operands) == 1 and (dim is None or name not in ("max", "min")))
        require(dim is not None or "softmax" not in name)
        if name in ("mean", "var", "std"):
            return RULES["moment_of_rows"](name, dims, *args, **kwargs)
        return RULES["across_rows"](func, *args, **kwargs)

    (full, options), rows = aligned((args, kwargs))
    results = func(
        *map_tensors(lambda s: s.filled(0), full), **map_tensors(lambda s: s.filled(0), options)
    )

    def select(result: torch.Tensor) -> Selection:
        if name == "stack":
            return Selection(result, rows, first.axis + (dims[0] <= first.axis))
        gone = sum(d < first.axis for d in dims) if result.dim() < first.dim() else 0
        return Selection(result, rows, first.axis - gone)

    results = map_tensors(select, results)
    if name in ("unbind", "split", "chunk"):
        for at, view in enumerate(results):
            first.view_by(view, lambda base, at=at: func(base, *args[1:], **kwargs)[at])  # type: ignore[misc]
    return results


@rule("cat concat")
def join(func: Any, parts: list[torch.Tensor], dim: int = 0) -> Any:
    first, *rest = parts
    require(all(part.dim() == first.dim() for part in rest))
    axis = range(first.dim())[dim]
    if axis != selections_in(parts)[0].axis:
        return RULES["stack"](func, parts, dim)
    if isinstance(first, Selection) and not selections_in(rest):
        return first.rows.append(first.whole, axis, torch.cat(rest, axis))
    masks, wholes = [], []
    for part in parts:
        if not isinstance(part, Selection):
            part = Selection(part, Rows(part.new_ones(part.shape[axis], dtype=torch.bool)), axis)
        require(part.axis == axis)
        masks.append(part.rows.mask)
        wholes.append(part.whole)
    return Selection(torch.cat(wholes, axis), Rows(torch.cat(masks)), axis)


@rule("across_rows")
def across(func: Any, tensor: Selection, *args: Any, **kwargs: Any) -> Any:
    """An op that combines the selected rows."""
    name, whole = name_of(func), tensor.whole
    neutral = NEUTRAL[name]
    if "norm" in name:
        order = args[0] if args else kwargs.get("p", kwargs.get("ord", 2))
        require(order == "fro" or order >= 1)
    if math.isinf(neutral) and not whole.is_floating_point():
        neutral = torch.iinfo(whole.dtype).max if neutral > 0 else torch.iinfo(whole.dtype).min
    result = func(tensor.filled(neutral), *args, **kwargs)
    return Selection.of(result, tensor.rows, tensor.axis) if "softmax" in name else result


@rule("moment_of_rows")
def moment(
    name: str,
    dims: list[int],
    tensor: Selection,
    dim: Any = None,
    *,
    keepdim: bool = False,
    unbiased: bool = True,
    correction: float | None = None,
) -> torch.Tensor:
    whole = tensor.whole
    require(whole.is_floating_point())
    wide = torch.promote_types(whole.dtype, torch.float32)
    count = tensor.rows.mask.sum() * math.prod(whole.shape[d] for d in dims if d != tensor.axis)
    values, count = tensor.filled(0).to(wide), count.to(wide)
    result = values.sum(dims, keepdim=keepdim or name != "mean") / count
    if name != "mean":
        squares = tensor.rows.fill(values - result, tensor.axis, 0).square()
        count = (count - (int(unbiased) if correction is None else correction)).clamp(min=0)
        result = squares.sum(dims, keepdim=keepdim) / count
    if name == "std":  # At 0, torch's gradient is 0 where that of a root is infinite.
        result = result.masked_fill(result == 0, 1).sqrt().masked_fill(result == 0, 0)
    return result.to(whole.dtype)


def loss_arguments(func: Any, args: Any, kwargs: Any) -> tuple[dict[str, Any], str]:
    """The arguments by name, asking for a loss for each element; and the caller's reduction."""
    bound = inspect.signature(func).bind(*args, **kwargs)
    bound.apply_defaults()
    given = dict(bound.arguments)
    require(given.get("size_average") is None and given.get("reduce") is None)
    require(given["reduction"] in ("none", "sum", "mean"))
    return {**given, "reduction": "none"}, given["reduction"]


@rule(
    "mse_loss l1_loss smooth_l1_loss huber_loss binary_cross_entropy "
    "binary_cross_entropy_with_logits kl_div"
)
def elementwise_loss(func: Any, *args: Any, **kwargs: Any) -> torch.Tensor:
    given, reduction = loss_arguments(func, args, kwargs)
    require(given.get("weight") is None or "cross_entropy" in name_of(func))
    for key in ("input", "target"):
        require(isinstance(given[key], Selection))
        given[key] = Selection.of(given[key].whole, given[key].rows, given[key].axis)
    losses = pointwise(func, **given)
    return losses if reduction == "none" else getattr(losses, reduction)()


@rule("cross_entropy nll_loss")
def class_loss(func: Any, *args: Any, **kwargs: Any) -> torch.Tensor:
    given, reduction = loss_arguments(func, args, kwargs)
    scores, target, weight = given["input"], given["target"], given["weight"]
    require(
        isinstance(scores, Selection) and scores.dim() > 1 and not isinstance(weight, Selection)
    )
    if scores.axis == 1:  # It is the classes that are selected.
        require(not isinstance(target, Selection) and not target.is_floating_point())
        require(weight is None and not given.get("label_smoothing") and given["ignore_index"] < 0)
        moved = torch.where(target < 0, target, scores.rows.order()[target.clamp(min=0)])
        lowest = torch.finfo(scores.dtype).min / 2
        return func(
            scores.filled(lowest), moved, None, None, given["ignore_index"], None, reduction
        )
    require(isinstance(target, Selection) and scores.axis == target.axis == 0)
    rows, labels = scores.rows, target.moved_to(scores.rows)
    given["input"] = scores.filled(0)
    if not labels.is_floating_point():
        loss = func(
            **{**given, "target": labels.filled(given["ignore_index"]), "reduction": reduction}
        )
        return Selection(loss, rows, 0) if reduction == "none" else loss
    losses = Selection.of(func(**{**given, "target": labels.filled(0)}), rows, 0)
    return losses if reduction == "none" else getattr(losses, reduction)()
