"""Both branches: an `if` on a tensor, decided on the device."""

from __future__ import annotations

import logging
import pickle
import random
import re
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from functools import wraps
from types import SimpleNamespace
from typing import Any, NoReturn

import torch
import torch_xla.core.xla_model as xm
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten, tree_unflatten
from torch.utils.weak import WeakIdKeyDictionary

from xlalog.fixer.helpers.common import (
    StandIn,
    is_pending,
    map_tensors,
    name_of,
    swap_in_custom_functions,
    tensors_in,
    writes_first,
)
from xlalog.fixer.helpers.state import containers

MOST_PATHS = 16
KEEPS_ZERO = re.compile(
    r"(View|Select|Slice|Squeeze|Unsqueeze|Permute|Transpose|Clone|Add|Sub|Sum|Mean)Backward"
)


def both_branches(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, traced once for each way through its `if`s on tensors; the device picks one.

    An error or a warning on the way that was taken comes at the next `torch_xla.sync()`.
    The function runs as usual if it prints, logs, draws random numbers, or changes its arguments
    or its object, or if the ways give results of different shapes. It must not write files.
    """

    @wraps(function, updated=())
    def call(*args: Any, **kwargs: Any) -> Any:
        swap_in_custom_functions()
        paths: list[Path] = []
        waiting: list[list[bool]] = [[]]
        try:
            with no_side_effects(list(containers(args, kwargs, function))):
                while waiting:
                    paths.append(path := Path(waiting.pop(), waiting))
                    path.follow(function, args, kwargs)
                    if len(paths) + len(waiting) > MOST_PATHS:
                        give_up()
            result = merged([path for path in paths if path.error is None])
        except CannotBranch:
            return function(*args, **kwargs)
        for path in paths:
            if path.taken is None:
                path.complain()
            elif path.error or path.warnings:
                xm.add_step_closure(path.complain)
        return result

    return call


class CannotBranch(BaseException):
    """Not an Exception, so that the function's own handlers let it through."""


def give_up(*args: Any, **kwargs: Any) -> NoReturn:
    raise CannotBranch


@contextmanager
def no_side_effects(holders: list[Any]) -> Iterator[None]:
    """Gives up before any output, and undoes any change to these lists, sets and dicts."""

    def contents(holder: Any) -> list[int]:
        return [id(item) for item in (holder.values() if isinstance(holder, dict) else holder)]

    saved = [(one, dict(one) if isinstance(one, dict) else list(one)) for one in holders]
    numpy = sys.modules.get("numpy.random")
    seeds = random.getstate(), numpy and numpy.get_state()
    factory, stream = logging.getLogRecordFactory(), SimpleNamespace(write=give_up, flush=give_up)
    logging.setLogRecordFactory(give_up)
    try:
        with redirect_stdout(stream), redirect_stderr(stream):
            yield
    finally:
        logging.setLogRecordFactory(factory)
        changed = [(now, old) for now, old in saved if contents(now) != contents(old)]
        for holder, old in changed:
            holder.clear()
            (holder.update if isinstance(holder, (dict, set)) else holder.extend)(old)
        drew = pickle.dumps(seeds) != pickle.dumps((random.getstate(), numpy and numpy.get_state()))
        if drew:
            random.setstate(seeds[0])
            if numpy:
                numpy.set_state(seeds[1])
    if changed or drew:
        give_up()


class Path(TorchFunctionMode, StandIn):
    """One way through the function: these answers to its first `if`s, and False to the rest."""

    def __init__(self, answers: list[bool], waiting: list[list[bool]]) -> None:
        super().__init__()
        self.answers, self.waiting, self.asked = answers, waiting, 0
        self.taken: torch.Tensor | None = None
        self.made = WeakIdKeyDictionary()
        self.gates: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}
        self.quoted: list[Callable[[], str]] = []  # Tensors in an error's text, not yet read.
        self.result: Any = None
        self.error: Exception | None = None
        self.warnings: list[warnings.WarningMessage] = []

    def follow(self, function: Callable[..., Any], args: Any, kwargs: Any) -> None:
        with warnings.catch_warnings(record=True) as self.warnings:
            try:
                with NoRandomNumbers(), self:
                    self.result = function(*args, **kwargs)
            except Exception as error:
                self.error = error
        if self.quoted and not self.error:
            give_up()
        self.result = map_tensors(self.swap, self.result) if self.asked else self.result

    def complain(self) -> None:
        if self.taken is None or self.taken.cpu():
            for seen in self.warnings:
                warnings.warn_explicit(seen.message, seen.category, seen.filename, seen.lineno)
            if self.error:
                for number, text in enumerate(self.quoted, 1):
                    self.error.args = tuple(
                        part.replace(f"<tensor {number}>", text()) if type(part) is str else part
                        for part in self.error.args
                    )
                raise self.error

    def swap(self, tensor: torch.Tensor) -> torch.Tensor:
        """Passes gradients out only if this way is taken, since its own may well be NaN."""

        def gate(grad: torch.Tensor) -> torch.Tensor:
            return grad if self.taken is None else torch.where(self.taken, grad, 0)

        with torch._C.DisableTorchFunction():
            if tensor in self.made:
                return tensor
            tensor = tensor.swap(tensor) if isinstance(tensor, StandIn) else tensor
            if not (tensor.requires_grad and torch.is_grad_enabled()):
                return tensor
            if id(tensor) not in self.gates:
                self.gates[id(tensor)] = tensor, tensor.view_as(tensor)
                self.gates[id(tensor)][1].register_hook(gate)
            return self.gates[id(tensor)][1]

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = name_of(func), kwargs or {}
        if name in ("__bool__", "is_nonzero") and args[0].is_xla and args[0].numel() == 1:
            return self.answer(args[0])
        if name in ("__repr__", "__format__") and self.asked and args[0].is_xla:
            self.quoted.append(lambda: func(*args, **kwargs))
            return f"<tensor {len(self.quoted)}>"
        written = tensors_in([args[:1] if writes_first(func, kwargs) else (), kwargs.get("out")])
        with torch._C.DisableTorchFunction():
            if name in ("backward", "register_hook") or not all(map(self.made.get, written)):
                give_up()
        # These write to an argument too: an embedding to its table, a norm to its statistics.
        updates = "_norm" in name and (kwargs.get("training") or kwargs.get("use_input_stats"))
        if updates or kwargs.get("max_norm"):
            give_up()
        if func.__name__ != "__get__" or name in ("T", "mT"):
            args, kwargs = map_tensors(self.swap, (args, kwargs))
        result = func(*args, **kwargs)
        inputs = tensors_in((args, kwargs))
        with torch._C.DisableTorchFunction():
            for tensor in tensors_in(result):
                if not any(tensor is given for given in inputs):
                    shares = tensor._is_view() or name in ("detach", "data", "grad")
                    # True if a write to it changes nothing outside the function.
                    self.made[tensor] = not shares or bool(inputs and self.made.get(inputs[0]))
        return result

    def answer(self, condition: torch.Tensor) -> bool:
        if isinstance(condition, StandIn):
            give_up()
        if not is_pending(condition):
            return bool(condition.cpu())
        if self.asked == len(self.answers):
            self.waiting.append([*self.answers, True])
            self.answers.append(False)
        if len(self.answers) > MOST_PATHS:
            give_up()
        answer, self.asked = self.answers[self.asked], self.asked + 1
        holds = condition.reshape(()) != 0 if answer else condition.reshape(()) == 0
        self.taken = holds if self.taken is None else self.taken & holds
        return answer

    def sources(self, tensor: torch.Tensor) -> set[Any]:
        """The first nodes outside the function that get a gradient from one of its results."""
        gates = {gated.grad_fn for _, gated in self.gates.values()}
        return {gate.next_functions[0][0] for gate in gates & reached([tensor.grad_fn], gates)}


