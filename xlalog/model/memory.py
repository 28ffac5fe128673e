"""Device memory: what an out-of-memory error says, and what a graph needs at its peak."""

from typing import NamedTuple

from xlalog.model.facts import Name, Source, fact
from xlalog.model.graph import Frame, Stack
from xlalog.model.terms import Term

MAIN_MEMORIES = ("hbm", "dram", "host")
"""The spaces that hold a graph's tensors. The others are a kernel's scratch memory."""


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

    @property
    def padding(self) -> int:
        return self.size - (self.unpadded or self.size)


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

    @property
    def has_one_too_large(self) -> bool:
        """Whether the largest allocation would not fit even alone and without its padding."""
        unpadded = [one.size - one.padding for one in self.allocations[:1]]
        return bool(self.available and unpadded and unpadded[0] > self.available)

    @property
    def whole(self) -> int | None:
        """`needed`, unless it is only the size of one allocation or of the temporaries."""
        sizes = [one.size for one in self.allocations] + [size for _, size in self.breakdown]
        return None if self.needed in sizes else self.needed


class MemoryLine(NamedTuple):
    """The bytes that one line holds at the peak. `backward` marks those of its gradient ops.

    `largest` is the shape of its largest buffer, and `library_frame` the library line that made it.
    """

    location: Frame
    bytes: int
    backward: bool = False
    source: Source | None = None
    largest: str | None = None
    library_frame: Frame | None = None


class Basis(Term):
    """Where a peak's total comes from. In all but the first case its lines are an estimate.

    It is the compiler's plan, or only the total of that plan, or the sizes that the runtime printed
    after the compile, or what the compiler's error says that the graph needs. The rest say why the
    total too is an estimate.
    """

    PLAN = "plan"
    PLAN_TOTAL = "plan-total"
    RUNTIME = "runtime"
    ERROR = "error"
    FAILED = "compile-failed"
    NOT_KEPT = "plan-not-kept"
    NO_PLANS = "no-plans"


class PeakMemory(NamedTuple):
    """One graph's memory. `estimated` is false where the total is the compiler's own.

    `parts` splits `bytes` into weights, inputs, outputs and temporaries. `lines` come largest
    first. `curve` holds the bytes in use at evenly spaced points of the program.
    """

    graph: str
    bytes: int
    estimated: bool
    lines: tuple[MemoryLine, ...] = ()
    parts: tuple[tuple[str, int], ...] = ()
    curve: tuple[int, ...] = ()
    basis: Basis = Basis.NO_PLANS

    @property
    def provenance(self) -> str:
        """To follow its size in a sentence."""
        return _PROVENANCE[self.basis]


_PROVENANCE = {
    Basis.PLAN: "by the compiler's own plan",
    Basis.PLAN_TOTAL: "by the compiler's own plan; the lines are an estimate from its ops",
    Basis.RUNTIME: "by the runtime's own report; the lines are an estimate from its ops",
    Basis.ERROR: "by the error's own report; the lines are an estimate from its ops",
    Basis.FAILED: "an estimate from its ops, since the compile failed before it made a plan",
    Basis.NOT_KEPT: "an estimate from its ops, since the compiler's plan for it was not kept",
    Basis.NO_PLANS: "an estimate from its ops, since the input holds no plan of the compiler's",
}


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
