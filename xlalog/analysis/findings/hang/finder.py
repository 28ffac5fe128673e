"""Finds the rank of a hung job that holds up the rest, and what it waits for."""

from collections import Counter
from typing import NamedTuple

from xlalog.analysis.context import Context
from xlalog.analysis.cures import cure
from xlalog.analysis.finder import Finder
from xlalog.analysis.findings.crash.failing_graph import CitedGraph, cited
from xlalog.analysis.findings.crash.fates import fates
from xlalog.analysis.findings.hang.standstills import (
    HANG_SECONDS,
    RUNNING_HANG_SECONDS,
    Standstill,
    exited_ranks,
    is_running,
    longest_pause,
    standing_threads,
    standstills,
)
from xlalog.analysis.wording import hang as wording
from xlalog.model.crash import Ending
from xlalog.model.diagnosis import Diagnosis, Observation
from xlalog.model.error_family import ENDED_FROM_OUTSIDE, Family
from xlalog.model.graph import Frame
from xlalog.model.stall import Activity, Stall
from xlalog.model.terms import Kind, Severity

_AFTER_A_HANG = ENDED_FROM_OUTSIDE | {Family.WORKER_DIED, Family.PEER_LOST, Family.PEER_FAILED}
"""Errors that a hang leads to. Any other error is more likely what led to the hang."""

_ON_A_GRAPH = (Activity.COMPILE, Activity.DEVICE)
_FEEDERS = ("parallel_loader.py", "dataloader.py", "queue.py", "queues.py")


class Hang(NamedTuple):
    """`lead` holds up the `others`. The remaining ranks have `exited`, or are still `working`.

    `inner` is the lead's innermost frame if that is not the user's, and `feeder` the user's line in
    a thread whose data it waits for. `was_killed` says that the job got SIGKILL and xlalog did not.
    """

    lead: Standstill
    others: list[Standstill]
    exited: set[str]
    working: set[str]
    has_peers: bool
    inner: Frame | None
    feeder: Frame | None
    graph: CitedGraph | None
    longest_pause: float
    is_running: bool
    signal: str | None
    was_killed: bool
    follows_an_error: bool


def hangs(context: Context) -> list[Observation[Hang]]:
    """One for the whole job. If the others wait for a rank that is at work, it is a note."""
    run, stuck = context.run, standstills(context)
    fatal = [fate.root for fate in context.once(fates) if not fate.harmless]
    causes = [root for root in fatal if root.family not in _AFTER_A_HANG]
    if not stuck or (len(run.timelines) <= 1 and any(root.ended_process for root in causes)):
        return []
    crowd = Counter(one.place.user for one in stuck)
    lead = min(
        stuck,
        key=lambda one: (one.waits_for_others, one.is_at_work, crowd[one.place.user], one.ranks),
    )
    standing, inner = {rank for one in stuck for rank in one.ranks}, lead.place.inner
    exited = exited_ranks(context) - standing
    hang = Hang(
        lead,
        others=[one for one in stuck if one is not lead],
        exited=exited,
        working={one.rank for one in run.timelines} - standing - exited,
        has_peers=len(run.timelines) > 1 or any(one.rank for one in run.facts(Stall)),
        inner=context.stacks.short(inner) if inner and inner != lead.place.user else None,
        feeder=_feeder(context, lead),
        graph=_last_graph(context, lead) if lead.activity in _ON_A_GRAPH else None,
        longest_pause=longest_pause(context, lead),
        is_running=is_running(run.environment),
        signal=run.environment.signal,
        was_killed=run.environment.signal == "SIGKILL"
        and all(notice.code != "capture-killed" for notice in run.warnings),
        follows_an_error=bool(causes),
    )
    severity = Severity.INFO if causes or lead.is_at_work else Severity.ERROR
    graphs = (hang.graph.key,) if hang.graph else ()
    return [Observation(Kind.HANG, hang, lead.place, severity, graphs=graphs)]


def _last_graph(context: Context, lead: Standstill) -> CitedGraph | None:
    """The graph being compiled, or the latest that was started.

    The sync that waits for the device has already dumped its own graph, without a hash.
    """
    own = (one for one in context.run.timelines if one.rank in lead.ranks and one.order)
    for event in (one.kinds[index] for one in own for index in reversed(one.order[-2:])):
        if event.graph and context.run.graphs[event.graph].detail:
            return cited(context, event)
    return None


def _feeder(context: Context, lead: Standstill) -> Frame | None:
    """The user's line in the one other thread that has one, if the job waits on a queue."""
    waits_for_data = any(frame.basename in _FEEDERS for frame in lead.place.frames)
    others = (thread.frames for thread in lead.stall.threads if not thread.runs_job)
    lines = {context.stacks.place(frames).user for frames in others} - {None, lead.place.user}
    return lines.pop() if waits_for_data and len(lines) == 1 else None


def diagnose(context: Context, seen: Observation[Hang]) -> Diagnosis:
    hang, lead = seen.facts, seen.facts.lead
    waits_for_a_rank = lead.in_collective or (lead.activity == Activity.DEVICE and hang.has_peers)
    is_in_torch_xla = bool(hang.inner and hang.inner.file.startswith("torch_xla/"))
    cures = {
        "smaller-graph": lead.activity == Activity.COMPILE,
        "same-number-of-steps": waits_for_a_rank and hang.exited,
        "same-collectives": waits_for_a_rank,
        "end-the-graph": lead.activity == Activity.DEVICE,
        "start-every-host": is_in_torch_xla and not context.run.timelines,
        "time-out-the-feeder": hang.feeder,
        "load-without-workers": any(f.basename == "dataloader.py" for f in lead.place.frames[:8]),
        "isolate-the-call": lead.stall.holds_gil,
        "end-the-loop": lead.is_busy or lead.is_moving,
    }
    first = next((id for id, fits in cures.items() if fits), "time-out-the-wait")
    needs_none = hang.follows_an_error or lead.activity == Activity.FILES
    return Diagnosis(cures=() if needs_none else (cure(first),), origin=hang.feeder)


def could_show(context: Context) -> bool:
    """Only the probe records stalls, and one that does leaves an ending for each process."""
    return bool(context.run.facts(Ending))


def doubt(context: Context) -> str | None:
    """A job that stands still and may yet go on, or was stopped at long work, is not healthy."""
    running = is_running(context.run.environment)
    lasting = [
        one
        for one in standing_threads(context)
        if one.stall.seconds >= (RUNNING_HANG_SECONDS if running else HANG_SECONDS)
        and (one.is_at_work or (running and not one.stall.exited))
    ]
    longest = max(lasting, key=lambda one: one.stall.seconds, default=None)
    return longest and wording.doubt(longest, running)


FINDER = Finder(
    Kind.HANG,
    lambda context: context.once(hangs),
    could_show,
    ends_job=True,
    doubt=doubt,
    rules=(diagnose,),
    word=wording.word,
)
