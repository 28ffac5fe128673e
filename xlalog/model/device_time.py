"""What a profile says about the device's time, as it was read and as it is reported."""

from typing import NamedTuple

from xlalog.model.facts import Name, Source, fact
from xlalog.model.graph import Frame, Stack
from xlalog.model.terms import Term


class ProfiledOp(NamedTuple):
    """One instruction of a compiled graph, added up over all its runs on all devices.

    `seconds` leaves out the instructions that it calls. `program` is the profile's name for the
    graph, and `graph` its key in `Run.graphs`, if the profile holds it. `bytes` went to or from
    main memory. `frames` is the profile's own word on where the instruction comes from.
    """

    name: Name
    opcode: Name
    program: Name | None
    seconds: float
    flops: float = 0
    bytes: float = 0
    frames: Stack = ()
    graph: Name | None = None


class Chip(NamedTuple):
    """A device's peaks: FLOPs, and bytes of main memory, in a second."""

    name: Name
    flops: float
    bytes: float


@fact("profiled-ops")
class Profile(NamedTuple):
    """One profile file. `devices` is None where the ops ran on the host's threads."""

    ops: tuple[ProfiledOp, ...]
    devices: int | None = None
    chip: Chip | None = None

    @property
    def graphs(self) -> set[str]:
        return {op.graph for op in self.ops if op.graph}


class ProfileOutcome(Term):
    """How `capture --profile` went in one process."""

    TAKEN = "taken"
    UNSETTLED = "unsettled"
    JOB_PROFILES = "job-profiles"
    REPLICA_THREADS = "replica-threads"
    FAILED = "failed"


@fact("profile")
class ProfiledSteps(NamedTuple):
    """What the probe knows about its profile: how many steps, on how many devices."""

    outcome: ProfileOutcome
    steps: int = 0
    devices: int = 1
    error: str | None = None


class Bound(Term):
    """Which of a chip's peaks a piece of work comes closer to."""

    COMPUTE = "compute"
    MEMORY = "memory"


class Work(NamedTuple):
    """Time on one device. `peak_share` is of the peak that `bound` names, where that is known."""

    seconds: float
    peak_share: float | None = None
    bound: Bound | None = None


class DeviceOp(NamedTuple):
    """`made_of` names the PyTorch op that does most of its work."""

    name: str
    made_of: str
    work: Work
    location: Frame | None
    backward: bool
    is_collective: bool


class DeviceLine(NamedTuple):
    """The ops that one line of the user's made, or their gradients. `made_of` is the costliest."""

    location: Frame
    backward: bool
    work: Work
    made_of: str
    source: Source | None = None


class DeviceTime(NamedTuple):
    """Over the whole profile, as a mean over devices, largest first.

    Collectives, which move data between devices, are in `seconds` and `ops` but in none of the
    `lines`. `steps` is None for a profile that xlalog did not take.
    """

    seconds: float
    steps: int | None
    devices: int
    ops: tuple[DeviceOp, ...]
    lines: tuple[DeviceLine, ...]
    chip: Chip | None = None

    @property
    def collective_seconds(self) -> float:
        return sum(op.work.seconds for op in self.ops if op.is_collective)

    @property
    def seconds_without_line(self) -> float:
        return sum(op.work.seconds for op in self.ops if not (op.location or op.is_collective))