class NoRandomNumbers(TorchDispatchMode):
    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if torch.Tag.nondeterministic_seeded in op.tags or op.namespace != "aten":
            give_up()
        return op(*args, **(kwargs or {}))


def reached(nodes: list[Any], ends: Any = ()) -> set[Any]:
    """The nodes of the backward pass that follow from these, as far as `ends`."""
    seen = set()
    while nodes:
        if (node := nodes.pop()) is not None and node not in seen:
            seen.add(node)
            nodes += [] if node in ends else [following for following, _ in node.next_functions]
    return seen


def train_alike(one: Path, mine: torch.Tensor, other: Path, theirs: torch.Tensor) -> bool:
    """Whether a gradient of zero from the way not taken goes only where the other way's goes.

    An optimizer treats zero differently from none, and an op such as 0 / 0 turns it into NaN.
    """
    ours, others = one.sources(mine), other.sources(theirs)
    if ours == others:
        return True
    return all(KEEPS_ZERO.match(node.name()) for node in reached([*ours]) ^ reached([*others]))


def merged(paths: list[Path]) -> Any:
    """The result of whichever of these ways is taken."""
    if not paths:
        give_up()
    first = paths[0]
    results, layout = tree_flatten(first.result)
    for path in paths[1:]:
        others, other_layout = tree_flatten(path.result)
        if other_layout != layout:
            give_up()
        for at, (mine, other) in enumerate(zip(tree_flatten(first.result)[0], others)):  # noqa: B905
            if not tensors_in([mine, other]):
                if type(mine) not in (bool, int, float, str) or type(mine) is not type(other):
                    mine, other = id(mine), id(other)
                if mine != other:
                    give_up()
                continue
            if len(tensors_in([mine, other])) < 2 or not (mine.is_xla and other.is_xla):
                give_up()
            same = mine.shape == other.shape and mine.dtype == other.dtype
            if not same or not train_alike(first, mine, path, other):
                give_up()
            results[at] = torch.where(path.taken, other, results[at])
    return tree_unflatten(results, layout)
