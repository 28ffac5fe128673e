"""Takes digests of what one replica of the job computes, by optimizer step.

Nothing here depends on where the job syncs. A tensor that is on the device is read at once. Of one
that is still to be computed a clone is kept, which the job's own next sync computes along with the
rest, or which is computed at exit if there is none.
"""

from __future__ import annotations

import math
import os
from typing import Any, NamedTuple

from ...heap import find_models
from ...recorder import is_reported
from ...runtime import is_on
from ...sources import is_user
from .device import Device
from .models import Models, held_by
from .sketch import digest
from .taps import caller

END = -1
_EARLY_STEPS = 32
_MOST_HELD_BATCHES = 100
_MOST_HELD_BYTES = 256 * 2**20
_MOST_READ_SITES = 64
_MOST_OPTIMIZERS = 8
_MOST_READS = 200
_MOST_READ_ELEMENTS = 2**22
_HALVES = ("bfloat16", "float16")


def _is_sampled(step: int) -> bool:
    """Every early step, and then each power of two."""
    return step <= _EARLY_STEPS or step & (step - 1) == 0


class _Batch(NamedTuple):
    """Named tensors of one role. One that is not wanted is held all the same, since the job's
    graph would otherwise change from step to step."""

    role: str
    at: int
    step: int
    tensors: list[tuple[str, Any]]
    is_wanted: bool = True

    @property
    def bytes(self) -> int:
        return sum(tensor.numel() * tensor.element_size() for _, tensor in self.tensors)


