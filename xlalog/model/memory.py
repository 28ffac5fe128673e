"""Device memory: what an out-of-memory error says, and what a graph needs at its peak."""

from __future__ import annotations

from typing import NamedTuple

from xlalog.model.facts import Name, fact
from xlalog.model.graph import Frame, Stack
from xlalog.model.terms import Term


class MemoryPart(Term):
    """Weights include the optimizer's state. An output that overwrites an input counts once."""

    WEIGHTS = "weights"
    INPUTS = "inputs"
    OUTPUTS = "outputs"
    TEMPORARIES = "temporaries"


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
    """The bytes that one line holds at the peak. `backward` marks those of its gradient ops.

    `largest` is the shape of its largest buffer, and `library_frame` the library line that made it.
    """

    location: Frame
    bytes: int
    backward: bool = False
    source: str | None = None
    largest: str | None = None
    library_frame: Frame | None = None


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


class TensorCount(NamedTuple):
    """The device tensors that were alive after one sync.

    `live` is the runtime's count. The other numbers are of those that Python objects hold, and so
    leave out what autograd has saved. `with_gradients` of them require grad and are not weights.
    """

    sync: int
    live: int
    tensors: int
    bytes: int
    with_gradients: int


class Pile(NamedTuple):
    """Live tensors of one shape, of `bytes` each. `added` are new since the count before.

    `holder` names the collection that keeps most of them. It is empty if that has no name, and
    None if there is no such collection. One that `is_bounded` has a limit, or was seen to shrink.
    """

    dims: tuple[int, ...]
    dtype: Name
    bytes: int
    tensors: int
    added: int
    holder: Name | None = None
    is_bounded: bool = False


@fact("growth")
class TensorGrowth(NamedTuple):
    """The last two counts in a process whose number of live tensors kept reaching new highs.

    `piles` are what grew between them, largest first. `has_stopped` means that the largest has not
    kept its pace since. `live` is only roughly right if the job cleared the runtime's counters.
    """

    earlier: TensorCount
    later: TensorCount
    piles: tuple[Pile, ...]
    has_stopped: bool = False
    counters_cleared: bool = False

    @property
    def steps(self) -> int:
        return self.later.sync - self.earlier.sync
