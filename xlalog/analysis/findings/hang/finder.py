"""Says where each rank of a hung job stood, for how long, and which of them holds up the rest."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator

from xlalog.analysis.advice import hangs as advice
from xlalog.analysis.context import Context
from xlalog.analysis.finder import Finder
from xlalog.analysis.findings.crash.fates import fates
from xlalog.analysis.findings.hang.standstills import (
    Standstill,
    exited_ranks,
    is_running,
    longest_pause,
    standstills,
)
from xlalog.analysis.thresholds.hangs import BUSY_CPU_SHARE, RUNNING_HANG_SECONDS
from xlalog.model.crash import Ending
from xlalog.model.error_family import ENDED_FROM_OUTSIDE, Family
from xlalog.model.finding import Finding
from xlalog.model.graph import Frame
from xlalog.model.run import Event
from xlalog.model.stall import Activity, Stall
from xlalog.model.terms import Kind, Severity
from xlalog.model.wording import duration, listing, plural, rank_list

_DOING = {
    Activity.PYTHON: "in Python",
    Activity.COMPILE: "in a compile",
    Activity.DEVICE: "waiting for the device",
}
_AFTER_A_HANG = ENDED_FROM_OUTSIDE | {Family.WORKER_DIED, Family.PEER_LOST, Family.PEER_FAILED}
"""Errors that a hang leads to. Any other error is more likely what led to the hang."""

_FEEDERS = ("parallel_loader.py", "dataloader.py", "queue.py", "queues.py")
_PLACES_SHOWN = 4


def find(context: Context) -> list[Finding]:
    return context.once(hangs)


def hangs(context: Context) -> list[Finding]:
    """One finding for the whole job, at the rank that the others are waiting for."""
    stuck = standstills(context)
    fatal = [fate.root for fate in context.once(fates) if not fate.harmless]
    causes = [root for root in fatal if root.family not in _AFTER_A_HANG]
    if not stuck or (len(context.run.timelines) <= 1 and any(r.ended_process for r in causes)):
        return []
    crowd = Counter(one.place.user for one in stuck)
    lead = min(stuck, key=lambda one: (one.waits_for_others, crowd[one.place.user], one.ranks))
    event = _last_event(context, lead) if lead.activity != Activity.PYTHON else None
    feeder = _feeder(context, lead)
    cure = advice.for_hang(_situation(context, lead, feeder))
    return [
        context.finding(
            lead.place,
            kind=Kind.HANG,
            severity=Severity.INFO if causes else Severity.ERROR,
            message=_message(context, lead),
            advice="This follows from the error. Fix that one." if causes else cure,
            origin=context.origin(feeder) if feeder else None,
            evidence=(
                *_other_ranks(context, stuck, lead),
                *_evidence(context, lead, event, feeder),
            ),
            graphs=(event.graph,) if event and event.graph else (),
        )
    ]


def _ranks(ranks: list[str]) -> str:
    return f"Rank{'s' * (len(ranks) > 1)} {rank_list(sorted(ranks, key=lambda r: (len(r), r)))}"


def _has_many_ranks(context: Context) -> bool:
    return len(context.run.timelines) > 1 or any(one.rank for one in context.run.facts(Stall))


def _message(context: Context, lead: Standstill) -> str:
    environment = context.run.environment
    who = _ranks(list(lead.ranks)) if lead.ranks and _has_many_ranks(context) else "The job"
    how_long = f"{duration(lead.stall.seconds)}, {_DOING[lead.activity]}"
    verb = "made no progress" if lead.is_moving else "stood here"
    if is_running(environment):
        return f"{who} had {verb} for {how_long} when it was last seen, and may still be running."
    return f"{who} {verb} for {how_long}, until {environment.signal or 'something'} ended it."


def _other_ranks(context: Context, stuck: list[Standstill], lead: Standstill) -> Iterator[str]:
    if not _has_many_ranks(context):
        return
    alike: dict[tuple[Frame | None, Activity], list[Standstill]] = defaultdict(list)
    for one in stuck:
        if one is not lead:
            alike[one.place.user or one.place.inner, one.activity].append(one)
    groups = sorted(alike.items(), key=lambda item: len(item[1]))
    for (frame, activity), group in groups[:_PLACES_SHOWN]:
        ranks = list({rank for one in group for rank in one.ranks})
        where = f"at {frame.place}" if frame else "outside Python"
        doing = "in a collective" if group[0].in_collective else _DOING[activity]
        seconds = duration(max(one.stall.seconds for one in group))
        yield f"{_ranks(ranks) if ranks else 'A process'}: {where} for {seconds}, {doing}."
    if rest := groups[_PLACES_SHOWN:]:
        yield f"Others stood at {listing([frame.place for (frame, _), _ in rest if frame])}."
    standing = {rank for one in stuck for rank in one.ranks}
    if gone := exited_ranks(context) - standing:
        yield f"{_ranks(list(gone))} had already exited."
    if others := {one.rank for one in context.run.timelines} - standing - gone:
        yield f"{_ranks(list(others))} did not stand still."


def _evidence(
    context: Context, lead: Standstill, event: Event | None, feeder: Frame | None
) -> Iterator[str]:
    inner = lead.place.inner
    if inner and inner != lead.place.user and lead.activity == Activity.PYTHON:
        short = context.stacks.short(inner)
        yield f"The innermost call is {inner.function}() at {short.file}:{short.line}."
    if lead.stall.holds_gil:
        yield "C or C++ code holds the GIL, so no Python thread can run."
    elif lead.activity == Activity.PYTHON and lead.stall.cpu_share is not None:
        yield f"The process was {'busy' if _is_busy(lead) else 'idle'} meanwhile."
    if feeder:
        yield f"Another thread stood at {feeder.place}."
    if event and event.graph:
        nodes, user = context.run.graphs[event.graph].nodes, context.stacks.place(event.frames).user
        size = f" ({plural(nodes, 'node')})" if nodes else ""
        yield f"The graph is {event.graph[:8]}{size}{f', from {user.place}' if user else ''}."
    if pause := longest_pause(context, lead):
        yield f"Its longest earlier pause like this lasted {duration(pause)}."


def _is_busy(one: Standstill) -> bool:
    return (one.stall.cpu_share or 0) >= BUSY_CPU_SHARE


def _last_event(context: Context, lead: Standstill) -> Event | None:
    """The graph being compiled, or the latest that was started.

    The sync that waits for the device has already dumped its own graph, without a hash.
    """
    own = (one for one in context.run.timelines if one.rank in lead.ranks and one.order)
    latest = (one.kinds[index] for one in own for index in reversed(one.order[-2:]))
    known = (event for event in latest if event.graph)
    return next((one for one in known if context.run.graphs[one.graph or ""].detail), None)


def _feeder(context: Context, lead: Standstill) -> Frame | None:
    """The user's line in the one other thread that has one, if the job waits on a queue."""
    waits_for_data = any(frame.basename in _FEEDERS for frame in lead.place.frames)
    others = (thread.frames for thread in lead.stall.threads if not thread.runs_job)
    lines = {context.stacks.place(frames).user for frames in others} - {None, lead.place.user}
    return lines.pop() if waits_for_data and len(lines) == 1 else None


