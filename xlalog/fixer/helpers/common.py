"""What the helpers share."""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

import torch
import torch_xla
from torch.utils._pytree import tree_flatten, tree_map

aten = torch.ops.aten
IN_PLACE = re.compile(
    r".*[^_]_|__(set|setitem|i(add|sub|mul|div|\w+div|mod|pow|and|x?or|.shift))__"
)

# By an op's name, what a helper runs in its place. An op that is not here runs as usual.
RULES: dict[str, Callable[..., Any]] = {}


def rule(names: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        RULES.update(dict.fromkeys(names.split(), function))
        return function

    return register


def require(condition: object) -> None:
    """Leaves a rule for the original op."""
    if not condition:
        raise NotImplementedError


def or_the_original() -> suppress:
    """Around a rule. If the arguments are at fault, the original op then raises torch's error."""
    return suppress(
        RuntimeError, TypeError, ValueError, LookupError, AttributeError, AssertionError
    )


def syncs_so_far() -> int:
    return torch_xla._XLAC._xla_counter_value("MarkStep") or 0


def is_pending(tensor: torch.Tensor) -> bool:
    """Whether reading an XLA tensor would have to run a graph."""
    return bool(torch_xla._XLAC._check_tensor_need_materialization([tensor])[0])


def tensors_in(tree: Any) -> list[torch.Tensor]:
    return [leaf for leaf in tree_flatten(tree)[0] if isinstance(leaf, torch.Tensor)]


def map_tensors(change: Callable[[Any], Any], tree: Any) -> Any:
    """Changes each tensor in nested tuples, lists and dicts."""
    if not tensors_in(tree):
        return tree

    def visit(leaf: Any) -> Any:
        return change(leaf) if isinstance(leaf, torch.Tensor) else leaf

    # pytree would turn a torch.Size into a tuple.
    return tree_map(visit, tree, is_leaf=lambda node: isinstance(node, torch.Size))


def name_of(func: Any) -> str:
    """`add` for torch.add and Tensor.add, `shape` for Tensor.shape; empty if not torch's own."""
    name: str = getattr(func, "__name__", "")
    if name == "__get__":
        return str(getattr(func.__self__, "__name__", ""))
    module = getattr(func, "__module__", None) or "torch"
    return name if module.split(".")[0] == "torch" and "_ops" not in module else ""


def writes_first(func: Any, kwargs: dict[str, Any]) -> bool:
    """Whether a torch function writes to its first argument."""
    name = getattr(func, "__name__", "")
    return bool(IN_PLACE.fullmatch(name) or kwargs.get("inplace"))


def functionalized(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """Calls ordinary torch code from a dispatch mode, which sits below views and in-place ops."""

    def wrap(tensor: torch.Tensor) -> torch.Tensor:
        return torch._to_functional_tensor(tensor) if tensor.is_xla else tensor

    def unwrap(tensor: torch.Tensor) -> torch.Tensor:
        if not torch._is_functional_tensor(tensor):
            return tensor
        torch._sync(tensor)
        return torch._from_functional_tensor(tensor)

    args, kwargs = map_tensors(wrap, (args, kwargs))
    with torch._C._SetExcludeDispatchKeyGuard(torch._C.DispatchKey.Functionalize, False):
        return map_tensors(unwrap, function(*args, **kwargs))


class StandIn:
    """A mode or tensor subclass that swaps tensors for others before an op runs."""

    def swap(self, tensor: torch.Tensor) -> torch.Tensor:
        raise NotImplementedError


@cache
def swap_in_custom_functions() -> None:
    """`Function.apply` links its arguments into autograd unseen by modes, so swap them first.

    This hooks the function that `apply` passes them to, since `apply` is often bound at import.
    """
    original = torch._functorch.utils.unwrap_dead_wrappers

    def swapped(args: Any) -> Any:
        for holder in (*args, *torch.overrides._get_current_function_mode_stack()[::-1]):
            if isinstance(holder, StandIn):
                args = tuple(holder.swap(a) if isinstance(a, torch.Tensor) else a for a in args)
        return original(args)

    torch._functorch.utils.unwrap_dead_wrappers = swapped


def as_input(number: float, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """A number as a one-element tensor. XLA would compile a 0 or a 1 with no dimensions in."""
    return torch.tensor([number], dtype=dtype).to(device)
