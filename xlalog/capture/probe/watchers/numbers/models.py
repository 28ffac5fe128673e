"""Names the modules and tensors of the job's models as the job would."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Iterator
from typing import Any

from ...heap import find_models
from ...objects import stored_attributes


class Models:
    """A model keeps the name that it first got."""

    def __init__(self) -> None:
        self.base = sys.modules["torch"].nn.Module
        self._names: dict[int, tuple[Any, str]] = {}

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
        return {id(module): path for model in find_models() for path, module in self.modules(model)}

    def weights(self) -> dict[int, tuple[str, Any]]:
        return self.tensors(find_models(), "_parameters")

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
    groups = getattr(optimizer, "param_groups", ())  # None has none, nor one that is half built.
    return [parameter for group in groups for parameter in group["params"]]
