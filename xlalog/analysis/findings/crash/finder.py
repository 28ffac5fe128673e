"""Why the job died. Out-of-memory errors start here too, and are explained in their own folder."""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from xlalog.analysis.context import Context
from xlalog.analysis.cpu_calls import call_lines
from xlalog.analysis.finder import Finder
from xlalog.analysis.findings.crash.failing_graph import (
    CitedGraph,
    FailingGraph,
    cited,
    graph_of,
    last_event,
)
from xlalog.analysis.findings.crash.fates import (
    Fate,
    Harmless,
    exit_status,
    fates,
    ran_in_a_shell,
    was_stopped,
)
from xlalog.analysis.findings.crash.op_at_fault import Suspect, op_at_fault
from xlalog.analysis.findings.crash.root_errors import RootError
from xlalog.analysis.findings.hang.finder import hangs
from xlalog.analysis.roots.crash import diagnose_crash
from xlalog.analysis.wording.crash import word
from xlalog.model.crash import Crash, Ending, Forewarning, NamedTensor
from xlalog.model.diagnosis import Observation, Place
from xlalog.model.error_family import ENDED_FROM_OUTSIDE, Family
from xlalog.model.graph import Frame
from xlalog.model.run import Environment
from xlalog.model.terms import Kind, Severity

_KILLED_STATUS = 137  # How a shell reports SIGKILL.
_UNEXPLAINED = (Family.FATAL_SIGNAL, Family.EARLIER_FAILURE, Family.TWO_DEVICES)
_ABOUT_OPERANDS = (
    *(Family.CPU_OPERAND, Family.TWO_DEVICES, Family.SHAPES, Family.BAD_ARGUMENT, Family.XLA),
    *(Family.INDEX_DTYPE, Family.HALF_PRECISION, Family.DTYPE, Family.DTYPES_DIFFER),
    Family.CPU_KERNEL_DTYPE,
)


class JobError(NamedTuple):
    """One error, or with no `root`, a death that printed none.

    `failing` is the graph that the job died of, and `last` the one that ran last if none is known
    to have failed. `warned_at` is the line of a call that the runtime warned about. `operands` are
    the tensors that the failing lines name. `fallback` is the op that fell back to the CPU in the
    call that raised.
    """

    job: Environment
    family: Family
    root: RootError | None = None
    harmless: Harmless | None = None
    exit_status: int | None = None
    failing: CitedGraph | None = None
    last: CitedGraph | None = None
    suspect: Suspect | None = None
    warned_at: Frame | None = None
    operands: tuple[list[NamedTensor], ...] = ()
    fallback: str | None = None


def find(context: Context) -> Iterator[Observation[JobError]]:
    return (one for one in context.once(failures) if one.facts.family != Family.OUT_OF_MEMORY)


def failures(context: Context) -> list[Observation[JobError]]:
    """Each root error as a crash, whatever its family."""
    known = context.once(fates)
    has_hung = any(hang.is_problem for hang in context.once(hangs))
    found = [
        _survived(context, fate) if fate.harmless else _fatal(context, fate.root)
        for fate in known
        if not (has_hung and fate.root.family in ENDED_FROM_OUTSIDE)
    ]
    if not has_hung and all(fate.harmless for fate in known):
        found += _silent_death(context)
    return found


def _silent_death(context: Context) -> Iterator[Observation[JobError]]:
    job, status = context.run.environment, exit_status(context)
    was_killed_too = any(notice.code == "capture-killed" for notice in context.run.warnings)
    if (job.signal or status) and not (was_stopped(job) or was_killed_too):
        is_killed = job.signal == "SIGKILL" or job.exit_status == _KILLED_STATUS
        family = Family.KILLED if is_killed else Family.UNKNOWN
        last = cited(context, last_event(context, None))
        facts = JobError(job, family, exit_status=status, last=last)
        yield Observation(Kind.CRASH, facts, severity=Severity.ERROR)


