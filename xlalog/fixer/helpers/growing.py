"""A sequence that grows inside a buffer of a fixed size."""

from __future__ import annotations

import sys
from collections.abc import Callable, Hashable, Iterator
from functools import wraps
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

import xlalog.fixer.helpers.masks.reductions  # noqa: F401
from xlalog.fixer.helpers.common import (
    map_tensors,
    name_of,
    require,
    swap_in_custom_functions,
    tensors_in,
)
from xlalog.fixer.helpers.masks.selection import Rows, Selection, actual, selections_in

# For each call of `causal` and size of buffer, whether padding left the results alone.
IS_CAUSAL: dict[Hashable, bool] = {}


def growing(start: torch.Tensor, dim: int, room: int = 64) -> torch.Tensor:
    """`start`, with room for `torch.cat` to append along `dim` and leave the graph as it is.

    The buffer doubles when it is full.
    """
    if not getattr(start, "is_xla", False) or start.requires_grad or not start.numel():
        return start
    swap_in_custom_functions()
    axis, count = range(start.dim())[dim], start.shape[dim]
    size = -(-(count + room) // 16) * 16  # So that prompts of about one length share a graph.
    padding = [0, 0] * (start.dim() - axis - 1) + [0, size - count]
    whole = torch.nn.functional.pad(start.cpu(), padding).to(start.device)
    return Selection(whole, Prefix(count, size, start.device), axis)


class Prefix(Rows):
    """The first rows of a buffer. The host knows how many, and the device gets that as data."""

    def __init__(self, count: int, size: int, device: torch.device) -> None:
        super().__init__((torch.arange(size) < count).to(device), count)

    def selected(self, whole: torch.Tensor, axis: int) -> torch.Tensor:
        return whole.narrow(axis, 0, self.count()).clone()

    def pick(self, whole: torch.Tensor, axis: int, item: int | slice) -> torch.Tensor:
        wanted = torch.arange(self.count())[item]
        if wanted.dim() and len(wanted) == self.count():
            return Selection(whole, self, axis)
        picked = whole.index_select(axis, wanted.view(-1).to(whole.device))
        return picked if wanted.dim() else picked.squeeze(axis)

    def append(self, whole: torch.Tensor, axis: int, more: torch.Tensor) -> Selection:
        require(more.dtype == whole.dtype)
        count = self.count() + more.shape[axis]
        while count > whole.shape[axis]:
            whole = torch.cat([whole, torch.zeros_like(whole)], axis)
        whole = whole.index_copy(axis, torch.arange(self.count(), count).to(whole.device), more)
        return Selection(whole, Prefix(count, whole.shape[axis], whole.device), axis)


def causal(model: Callable[..., Any]) -> Callable[..., Any]:
    """`model`, run on the whole buffer of a growing sequence.

    That is right only if no position depends on later ones, so the first call checks it against
    the bare sequence. A model that fails the check gets the bare sequence from then on.
    """
    caller = sys._getframe(1)
    place = caller.f_code, caller.f_lineno, id(getattr(model, "__self__", model))

    @wraps(model, updated=())
    def call(*args: Any, **kwargs: Any) -> Any:
        def bare() -> Any:
            return model(*map_tensors(copy_out, args), **map_tensors(copy_out, kwargs))

        def padded(value: int) -> Any:
            def fill(tensor: torch.Tensor) -> torch.Tensor:
                return tensor.filled(value) if isinstance(tensor, Selection) else tensor

            with LastPosition(first):
                results = model(*map_tensors(fill, args), **map_tensors(fill, kwargs))
            return map_tensors(lambda t: cut_like(first, t), results)

        found = [s for s in selections_in((args, kwargs)) if isinstance(s.rows, Prefix)]
        if not found or not all(s.deferred() for s in found):
            return model(*args, **kwargs)
        first = found[0]
        key = (place, len(first.rows.mask))
        if key not in IS_CAUSAL:
            try:
                # Sums of another length round differently, and a TPU multiplies in 16 bits.
                zeros = padded(0)
                checks = [*close(zeros, padded(1), 1e-5), *close(zeros, bare(), 0.02)]
                IS_CAUSAL[key] = bool(torch.stack(checks).all())
            except (RuntimeError, AssertionError, ValueError, IndexError):
                IS_CAUSAL[key] = False  # The buffer may be longer than the model allows.
        return padded(0) if IS_CAUSAL[key] else bare()

    return call


def copy_out(tensor: torch.Tensor) -> torch.Tensor:
    """The bare sequence, which leaves `tensor` in its buffer."""
    if isinstance(tensor, Selection) and tensor.deferred():
        return tensor.rows.selected(tensor.whole, tensor.axis)
    return actual(tensor)


def cut_like(sequence: Selection, tensor: torch.Tensor) -> torch.Tensor:
    if tensor.shape[sequence.axis :][:1] != sequence.rows.mask.shape:
        return tensor
    return Selection(tensor, sequence.rows, sequence.axis)


def close(first: Any, second: Any, tolerance: float) -> Iterator[torch.Tensor]:
    others = tensors_in(second)
    for at, tensor in enumerate(tensors_in(first)):
        mine, other = copy_out(tensor).float(), copy_out(others[at]).float()
        require(mine.shape == other.shape)
        yield (mine - other).norm() <= tolerance * other.norm()


class LastPosition(TorchFunctionMode):
    """Makes `x[:, -1]` inside a model mean the sequence's last position, not the buffer's."""

    def __init__(self, sequence: Selection) -> None:
        super().__init__()
        self.rows, self.axis = sequence.rows, sequence.axis

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if name_of(func) == "__getitem__" and isinstance(args[1], tuple):
            tensor, index, axis = args[0], args[1], self.axis
            plain = not tensors_in(index) and index[:axis] == (slice(None),) * axis
            last = plain and index[axis:][:1] in ((-1,), ([-1],), (slice(-1, None),))
            if last and tensor.shape[axis:][:1] == self.rows.mask.shape:
                return self.rows.pick(tensor, axis, -1).unsqueeze(axis)[index]
        return func(*args, **(kwargs or {}))
