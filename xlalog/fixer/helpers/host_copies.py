"""Host copies: reads that are answered without running a graph."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch
import torch_xla
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten

from xlalog.fixer.helpers.common import aten, is_pending, map_tensors, syncs_so_far, tensors_in

# Larger tensors, and the work of a model's layers, stay on the device.
MOST_ELEMENTS = 1 << 22
MOST_OPS = 100
NOT_REPEATED = re.compile(r"mm$|mv$|conv(?!ert)|attention|batch_norm|cdist|embedding|empty")
# These give the same floats on any device. Others may round differently.
EXACT = re.compile(
    r"\w*copy|clone|lift_fresh|index(_select)?|gather|(select|slice)_scatter|cat|stack|flip|repeat"
    r"|where|masked_fill|abs|neg|a?(max|min)(imum)?|clamp\w*|sort|(full|zeros|ones)(_like)?"
)

# Among equal values, the host may give the position of another one than the device does.
BREAK_TIES = (aten.topk.default, aten.kthvalue.default, aten.sort.default, aten.sort.stable)


@contextmanager
def host_copies() -> Iterator[None]:
    """Answers `.item()`, `if`, `nonzero` and the like on the host, where it can.

    It can if the value comes by light ops, inside this block, from tensors that the device
    already holds: uploads, buffers and results of earlier steps. Fetching those runs no graph.
    Any other value is read from the device as usual.
    """
    # With these the device rounds floats to 16 bits unseen, so the host would get other values.
    if "1" in (os.environ.get("XLA_USE_BF16"), os.environ.get("XLA_DOWNCAST_BF16")):
        yield
        return
    with HostCopies():
        yield


def state_of(tensor: torch.Tensor) -> tuple[int, str]:
    """The step, and the op that the tensor waits for, if any. This shows writes that are no op."""
    waits_for = ""
    if is_pending(tensor):
        waits_for = torch_xla._XLAC._get_xla_tensor_debug_info(tensor).partition("IR")[2]
    return syncs_so_far(), waits_for


class Recipe:
    """How the host can work out a tensor: as a result of an op, or with none, by fetching it."""

    def __init__(self, op: Any, inputs: Any, at: int = 0, floats: bool = False) -> None:
        self.op, self.inputs, self.at = op, inputs, at
        sources = recipes_in(inputs) if op else []
        self.depth: int = 1 + max((source.depth for source in sources), default=0)
        inexact = op and not EXACT.fullmatch(op.overloadpacket.__name__)
        self.rounded: bool = floats and bool(inexact or any(s.rounded for s in sources))
        self.state = (0, "")
        self.known: torch.Tensor | None = None

    def value(self) -> torch.Tensor:
        if self.known is None and self.op is None:
            if self.inputs is None or state_of(self.inputs) != self.state:
                raise RuntimeError("the tensor was overwritten")
            self.known = aten._to_copy(self.inputs, device=torch.device("cpu"))
        elif self.known is None:
            self.known = tensors_in(on_host(self.op, self.inputs))[self.at]
        return self.known


def recipes_in(inputs: Any) -> list[Recipe]:
    return [leaf for leaf in tree_flatten(inputs)[0] if isinstance(leaf, Recipe)]


def on_host(op: Any, inputs: Any) -> Any:
    def value(item: Any) -> Any:
        if isinstance(item, (list, tuple)):
            return [value(part) for part in item]
        if isinstance(item, torch.device):
            return torch.device("cpu")
        return item.value() if isinstance(item, Recipe) else item

    args = value(inputs[0])
    if op._schema.is_mutable:
        args[0] = args[0].clone()
    return op(*args, **{key: value(item) for key, item in inputs[1].items()})


class HostCopies(TorchDispatchMode):
    """Sees ops after torch_xla has rewritten views and most writes as ops that make new tensors."""

    def __init__(self) -> None:
        super().__init__()
        self.recipes: dict[int, Recipe] = {}
        self.step = syncs_so_far()

    def recipe(self, tensor: torch.Tensor) -> Recipe | None:
        if tensor.numel() > MOST_ELEMENTS or tensor.device.type not in ("cpu", "xla"):
            return None
        if not tensor.is_xla:
            recipe = Recipe(None, None)
            recipe.known = tensor.detach().clone()
            return recipe
        noted = self.recipes.get(torch_xla._XLAC._xla_get_tensor_id(tensor))
        state = state_of(tensor)
        if noted and noted.state == state:
            return noted
        self.forget(tensor)
        return None if state[1] else self.note(tensor, Recipe(None, tensor))

    def note(self, tensor: torch.Tensor, recipe: Recipe) -> Recipe:
        recipe.state = state_of(tensor)
        self.recipes[torch_xla._XLAC._xla_get_tensor_id(tensor)] = recipe
        return recipe

    def forget(self, tensor: torch.Tensor, fetch: bool = False) -> None:
        """Ends what is known of a tensor that is written. Counters and labels are fetched first."""
        recipe = self.recipes.pop(torch_xla._XLAC._xla_get_tensor_id(tensor), None)
        if recipe and recipe.op is None:
            if fetch and (tensor.numel() == 1 or not tensor.is_floating_point()):
                with suppress(RuntimeError):
                    recipe.value()
            recipe.inputs = None

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        on_device = [tensor for tensor in tensors_in((args, kwargs)) if tensor.is_xla]
        if not on_device and getattr(kwargs.get("device"), "type", "") != "xla":
            return op(*args, **kwargs)
        if self.step != syncs_so_far():  # The block may hold a whole training loop.
            self.step, self.recipes = syncs_so_far(), {}
        if op in (aten.index.Tensor, aten.index_put.default):
            args = (args[0], self.without_masks(args[0], args[1]), *args[2:])
        inputs = self.inputs(op, args, kwargs)
        # Among many rounded values, one may fall on the other side of a threshold on the device.
        # The host would then select other rows than the device does.
        rounded = any(r.rounded for r in recipes_in(inputs))
        unsure = rounded and any(tensor.numel() > 1 for tensor in on_device)
        sized = torch.Tag.dynamic_output_shape in op.tags and op is not aten.index.Tensor
        read = torch.Tag.data_dependent_output in op.tags
        read |= op is aten._to_copy.default and kwargs.get("device") == torch.device("cpu")
        if inputs and (read or (sized and not unsure)):
            # What the CPU refuses, or what was overwritten since, is left to the device.
            with suppress(RuntimeError, IndexError):
                answer = on_host(op, inputs)
                return answer if read else self.upload(answer, on_device[0].device)

        written = op.namespace != "aten" or op._schema.is_mutable or op is aten.copy.default
        if written:
            first_only = op in (aten._propagate_xla_data.default, aten.copy.default)
            for tensor in on_device[:1] if first_only else on_device:
                self.forget(tensor, fetch=True)
        result = op(*args, **kwargs)
        if op is aten._propagate_xla_data.default:
            if source := self.recipe(args[1]):
                same = Recipe(aten.clone.default, ([source], {}), 0, args[0].is_floating_point())
                self.note(args[0], same)
        elif inputs:
            may_differ = op in BREAK_TIES and not kwargs.get("stable")
            for at, tensor in enumerate(tensors_in(result)[: 1 if may_differ else None]):
                is_new = written or not any(tensor is given for given in on_device)
                if tensor.is_xla and is_new and (tensor.is_floating_point() or not unsure):
                    self.note(tensor, Recipe(op, inputs, at, tensor.is_floating_point()))
        return result

    def inputs(self, op: Any, args: Any, kwargs: Any) -> Any:
        """The arguments with recipes for tensors, or None if the host cannot repeat the op."""
        if op.namespace != "aten" or torch.Tag.nondeterministic_seeded in op.tags:
            return None
        if NOT_REPEATED.search(op.overloadpacket.__name__) or "out" in kwargs:
            return None
        if op is aten._to_copy.default and not args[0].is_xla and args[0].dim():
            return None  # An upload can be fetched later, and most are never needed.
        found = {id(tensor): self.recipe(tensor) for tensor in tensors_in((args, kwargs))}
        if not all(recipe and recipe.depth < MOST_OPS for recipe in found.values()):
            return None
        return map_tensors(lambda tensor: found[id(tensor)], (args, kwargs))

    def upload(self, answer: Any, device: torch.device) -> Any:
        return map_tensors(lambda tensor: aten._to_copy(tensor, device=device), answer)

    def without_masks(self, tensor: torch.Tensor, index: list[Any]) -> list[Any]:
        """An index with positions in place of each mask that the host can work out."""
        items: list[Any] = []
        for item in index:
            recipe = self.recipe(item) if item is not None and item.dtype == torch.bool else None
            if recipe and item.dim() and tensor.shape[len(items) :][: item.dim()] == item.shape:
                with suppress(RuntimeError, IndexError):
                    items += self.upload(recipe.value().nonzero(as_tuple=True), tensor.device)
                    continue
            items.append(item)
        return items
