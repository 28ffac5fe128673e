"""Checks the values of every op that one thread runs on the device, for `--numbers`.

Each result gets a lazy sum, which the job's own next sync computes with the rest. The sums are read
one sync later, when they are long done. So there is no graph of ours, and no wait.
"""

from __future__ import annotations

import math
import sys
import weakref
from typing import Any, NamedTuple

from ...stacks import own_stack
from .device import Device
from .indices import INDEXING, Indices, indices_of
from .replica import Replica
from .trail import Op, Value, holds

_TAG = "_xlalog_value"
_PACKED = 128
_MOST_OPS = 100_000
_MOST_OUT_OF_RANGE = 4
_OPS_OF_A_TEST = 6
_SAME_VALUES = frozenset(
    "alias_copy clone detach_copy expand_copy permute_copy squeeze_copy t_copy transpose_copy "
    "unsqueeze_copy view_copy _unsafe_view".split()
)
_UNSET = frozenset("empty empty_like empty_strided new_empty new_empty_strided resize".split())
_UPLOADS = frozenset({"_to_copy", "copy", "lift_fresh"})
# For these, the range of the inputs says why.
_HAS_A_DOMAIN = frozenset(
    "acos acosh asin atanh div exp expm1 log log10 log1p log2 logit pow reciprocal rsqrt sqrt "
    "xlogy _softmax _safe_softmax _log_softmax logsumexp".split()
)


class _Sink(NamedTuple):
    """A place that no bad value should reach."""

    kind: str
    value: Value
    step: tuple[int, int]
    tensor: int = 0
    is_nan: bool = False


class _Window:
    """What happened between two syncs. Statistics are packed as they come, to be few outputs."""

    def __init__(self) -> None:
        self.ops: list[Op] = []
        self.sinks: list[_Sink] = []
        self.indices: list[tuple[Op, Value, Indices]] = []
        self.loose: dict[Any, list[tuple[Any, Value, str]]] = {}
        self.packs: list[tuple[Any, list[tuple[Value, str]]]] = []
        self.forward: dict[int, Op] = {}
        self.recomputed: dict[int, tuple[int, Op]] = {}


