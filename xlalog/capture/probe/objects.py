"""Looks at the job's objects without running any of their code: no property, no `__getattr__`."""

from __future__ import annotations

import inspect
import re
import sys
from collections.abc import Mapping
from types import CodeType, FunctionType
from typing import Any

MISSING = object()
DEVICE_COUNTER = "<counter>"
"""Stands for a tensor on the device that holds one integer or flag."""
OBJECT = "<object>"
"""Stands for any other value that is not a simple option."""

_WORD = re.compile(r"[\w.-]{0,24}")
_SECRET = re.compile(r"token$|secret|passw|credential|key$|auth", re.IGNORECASE)
_MODULE_TABLES = ("_buffers", "_parameters", "_modules")


def stored_attributes(holder: object) -> dict[str, Any]:
    """Like `vars`, which would make a lazy module load. Empty if it has no `__dict__`."""
    try:
        return dict(object.__getattribute__(holder, "__dict__"))
    except AttributeError:
        return {}


def attribute(holder: Any, name: str) -> Any:
    """A stored attribute, or a dict's item. For a property, what it is usually stored as."""
    if issubclass(type(holder), dict) and dict.__contains__(holder, name):
        return dict.__getitem__(holder, name)
    stored_as = [name, f"_{name}", f"{name}_internal"] + ["_internal_dict"] * (name == "config")
    for key in stored_as:
        value = inspect.getattr_static(holder, key, MISSING)
        if value is not MISSING and not hasattr(type(value), "__get__"):
            return value
    for key in _MODULE_TABLES:
        table = inspect.getattr_static(holder, key, None)
        if issubclass(type(table), dict) and name in table:
            return table[name]
    return MISSING


def look_up(dotted: str, variables: Mapping[str, object]) -> Any:
    first, *rest = dotted.split(".")
    value: Any = variables.get(first, MISSING)
    for name in rest:
        if value is not MISSING:
            value = attribute(value, name)
    return value


def value_of(dotted: str, variables: Mapping[str, object]) -> str | None:
    """The text of a simple value, a stand-in for any other, and None if it is not to be found."""
    value = look_up(dotted, variables)
    return None if value is MISSING else _text_of(value, dotted)


def _text_of(value: Any, name: str) -> str:
    if value is None or type(value) in (bool, float) or (type(value) is int and abs(value) < 1e18):
        return repr(value)
    if type(value) is str and _WORD.fullmatch(value) and not _SECRET.search(name):
        return repr(value)
    is_counter = (
        is_tensor(value)
        and value.device.type == "xla"
        and not value.dtype.is_floating_point
        and all(type(size) is int and size == 1 for size in value.shape)
    )
    return DEVICE_COUNTER if is_counter else OBJECT


def is_tensor(value: object) -> bool:
    """A plain one or a parameter: a subclass may run code of its own when asked for its shape."""
    torch = sys.modules.get("torch")
    return torch is not None and type(value) in (torch.Tensor, torch.nn.Parameter)


def plain_function(function: object) -> FunctionType | None:
    """The Python function beneath any decorators."""
    for _ in range(10):
        if type(function) is not FunctionType:
            return None
        if "__wrapped__" not in function.__dict__:
            return function
        function = function.__dict__["__wrapped__"]
    return None


def code_of(function: object) -> CodeType | None:
    plain = plain_function(function)
    return plain.__code__ if plain else None


def constructor_options(kind: type) -> dict[str, str]:
    """The parameters of a class's `__init__`, and of its bases' while it passes keywords on.

    Each comes with the text of its default.
    """
    options: dict[str, str] = {}
    for base in kind.__mro__:
        if function := plain_function(vars(base).get("__init__")):
            code = function.__code__
            names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
            last_first = names[: code.co_argcount][::-1], (function.__defaults__ or ())[::-1]
            defaults = {**dict(zip(*last_first)), **(function.__kwdefaults__ or {})}
            for name in names[1:]:
                options.setdefault(name, _text_of(defaults.get(name, MISSING), name))
            if not code.co_flags & inspect.CO_VARKEYWORDS:
                break
    return options


def config_of(owner: object) -> tuple[str, dict[str, str]] | None:
    """The class and the options of the configuration object that a model or a trainer keeps."""
    for name in ("config", "args"):
        config = attribute(owner, name)
        if (keys := stored_attributes(config)) and not issubclass(type(config), dict):
            plain = (re.sub(r"^_+|_internal$", "", str(key)) for key in keys)
            options = {**dict.fromkeys(plain, OBJECT), **constructor_options(type(config))}
            return type(config).__name__, options
    return None