class Replica:
    def __init__(self, device: Device, models: Models, plots_gradients: bool) -> None:
        self._device, self._torch, self._models = device, device.torch, models
        self._plots_gradients = plots_gradients
        self._found: list[Any] = []
        self._optimized: dict[int, list[Any]] = {}
        self._held: list[_Batch] = []
        self._tracks: dict[object, dict[str, Any]] = {}
        self._read_sites = self._steps = self._backwards = self._syncs = 0
        self._is_stepping = self.is_saved = False
        self._half = "bfloat16" if is_on("XLA_USE_BF16") or is_on("XLA_DOWNCAST_BF16") else None
        self.index: int | None = None

    def note_dtype(self, dtype: Any) -> None:
        """The job computes in it. If it is of half precision, more is only rounding."""
        if not self._half and _dtype(dtype) in _HALVES:
            self._half = _dtype(dtype)

    def before_backward(self, loss: Any) -> None:
        self._backwards += 1
        if self._backwards == 1 and not self._steps:
            self._find_models()
        at, step = self._backwards, self._steps + (not self._is_stepping)
        if loss.numel() == 1:
            self._take(_Batch("loss", at, step, [("loss", loss)], is_reported(at)))

    def before_step(self, optimizer: Any) -> None:
        is_new = id(optimizer) not in self._optimized and len(self._optimized) < _MOST_OPTIMIZERS
        if is_new or id(optimizer) in self._optimized:
            self._optimized[id(optimizer)] = held_by(optimizer)
        if is_new and (self._steps or not self._backwards):
            self._find_models()
        done, self._steps, self._is_stepping = self._steps, self._steps + 1, True
        self._take(_Batch("weight", done, done, self._weights(), _is_sampled(done)))

    def after_step(self, optimizer: Any) -> None:
        """Only now are there gradients, if `step` was given a closure."""
        step, self._is_stepping = self._steps, False
        ours = set(map(id, held_by(optimizer)))
        gradients = [
            (n, w.grad) for n, w in self._weights() if id(w) in ours and w.grad is not None
        ]
        self._take(_Batch("buffer", step, step, self._buffers(), _is_sampled(step)))
        self._take(_Batch("gradient", step, step, gradients, _is_sampled(step)))
        dense = [one for _, one in self._plain(gradients) if one.is_xla and one.is_floating_point()]
        if self._plots_gradients and dense:
            with self._torch.no_grad():
                norm = self._torch.stack([(one * one).sum().float() for one in dense]).sum().sqrt()
            self._take(_Batch("norm", step, step, [("gradient norm", norm)], is_reported(step)))

    def at_sync(self) -> None:
        self._syncs += 1
        if self._syncs == 2 and not self._backwards:
            self._find_models()

    def drop_pending(self) -> None:
        self._read_held()
        self._held = []

    def _find_models(self) -> None:
        """They are kept alive, to be read at exit. Those that the job has dropped go first."""
        self._found = []
        self._found = find_models()

    def _weights(self) -> list[tuple[str, Any]]:
        found = self._models.tensors(self._found, "_parameters")
        for number, parameters in enumerate(self._optimized.values(), 1):
            for index, one in enumerate(parameters):
                found.setdefault(id(one), (f"parameter {index} of optimizer {number}", one))
        return list(found.values())

    def _buffers(self) -> list[tuple[str, Any]]:
        return list(self._models.tensors(self._found, "_buffers").values())

    def _plain(self, tensors: list[tuple[str, Any]]) -> list[tuple[str, Any]]:
        """Without those that cannot be read, and those of the process's other replica."""
        plain = [(name, self._device.plain(tensor)) for name, tensor in tensors]
        usable = [(name, one) for name, one in plain if one is not None and one.numel()]
        index = self.index
        if index is None:
            index = min((one.device.index for _, one in usable if one.is_xla), default=0)
        return [(name, one) for name, one in usable if one.is_cpu or one.device.index == index]

    def _take(self, batch: _Batch) -> None:
        self._read_held()
        tensors = self._plain(batch.tensors)
        pending = self._device.pending([tensor for _, tensor in tensors])
        self._record(batch._replace(tensors=[t for t, p in zip(tensors, pending) if not p]))
        later = [pair for pair, is_pending in zip(tensors, pending) if is_pending]
        earlier = [one for one in self._held if one.step < batch.step - 1]
        has_room = sum(one.bytes for one in earlier) < _MOST_HELD_BYTES
        if later and has_room and len(self._held) < _MOST_HELD_BATCHES:
            with self._torch.no_grad():
                self._held.append(batch._replace(tensors=[(n, t.clone()) for n, t in later]))

    def _read_held(self) -> None:
        held, self._held = self._held, []
        pending = self._device.pending([batch.tensors[0][1] for batch in held])
        for batch, is_pending in zip(held, pending):
            if is_pending:
                self._held.append(batch)
            else:
                self._record(batch)

    def _record(self, batch: _Batch) -> None:
        if not batch.is_wanted or not batch.tensors or self.index:
            return
        copies = self._device.read([tensor for _, tensor in batch.tensors])
        digests = [digest(one, is_public=batch.role in ("loss", "norm")) for one in copies]
        if batch.role == "gradient":
            self._note_faint(copies, digests)
        for (name, _), copy, found in zip(batch.tensors, copies, digests):
            if batch.role in ("weight", "gradient"):
                self.note_dtype(copy.dtype)
            track = self._track((batch.role, name, copy.shape), batch.role, name, copy)
            track["digests"].append({"at": batch.at, "step": batch.step, **found})
        self.is_saved = False

    def _note_faint(self, gradients: list[Any], digests: list[dict[str, Any]]) -> None:
        """The share of each that is not 0, and yet is no more than the rounding of the rest."""
        norms = [float((one.get("public") or one["private"].split())[0]) for one in digests]
        typical = math.hypot(*norms) / math.sqrt(sum(one["size"] for one in digests))
        for gradient, found in zip(gradients, digests):
            is_faint = gradient.abs() < typical * (1e-2 if self._half else 1e-5)
            if faint := int((is_faint & (gradient != 0)).sum()):
                found["faint"] = faint / gradient.numel()

    def _track(self, key: object, role: str, name: str, tensor: Any) -> dict[str, Any]:
        fields = {"role": role, "name": name, "dtype": _dtype(tensor.dtype), "digests": []}
        return self._tracks.setdefault(key, {**fields, "dims": list(tensor.shape)})

    def note_read(self, tensor: Any, value: Any) -> None:
        """Reads are told apart by their own instruction, and by the user's that leads there."""
        if tensor.numel() > _MOST_READ_ELEMENTS or tensor.device.index:
            return
        inner = user = caller()
        while user.f_back and not is_user(user.f_code.co_filename):
            user = user.f_back
        key = (inner.f_code, inner.f_lasti, user.f_code, user.f_lasti)
        self._read_sites += key not in self._tracks
        if key in self._tracks or self._read_sites <= _MOST_READ_SITES:
            name = f"{os.path.basename(user.f_code.co_filename)}:{user.f_lineno}"
            digests = self._track(key, "read", name, tensor)["digests"]
            if len(digests) < _MOST_READS:
                if not self._torch.is_tensor(value):
                    value = self._torch.tensor(value, dtype=tensor.dtype, device="cpu")
                found = digest(value.detach(), is_private=True)
                digests.append({"at": len(digests), "step": self._steps, **found})
                self.is_saved = False

    def at_end(self) -> None:
        """Once the job's metrics are written."""
        self._found = find_models()
        ending = [
            ("weight", self._plain(self._weights())),
            ("buffer", self._plain(self._buffers())),
        ]
        last = [_Batch(role, END, self._steps, tensors) for role, tensors in ending]
        self._read_held()
        self._device.compute([one for batch in self._held + last for _, one in batch.tensors])
        self._read_held()
        if not any(self._device.pending([one for batch in last for _, one in batch.tensors])):
            for batch in last:
                self._record(batch)
        self.is_saved = False

    def facts(self) -> dict[str, object]:
        self.is_saved = True
        return {
            "tracks": list(self._tracks.values()),
            "steps": self._steps,
            "syncs": self._syncs,
            "half": self._half,
        }


def _dtype(dtype: Any) -> str:
    return str(dtype).rpartition(".")[2]
