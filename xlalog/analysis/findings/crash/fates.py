"""Which of the errors in a log ended the job, and which it survived."""

import enum
from typing import NamedTuple

from xlalog.analysis.context import Context
from xlalog.analysis.findings.crash.root_errors import RootError, root_errors
from xlalog.model.crash import Ending
from xlalog.model.error_family import DEATH_NOTICES, Family
from xlalog.model.run import Environment

_SHELLS = ("sh", "bash", "zsh", "dash")
_STOP_SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP")
# Functions that raise, in a launcher, the error that one of its workers caught and handed over.
LAUNCHERS = frozenset({"run_multiprocess", "start_processes", "launch_agent"})


class Harmless(enum.Enum):
    """Why an error is not what ended the job."""

    EXITED_WELL = enum.auto()
    WENT_ON = enum.auto()
    FOLLOWS_A_PEER = enum.auto()
    AT_EXIT = enum.auto()


class Fate(NamedTuple):
    root: RootError
    harmless: Harmless | None = None


def was_stopped(environment: Environment) -> bool:
    """Whether someone asked the job to end."""
    return environment.signal in _STOP_SIGNALS or environment.ended == "steps"


def ran_in_a_shell(environment: Environment) -> bool:
    """Whether the exit status is a shell's, which need not be that of the job's Python."""
    program = environment.command[0].rpartition("/")[2] if environment.command else ""
    return program in _SHELLS or program.endswith(".sh")


def exit_status(context: Context) -> int | None:
    """The command's status. If a shell exited with 0, that of a process that ran graphs."""
    environment = context.run.environment
    if environment.ended != "exit" or environment.exit_status or not ran_in_a_shell(environment):
        return environment.exit_status
    statuses = (ending.status for ranks, ending in context.run.facts_by_rank(Ending) if ranks)
    return next(filter(None, statuses), environment.exit_status)


def fates(context: Context) -> list[Fate]:
    """Each root error: those that the job survived, then the rest in the order printed.

    The survived ones are set aside first, or they would pass for the cause of a later signal.
    """
    crashes = context.run.crashes
    raised = root_errors(tuple(one for one in crashes if not one.signal), context.stacks)
    verdicts = (Fate(root, _survival(context, root, raised)) for root in raised)
    survived = [
        fate
        for fate in verdicts
        if fate.harmless and (fate.root.crash.frames or fate.root.crash.handled)
    ]
    set_aside = {crash for fate in survived for crash in fate.root.members}
    roots = root_errors(tuple(one for one in crashes if one not in set_aside), context.stacks)
    if was_stopped(context.run.environment):
        roots = [root for root in roots if not root.is_death_notice or root.ended_process]
    return survived + [Fate(root, _harmless(context, root, roots)) for root in roots]


def _harmless(context: Context, root: RootError, roots: list[RootError]) -> Harmless | None:
    if survival := _survival(context, root, roots):
        return survival
    if root.follows_a_peer and len(roots) > 1:
        return Harmless.FOLLOWS_A_PEER
    # A runtime that failed to start fails again, in other words, in torch_xla's exit handler.
    at_exit = root.crash.frames and root.crash.frames[-1].function == "_prepare_to_exit"
    if at_exit and root.family == Family.USED_BEFORE_SPAWN and len(roots) > 1:
        return Harmless.AT_EXIT
    return None


def _survival(context: Context, root: RootError, roots: list[RootError]) -> Harmless | None:
    """What shows that the job went on after an error."""
    environment = context.run.environment
    if environment.ended in ("exit", "steps") and not exit_status(context):
        died = _died_behind_a_pipe(context, root)
        return None if died else Harmless.EXITED_WELL
    went_on = _probe_saw_no_death(context, root, roots) or _log_goes_on(context, root)
    return Harmless.WENT_ON if went_on else None


def _died_behind_a_pipe(context: Context, root: RootError) -> bool:
    """`python train.py | tee log` exits with the status of tee, so 0 proves nothing.

    A helper process that ran no graph may fail without harm to a job that did run some.
    """
    endings = context.run.facts_by_rank(Ending)
    if not context.run.timelines:
        return root.ended_process or (not endings and root.crash.left_the_script)
    deaths = (crash for crash in context.run.crashes if crash.ended_process)
    if any(frame.function in LAUNCHERS for crash in deaths for frame in crash.frames):
        return True
    ended_well = {r for ranks, one in endings if one.finished and not one.raised for r in ranks}
    cut_short = any(timeline.rank not in ended_well for timeline in context.run.timelines)
    return cut_short and (root.ended_process or bool(endings and root.is_fatal_signal))


def _probe_saw_no_death(context: Context, root: RootError, roots: list[RootError]) -> bool:
    """The probe records the error that ends a main thread, so any other one was caught."""
    environment = context.run.environment
    has_probe = context.run.facts(Ending) or any(one.ended_process for one in context.run.crashes)
    if root.ended_process or root.is_death_notice or not has_probe:
        return False
    if not root.crash.frames or any(one.ended_a_worker for one in root.members):
        return False
    return (
        environment.ended in ("signal", "unknown")
        or any(crash.ended_process for crash in context.run.crashes)
        or root is not roots[-1]
    )


def _log_goes_on(context: Context, root: RootError) -> bool:
    """The executions after an error may be other ranks', if a launcher says that a worker died."""
    if not all(one.handled for one in root.members if not one.signal) or root.is_death_notice:
        return False
    others = [one for one in context.run.crashes if not one.handled]
    return not others or not all(one.family in DEATH_NOTICES and not one.signal for one in others)
