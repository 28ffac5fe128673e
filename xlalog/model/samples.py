"""What the probe measured of a job's steps."""

from typing import NamedTuple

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
    """The seconds at one stack, which has the user's frames and the library frame they called."""

    frames: Stack
    doing: Doing
    parts: Seconds


class Stretch(NamedTuple):
    """Sums over some steps of one thread. Only the costliest stacks are listed.

    `running` is the wall time in which the thread wanted a core, and `cpu` what it got of it.
    `fetching` has the stacks of the code that made the data while the thread waited.
    """

    steps: int
    parts: Seconds
    device_busy: float
    running: float
    cpu: float
    stacks: tuple[StackTime, ...]
    fetching: tuple[StackTime, ...]


class ThreadSamples(NamedTuple):
    """A training thread's steps after warm-up, apart by whether they compiled.

    Each of `bars` is a first step, a number of steps and their seconds. If the loop never syncs,
    `counts_executions` is set, and every number of steps here is one of executions.
    `shares_timers` says that other threads of the process trained too.
    """

    device: str
    counts_executions: bool
    shares_timers: bool
    quiet: Stretch
    compiling: Stretch
    bars: tuple[tuple[int, int, Seconds], ...]


class StepSamples(NamedTuple):
    """One process's training threads, and where its DataLoader workers spent their time.

    MpDeviceLoader's threads took `batch_seconds` for their first batches, at `loader_threads`.
    """

    threads: tuple[ThreadSamples, ...]
    workers: tuple[StackTime, ...]
    loader_threads: tuple[StackTime, ...]
    batch_seconds: tuple[float, ...]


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


class RepeatedUploads(NamedTuple):
    """Those of one process."""

    tensors: tuple[RepeatedUpload, ...]
