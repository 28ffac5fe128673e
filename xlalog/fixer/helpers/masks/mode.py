"""Deferred masks: the block in which masks select nothing yet."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

import xlalog.fixer.helpers.masks.reductions  # noqa: F401
from xlalog.fixer.helpers.common import (
    map_tensors,
    name_of,
    swap_in_custom_functions,
    syncs_so_far,
    tensors_in,
)
from xlalog.fixer.helpers.masks.indexing import rows_of
from xlalog.fixer.helpers.masks.rowwise import POINTWISE_NAMES
from xlalog.fixer.helpers.masks.selection import Selection, apply_rule


@contextmanager
def deferred_masks(device_type: str = "xla") -> Iterator[None]:
    """Keeps `x[mask]`, `nonzero` and `unique` at their full size, with a mask of what is kept.

    Their real size depends on the data, so XLA would stop to read it and then compile for it.
    Sums, means, losses and assignments do not need it. Any op that does gets the real selection.
    Errors that depend on that size, such as the maximum of no rows, are not raised.
    """
    swap_in_custom_functions()
    with DeferMasks(device_type):
        yield


class DeferMasks(TorchFunctionMode):
    MAKE_MASKS = frozenset([*POINTWISE_NAMES, "view", "reshape", "flatten", "squeeze", "bool"])

    def __init__(self, device_type: str) -> None:
        super().__init__()
        self.device_type = device_type
        # How each mask was made, so that the two masks of `a[y > 0] - b[y > 0]` count as one.
        self.origins = WeakIdKeyDictionary()
        self.copies: dict[Hashable, torch.Tensor] = {}
        self.step = syncs_so_far()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = name_of(func), kwargs or {}
        if self.selects(name, args, kwargs):
            device = args[0].device
            at = 1 if name in ("__getitem__", "__setitem__", "masked_select") else 0
            masks = map_tensors(lambda mask: self.snapshot(mask, device), args[at : at + 1])
            return apply_rule(func, (*args[:at], *masks, *args[at + 1 :]), kwargs)
        if Selection in types or name in ("as_tensor", "tensor"):
            return apply_rule(func, args, kwargs)
        result = func(*args, **kwargs)
        if name in ("data", "numpy", "__set__"):  # Writes through these leave no trace.
            self.origins.clear()
        is_new_mask = self.is_mask(result) and name in self.MAKE_MASKS and not kwargs
        if is_new_mask and result is not args[0] and not result.is_inference():
            self.origins[result] = result._version, (name, *map(self.origin, args))
        return result

    def selects(self, name: str, args: Any, kwargs: Any) -> bool:
        if name in ("__getitem__", "__setitem__"):
            found = any(map(self.is_mask, tensors_in(args[1])))
        elif name == "where":
            found = len(args) == 1 and not kwargs
        else:
            found = name in ("nonzero", "argwhere", "masked_select", "unique") and bool(args)
        # The forward pass of a custom autograd function must return real tensors.
        outside = torch._C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled()
        return found and outside and args[0].device.type == self.device_type

    @staticmethod
    def is_mask(value: Any) -> bool:
        return type(value) is torch.Tensor and value.dtype == torch.bool

    def origin(self, tensor: Any) -> Hashable:
        if isinstance(tensor, (int, float)):
            return repr(tensor)
        if not isinstance(tensor, torch.Tensor) or tensor.is_inference():  # It counts no writes.
            return object()
        if self.origins.get(tensor, [None])[0] != tensor._version:
            self.origins[tensor] = tensor._version, object()
        return self.origins[tensor][1]  # type: ignore[no-any-return]

    def snapshot(self, mask: torch.Tensor, device: torch.device) -> torch.Tensor:
        """A copy that later writes cannot change. It is the same one for equal masks."""
        if not self.is_mask(mask) or not mask.numel():
            return mask
        if self.step != syncs_so_far():  # The block may hold a whole training loop.
            self.step, self.copies = syncs_so_far(), {}
        origin = self.origin(mask)
        if origin not in self.copies:
            self.copies[origin] = copy = mask.clone()
            copy.as_mask = rows_of(copy, device)
        return self.copies[origin]
