"""Running one call on the CPU."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any

import torch
import torch_xla
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils.weak import WeakIdKeyDictionary

from xlalog.fixer.helpers.common import (
    StandIn,
    functionalized,
    is_pending,
    map_tensors,
    name_of,
    swap_in_custom_functions,
    tensors_in,
    writes_first,
)
from xlalog.fixer.helpers.state import containers, replace_tensors


def on_cpu(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, with the ops that it would run on the XLA device run on the CPU.

    Weights get their gradients, writes reach the device's tensors, and results come back on the
    device. Random numbers are still drawn there, so they are the same ones.
    """

    @wraps(function, updated=())
    def call(*args: Any, **kwargs: Any) -> Any:
        swap_in_custom_functions()
        host = OnCpu()
        autocast = torch.is_autocast_enabled("xla")
        with torch.autocast("cpu", torch.bfloat16, autocast), DeviceRandom(host), host:
            results = [function(*args, **kwargs)]
        host.finish(list(containers(results, args, kwargs, function)))
        return results[0]

    return call


def fetch(tensor: torch.Tensor) -> torch.Tensor:
    if is_pending(tensor):
        # One graph computes all that is pending, so later fetches and the backward pass repeat
        # nothing. Unlike torch_xla.sync(), this leaves the random numbers to come as they were.
        torch_xla._XLAC._xla_sync_live_tensors(str(tensor.device), [], True)
    return tensor.cpu().detach()


class Copy:
    """A tensor of the device, and the one that stands in for it on the CPU."""

    def __init__(self, original: torch.Tensor) -> None:
        self.original = original
        self.leaf = fetch(original).requires_grad_(original.requires_grad)
        with torch.enable_grad():
            self.host = self.leaf.clone()
        self.history = self.host.grad_fn

    def write_back(self) -> bool:
        # Compared by value, since a write through `.data` is not counted.
        host, leaf = self.host.detach(), self.leaf.detach()
        if host.shape == leaf.shape and ((host == leaf) | (host.isnan() & leaf.isnan())).all():
            return False
        value = host.to(self.original.device)
        if value.shape == self.original.shape:
            with torch.no_grad():
                self.original.copy_(value)
        else:
            self.original.data = value
        self.leaf.data = host.clone()
        return True


class OnCpu(TorchFunctionMode, StandIn):
    VIEWS = ("data", "T", "mT", "H", "mH", "real", "imag")

    def __init__(self) -> None:
        super().__init__()
        self.device = torch_xla.device()
        self.copies: dict[int, Copy] = {}
        self.originals: dict[int, torch.Tensor] = {}
        self.storages: dict[int, list[Copy]] = {}
        self.moved = WeakIdKeyDictionary()  # CPU tensors that would have been on the device.
        self.standing_in = False

    def swap(self, tensor: torch.Tensor) -> torch.Tensor:
        with torch._C.DisableTorchFunction():
            tensor = tensor.swap(tensor) if isinstance(tensor, StandIn) else tensor
            if not tensor.is_xla:
                return tensor
            if id(tensor) not in self.copies:
                base = tensor if tensor._base is None else tensor._base
                views = self.storages.setdefault(id(base), [])
                with _disable_current_modes():
                    for view in views:
                        view.write_back()
                    self.copies[id(tensor)] = copy = Copy(tensor)
                self.originals[id(copy.host)] = tensor
                views.append(copy)
                self.moved[copy.host] = True
            return self.copies[id(tensor)].host

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = name_of(func), dict(kwargs or {})
        if name == "backward":
            raise RuntimeError("on_cpu() cannot go around a call that runs backward()")
        if func.__name__ == "__get__" and name not in self.VIEWS:
            if isinstance(args[0], StandIn):
                return func(*args)
            if name in ("device", "is_xla", "is_cpu") and args[0] in self.moved:
                return {"device": self.device, "is_xla": True, "is_cpu": False}[name]
            return func(*args)
        if func.__name__ == "__set__" and func.__self__.__name__ != "data":
            if args[0].is_xla:
                return func(args[0], map_tensors(lambda t: t.to(self.device), args[1]))
            return func(*args)

        args, kwargs = map_tensors(self.swap, (args, kwargs))
        inputs = tensors_in((args, kwargs))
        to_device = any(tensor in self.moved for tensor in inputs)
        target = torch.device("cpu") if name == "cpu" else kwargs.get("device")
        if name in ("to", "type_as") and args[1:] and not isinstance(args[1], torch.dtype):
            target = args[1]
            args = (args[0], target if isinstance(target, torch.Tensor) else "cpu", *args[2:])
        if isinstance(target, torch.Tensor):
            to_device = target in self.moved
        elif target is not None:
            to_device = torch.device(target).type == "xla"
            if kwargs.get("device") is not None and to_device:
                kwargs["device"] = "cpu"

        self.standing_in = to_device
        try:
            result = func(*args, **kwargs)
        finally:
            self.standing_in = False
        if target is not None and inputs and result is inputs[0]:
            # A move between devices makes a copy.
            result = result if to_device == (result in self.moved) else result.clone()
        if writes_first(func, kwargs) or "out" in kwargs:
            self.refresh_views()
        for tensor in tensors_in(result):
            if to_device and not any(tensor is given for given in inputs):
                self.moved[tensor] = True
        return map_tensors(lambda tensor: self.originals.get(id(tensor), tensor), result)

    def refresh_views(self) -> None:
        """Passes a write on to the copies of other views of the same tensor."""
        for views in self.storages.values():
            if len(views) > 1 and any([view.write_back() for view in views]):  # noqa: C419
                for view in views:
                    view.leaf.data = fetch(view.original)
                    view.host.data.copy_(view.leaf)

    def finish(self, holders: list[Any]) -> None:
        """Sends writes, results and whatever the call kept to the device."""
        copies = list(self.copies.values())
        rewritten = [copy for copy in copies if copy.host.grad_fn is not copy.history]
        kept = {id(copy.host): copy.host for copy in rewritten}

        def collect(tensor: torch.Tensor) -> torch.Tensor:
            ours = not isinstance(tensor, StandIn) and tensor in self.moved
            return kept.setdefault(id(tensor), tensor) if ours else tensor

        for holder in holders:
            replace_tensors(holder, collect)
        sent = {key: t.to(self.device) for key, t in kept.items() if t.grad_fn is None}
        if outputs := [tensor for tensor in kept.values() if tensor.grad_fn is not None]:
            trained = [copy for copy in copies if copy.leaf.requires_grad]
            graph = (outputs, [copy.leaf for copy in trained], self.device)
            for at, tensor in enumerate(FromCpu.apply(graph, *(c.original for c in trained))):
                sent[id(outputs[at])] = tensor
        for copy in copies:
            if copy in rewritten:
                copy.original.copy_(sent[id(copy.host)])
            else:
                copy.write_back()
        for holder in holders:
            replace_tensors(holder, lambda tensor: sent.get(id(tensor), tensor))


