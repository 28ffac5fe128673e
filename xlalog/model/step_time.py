"""Where a step's time goes."""

from typing import NamedTuple

from xlalog.model.graph import Frame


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
    source: str | None = None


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

    `lines` come costliest first. `bars` covers the whole run, warm-up included.
    """

    steps: int
    step_seconds: float | None
    device_seconds: float | None
    parts: Parts
    lines: tuple[TimedLine, ...] = ()
    bars: tuple[StepBar, ...] = ()
    straggler: Straggler | None = None
