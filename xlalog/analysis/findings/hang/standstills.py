"""Picks, from the stalls that the probe recorded, those that are no mere pause."""

from collections.abc import Iterator
from typing import NamedTuple

from xlalog.analysis.context import Context
from xlalog.analysis.findings.crash.fates import LAUNCHERS, ran_in_a_shell
from xlalog.model.crash import Ending
from xlalog.model.diagnosis import Place
from xlalog.model.graph import Frame, Stack
from xlalog.model.run import Environment
from xlalog.model.stall import Activity, Stall

HANG_SECONDS = 10
"""A job that is stopped after this long without progress was probably stopped because of it."""
RUNNING_HANG_SECONDS = 15
"""A job that is still running may yet go on, so it must have stood at one line for longer."""
SLOW_WORK_SECONDS = 600
"""A compile, start-up or Python that is still moving may take this long in a running job."""
TIMES_THE_LONGEST_PAUSE = 3
"""Where the job has paused before and gone on, as for a checkpoint, a hang is this much longer."""
BUSY_CPU_SHARE = 0.25
"""A process that uses this much of one core is computing or spinning, not blocked."""
# The statuses with which `timeout` and shells report SIGINT, SIGKILL and SIGTERM.
_STOPPED_STATUSES = (124, 130, 137, 143)
_DEVICE_WAITS = ("sync", "mark_step", "wait_device_ops", "_prepare_to_exit")
_COLLECTIVES = ("rendezvous", "xla_rendezvous", "mesh_reduce", "do_on_ordinals")
_DISTRIBUTED = ("torch/distributed/distributed_c10d.py", "torch/distributed/rendezvous.py")
_DYNAMO_COMPILES = ("torch/_dynamo/convert_frame.py", "torch/_dynamo/output_graph.py")


class Standstill(NamedTuple):
    """Where one thread of the job stands. `ranks` is empty if its process has none."""

    ranks: tuple[str, ...]
    stall: Stall
    place: Place
    activity: Activity
    in_collective: bool

    @property
    def waits_for_others(self) -> bool:
        """Whether another rank may be what it is waiting for."""
        return self.in_collective or self.activity == Activity.DEVICE

    @property
    def is_at_work(self) -> bool:
        """Compiling, saving and loading may take any time, and are no hang."""
        return self.activity in (Activity.COMPILE, Activity.FILES)

    @property
    def is_busy(self) -> bool:
        return (self.stall.cpu_share or 0) >= BUSY_CPU_SHARE

    @property
    def is_moving(self) -> bool:
        """Whether its Python has been going from line to line."""
        return self.stall.still_seconds < self.stall.seconds / 2


def is_running(environment: Environment) -> bool:
    return environment.ended in (None, "unknown")


def standing_threads(context: Context) -> list[Standstill]:
    found = [one for ranks, stall in _unended(context) for one in _threads(context, ranks, stall)]
    # A helper process that only imported torch_xla is idle by nature.
    return [one for one in found if one.ranks or not context.run.timelines]


def standstills(context: Context) -> list[Standstill]:
    """Every thread that stands still, if at least one has done so for too long."""
    found = standing_threads(context)
    stuck = {rank for one in found for rank in one.ranks}
    others_go_on = bool({one.rank for one in context.run.timelines} - stuck - exited_ranks(context))
    suspects = (one for one in found if not (others_go_on and one.waits_for_others))
    return found if any(_is_too_long(context, one) for one in suspects) else []


def exited_ranks(context: Context) -> set[str]:
    endings = context.run.facts_by_rank(Ending)
    return {rank for ranks, ending in endings if ending.finished for rank in ranks}


def _unended(context: Context) -> list[tuple[tuple[str, ...], Stall]]:
    """The stalls that a process is still in, or that it left only because it was stopped."""
    environment, stalls = context.run.environment, context.run.facts_by_rank(Stall)
    left_of_itself = environment.ended in ("exit", "steps") and not environment.exit_status
    if left_of_itself and not ran_in_a_shell(environment):
        return []
    was_stopped = environment.signal or environment.exit_status in _STOPPED_STATUSES
    lasting = [(ranks, stall) for ranks, stall in stalls if not stall.exited]
    return stalls if was_stopped and not lasting else lasting


def _threads(context: Context, ranks: tuple[str, ...], stall: Stall) -> Iterator[Standstill]:
    ranks = ranks or (() if stall.rank is None else (str(stall.rank),))
    stacks = [thread.frames for thread in stall.threads if thread.runs_job]
    if any(_has(frames, (*LAUNCHERS, "_run_thread_per_device")) for frames in stacks):
        # The job is in its other threads, if in this process.
        stacks = [one.frames for one in stall.threads if _has(one.frames, ("_thread_fn",))]
    for frames in dict.fromkeys(stacks):
        inner = frames[0] if frames else Frame("", "", 0)
        activity = stall.activity
        if activity == Activity.PYTHON and _in_torch_xla(inner) and inner.function in _DEVICE_WAITS:
            activity = Activity.DEVICE
        if any(frame.file.endswith(_DYNAMO_COMPILES) for frame in frames) and stall.cpu_share:
            activity = Activity.COMPILE
        in_collective = inner.file.endswith(_DISTRIBUTED) or any(
            frame.function in _COLLECTIVES and _in_torch_xla(frame) for frame in frames
        )
        yield Standstill(ranks, stall, context.stacks.place(frames), activity, in_collective)


def _has(frames: Stack, functions: tuple[str, ...]) -> bool:
    return any(frame.function in functions and "/torch" in frame.file for frame in frames)


def _in_torch_xla(frame: Frame) -> bool:
    return "torch_xla/" in frame.file


def _is_too_long(context: Context, one: Standstill) -> bool:
    has_started = bool(context.run.timelines)
    needed: float = HANG_SECONDS
    if is_running(context.run.environment):
        is_slow_work = one.is_at_work or one.is_moving or not has_started
        needed = SLOW_WORK_SECONDS if is_slow_work else RUNNING_HANG_SECONDS
    elif one.is_moving and not has_started:
        needed = SLOW_WORK_SECONDS
    usual = TIMES_THE_LONGEST_PAUSE * longest_pause(context, one)
    return one.stall.seconds >= max(needed, usual)


def longest_pause(context: Context, one: Standstill) -> float:
    """The longest time that the process stood like this before, and then went on."""
    alike = (
        pause.seconds
        for pause in one.stall.pauses
        if pause.activity == one.stall.activity
        and (one.is_moving or context.stacks.place(pause.frames).user == one.place.user)
    )
    return max(alike, default=0)
