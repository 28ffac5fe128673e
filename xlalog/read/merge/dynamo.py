"""Chooses one record of Dynamo's for each process, so that nothing is counted twice."""

from __future__ import annotations

from collections.abc import Iterable

from xlalog.model.dynamo import DynamoLog
from xlalog.model.run import Recorded


def without_repeats(recorded: Iterable[Recorded]) -> tuple[Recorded, ...]:
    """A capture holds all that a trace does, and a trace all that the console does."""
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