class FromCpu(torch.autograd.Function):
    """Uploads the results of a graph on the CPU, and runs its backward pass there."""

    @staticmethod
    def forward(ctx: Any, graph: Any, *originals: torch.Tensor) -> tuple[torch.Tensor, ...]:
        ctx.outputs, ctx.leaves, ctx.device = graph
        ctx.set_materialize_grads(False)
        return tuple(output.detach().to(ctx.device) for output in ctx.outputs)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, *grads: torch.Tensor | None) -> tuple[Any, ...]:
        totals: list[Any] = [None] * len(ctx.leaves)

        def add(outputs: Any, weights: Any, scale: Any) -> None:
            found = torch.autograd.grad(outputs, ctx.leaves, weights, True, allow_unused=True)
            for at, grad in enumerate(found):
                if grad is not None:
                    grad = grad.to(ctx.device) if scale is None else grad.to(ctx.device) * scale
                    totals[at] = grad if totals[at] is None else totals[at] + grad

        used = [(ctx.outputs[at], grad) for at, grad in enumerate(grads) if grad is not None]
        if all(output.numel() == 1 and not output.is_complex() for output, _ in used):
            # The gradient of a loss only scales the rest, so the host need not wait for it.
            for output, grad in used:
                add(output, torch.ones_like(output), grad.reshape(()))
        else:
            add([output for output, _ in used], [fetch(grad) for _, grad in used], None)
        return (None, *totals)


class DeviceRandom(TorchDispatchMode):
    """Draws on the device the random numbers that would have been drawn there."""

    def __init__(self, host: OnCpu) -> None:
        super().__init__()
        self.host = host

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        random = torch.Tag.nondeterministic_seeded in op.tags and "attention" not in op.name()
        if not (random and self.host.standing_in):
            return op(*args, **kwargs)
        device = self.host.device

        def draw() -> Any:
            moved, options = map_tensors(lambda tensor: tensor.to(device), (args, kwargs))
            place = {"device": device} if "device" in options else {}
            return map_tensors(lambda tensor: tensor.cpu(), op(*moved, **{**options, **place}))

        result = functionalized(draw, (), {})
        if not op._schema.is_mutable:
            return result
        return (kwargs["out"] if "out" in kwargs else args[0]).copy_(result)