class Ops:
    """Call it with torch's modes switched off. `step` counts syncs and optimizer steps."""

    def __init__(self, device: Device, results: Replica) -> None:
        self._device, self._torch = device, device.torch
        self._results = results
        self._aten = device.torch.ops.aten
        self._window = _Window()
        self._closed: list[_Window] = []
        self._count = self._last_read = 0
        self._tested: tuple[int, Value] | None = None
        self.step = (0, 0)
        self.onset: _Sink | None = None
        self.out_of_range: dict[object, tuple[Op, Value, Indices]] = {}
        self.is_partial = False

    def _inner(self, tensor: Any) -> Any:
        """The tensor that ops see, beneath the wrapper that turns in-place ops into plain ones."""
        torch = self._torch
        if type(tensor) is not torch.Tensor and (tensor := self._device.plain(tensor)) is None:
            return None
        is_wrapped = torch._is_functional_tensor(tensor)
        inner = torch._from_functional_tensor(tensor) if is_wrapped else tensor
        return inner if inner.is_xla and not inner.is_complex() else None

    def note(
        self, function: Any, arguments: tuple[Any, ...], given: list[Any], result: Any
    ) -> None:
        """`given` holds the tensors among the arguments."""
        while len(self._closed) > 1:
            self._settle(self._closed.pop(0))
        name = function.__name__.partition(".")[0].rstrip("_")
        results = result if isinstance(result, (tuple, list)) else (result,)
        made = [self._inner(one) for one in results if isinstance(one, self._torch.Tensor)]
        made = [one for one in made if one is not None]
        if not made:
            if name in ("_local_scalar_dense", "_to_copy") and given[0].is_xla:
                self._note_read(given[0], result)
        elif len(self._window.ops) >= _MOST_OPS:
            self.is_partial = True
        elif name in _SAME_VALUES and (source := self._inner(given[0])) is not None:
            setattr(made[0], _TAG, self._value(source))
        elif name in _UNSET:
            setattr(made[0], _TAG, Value(made[0]))
        elif name in _UPLOADS and not given[-1].is_xla:
            self._note_upload(given[-1], made[0])
        else:
            op = self._op(name, is_given=name == "lift_fresh")
            inputs = [one for one in map(self._inner, given[name == "copy" :]) if one is not None]
            inputs = [] if op.is_given else inputs
            op.inputs = [self._value(one, has_domain=name in _HAS_A_DOMAIN) for one in inputs]
            op.constants = [one for one in arguments if type(one) is float]
            op.outputs = [self._checked(one) for one in made]
            self._window.ops.append(op)
            if len(inputs) > 1 and name != "copy":
                self._results.note_dtype(made[0].dtype)
            is_with_itself = name in ("eq", "ne") and len(inputs) == 2 and inputs[0] is inputs[1]
            if inputs and (is_with_itself or name in ("isnan", "isinf")):
                self._tested = self._count, op.inputs[0]
            if name in INDEXING:
                self._note_indices(op, arguments)

    def _op(self, name: str, is_given: bool = False) -> Op:
        torch, window = self._torch, self._window
        self._count += 1
        op = Op(name, self._count, self.step, own_stack(), _running_module(), is_given)
        node, task = torch._C._current_autograd_node(), torch._C._current_graph_task_id()
        if node is None:
            window.forward.setdefault(torch.autograd._get_sequence_nr() - 1, op)
        elif torch.is_grad_enabled() and op.module:  # A checkpoint runs its forward pass again.
            window.recomputed.setdefault(torch.autograd._get_sequence_nr() - 1, (task, op))
        else:
            number = node._sequence_nr()
            made_in, again = window.recomputed.get(number, (task, None))
            earlier = self._closed[-1].forward if self._closed else {}
            first = window.forward.get(number) or earlier.get(number)
            op.forward, op.gradient_of = (first if made_in == task else again), node.name()
        return op

    def _value(self, tensor: Any, has_domain: bool = False) -> Value:
        """One that no op here made, such as a loader's batch, is checked when first used."""
        value: Value | None = getattr(tensor, _TAG, None)
        if value is None:
            op = self._op("input", is_given=True)
            op.outputs = [value := self._checked(tensor)]
            self._window.ops.append(op)
        if has_domain and tensor.is_floating_point() and tensor.numel() and not value.has_range:
            self._measure_range(tensor, value)
            self._ask(self._aten.min.default(self._aten.abs.default(tensor)), value, "nearest")
        return value

    def _checked(self, tensor: Any) -> Value:
        value = Value(tensor)
        setattr(tensor, _TAG, value)
        if tensor.is_floating_point() and tensor.numel():
            self._ask(self._aten.sum.default(tensor, dtype=self._torch.float32), value, "total")
        return value

    def _measure_range(self, tensor: Any, value: Value) -> None:
        value.has_range = True
        if tensor.is_xla:
            self._ask(self._aten.min.default(tensor), value, "low")
            self._ask(self._aten.max.default(tensor), value, "high")
        else:
            value.low, value.high = tensor.min().item(), tensor.max().item()

    def _ask(self, statistic: Any, value: Value, field: str) -> None:
        loose = self._window.loose.setdefault((statistic.dtype, statistic.device), [])
        loose.append((statistic, value, field))
        if len(loose) == _PACKED:
            self._pack(loose)

    def _pack(self, loose: list[tuple[Any, Value, str]]) -> None:
        if loose:
            pack = self._aten.stack.default([one[0] for one in loose])
            self._window.packs.append((pack, [one[1:] for one in loose]))
            loose.clear()

    def _note_upload(self, source: Any, tensor: Any) -> None:
        """The host's copy is checked, so that loading a model adds nothing to the first graph."""
        value = Value(tensor)
        setattr(tensor, _TAG, value)
        if source.is_floating_point() and source.numel() and source.is_cpu:
            value.total = source.sum(dtype=self._torch.float32).item()
            if not abs(value.total) < 1e30:
                op = self._op("upload", is_given=True)
                op.constants = [source.min().item(), source.max().item()]
                value.total = math.nan if math.isnan(op.constants[0]) else math.inf
                op.outputs = [value]
                self._window.ops.append(op)

    def _note_indices(self, op: Op, arguments: tuple[Any, ...]) -> None:
        for indices in indices_of(op.name, arguments):
            tensor = self._inner(indices.tensor) if indices.tensor.is_xla else indices.tensor
            if tensor is not None and tensor.numel():
                if indices.ignored is not None:
                    is_ignored = self._aten.eq.Scalar(tensor, indices.ignored)
                    tensor = self._aten.masked_fill.Scalar(tensor, is_ignored, 0)
                self._measure_range(tensor, value := Value(tensor))
                self._window.indices.append((op, value, indices._replace(tensor=None)))

    def _note_read(self, tensor: Any, result: Any) -> None:
        """An infinity counts only in a single number. Masked scores hold them by design."""
        self._last_read = self._count
        self._results.note_read(tensor, result)
        if tensor.is_floating_point():
            is_tensor = isinstance(result, self._torch.Tensor)
            is_nan = bool(result.isnan().any()) if is_tensor else math.isnan(result)
            if is_nan or (tensor.numel() == 1 and math.isinf(result)):
                self.note_sink("output", tensor, is_nan)

    def note_sink(self, kind: str, tensor: Any, is_nan: bool = False) -> None:
        inner = self._inner(tensor)
        if (value := getattr(inner, _TAG, None)) and len(self._window.sinks) < _MOST_OPS:
            self._window.sinks.append(_Sink(kind, value, self.step, id(tensor), is_nan))

    def note_loss(self, loss: Any) -> None:
        if (inner := self._inner(loss)) is not None:
            self._value(inner)  # It may come from compiled code.
            self.note_sink("loss", inner)

    def before_update(self, weights: list[Any]) -> list[tuple[Any, list[Value]]]:
        pairs = [
            (one, [self._inner(one), self._inner(one.grad)])
            for one in weights
            if one.grad is not None
        ]
        return [(one, [self._value(t) for t in both if t is not None]) for one, both in pairs]

    def after_update(self, updates: list[tuple[Any, list[Value]]]) -> None:
        stack = own_stack()
        for weight, inputs in updates:
            if (inner := self._inner(weight)) is not None and len(self._window.ops) < _MOST_OPS:
                self._count += 1
                op = Op("optimizer.step", self._count, self.step, stack, inputs=inputs)
                op.outputs = [self._checked(inner)]
                self._window.ops.append(op)

    def after_step(self, weights: list[Any]) -> None:
        for weight in weights:
            self.note_sink("weight", weight)
        self.step = self.step[0], self.step[1] + 1
        for loose in self._window.loose.values():
            self._pack(loose)

    def at_sync(self) -> None:
        """Nothing is read here. A wait would hold up the other replica, and so a collective."""
        if self._window.ops or self._window.sinks:
            self._closed.append(self._window)
            self._window = _Window()
        self.step = self.step[0] + 1, self.step[1]

    def drop_pending(self) -> None:
        self._window = _Window()

    def catch_up(self) -> None:
        while self._closed:
            self._settle(self._closed.pop(0))

    def at_end(self) -> None:
        self.catch_up()
        # A job that stops itself with `if loss.isnan(): raise` has never used the loss.
        count, value = self._tested or (-math.inf, None)
        if value and self._count == self._last_read <= count + _OPS_OF_A_TEST:
            self._window.sinks.append(_Sink("output", value, self.step))
        # Only if it can matter: it takes a compilation.
        if self._window.sinks or self._window.indices:
            self._settle(self._window, may_compute=True)

    def _settle(self, window: _Window, may_compute: bool = False) -> None:
        loose = [(one[0], [one[1:]]) for each in window.loose.values() for one in each]
        packs = window.packs + loose
        tensors = [tensor for tensor, _ in packs]
        if may_compute:
            self._device.compute(tensors)
        if any(self._device.pending(tensors)):
            self.is_partial = True
            return
        for copy, (_, fields) in zip(self._device.read(tensors), packs):
            for number, (value, field) in zip(copy.reshape(-1).tolist(), fields):
                setattr(value, field, number)
        for op in window.ops:
            op.settle()
        for sink in window.sinks:
            cause = sink.value.cause
            is_mask = cause and cause.is_on_purpose and cause.makes == "inf" and not sink.is_nan
            if cause and holds(sink.value.total) and (sink.kind == "loss" or not is_mask):
                self.onset = self.onset or sink
        for op, value, indices in window.indices:
            is_out = value.low < indices.least or value.high >= indices.size
            if is_out and not op.gradient_of and len(self.out_of_range) < _MOST_OUT_OF_RANGE:
                self.out_of_range.setdefault(op.stack, (op, value, indices))


def _running_module() -> Any:
    """A weak reference to the innermost one. The frame that is asked has only its arguments."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_code.co_name != "_wrapped_call_impl":
        frame = frame.f_back
    return weakref.ref(frame.f_locals["self"]) if frame.f_back else None
