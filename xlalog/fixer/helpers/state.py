"""The objects that a call can leave its tensors in."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator
from types import FunctionType, MethodType, ModuleType
from typing import Any

import torch

# Steps from an argument to a tensor that it holds. Those between a model's modules are free.
DEEPEST = 4


def containers(*roots: Any) -> Iterator[Any]:
    """Each list, set and dict that the roots lead to, with attributes and global variables."""
    seen: dict[int, Any] = {}
    queue = deque((root, 0) for root in roots)
    while queue:
        item, depth = queue.popleft()
        if isinstance(item, (torch.Tensor, type, ModuleType, str, int, float)) or id(item) in seen:
            continue
        seen[id(item)] = item
        depth = 0 if isinstance(item, torch.nn.Module) else depth
        if depth > DEEPEST or item is None:
            continue
        inside: list[Any] = []
        if isinstance(item, (dict, list, deque, set)):
            yield item
        if isinstance(item, (dict, list, deque, tuple)):
            inside += item.values() if isinstance(item, dict) else item
        if isinstance(item, MethodType):
            queue.append((item.__self__, depth))
        elif isinstance(item, FunctionType):
            yield item.__globals__
            inside += [item.__globals__.get(name) for name in item.__code__.co_names]
            inside += [cell.cell_contents for cell in item.__closure__ or () if is_set(cell)]
        elif isinstance(getattr(item, "__dict__", None), dict):
            queue.append((vars(item), depth))
            inside += [getattr(type(item), "forward", None)] * isinstance(item, torch.nn.Module)
        queue.extend((part, depth + 1) for part in inside)


def is_set(cell: Any) -> bool:
    try:
        cell.cell_contents  # noqa: B018
    except ValueError:
        return False
    return True


def replace_tensors(holder: Any, change: Callable[[Any], Any]) -> None:
    """Changes the tensors that a list or dict holds, directly or in tuples."""

    def changed(item: Any) -> Any:
        if isinstance(item, torch.Tensor):
            return change(item)
        if isinstance(item, tuple):
            parts = [changed(part) for part in item]
            if any(parts[at] is not part for at, part in enumerate(item)):
                return getattr(item, "_make", type(item))(parts)
        return item

    if isinstance(holder, set):
        return
    for key, item in list(holder.items() if isinstance(holder, dict) else enumerate(holder)):
        if (new := changed(item)) is not item:
            holder[key] = new
