"""`torch.bincount` at a fixed size."""

from __future__ import annotations

import itertools
import operator
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch_xla
from torch.utils._python_dispatch import TorchDispatchMode

from xlalog.fixer.helpers.common import aten, functionalized, is_pending, syncs_so_far, tensors_in

GIVE_POSITIONS = re.compile(r"arg(max|min)|(max|min)\.dim|topk|sort(\.stable)?")
KEEP_VALUES = re.compile(
    r"(_to|view|select\w*|slice|(un)?squeeze|permute|t|transpose|expand|detach|alias)_copy(\..*)?"
    r"|_unsafe_view|clone|detach|alias"
)
ARITHMETIC = {"add": operator.add, "sub": operator.sub, "mul": operator.mul}


@contextmanager
def fixed_bincount() -> Iterator[None]:
    """Runs `bincount` on the device, if no value can make its result longer than `minlength`.

    That is known for uploaded labels, for positions from `argmax`, `topk` and the like inside this
    block, and for their sums and products. Any other call runs as usual.
    """
    with Ranges():
        yield


def count(values: torch.Tensor, weights: torch.Tensor | None, size: int) -> torch.Tensor:
    weights = torch.ones_like(values) if weights is None else weights
    # torch_xla aborts on an index that comes straight from an op with two results.
    return weights.new_zeros(size).index_add(0, values + 0, weights)


class Ranges(TorchDispatchMode):
    """Follows the least and the greatest value that each int64 tensor can hold."""

    def __init__(self) -> None:
        super().__init__()
        self.known: dict[int, tuple[int, int]] = {}
        self.step = syncs_so_far()

    def range_of(self, value: Any) -> tuple[int, int] | None:
        if not isinstance(value, torch.Tensor):
            return (value, value) if type(value) is int else None
        if value.dtype != torch.int64 or not value.numel():
            return None
        if value.is_xla and is_pending(value):
            return self.known.get(torch_xla._XLAC._xla_get_tensor_id(value))
        on_host = aten._to_copy(value, device=torch.device("cpu"))  # This runs no graph.
        return int(on_host.min()), int(on_host.max())

    def range_after(self, op: Any, args: Any, kwargs: Any) -> tuple[int, int] | None:
        name = op.name().partition("aten::")[2]
        if GIVE_POSITIONS.fullmatch(name):
            given = dict(zip((one.name for one in op._schema.arguments), args), **kwargs)  # noqa: B905
            dim = given.get("dim", None if name.startswith("arg") else -1)
            return 0, (
                args[0].shape[dim] if dim is not None and args[0].dim() else args[0].numel()
            ) - 1
        if KEEP_VALUES.fullmatch(name):
            return self.range_of(args[0])
        combine = ARITHMETIC.get(name.partition(".")[0])
        if combine and len(args) == 2 and not kwargs:
            left, right = map(self.range_of, args)
            if left and right:
                ends = list(itertools.starmap(combine, itertools.product(left, right)))
                return min(ends), max(ends)
        return None

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if self.step != syncs_so_far():  # The block may hold a whole training loop.
            self.step, self.known = syncs_so_far(), {}
        if op is aten.bincount.default and len(args) == 3 and args[0].is_xla and args[0].dim() == 1:
            values, weights, _ = args
            least, most = self.range_of(values) or (-1, 0)
            is_alike = weights is None or (weights.dtype, weights.shape) == (
                torch.float32,
                values.shape,
            )
            if is_alike and least >= 0 and most < args[2]:
                return functionalized(count, args, {})
        result = op(*args, **kwargs)
        if op._schema.is_mutable or op in (aten.copy.default, aten._propagate_xla_data.default):
            for written in tensors_in([args[:1], kwargs]):
                if written.is_xla:
                    self.known.pop(torch_xla._XLAC._xla_get_tensor_id(written), None)
            return result
        for made in tensors_in(result)[-1:]:  # Positions come after values.
            is_followed = made.is_xla and made.dtype == torch.int64 and is_pending(made)
            if is_followed and (found := self.range_after(op, args, kwargs)):
                self.known[torch_xla._XLAC._xla_get_tensor_id(made)] = found
        return result
