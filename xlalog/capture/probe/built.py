"""Remembers where each module was built, from torch's hooks for new parameters and children."""

from __future__ import annotations

import functools
import sys
import weakref
from typing import Any

from .shield import shielded, torch_hook
from .stacks import Call, own_stack

_MOST_MODULES = 50_000
_MOST_FRAMES = 60

_stacks: dict[int, tuple[weakref.ref[Any], tuple[Call, ...]]] = {}


@functools.lru_cache(maxsize=1)  # A forked child keeps its parent's hooks.
def watch_modules() -> None:
    modules = sys.modules["torch"].nn.modules.module
    modules.register_module_parameter_registration_hook(torch_hook(shielded(_note)))
    modules.register_module_module_registration_hook(torch_hook(shielded(_note)))


def built_at(module: object) -> tuple[Call, ...]:
    """Innermost first. A module without weights has the stack at which its parent took it.

    Empty for the parts of a module that was unpickled or copied.
    """
    reference, stack = _stacks.get(id(module), (None, ()))
    return stack if reference and reference() is module else ()


def _note(module: object, _name: str, member: object) -> None:
    is_child = issubclass(type(member), sys.modules["torch"].nn.Module)
    new = [one for one in (module, member)[: 1 + is_child] if not built_at(one)]
    if new and len(_stacks) < _MOST_MODULES:
        stack = own_stack()[:_MOST_FRAMES]
        _stacks.update({id(one): (weakref.ref(one), stack) for one in new})
