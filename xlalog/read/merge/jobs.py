"""Tells which ranks ran side by side as one job. Only those are expected to behave alike."""

from __future__ import annotations

from collections import defaultdict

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
    for at, host in sorted(enumerate(hosts), key=lambda pair: -len(pair[1].ranks)):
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


def _was_launched(host: Host) -> bool:
    process = host.process
    return bool(host.ranks and process and (process.rank, process.local_rank) != (None, None))