def _survived(context: Context, fate: Fate) -> Observation[JobError]:
    root = fate.root
    facts = JobError(context.run.environment, root.family, root, fate.harmless)
    source = _source(context, root.crash, root.place)
    return Observation(Kind.CRASH, facts, root.place, Severity.INFO, source=source)


def _fatal(context: Context, root: RootError) -> Observation[JobError]:
    # An earlier warning of the runtime's explains an error that does not explain itself.
    warnings = context.run.facts(Forewarning)
    family = warnings[0].family if warnings and root.family in _UNEXPLAINED else root.family
    warned = (context.stacks.place(one.frames).user for one in warnings if one.family == family)
    failing, place = graph_of(context, root), root.place
    if failing and root.crash.in_runtime_thread and failing.event.frames:
        place = context.stacks.place(failing.event.frames)  # The job's thread did not wait for it.
    last = None if failing else cited(context, last_event(context, root))
    blames_graph = family != Family.SPMD_TOO_LATE
    blames_op = blames_graph and family != Family.OUT_OF_MEMORY
    facts = JobError(
        context.run.environment,
        family,
        root,
        failing=cited(context, failing.event, family) if failing and blames_graph else None,
        last=last,
        suspect=op_at_fault(context, root, failing) if blames_op else None,
        warned_at=next(filter(None, warned), None),
        operands=() if failing or family not in _ABOUT_OPERANDS else _operands(context, root),
        fallback=None if failing else _fallback(context, root.place),
    )
    return Observation(
        Kind.CRASH,
        facts,
        place,
        Severity.ERROR,
        source=_source(context, root.crash, place),
        graphs=_keys(failing, last),
    )


def _source(context: Context, crash: Crash, place: Place) -> str | None:
    printed = dict(zip(crash.frames, crash.code, strict=False))
    return (context.sources.line(place.user) or printed.get(place.user)) if place.user else None


def _keys(failing: FailingGraph | None, last: CitedGraph | None) -> tuple[str, ...]:
    keys = (failing.key, failing.worked) if failing else (last.key if last else None,)
    return tuple(dict.fromkeys(filter(None, keys)))


def _operands(context: Context, root: RootError) -> tuple[list[NamedTensor], ...]:
    """The tensors that the user's line names, and those of the library's line that it reached."""
    for ending in context.run.facts(Ending):
        lines: dict[Frame | None, list[NamedTensor]] = defaultdict(list)
        for tensor in ending.tensors:
            lines[tensor.frame].append(tensor)
        above = itertools.takewhile(lambda frame: frame != root.place.user, root.crash.frames)
        inner = next((frame for frame in above if frame in lines), None)
        if found := tuple(lines[frame] for frame in (root.place.user, inner) if frame in lines):
            return found
    return ()


def _fallback(context: Context, place: Place) -> str | None:
    for call in context.cpu_calls if place.user else ():
        if call_lines(call.place) == call_lines(place):
            return call.op or "An op"
    return None


def could_show(context: Context) -> bool:
    """An error goes to the console, as blocks and the profiler's warnings do by default.

    Metrics, graph dumps and PT_XLA_DEBUG_FILE are files of their own, which cannot hold one.
    """
    run = context.run
    has_blocks = any(record.inputs is not None for record in run.graphs.values()) or any(
        not timeline.complete for timeline in run.timelines
    )
    may_be_console = not (run.environment.command or run.only_dumps or run.only_records)
    is_console = may_be_console and (has_blocks or run.symptoms)
    return bool(run.crashes or run.environment.ended or is_console)


def doubt(context: Context) -> str | None:
    """A shell's status 0 says nothing about a process in its pipeline that was killed."""
    environment = context.run.environment
    endings = context.run.facts_by_rank(Ending)
    was_killed = any(ranks and not ending.finished for ranks, ending in endings)
    if ran_in_a_shell(environment) and was_killed and environment.ended == "exit":
        return "a process ended without running Python's exit handlers, so it may have been killed"
    return None


FINDER = Finder(
    Kind.CRASH, find, could_show, ends_job=True, doubt=doubt, rules=(diagnose_crash,), word=word
)
