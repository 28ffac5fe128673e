"""Deferred masks: making a selection, indexing with one, and assigning through one."""

from __future__ import annotations

from typing import Any

import torch

from xlalog.fixer.helpers.common import RULES, require, rule
from xlalog.fixer.helpers.masks.selection import Rows, Selection, aligned, whole_of

ALL = slice(None)


def rows_of(mask: torch.Tensor, device: torch.device) -> Rows:
    """What a mask keeps. Two selections by one mask share it, and then combine at no cost."""
    require(whole_of(mask).numel())
    if isinstance(mask, Selection):
        mask.as_mask = mask.as_mask or Rows(mask.filled(False).flatten())
    return getattr(mask, "as_mask", None) or Rows(mask.flatten().to(device, copy=True))


def coordinates(mask: torch.Tensor, device: torch.device) -> list[Selection]:
    require(not isinstance(mask, Selection) and mask.dim())
    rows = rows_of(mask if mask.dtype == torch.bool else mask != 0, device)
    ranges = [torch.arange(size, device=device) for size in mask.shape]
    return [Selection(grid.flatten(), rows, 0) for grid in torch.meshgrid(ranges, indexing="ij")]


def split_index(tensor: torch.Tensor, index: Any) -> tuple[tuple[Any, ...], dict[int, Any]]:
    """An index as its numbers and slices, and its tensors by the axis that they then apply to."""

    def span(item: Any) -> int:
        if isinstance(item, torch.Tensor):
            require(item.dim() and item.dtype in (torch.bool, torch.int32, torch.int64))
            return int(item.dim()) if item.dtype == torch.bool else 1
        require(item is None or item is ... or type(item) in (int, slice))
        return int(item is not None and item is not ...)

    items = list(index) if isinstance(index, tuple) else [index]
    rest = whole_of(tensor).dim() - sum(map(span, items))
    dots = [at for at, item in enumerate(items) if item is ...] or [len(items)]
    require(len(dots) == 1 and rest >= 0)
    items[dots[0] : dots[0] + 1] = [ALL] * rest
    basic: list[Any] = []
    tensors = {}
    for item in items:
        if isinstance(item, torch.Tensor):
            tensors[sum(type(before) is not int for before in basic)] = item
            basic += [ALL] * span(item)
        else:
            basic.append(item)
    return tuple(basic), tensors


@rule("index_by_mask")
def only_mask(view: torch.Tensor, tensors: dict[int, Any]) -> tuple[int, int, Rows] | None:
    """If one mask is the only tensor of an index: its first and last axis, and its rows."""
    (first, mask), *others = tensors.items()
    if others or mask.dtype != torch.bool:
        return None
    if isinstance(view, Selection):
        require(isinstance(mask, Selection) and mask.rows is view.rows)
        require(first + mask.axis == view.axis)
    else:
        require(not isinstance(mask, Selection))
    require(whole_of(view).shape[first : first + mask.dim()] == whole_of(mask).shape)
    return first, first + mask.dim() - 1, rows_of(mask, view.device)


@rule("index_by_positions")
def by_positions(view: torch.Tensor, tensors: dict[int, Any]) -> tuple[list[Any], Rows, int]:
    """An index of deferred positions at its full size, its rows, and their axis in the result."""
    require(not isinstance(view, Selection) and view.numel())
    positions: dict[int, Selection] = {}
    for axis, item in tensors.items():
        if item.dtype == torch.bool:
            require(view.shape[axis : axis + item.dim()] == whole_of(item).shape)
            positions.update(enumerate(coordinates(item, view.device), axis))
        else:
            require(isinstance(item, Selection) and item.dim() == 1)
            positions[axis] = item
    positions, rows = aligned(positions)
    index = [positions[a].filled(0) if a in positions else ALL for a in range(view.dim())]
    adjacent = max(positions) - min(positions) + 1 == len(positions)
    return index, rows, min(positions) if adjacent else 0


@rule("slice_a_selection")
def sliced(tensor: Selection, basic: tuple[Any, ...]) -> torch.Tensor:
    at = [at for at, item in enumerate(basic) if item is not None][tensor.axis]
    if basic[at] == ALL:
        axis = sum(type(item) is not int for item in basic[:at])
        view = Selection(tensor.whole[basic], tensor.rows, axis)
        return tensor.view_by(view, lambda base: base[basic])
    picked = tensor.rows.pick(tensor.whole, tensor.axis, basic[at])
    return picked[(*basic[:at], *[ALL] * (type(basic[at]) is slice), *basic[at + 1 :])]


