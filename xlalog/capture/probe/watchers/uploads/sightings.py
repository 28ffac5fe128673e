"""Tells data that is sent again from fresh data, by reading the host's memory."""

from __future__ import annotations

import ctypes
import sys
import zlib
from typing import Any, NamedTuple

LARGE = 1 << 20
"""Bytes. Smaller uploads are not looked at."""

FEWEST_TURNS = 3

_PIECES, _PIECE_BYTES = 64, 256
_MOST_SPREAD = 4  # A view of a few columns spans far more memory than it holds.


class HostData(NamedTuple):
    """`memory` spans all the elements, and is valid only while the tensor or array lives."""

    shape: tuple[int, ...]
    size: int
    memory: memoryview


def large_host_data(value: Any) -> HostData | None:
    """Of a plain CPU tensor or a NumPy array. No op runs, and no subclass's code."""
    torch, numpy = sys.modules["torch"], sys.modules.get("numpy")
    try:
        if type(value) in (torch.Tensor, torch.nn.Parameter) and value.is_cpu:
            width, elements, address = value.element_size(), value.numel(), value.data_ptr()
            strides = [stride * width for stride in value.stride()]
        elif numpy and type(value) is numpy.ndarray:
            width, elements, address = value.itemsize, value.size, value.ctypes.data
            strides = list(value.strides)
        else:
            return None
    except RuntimeError:  # A sparse or batched tensor has no plain memory.
        return None
    size = elements * width
    span = width + sum((value.shape[at] - 1) * stride for at, stride in enumerate(strides))
    if size < LARGE or not address or min(strides) < 0 or span > _MOST_SPREAD * size:
        return None
    memory = memoryview((ctypes.c_char * span).from_address(address))
    return HostData(tuple(value.shape), size, memory)


class Sightings:
    """One stack's uploads of one shape. A turn is a sync, or a graph if the loop never syncs."""

    def __init__(self, data: HostData, turn: int) -> None:
        self.shape, self.size = data.shape, data.size
        self._first_turn = self._last_turn = turn
        self._seconds: list[float] = []
        self._repeats = [0]
        self._earlier: dict[int, int | None] = {}
        self._current: dict[int, int | None] = {}

    def add(self, data: HostData, turn: int, seconds: float = 0.0) -> None:
        """A glance at the contents rules out a fresh batch. Only then are all the bytes read."""
        if turn != self._last_turn:
            self._earlier, self._current, self._last_turn = self._current, {}, turn
            self._repeats.append(0)
        self._seconds.append(seconds)
        memory = data.memory
        starts = range(0, len(memory), max(1, len(memory) // _PIECES))
        glance = zlib.crc32(b"".join(memory[at : at + _PIECE_BYTES] for at in starts))
        if self.turns == 1:
            self._current[glance] = None
        elif glance in self._earlier:
            whole = zlib.crc32(memory)
            if self._earlier[glance] in (None, whole):
                self._current[glance] = whole
                self._repeats[-1] += 1

    @property
    def turns(self) -> int:
        """The turns in which it uploaded."""
        return len(self._repeats)

    @property
    def turns_apart(self) -> float:
        return (self._last_turn - self._first_turn) / max(1, self.turns - 1)

    @property
    def seconds(self) -> float:
        """The mean of one upload."""
        return sum(self._seconds) / len(self._seconds)

    @property
    def is_undecided(self) -> bool:
        """Whether more turns could tell more: the data has not yet changed, nor come often."""
        return self.turns == 1 or (self.turns <= FEWEST_TURNS and self._repeats[-1] > 0)

    @property
    def repeats(self) -> int:
        """The uploads in one turn whose data came in every turn. The last may be unfinished."""
        return max(self._repeats[-2:]) if self.turns >= FEWEST_TURNS and self._repeats[-1] else 0
