"""Where the time of a step goes, and that of the whole run."""

from typing import NamedTuple

from xlalog.model.facts import Source
from xlalog.model.graph import Frame
from xlalog.model.terms import Term


class Parts(NamedTuple):
    """The training thread's seconds in one step. None is where the input cannot tell.

    `input` is waiting for data, `host` is Python and tracing, `device` is waiting for the device,
    and `capture` is xlalog's own cost.
    """

    input: float | None = None
    host: float | None = None
    upload: float | None = None
    compile: float | None = None
    device: float | None = None
    capture: float | None = None


class TimedLine(NamedTuple):
    """The host's seconds at one line of the user's, in a mean step."""

    location: Frame
    seconds: float
    source: Source | None = None


class StepBar(NamedTuple):
    """The mean of `steps` consecutive steps, from step `first`, counted from 1."""

    first: int
    steps: int
    parts: Parts


class Straggler(NamedTuple):
    """A rank that the others wait for: it spends `seconds` more in `part`, in each step."""

    rank: str
    part: str
    seconds: float


class StepTime(NamedTuple):
    """The mean of `steps` steps after warm-up. `device_seconds` is the device's busy time.

    `lines` come costliest first. If one of them holds nearly all the host's time, `library_lines`
    are the library's below it. `bars` covers the whole run, warm-up included. A step uploads
    `uploaded_bytes`.
    """

    steps: int
    step_seconds: float | None
    device_seconds: float | None
    parts: Parts
    lines: tuple[TimedLine, ...] = ()
    bars: tuple[StepBar, ...] = ()
    straggler: Straggler | None = None
    library_lines: tuple[TimedLine, ...] = ()
    uploaded_bytes: float | None = None


class PhaseName(Term):
    """What a job is doing. MAIN_LOOP is the loop of a job that does not train."""

    START_UP = "start-up"
    COMPILING = "compiling"
    TRAINING = "training"
    MAIN_LOOP = "main loop"
    EVALUATION = "evaluation"
    SAVING = "saving"
    OTHER = "other work"
    ENDING = "ending"
    CAPTURE = "xlalog's own cost"

    @property
    def recurs(self) -> bool:
        """Whether a longer run would have more of it."""
        return self not in (self.START_UP, self.COMPILING, self.ENDING, self.CAPTURE)


class Phase(NamedTuple):
    """`location` is the user's line that syncs, reads or works in it."""

    name: PhaseName
    seconds: float
    location: Frame | None = None
    source: Source | None = None


class RunTime(NamedTuple):
    """A job's wall time, and the phases that add up to it, in the order of `PhaseName`.

    `noise` is how much the pace of the steps varied within the run, as a share of it.
    """

    seconds: float
    phases: tuple[Phase, ...]
    noise: float | None = None

    @property
    def job_seconds(self) -> float:
        """Without our own cost, which is never blamed on the job."""
        return sum(one.seconds for one in self.phases if one.name != PhaseName.CAPTURE)

    @property
    def recurring_seconds(self) -> float:
        return sum(one.seconds for one in self.phases if one.name.recurs)
