"""Functions that torch.compile compiles again and again, because a guard keeps failing."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from xlalog.analysis.context import Context
from xlalog.analysis.front_ends.churn import Churn
from xlalog.analysis.front_ends.guard_finding import finding
from xlalog.analysis.thresholds.front_ends import FEWEST_NOTED_VERSIONS
from xlalog.model.dynamo import Changed, DynamoLog, FunctionCompile, GuardMiss, as_written
from xlalog.model.finding import Finding
from xlalog.model.graph import Frame


class _Subject(NamedTuple):
    changed: Changed
    expression: str


def find(context: Context) -> list[Finding]:
    """One finding for each cause, from the rank that suffers most from it."""
    by_cause: dict[object, list[tuple[list[Churn], DynamoLog]]] = defaultdict(list)
    logs = context.run.facts(DynamoLog)
    for log in logs:
        for churns in _with_one_cause(list(_churns(log))):
            if any(one.limit or one.recompiles >= FEWEST_NOTED_VERSIONS for one in churns):
                by_cause[churns[0].function, churns[0].miss.subject].append((churns, log))
    found = []
    for ranks in by_cause.values():
        churns, log = max(ranks, key=lambda pair: sum(churn.recompiles for churn in pair[0]))
        named = [log.rank for _, log in ranks if log.rank and (len(logs), log.rank) != (1, "0")]
        found.append(finding(context, churns, log, named))
    return found


def _churns(log: DynamoLog) -> Iterator[Churn]:
    by_function: dict[Frame, list[FunctionCompile]] = defaultdict(list)
    for one in log.compiles:
        by_function[one.function] += [one] if one.misses or one.limit else []
    for function, compiles in by_function.items():
        yield from _of_function(function, compiles)


def _subject(miss: GuardMiss) -> _Subject:
    return _Subject(miss.changed, miss.subject)


def _of_function(function: Frame, compiles: list[FunctionCompile]) -> Iterator[Churn]:
    """Each earlier version names only its first failed guard, which may be beside the point.

    So a recompile is put down to that subject of its misses for which most versions failed.
    """
    failed = {(_subject(miss), miss.version) for one in compiles for miss in one.misses}
    shared = Counter(subject for subject, _ in failed)
    groups: dict[_Subject, list[FunctionCompile]] = defaultdict(list)
    for one in compiles:
        subjects = map(_subject, reversed(one.misses))
        unnamed = _Subject(Changed.OTHER, "")
        groups[max(subjects, key=shared.__getitem__, default=unnamed)].append(one)
    limit = next((one.limit for one in compiles if one.limit), None)
    largest = max(groups.values(), key=len, default=None)
    for subject, group in groups.items():
        misses = [miss for one in group for miss in one.misses if _subject(miss) == subject]
        recompiles = sum(one.limit is None for one in group)
        if limit and len(groups) == 1:
            recompiles = max(recompiles, limit - 1)  # The warning may be all that was logged.
        misses = misses or [GuardMiss(0, *subject)]
        yield Churn(function, group, misses, recompiles, limit if group is largest else None)


def _with_one_cause(churns: list[Churn]) -> list[list[Churn]]:
    """After a graph break, one changing value recompiles several functions. The outermost leads."""
    causes: list[list[Churn]] = []
    for churn in churns:
        home = next((one for one in causes if any(_follows(churn, lead) for lead in one)), None)
        if home is None:
            causes.append([churn])
        else:
            home.append(churn)
    return causes


def _follows(later: Churn, earlier: Churn) -> bool:
    if later.function == earlier.function or later.miss.changed != earlier.miss.changed:
        return False
    lead = as_written(earlier.function)
    stack = (later.function, *later.compiles[-1].callers)
    is_inside = any(as_written(frame)[:2] == lead[:2] for frame in stack)
    if is_inside and later.miss.changed == Changed.SIZE:
        return later.recompiles <= earlier.recompiles or earlier.limit is not None
    same_values = len(earlier.values) >= FEWEST_NOTED_VERSIONS and later.values == earlier.values
    names = {churn.miss.subject.rpartition(".")[2] for churn in (later, earlier)}
    # A log has no callers, so there the same values in turn are all the evidence there is.
    is_unplaced = not later.compiles[-1].callers and later.miss.changed == Changed.SIZE
    return (same_values and (is_inside or is_unplaced)) or (is_inside and len(names) == 1)
