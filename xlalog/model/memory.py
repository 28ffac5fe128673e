"""Device memory: what an out-of-memory error says, and what a graph needs at its peak."""

from __future__ import annotations

from typing import NamedTuple

from xlalog.model.graph import Frame, Stack


class Allocation(NamedTuple):
    """One entry of an out-of-memory report. Sizes are in bytes."""

    size: int
    shape: str | None = None
    unpadded: int | None = None
    label: str | None = None
    frames: Stack = ()


class Memory(NamedTuple):
    """An out-of-memory report. `phase` is compile, load or run; sizes are in bytes.

    `largest_free` is the largest contiguous part of `available`.
    """

    phase: str
    space: str = "hbm"
    needed: int | None = None
    available: int | None = None
    breakdown: tuple[tuple[str, int], ...] = ()
    allocations: tuple[Allocation, ...] = ()
    largest_free: int | None = None


class MemoryLine(NamedTuple):
    """The bytes that one line holds at the peak. `backward` marks those of its gradient ops."""

    location: Frame
    bytes: int
    backward: bool = False
    source: str | None = None


class PeakMemory(NamedTuple):
    """One graph's memory. `estimated` is false where the compiler's own assignment was read.

    `parts` splits `bytes` into weights, inputs, outputs and temporaries. `lines` come largest
    first. `curve` holds the bytes in use at evenly spaced points of the program.
    """

    graph: str
    bytes: int
    estimated: bool
    lines: tuple[MemoryLine, ...] = ()
    parts: tuple[tuple[str, int], ...] = ()
    curve: tuple[int, ...] = ()
