"""What the probe measured of a job's steps."""

from typing import NamedTuple

from xlalog.model.facts import Name, fact
from xlalog.model.graph import Stack
from xlalog.model.terms import Term

Seconds = tuple[float, float, float, float, float, float]
"""One number for each field of `step_time.Parts`, in its order."""


class Doing(Term):
    """What a sampled stack was doing. The last four are ways of waiting for data.

    LOADER is a DataLoader that runs the dataset itself, WORKERS one that waits for its workers, and
    STARTING one that starts or ends them. OWN_CODE is any other code that makes a batch.
    """

    OTHER = "other"
    READ = "read"
    LOADER = "loader"
    WORKERS = "workers"
    STARTING = "starting"
    OWN_CODE = "own code"


class StackTime(NamedTuple):
    """The seconds at one stack, which has the user's frames and the library frame they called.

    A trail has every frame but torch's own, and the function of torch's that they called. Time
    spent waiting for an earlier sync's work is at that sync's trail. Only a trail has
    `device_busy`.
    """

    frames: Stack
    doing: Doing
    parts: Seconds
    device_busy: float = 0


class Stretch(NamedTuple):
    """Sums over some steps of one thread. Only the costliest `stacks` are listed, but `trails`
    hold all the time.

    `running` is the wall time in which the thread wanted a core, and `cpu` what it got of it.
    `fetching` has the stacks of the code that made the data while the thread waited. `uploaded` is
    in bytes.
    """

    steps: int
    parts: Seconds
    device_busy: float
    running: float
    cpu: float
    stacks: tuple[StackTime, ...]
    fetching: tuple[StackTime, ...]
    trails: tuple[StackTime, ...] = ()
    uploaded: float = 0


class SyncSite(NamedTuple):
    """A line that syncs, and how many of its calls came after autograd had recorded ops.

    Calls after which nothing had run are in neither count. `is_pending` says that the line syncs
    before each step's work, as MpDeviceLoader does, and did not come round after the last.
    """

    frames: Stack
    with_grad: int
    without_grad: int
    is_pending: bool


class Visits(NamedTuple):
    """A line of the user's was in `samples` stacks, which fell in `turns` different steps."""

    file: Name
    line: int
    samples: int
    turns: int


class BlockKind(Term):
    FUNCTION = "function"
    LOOP = "loop"
    BRANCH = "branch"
    NO_GRAD = "no_grad"


class FileBlocks(NamedTuple):
    """The first line, last line and kind of each block in a file of the user's."""

    file: Name
    blocks: tuple[tuple[int, int, BlockKind], ...]


class ThreadSamples(NamedTuple):
    """A training thread's steps after warm-up, apart by whether they compiled.

    Each of `bars` is a first step, a number of steps and their seconds. If the loop never syncs,
    `counts_executions` is set, and every number of steps here is one of executions.
    `shares_timers` says that other threads of the process trained too.

    `other_steps` are those without gradients, in a job that also trains. `opening` has the trails
    up to the end of the first step, and `unmeasured` all those that are nowhere else. Sampling
    began `seconds_before` after the job did.
    """

    device: Name
    counts_executions: bool
    shares_timers: bool
    quiet: Stretch
    compiling: Stretch
    bars: tuple[tuple[int, int, Seconds], ...]
    other_steps: Stretch | None = None
    opening: tuple[StackTime, ...] = ()
    unmeasured: tuple[StackTime, ...] = ()
    syncs: tuple[SyncSite, ...] = ()
    visits: tuple[Visits, ...] = ()
    seconds_before: float = 0

    @property
    def trails(self) -> tuple[StackTime, ...]:
        """All of the thread's time, the `opening` first."""
        stretches = filter(None, (self.quiet, self.compiling, self.other_steps))
        measured = (trail for stretch in stretches for trail in stretch.trails)
        return (*self.opening, *measured, *self.unmeasured)

    @property
    def training_sync(self) -> SyncSite | None:
        """The line that ends most steps of training. A model may be built with a few syncs."""
        site = max(self.syncs, key=lambda one: one.with_grad, default=None)
        return site if site and site.with_grad >= 3 and not self.counts_executions else None


@fact("steps")
class StepSamples(NamedTuple):
    """One process's training threads, and where its DataLoader workers spent their time.

    MpDeviceLoader's threads took `batch_seconds` for their first batches, at `loader_threads`.
    """

    threads: tuple[ThreadSamples, ...]
    workers: tuple[StackTime, ...]
    loader_threads: tuple[StackTime, ...]
    batch_seconds: tuple[float, ...]
    blocks: tuple[FileBlocks, ...] = ()
    is_final: bool = False

    @property
    def training_steps(self) -> int:
        """Those of one thread; 0 unless the job trained, and was recorded to its end."""
        sites = filter(None, (thread.training_sync for thread in self.threads if self.is_final))
        return max((site.with_grad + site.is_pending for site in sites), default=0)


@fact("unsynced")
class Unsynced(NamedTuple):
    """`--steps` stopped the job after `steps` optimizer steps, at `frames`, with no sync since the
    first. That is sooner than was asked if each of them compiled a graph."""

    steps: int
    frames: Stack


class RepeatedUpload(NamedTuple):
    """A stack that sends the same data, of `size` bytes, `uploads` times and then again.

    `syncs_apart` is how many syncs lie between, if the loop syncs. `seconds` is one upload's time.
    """

    frames: Stack
    shape: tuple[int, ...]
    size: int
    uploads: int
    syncs_apart: float | None
    seconds: float | None


@fact("uploads")
class RepeatedUploads(NamedTuple):
    """Those of one process."""

    tensors: tuple[RepeatedUpload, ...]
