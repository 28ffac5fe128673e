"""Tells which ranks ran side by side as one job. Only those are expected to behave alike."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator

from xlalog.model.run import Notice
from xlalog.model.wording import listing
from xlalog.read.merge.hosts import Host


def job_names(hosts: list[Host]) -> list[str]:
    """For each host, a name that the other hosts of its job share. The main job's is empty.

    A process joins the first job on its machine that does not have its ranks yet: a second rank 0
    ran before or after the first. One that no launcher gave a rank, such as the launcher itself,
    is alone on its machine.
    """
    any_launched = any(map(_was_launched, hosts))
    taken: dict[tuple[str | None, int], set[str | None]] = defaultdict(set)
    alone: dict[str | None, int] = defaultdict(int)
    names = {}
    for at, host in sorted(enumerate(hosts), key=lambda it: (_start(it[1]), -len(it[1].ranks))):
        if host.process is None or not host.ranks:
            continue
        machine, ranks = host.process.host, {rank.identity.rank for rank in host.ranks}
        if _was_launched(host):
            job = next(job for job in range(len(hosts)) if ranks.isdisjoint(taken[machine, job]))
            taken[machine, job] |= ranks
            names[at] = str(job or "")
        else:
            names[at] = f"alone-{alone[machine]}" if alone[machine] or any_launched else ""
            alone[machine] += 1
    return [names.get(at, "") for at in range(len(hosts))]


def programs_in_turn(hosts: list[Host], jobs: list[str]) -> tuple[list[str], dict[str, int]]:
    """The scripts of the programs that ran one after another, and which of them each job is.

    Jobs that overlap in time, as a launcher and its workers do, are one program.
    """
    by_job = defaultdict(list)
    for host, job in sorted(zip(hosts, jobs, strict=True), key=lambda pair: _start(pair[0])):
        if host.process and host.ranks:
            by_job[job].append(host)
    scripts: list[str] = []
    turns, busy_until = {}, -math.inf
    for job, (first, *others) in by_job.items():
        if _start(first) >= busy_until:
            scripts.append(((first.process and first.process.program) or "?").rpartition("/")[2])
        turns[job], busy_until = len(scripts) - 1, max(busy_until, *map(_end, (first, *others)))
    return scripts, turns


def in_turn_notices(scripts: list[str]) -> Iterator[Notice]:
    if len(scripts) > 1:
        yield Notice(
            "several-programs",
            f"The capture holds {len(scripts):,} programs that ran in turn: {listing(scripts)}. "
            "The totals add them up, and the step time is of only one. To see one by itself, "
            "analyze its folders under `processes`.",
        )


def _start(host: Host) -> float:
    return (host.process and host.process.started) or 0


def _end(host: Host) -> float:
    """A process that was killed was last seen at its last compile. Older captures cannot tell."""
    if not (host.process and host.process.started):
        return math.inf
    compiled = (end for end, _ in host.process.compiles)
    return host.process.seen or max(compiled, default=host.process.started)


def _was_launched(host: Host) -> bool:
    process = host.process
    return bool(host.ranks and process and (process.rank, process.local_rank) != (None, None))
