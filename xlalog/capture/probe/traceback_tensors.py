"""The dtype, shape and device of the tensors that the lines of a traceback name.

No value is read, and none of the job's code runs: attributes are looked up in plain dictionaries.
"""

from __future__ import annotations

import linecache
import re
import sys
import traceback
from collections.abc import Iterator
from types import FrameType, TracebackType
from typing import Any

from .attributes import stored_attributes

_NAME = re.compile(r"(?<![\w.])[A-Za-z_]\w*(?:\.[A-Za-z_]\w*)*")
_MOST_FRAMES = 30
_MOST_ITEMS = 8


def named_tensors(tail: TracebackType | None) -> list[dict[str, object]]:
    found: list[dict[str, object]] = []
    for frame, line in list(traceback.walk_tb(tail))[-_MOST_FRAMES:]:
        code = frame.f_code
        place = {"function": code.co_name, "file": code.co_filename, "line": line}
        for name, tensor in dict(_tensors(frame, line)).items():
            shape = list(tensor.shape)
            if all(isinstance(size, int) for size in shape):
                dtype, device = str(tensor.dtype).replace("torch.", ""), str(tensor.device)
                found.append(
                    {"frame": place, "name": name, "dtype": dtype, "shape": shape, "device": device}
                )
    return found


def _tensors(frame: FrameType, line: int) -> Iterator[tuple[str, Any]]:
    torch = sys.modules["torch"]
    plain = (torch.Tensor, torch.nn.Parameter)
    text = linecache.getline(frame.f_code.co_filename, line or 0).partition("#")[0]
    target, assigns, expression = text.partition(" = ")
    for dotted in _NAME.findall(expression if assigns else target):
        name, *attributes = dotted.split(".")
        value = frame.f_locals.get(name)
        for attribute in attributes:
            if type(value) not in plain:
                name, value = f"{name}.{attribute}", _attribute(value, attribute)
        items = list(value.items())[:_MOST_ITEMS] if type(value) is dict else []
        named: list[tuple[str, Any]] = [
            (name, value),
            *((f"{name}[{k!r}]", v) for k, v in items if type(k) is str),
        ]
        yield from (pair for pair in named if type(pair[1]) in plain and not pair[1].is_nested)


def _attribute(owner: object, name: str) -> object:
    own = stored_attributes(owner)
    homes = (own, *(own.get(key, {}) for key in ("_parameters", "_buffers", "_modules")))
    return next((home[name] for home in homes if isinstance(home, dict) and name in home), None)
