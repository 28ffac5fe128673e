"""Numbers as inputs: Python numbers that XLA would compile into the graph."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from xlalog.fixer.helpers.common import (
    as_input,
    aten,
    functionalized,
    or_the_original,
    require,
    syncs_so_far,
)

# For each place that calls an op, its first numbers; None once they have changed.
FIRST_NUMBERS: dict[Hashable, str | None] = {}


@contextmanager
def numbers_as_inputs() -> Iterator[None]:
    """Uploads an index, a slice's start, an exponent and the like, once it is seen to change.

    A number that sets a size, such as the length of a slice, still needs a compilation.
    """
    with NumbersAsInputs():
        yield


def span(tensor: torch.Tensor, dim: int, *bounds: int | None) -> torch.Tensor:
    positions = range(tensor.shape[dim])[slice(*(*bounds, None, None)[:3])]
    return torch.arange(len(positions)).mul(positions.step).add(positions.start).to(tensor.device)


def place(tensor: torch.Tensor, dim: int, index: int) -> torch.Tensor:
    return as_input(range(tensor.shape[dim])[index], torch.int64, tensor.device)


def put_at(tensor: torch.Tensor, new: torch.Tensor, dim: int, index: int) -> torch.Tensor:
    return tensor.index_copy(dim, place(tensor, dim, index), new.to(tensor.dtype).unsqueeze(dim))


def put_over(tensor: torch.Tensor, new: torch.Tensor, dim: int = 0, *bounds: int | None) -> Any:
    return tensor.index_copy(dim, span(tensor, dim, *bounds), new.to(tensor.dtype))


def operand(number: Any, tensor: torch.Tensor) -> torch.Tensor:
    return as_input(number, torch.result_type(tensor, number), tensor.device).view(())


def roll_by(tensor: torch.Tensor, shifts: list[int], dims: Any = ()) -> torch.Tensor:
    if not dims:
        return roll_by(tensor.flatten(), shifts, [0]).view(tensor.shape)
    for at, dim in enumerate(dims):
        order = torch.arange(tensor.shape[dim]).roll(shifts[at])
        tensor = tensor.index_select(dim, order.to(tensor.device))
    return tensor


def triangle(tensor: torch.Tensor, diagonal: int, sign: int) -> torch.Tensor:
    rows, columns = (torch.arange(size, device=tensor.device) for size in tensor.shape[-2:])
    offset = columns - rows[:, None] - as_input(diagonal, torch.int64, tensor.device)
    return tensor.masked_fill(offset * sign > 0, 0)


def count_from(*bounds: float, **options: Any) -> torch.Tensor:
    return torch.arange(*bounds, dtype=options.get("dtype")).to(options["device"])


def normalize_batch(
    tensor: Any, weight: Any, bias: Any, mean: Any, var: Any, training: bool, rate: Any, eps: float
) -> Any:
    require(mean is not None and training)
    seen = torch.zeros_like(mean), torch.zeros_like(var)
    results = aten.native_batch_norm(tensor, weight, bias, *seen, True, 1.0, eps)
    for running, latest in ((mean, seen[0]), (var, seen[1])):
        torch._sync(latest)
        running.copy_(running + operand(rate, running) * (latest - running))
    return results


WITH_INPUTS: dict[Any, Callable[..., Any]] = {
    aten.select_copy.int: lambda t, dim, at: t.index_select(dim, place(t, dim, at)).squeeze(dim),
    aten.select_scatter.default: put_at,
    aten.slice_copy.Tensor: lambda t, dim=0, *bounds: t.index_select(dim, span(t, dim, *bounds)),
    aten.slice_scatter.default: put_over,
    aten.select_backward.default: lambda g, shape, *at: put_at(g.new_zeros(shape), g, *at),
    aten.slice_backward.default: lambda g, shape, *at: put_over(g.new_zeros(shape), g, *at),
    aten.pow.Tensor_Scalar: lambda t, power: t.pow(operand(power, t)),
    aten.pow.Scalar: lambda base, t: operand(base, t).pow(t),
    aten.roll.default: roll_by,
    aten.tril.default: lambda t, diagonal=0: triangle(t, diagonal, 1),
    aten.triu.default: lambda t, diagonal=0: triangle(t, diagonal, -1),
    aten.arange.start: count_from,
    aten.arange.start_step: count_from,
    aten.native_batch_norm.default: normalize_batch,
}


class NumbersAsInputs(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.step = syncs_so_far()
        self.calls: Counter[int] = Counter()

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if op in WITH_INPUTS and self.changes(op, args, kwargs):
            with or_the_original():
                return functionalized(WITH_INPUTS[op], args, kwargs)
        return op(*args, **kwargs)

    def changes(self, op: Any, args: Any, kwargs: Any) -> bool:
        tensors = [arg for arg in args if isinstance(arg, torch.Tensor)]
        device = tensors[0].device if tensors else kwargs.get("device")
        if getattr(device, "type", "") != "xla" or not all(t.numel() for t in tensors):
            return False
        site, frame = [op, *(tensor.shape for tensor in tensors)], sys._getframe()
        while frame := frame.f_back:  # type: ignore[assignment]
            site.append((frame.f_code.co_filename, frame.f_lineno))
        # A line may call an op several times in a step, as in `x[0] + x[1]` or an inner loop.
        if self.step != syncs_so_far():
            self.step, self.calls = syncs_so_far(), Counter()
        self.calls[line := hash(tuple(site))] += 1
        key = line, self.calls[line]
        numbers = repr([arg for arg in args if not isinstance(arg, torch.Tensor)])
        if FIRST_NUMBERS.setdefault(key, numbers) == numbers:
            return False
        FIRST_NUMBERS[key] = None
        return True
