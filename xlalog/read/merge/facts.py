"""Gathers the facts of all files, each with the ranks that it is about."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from xlalog.model.dynamo import DynamoLog
from xlalog.model.front_end import JaxPrograms
from xlalog.model.run import Recorded
from xlalog.read.merge.hosts import Host
from xlalog.read.merge.ranks import rank_of
from xlalog.read.records import FileSummary, Stream


def recorded(
    hosts: list[Host], names: list[str], consoles: list[FileSummary]
) -> tuple[Recorded, ...]:
    """`names` are those of all the hosts' ranks, in order."""
    unused, found = iter(names), []
    for host in hosts:
        own = tuple(next(unused) for _ in host.ranks)
        found += [Recorded(own, fact) for summary in host.summaries for fact in _facts(summary)]
    # Of a process that ran without the probe, the console has what Dynamo printed.
    printed = (fact for one in consoles for fact in _facts(one) if isinstance(fact, DynamoLog))
    return _without_repeats([*found, *(Recorded((), log) for log in printed if names)])


def _facts(summary: FileSummary) -> Iterator[object]:
    """A file's facts. Dynamo's get the rank that their line prefix or the file's name gives."""
    for fact in summary.facts:
        if isinstance(fact, DynamoLog):
            yield fact._replace(rank=rank_of(summary, Stream(fact.rank or "")))
        else:
            yield fact


def compilations(recorded: Recorded) -> int:
    """What a front end compiled, for an input that holds nothing of torch_xla's."""
    if isinstance(recorded.fact, JaxPrograms):
        return len(recorded.fact.graphs)
    return recorded.fact.compilations if isinstance(recorded.fact, DynamoLog) else 0


def _without_repeats(recorded: Iterable[Recorded]) -> tuple[Recorded, ...]:
    """One log of Dynamo's for each process: the probe's, or else its trace, or else its console."""
    recorded = tuple(recorded)
    logs = [fact for _, fact in recorded if isinstance(fact, DynamoLog)]
    sources = {(_detail(log), log.rank) for log in logs}

    def is_repeat(log: DynamoLog) -> bool:
        return any(
            detail > _detail(log) and (rank == log.rank or None in (rank, log.rank))
            for detail, rank in sources
        )

    return tuple(
        one for one in recorded if not (isinstance(one.fact, DynamoLog) and is_repeat(one.fact))
    )


def _detail(log: DynamoLog) -> int:
    return 2 if log.executions is not None else int(log.is_whole)
