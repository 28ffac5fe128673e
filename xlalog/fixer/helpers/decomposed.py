"""Decompositions: ops that XLA lacks, built from ops that it has."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch.utils._python_dispatch import TorchDispatchMode

import xlalog.fixer.helpers.own_ops  # noqa: F401
from xlalog.fixer.helpers.common import (
    RULES,
    aten,
    functionalized,
    map_tensors,
    or_the_original,
    tensors_in,
)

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


def decomposition(op: Any) -> Callable[..., Any]:
    return RULES[op.name()] if op.name() in RULES else decomposition_table[op]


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
    own = [aten._embedding_bag.default, aten.median.default]
    found = [aten.im2col.default, aten.col2im.default, *(op for op in own if op.name() in RULES)]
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
        with or_the_original():
            if (result := decomposition(op)(*args, **kwargs)) is not NotImplemented:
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
                with or_the_original(), self:
                    result = functionalized(decomposition(op), args, kwargs)
                    if result is not NotImplemented:
                        return result
            finally:
                self.open.remove(op)
        return op(*args, **kwargs)

    def applies(self, op: Any) -> bool:
        if op in self.open or not repeatable(op):
            return False
        lacks = op._schema.name in self.names or not has_kernel(op)
        return op.name() in RULES or (lacks and op in decomposition_table)