def _situation(context: Context, lead: Standstill, feeder: Frame | None) -> advice.Situation:
    frames, inner = lead.place.frames, lead.place.inner
    return advice.Situation(
        activity=lead.activity,
        in_collective=lead.in_collective,
        has_peers=_has_many_ranks(context),
        a_peer_left=bool(exited_ranks(context) - set(lead.ranks)),
        is_starting=not context.run.timelines and bool(inner and "torch_xla/" in inner.file),
        in_loader=any(frame.basename == "dataloader.py" for frame in frames[:8]) and not feeder,
        has_feeder=bool(feeder),
        is_busy=_is_busy(lead) or lead.is_moving,
        holds_gil=lead.stall.holds_gil,
        was_killed=context.run.environment.signal == "SIGKILL"
        and all(notice.code != "capture-killed" for notice in context.run.warnings),
    )


def could_show(context: Context) -> bool:
    """Only the probe records stalls, and one that does leaves an ending for each process."""
    return bool(context.run.facts(Ending))


def doubt(context: Context) -> str | None:
    """A running job that stands still is not yet hung, but it is not healthy either."""
    stalls = [stall for ranks, stall in context.run.facts_by_rank(Stall) if ranks]
    lasting = [one for one in stalls if not one.exited and one.seconds >= RUNNING_HANG_SECONDS]
    if lasting and is_running(context.run.environment):
        longest = max(lasting, key=lambda stall: stall.seconds)
        return f"it has now spent {duration(longest.seconds)} {_DOING[longest.activity]}"
    return None


FINDER = Finder(Kind.HANG, find, could_show, ends_job=True, doubt=doubt)
