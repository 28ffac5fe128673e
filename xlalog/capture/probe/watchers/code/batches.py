"""The tensors of a loader's batches, by name, and the function that made them."""

from __future__ import annotations

import ast
import dis
import functools
import inspect
import itertools
import re
from collections.abc import Iterator
from types import CodeType, MethodType
from typing import Any

from .....model.names import called
from ...objects import MISSING, attribute, code_of, constructor_options, is_tensor
from ...sources import is_user, parsed

MOST_TENSORS = 32
MOST_SHAPES = 12

_LOADER_FILES = ("torch/utils/data/dataloader.py", "torch_xla/distributed/parallel_loader.py")
# Functions, from the most likely to decide a size to the least.
_SIZING = (
    "^(?:max|pad_sequence|pad|tokenizer)$",
    "(?i)resize|crop|interpolate|randint|choice",
    "^(?:stack|cat|tensor)$",
)


def yields_batches(code: CodeType) -> bool:
    return code.co_name == "__next__" and code.co_filename.endswith(_LOADER_FILES)


class Batches:
    """What each loader has given. Workers need no probe: their batches pass through here."""

    def __init__(self) -> None:
        self._loaders: dict[str, dict[str, Any]] = {}

    def add(self, iterator: object, batch: object) -> None:
        tensors = list(itertools.islice(_tensors(batch, "batch", 3), MOST_TENSORS))
        if not tensors:
            return
        maker = _maker(iterator)
        known = self._loaders.setdefault(repr(maker), {**maker, "shapes": {}})["shapes"]
        for name, tensor in tensors:
            sizes = [size if type(size) is int else 0 for size in tensor.shape]
            if name in known or len(known) < MOST_TENSORS:
                shapes = known.setdefault(name, [])
                if sizes not in shapes and len(shapes) < MOST_SHAPES:
                    shapes.append(sizes)

    def facts(self) -> list[dict[str, Any]]:
        return [
            {**loader, "shapes": {name: list(seen) for name, seen in loader["shapes"].items()}}
            for loader in self._loaders.values()
        ]


def _tensors(value: Any, name: str, depth: int) -> Iterator[tuple[str, Any]]:
    if is_tensor(value):
        yield name, value
    elif depth and issubclass(type(value), dict):
        for key, item in dict.items(value):
            if type(key) is str:
                yield from _tensors(item, f'{name}["{key[:40]}"]', depth - 1)
    elif depth and issubclass(type(value), (list, tuple)):
        items = (list if issubclass(type(value), list) else tuple).__iter__(value)
        for at, item in enumerate(items):
            yield from _tensors(item, f"{name}[{at}]", depth - 1)
    elif depth and type(data := attribute(value, "data")) is dict:  # A tokenizer's BatchEncoding.
        yield from _tensors(data, name, depth)


def _wrapped(outer: object, *names: str) -> Iterator[Any]:
    """An object, then the one that it wraps under one of these names, and so on."""
    for _ in range(8):
        yield outer
        if type(outer) is functools.partial:
            outer = outer.func
            continue
        inner = (attribute(outer, name) for name in names)
        if (outer := next((one for one in inner if one is not MISSING), MISSING)) is MISSING:
            return


def _stored(holder: object, name: str) -> Any:
    """Unlike `attribute`, this returns a function that is stored on an instance."""
    values = (inspect.getattr_static(holder, key, MISSING) for key in (name, f"_{name}"))
    return next((value for value in values if value is not MISSING), MISSING)


def _maker(iterator: object) -> dict[str, Any]:
    """The user's collate function; else a library's collator; else the dataset."""
    *_, loader = _wrapped(iterator, "loader", "cpu_loader", "base_dataloader")
    *_, collate = _wrapped(_stored(loader, "collate_fn"))
    if (inner := _stored(collate, "data_collator")) is not MISSING:  # The Trainer's wrapper.
        *_, collate = _wrapped(inner)
    function = collate.__func__ if type(collate) is MethodType else collate
    call = code_of(inspect.getattr_static(type(collate), "__call__", None))
    code = code_of(function) or call
    if code and is_user(code.co_filename):
        return _made_in(code, is_dataset=False)
    if call:
        return _made_by(collate, is_dataset=False)
    for dataset in _wrapped(attribute(loader, "dataset"), "dataset"):
        for method in ("__getitem__", "__iter__"):
            code = code_of(inspect.getattr_static(type(dataset), method, None))
            if code and is_user(code.co_filename):
                return _made_in(code, is_dataset=True)
    return _made_by(dataset, is_dataset=True)


def _made_by(maker: object, is_dataset: bool) -> dict[str, Any]:
    name, options = type(maker).__name__, list(constructor_options(type(maker)))
    return {"maker": None, "is_dataset": is_dataset, "library_class": name, "options": options}


def _made_in(code: CodeType, is_dataset: bool) -> dict[str, Any]:
    maker = {"function": code.co_name, "file": code.co_filename, "line": _sizing_line(code)}
    return {"maker": maker, "is_dataset": is_dataset, "library_class": None, "options": []}


@functools.lru_cache(maxsize=32)
def _sizing_line(code: CodeType) -> int:
    """The line that most likely decides the size. Which one does cannot be seen from here."""
    first, last = code.co_firstlineno, max(line or 0 for _, line in dis.findlinestarts(code))
    nodes: list[ast.expr | ast.stmt] = [
        node
        for node in ast.walk(parsed(code.co_filename))
        if isinstance(node, (ast.expr, ast.stmt)) and first <= node.lineno <= last
    ]
    for pattern in _SIZING:
        if lines := [node.lineno for node in nodes if re.search(pattern, called(node))]:
            return min(lines)
    return min((n.lineno for n in nodes if isinstance(n, (ast.Return, ast.Yield))), default=first)
