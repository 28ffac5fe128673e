"""Says where each rank of a hung job stood, and for how long."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING

from xlalog.analysis.wording import Words
from xlalog.analysis.wording.crash import graph_called
from xlalog.model.diagnosis import Diagnosis, Observation
from xlalog.model.graph import Frame
from xlalog.model.stall import Activity
from xlalog.model.wording import duration, listing, ranks_called

if TYPE_CHECKING:
    from xlalog.analysis.findings.hang.finder import Hang
    from xlalog.analysis.findings.hang.standstills import Standstill

_DOING = {
    Activity.PYTHON: "in Python",
    Activity.COMPILE: "in a compile",
    Activity.DEVICE: "waiting for the device",
    Activity.FILES: "writing or reading files",
}
_PLACES_SHOWN = 4


def word(seen: Observation[Hang], _: Diagnosis) -> Words:
    hang, remark = seen.facts, ""
    if hang.follows_an_error:
        remark = "This follows from the error. Fix that one."
    elif hang.was_killed and hang.lead.is_busy:
        remark = "If nobody sent that SIGKILL, the host ran out of memory; `dmesg` tells."
    peers = _other_ranks(hang) if hang.has_peers else ()
    return Words(_message(hang), (*peers, *_evidence(hang)), remark=remark)


def doubt(stood: Standstill, is_running: bool) -> str:
    spent = f"{duration(stood.stall.seconds)} {_DOING[stood.activity]}"
    return f"it has now spent {spent}" if is_running else f"it was stopped after {spent}"


def _ranks(ranks: Collection[str]) -> str:
    return ranks_called(ranks).replace("rank", "Rank", 1)


def _message(hang: Hang) -> str:
    lead = hang.lead
    who = _ranks(lead.ranks) if lead.ranks and hang.has_peers else "The job"
    seconds = duration(lead.stall.seconds)
    if lead.is_at_work:
        when = "it was last seen" if hang.is_running else f"{hang.signal or 'something'} ended it"
        return f"{who} had been {_DOING[lead.activity]} for {seconds} when {when}."
    what = f"{'made no progress' if lead.is_moving else 'stood here'} for {seconds}"
    what += f", {_DOING[lead.activity]}"
    if hang.is_running:
        return f"{who} had {what} when it was last seen, and may still be running."
    return f"{who} {what}, until {hang.signal or 'something'} ended it."


def _other_ranks(hang: Hang) -> Iterator[str]:
    alike: dict[tuple[Frame | None, Activity], list[Standstill]] = defaultdict(list)
    for one in hang.others:
        alike[one.place.line, one.activity].append(one)
    groups = sorted(alike.items(), key=lambda item: len(item[1]))
    for (frame, activity), group in groups[:_PLACES_SHOWN]:
        ranks = {rank for one in group for rank in one.ranks}
        where = f"at {frame.place}" if frame else "outside Python"
        doing = "in a collective" if group[0].in_collective else _DOING[activity]
        seconds = duration(max(one.stall.seconds for one in group))
        yield f"{_ranks(ranks) if ranks else 'A process'}: {where} for {seconds}, {doing}."
    if rest := groups[_PLACES_SHOWN:]:
        yield f"Others stood at {listing([frame.place for (frame, _), _ in rest if frame])}."
    if hang.exited:
        yield f"{_ranks(hang.exited)} had already exited."
    if hang.working:
        yield f"{_ranks(hang.working)} did not stand still."


def _evidence(hang: Hang) -> Iterator[str]:
    lead, inner = hang.lead, hang.inner
    if inner and lead.activity == Activity.PYTHON:
        yield f"The innermost call is {inner.function}() at {inner.file}:{inner.line}."
    if lead.stall.holds_gil:
        yield "C or C++ code holds the GIL, so no Python thread can run."
    elif lead.activity == Activity.PYTHON and lead.stall.cpu_share is not None:
        yield f"The process was {'busy' if lead.is_busy else 'idle'} meanwhile."
    if hang.feeder:
        yield f"Another thread stood at {hang.feeder.place}."
    if hang.graph:
        yield f"The graph is {graph_called(hang.graph)}."
    if hang.longest_pause:
        yield f"Its longest earlier pause like this lasted {duration(hang.longest_pause)}."