@rule("__getitem__")
def get_item(func: Any, tensor: torch.Tensor, index: Any) -> torch.Tensor:
    basic, tensors = split_index(tensor, index)
    if isinstance(tensor, Selection):
        viewed = tensor.viewed
        view = RULES["slice_a_selection"](tensor, basic)
        if not tensors:
            return view
        tensor.viewed = viewed  # What follows is a copy.
    else:
        view = tensor[basic]
    if found := RULES["index_by_mask"](view, tensors):
        first, last, rows = found
        return Selection.of(whole_of(view).flatten(first, last), rows, first)
    full_index, rows, axis = RULES["index_by_positions"](view, tensors)
    return Selection.of(view[tuple(full_index)], rows, axis)


def spread(value: Any, like: torch.Tensor, rows: Rows, axis: int) -> torch.Tensor:
    """The right side of an assignment, with a row for each row of `like`."""
    if not isinstance(value, torch.Tensor):
        return like.new_full((), value).expand_as(like)
    require(value.dtype == like.dtype or not value.dim())
    if isinstance(value, Selection):
        require(value.dim() - value.axis == like.dim() - axis)
        value = value.moved_to(rows).whole
    else:
        require(value.dim() < like.dim() - axis or value.shape[axis - like.dim()] == 1)
    return value.to(like).expand_as(like)


@rule("__setitem__")
def set_item(func: Any, tensor: torch.Tensor, index: Any, value: Any) -> None:
    basic, tensors = split_index(tensor, index)
    if isinstance(tensor, Selection):
        require(all(item == ALL for item in basic))
    view = tensor if isinstance(tensor, Selection) else tensor[basic]
    if found := only_mask(view, tensors):
        first, last, rows = found
        old = whole_of(view).flatten(first, last)
        mask = rows.mask.view(-1, *[1] * (old.dim() - first - 1))
        new = torch.where(mask, spread(value, old, rows, first), old).view(whole_of(view).shape)
    else:
        # The dropped rows are written to one spare row, which is then cut off.
        full_index, rows, axis = RULES["index_by_positions"](view, tensors)
        value = spread(value, view[tuple(full_index)], rows, axis)
        first = min(tensors)
        size, wanted = view.shape[first], full_index[first]
        full_index[first] = rows.fill(torch.where(wanted < 0, wanted + size, wanted), 0, size)
        new = torch.cat([view, view.narrow(first, 0, 1)], first)
        new[tuple(full_index)] = value
        new = new.narrow(first, 0, size)
    if isinstance(view, Selection):
        view.overwrite(new)
    else:
        view.copy_(new)


@rule("nonzero argwhere")
def nonzero(func: Any, mask: torch.Tensor, as_tuple: bool = False) -> Any:
    columns = coordinates(mask, mask.device)
    whole = torch.stack([column.whole for column in columns], 1)
    table = Selection(whole, columns[0].rows, 0)
    return tuple(table[:, at] for at in range(len(columns))) if as_tuple else table


@rule("masked_select")
def masked_select(func: Any, tensor: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    require(mask.dtype == torch.bool)
    if whole_of(tensor).shape != whole_of(mask).shape:
        tensor, mask = torch.broadcast_tensors(tensor, mask)
    return get_item(func, tensor, mask)


@rule("index_select")
def index_select(func: Any, tensor: torch.Tensor, dim: int, index: torch.Tensor) -> torch.Tensor:
    return get_item(func, tensor, (*[ALL] * range(tensor.dim())[dim], index))


@rule("index_add index_add_ scatter_add scatter_add_")
def add_at(func: Any, tensor: Any, dim: int, index: Any, source: Any, **kwargs: Any) -> Any:
    require(isinstance(index, Selection) and isinstance(source, Selection))
    require(not isinstance(tensor, Selection) and source.axis == range(tensor.dim())[dim])
    require(index.dim() == 1 or index.axis == source.axis)
    return func(tensor, dim, index.filled(0), source.moved_to(index.rows).filled(0), **kwargs)


@rule("unique")
def unique(
    func: Any,
    tensor: torch.Tensor,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Any:
    require(not isinstance(tensor, Selection) and tensor.numel() > 1 and sorted)
    require(not tensor.requires_grad and (dim is None or tensor.dim() == 1))
    values, order = tensor.flatten().sort()
    rows = Rows(torch.cat([values.new_ones(1, dtype=torch.bool), values[1:] != values[:-1]]))
    rank = rows.mask.long().cumsum(0) - 1
    results = [Selection(values, rows, 0)]
    if return_inverse:
        results.append(rank[order.argsort()].view(tensor.shape))
    if return_counts:
        counts = torch.zeros_like(rank).index_add(0, rank, torch.ones_like(rank))
        results.append(Selection(counts[rank], rows, 0))
    return tuple(results) if len(results) > 1 else results[0]
