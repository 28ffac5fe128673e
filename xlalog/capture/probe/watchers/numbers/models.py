"""Finds the job's models, and names their tensors as the job would."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Iterator
from typing import Any

from ...attributes import stored_attributes
from ...heap import weak_references_to


class Models:
    """A model is a module that is no part of another. It keeps the name that it first got."""

    def __init__(self) -> None:
        self.base = sys.modules["torch"].nn.Module
        self._names: dict[int, tuple[Any, str]] = {}

    def find(self) -> list[Any]:
        """It walks the heap, which takes a few tenths of a second."""
        found = (reference() for reference in weak_references_to(_with_subclasses(self.base)))
        modules = [one for one in found if isinstance(stored_attributes(one).get("_modules"), dict)]
        children = {id(child) for module in modules for child in vars(module)["_modules"].values()}
        return [module for module in modules if id(module) not in children]

    def name(self, model: Any) -> str:
        """Its global variable in the main script, or else its class."""
        reference, name = self._names.get(id(model), (lambda: None, ""))
        if reference() is not model:
            variables = stored_attributes(sys.modules["__main__"]).items()
            stem = next((key for key, one in variables if one is model), type(model).__name__)
            taken = {name for other, name in self._names.values() if other() is not None}
            forms = (f"{stem}#{count}" if count > 1 else stem for count in range(1, len(taken) + 2))
            name = next(form for form in forms if form not in taken)
            self._names[id(model)] = weakref.ref(model), name
        return name

    def modules(self, model: Any) -> Iterator[tuple[str, Any]]:
        """Each of its modules, with a full name."""
        yield from self.base.named_modules(model, prefix=self.name(model))

    def paths(self) -> dict[int, str]:
        """The full name of every module, by its id."""
        return {id(module): path for model in self.find() for path, module in self.modules(model)}

    def tensors(self, models: list[Any], kind: str) -> dict[int, tuple[str, Any]]:
        """By id, the name and tensor of each of the `_parameters`, or of the saved `_buffers`."""
        found: dict[int, tuple[str, Any]] = {}
        for path, module in (pair for model in models for pair in self.modules(model)):
            unsaved = module._non_persistent_buffers_set
            for name, tensor in list(getattr(module, kind).items()):
                if tensor is not None and name not in unsaved:
                    found.setdefault(id(tensor), (f"{path}.{name}", tensor))
        return found


def held_by(optimizer: Any) -> list[Any]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def _with_subclasses(base: type) -> Iterator[type]:
    yield base
    subclasses: list[type] = type.__subclasses__(base)
    for subclass in subclasses:
        yield from _with_subclasses(subclass)
