"""Decompositions: ops that XLA lacks, built from ops that it has."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch.utils._python_dispatch import TorchDispatchMode

from xlalog.fixer.helpers.common import functionalized, tensors_in


@contextmanager
def decomposed(*names: str) -> Iterator[None]:
    """Uses torch's own decomposition of each op that would fall back to the CPU.

    Those with no XLA kernel are found. Name any whose kernel refuses some arguments, as in
    `decomposed("aten::kthvalue")`. A backward op is covered if `backward()` is in the block.
    """
    with Decompose(names):
        yield


@cache
def has_kernel(op: Any) -> bool:
    """Whether XLA runs the op, or torch builds it from others for every device."""
    keys = ("XLA", "CompositeExplicitAutograd", "CompositeImplicitAutograd")
    return any(torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), key) for key in keys)


class Decompose(TorchDispatchMode):
    def __init__(self, names: tuple[str, ...]) -> None:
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
                    result = functionalized(decomposition_table[op], args, kwargs)
                    if result is not NotImplemented:
                        return result
            finally:
                self.open.remove(op)
        return op(*args, **kwargs)

    def applies(self, op: Any) -> bool:
        if op not in decomposition_table or op in self.open or op._schema.is_mutable:
            return False
        if torch.Tag.nondeterministic_seeded in op.tags:  # It would draw other numbers.
            return False
        return op._schema.name in self.names or not has_kernel(op)
