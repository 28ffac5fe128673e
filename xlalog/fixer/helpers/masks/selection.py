"""Deferred masks: a selection, carried as the whole tensor and its mask."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from typing import Any

import torch

from xlalog.fixer.helpers.common import (
    RULES,
    StandIn,
    aten,
    map_tensors,
    name_of,
    or_the_original,
    require,
    tensors_in,
)


class Rows:
    """The positions along one axis that a flat mask keeps."""

    def __init__(self, mask: torch.Tensor, known: int | None = None) -> None:
        self.mask = mask
        self.known = known  # How many, once the host knows.
        self.positions: torch.Tensor | None = None
        self.repeats: dict[int, Rows] = {}

    def count(self) -> int:
        if self.known is None:
            self.known = int(self.mask.sum())
        return self.known

    def order(self) -> torch.Tensor:
        """Every position, those that are kept first."""
        size = len(self.mask)
        return (torch.arange(size, device=self.mask.device) + size * ~self.mask).argsort()

    def selected(self, whole: torch.Tensor, axis: int) -> torch.Tensor:
        if self.positions is None:
            self.positions = aten.nonzero(self.mask)[:, 0]  # torch.nonzero() may be deferred.
            self.known = len(self.positions)
        return whole.index_select(axis, self.positions)

    def pick(self, whole: torch.Tensor, axis: int, item: int | slice) -> torch.Tensor:
        """Some of the kept rows, for a subclass that knows where they are."""
        raise NotImplementedError

    def append(self, whole: torch.Tensor, axis: int, more: torch.Tensor) -> Selection:
        """These rows and all of `more`."""
        mask = torch.cat([self.mask, self.mask.new_ones(more.shape[axis])])
        return Selection(torch.cat([whole, more], axis), Rows(mask), axis)

    def repeated(self, times: int) -> Rows:
        if times != 1 and times not in self.repeats:
            self.repeats[times] = Rows(self.mask[:, None].expand(-1, times).flatten())
        return self.repeats.get(times, self)

    def fill(self, tensor: torch.Tensor, axis: int, value: float) -> torch.Tensor:
        """Overwrites the dropped rows, which also stops their gradients, NaN included."""
        mask = self.mask.view(-1, *[1] * (tensor.dim() - axis - 1))
        return torch.where(mask, tensor, tensor.new_full((), value))


class Selection(torch.Tensor, StandIn):
    """Stands for the rows of `whole` along `axis` that `rows` keeps.

    The dropped rows and their gradients may hold anything, so a rule fills them wherever they
    could reach an ordinary tensor. An op with no rule gets the actual selection.
    """

    def __new__(cls, whole: torch.Tensor, rows: Rows, axis: int) -> Any:
        return torch.Tensor._make_wrapper_subclass(
            cls, (0,), dtype=whole.dtype, device=whole.device
        )

    def __init__(self, whole: torch.Tensor, rows: Rows, axis: int) -> None:
        require(whole.shape[axis] == len(rows.mask))
        self.whole, self.rows, self.axis = whole, rows, axis
        self.actual: torch.Tensor | None = None
        self.as_mask: Rows | None = None
        # A view is made again from its base's actual tensor, so that writes reach both.
        self.base: Selection | None = None
        self.remake: Callable[[], torch.Tensor] | None = None
        self.viewed = False

    @classmethod
    def of(cls, tensor: torch.Tensor, rows: Rows, axis: int) -> Selection:
        return cls(rows.fill(tensor, axis, 1), rows, axis)

    def filled(self, value: float) -> torch.Tensor:
        return self.rows.fill(self.whole, self.axis, value)

    def deferred(self) -> bool:
        return self.actual is None and (self.base is None or self.base.deferred())

    def overwrite(self, whole: torch.Tensor) -> Selection:
        require(self.deferred() and self.base is None and not self.viewed)
        require(torch.is_grad_enabled() or not self.whole.requires_grad)
        self.whole, self.as_mask = whole, None
        return self

    def view_by(self, view: Selection, remake: Callable[[torch.Tensor], Any]) -> Selection:
        self.viewed, view.base = True, self
        in_this_mode = torch.enable_grad() if torch.is_grad_enabled() else torch.no_grad()
        view.remake = in_this_mode(lambda: remake(actual(self)))
        return view

    def moved_to(self, rows: Rows) -> Selection:
        """The same values at the positions of another mask, which keeps as many."""
        if rows is self.rows:
            return self
        rank = (rows.mask.long().cumsum(0) - 1).clamp(0, len(self.rows.mask) - 1)
        rank = rank * (self.rows.mask.sum() != 1)  # A single row is broadcast.
        moved = self.whole.index_select(self.axis, self.rows.order().index_select(0, rank))
        return Selection.of(moved, rows, self.axis)

    def swap(self, tensor: torch.Tensor) -> torch.Tensor:
        return actual(tensor)

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return apply_rule(func, args, kwargs or {})

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # Only C++ code gets here, and autograd has already passed it by.
        if torch.is_grad_enabled() and any(s.whole.requires_grad for s in selections_in(args)):
            raise RuntimeError(f"deferred_masks() cannot carry a gradient through {func}")
        return func(*map_tensors(actual, args), **map_tensors(actual, kwargs or {}))


def selections_in(tree: Any) -> list[Selection]:
    return [tensor for tensor in tensors_in(tree) if isinstance(tensor, Selection)]


def whole_of(tensor: Any) -> Any:
    return tensor.whole if isinstance(tensor, Selection) else tensor


def actual(tensor: torch.Tensor) -> torch.Tensor:
    """The tensor that a selection stands for. This reads its mask, once."""
    if not isinstance(tensor, Selection):
        return tensor
    if tensor.actual is None:
        with torch.inference_mode(tensor.whole.is_inference()), torch.enable_grad():
            if tensor.remake:
                tensor.actual = tensor.remake()
            else:
                tensor.actual = tensor.rows.selected(tensor.whole, tensor.axis)
    return tensor.actual


def aligned(tree: Any) -> tuple[Any, Rows]:
    """Puts the selections of one op on the same rows."""
    masks = list({id(s.rows): s.rows for s in selections_in(tree)}.values())
    if len(masks) == 1:
        return tree, masks[0]
    count = reduce(lambda a, b: torch.where(a == 1, b, a), [rows.mask.sum() for rows in masks])
    size = max(len(rows.mask) for rows in masks)
    rows = Rows(torch.arange(size, device=count.device) < count)
    return map_tensors(lambda t: t.moved_to(rows) if isinstance(t, Selection) else t, tree), rows


def apply_rule(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    def settle(tensor: torch.Tensor) -> torch.Tensor:
        return tensor if isinstance(tensor, Selection) and tensor.deferred() else actual(tensor)

    if selections_in((args, kwargs)):
        args, kwargs = map_tensors(settle, (args, kwargs))
        if not selections_in((args, kwargs)):
            return func(*args, **kwargs)
    name = name_of(func)
    if name in RULES and kwargs.get("out") is None:
        with or_the_original():
            return RULES[name](func, *args, **kwargs)
    return func(*map_tensors(actual, args), **map_tensors(actual, kwargs))
