"""A process that has stopped making progress: no sync, and no graph started or finished."""

from typing import NamedTuple

from xlalog.model.facts import fact
from xlalog.model.graph import Stack
from xlalog.model.terms import Term


class Activity(Term):
    """What a process is doing meanwhile."""

    PYTHON = "python"
    COMPILE = "compile"
    DEVICE = "device"
    FILES = "files"


class StalledThread(NamedTuple):
    """`runs_job` marks the threads that have synced, or the main thread if none has."""

    frames: Stack
    runs_job: bool


class Pause(NamedTuple):
    """An earlier stall, which ended."""

    seconds: float
    activity: Activity
    frames: Stack


@fact("stall")
class Stall(NamedTuple):
    """The stall that a process was in when it was last seen.

    `seconds` is how long it has lasted, and `still_seconds` how long the job's stacks have stayed
    the same. `cpu_share` is the process's CPU time over that of the clock, if it is known.
    `holds_gil` says that C++ code keeps all Python threads from running. `exited` says that the
    process left the stall for its exit. `rank` is the number that a launcher gave the process.
    """

    seconds: float
    still_seconds: float
    activity: Activity
    threads: tuple[StalledThread, ...]
    cpu_share: float | None = None
    holds_gil: bool = False
    exited: bool = False
    rank: int | None = None
    pauses: tuple[Pause, ...] = ()
