"""Remembers where each module and optimizer was built."""

from __future__ import annotations

import functools
import sys
import weakref
from typing import Any

from .shield import precede_method, shielded, torch_hook
from .stacks import Call, own_stack

_MOST_OBJECTS = 50_000
_MOST_FRAMES = 60

_stacks: dict[int, tuple[weakref.ref[Any], tuple[Call, ...]]] = {}


@functools.lru_cache(maxsize=1)  # A forked child keeps its parent's hooks.
def watch_construction() -> None:
    torch = sys.modules["torch"]
    hooks, note = torch.nn.modules.module, torch_hook(shielded(_note))
    hooks.register_module_parameter_registration_hook(note)
    hooks.register_module_module_registration_hook(note)
    precede_method(torch.optim.Optimizer, "_patch_step_function", note)  # `__init__` calls it.


def built_at(built: object) -> tuple[Call, ...]:
    """Innermost first. A module without weights has the stack at which its parent took it.

    Empty for the parts of a module that was unpickled or copied.
    """
    reference, stack = _stacks.get(id(built), (None, ()))
    return stack if reference and reference() is built else ()


def _note(built: object, _name: str = "", member: object = None) -> None:
    is_child = issubclass(type(member), sys.modules["torch"].nn.Module)
    new = [one for one in (built, member)[: 1 + is_child] if not built_at(one)]
    if new and len(_stacks) < _MOST_OBJECTS:
        stack = own_stack()[:_MOST_FRAMES]
        _stacks.update({id(one): (weakref.ref(one), stack) for one in new})
