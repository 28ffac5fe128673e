"""Functions that torch.compile compiles again and again, because a guard keeps failing."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from xlalog.analysis.context import Context
from xlalog.analysis.repeats.churn import Churn, xla_compiles
from xlalog.analysis.repeats.judge import FREE_VALUES, VariantSeries, severity
from xlalog.model.diagnosis import Cost, Observation, Place
from xlalog.model.dynamo import Changed, DynamoLog, FunctionCompile, GuardMiss, as_written
from xlalog.model.graph import Frame
from xlalog.model.terms import Kind, Reason


class Guards(NamedTuple):
    """The first of `churns` is the cause of the rest. `ranks` is empty for a single process."""

    churns: list[Churn]
    series: VariantSeries
    ranks: list[str]

    @property
    def refused(self) -> Churn | None:
        """The one that reached Dynamo's limit."""
        return next((churn for churn in self.churns if churn.limit), None)


class _Subject(NamedTuple):
    changed: Changed
    expression: str


def find(context: Context) -> list[Observation[Guards]]:
    """One for each cause, from the rank that suffers most from it."""
    by_cause: dict[object, list[Guards]] = defaultdict(list)
    logs = context.run.facts(DynamoLog)
    for log in logs:
        named = [log.rank] if log.rank and (len(logs), log.rank) != (1, "0") else []
        for churns in _with_one_cause(list(_churns(log))):
            guards = Guards(churns, _series(churns, log), named)
            if guards.refused or guards.series.is_worth_a_note:
                by_cause[churns[0].function, churns[0].miss.subject].append(guards)
    return [_observed(context, each) for each in by_cause.values()]


def _series(churns: list[Churn], log: DynamoLog) -> VariantSeries:
    variants, runs = 1 + max(churn.recompiles for churn in churns), log.executions or 0
    last = max(churn.compiles[-1].executions or 0 for churn in churns)
    return VariantSeries(Reason.GUARD, variants, runs, max(0, runs - last), is_function=True)


def _observed(context: Context, each_rank: list[Guards]) -> Observation[Guards]:
    guards = max(each_rank, key=lambda one: sum(churn.recompiles for churn in one.churns))
    churns, series, lead = guards.churns, guards.series, guards.churns[0]
    times = sum(churn.recompiles for churn in churns)
    seconds = sum(one.seconds or 0 for churn in churns for one in churn.compiles) or None
    trend = None if guards.refused else series.trend(series.is_problem)
    place, compiled = _place(context, lead), xla_compiles(context, churns)
    return Observation(
        Kind.RECOMPILE,
        guards._replace(ranks=[rank for one in each_rank for rank in one.ranks]),
        place,
        severity(series.is_problem or guards.refused is not None),
        Reason.GUARD,
        Cost(times, "Dynamo compilations", context.per_step(times), seconds, trend),
        source=(lead.miss.frames[:1] == (place.user,) and lead.miss.code) or None,
        graphs=compiled,
        compiled=compiled,
    )


def _place(context: Context, churn: Churn) -> Place:
    """An input is placed at the call, and anything else at the line that depends on it."""
    callers = churn.compiles[-1].callers
    if churn.comes_from_break:
        stack = (churn.function, *callers[callers[:1] == (as_written(churn.function),) :])
    elif churn.is_input and churn.is_tensor and context.stacks.place(callers).user:
        stack = callers
    else:
        stack = (*(churn.miss.frames or (churn.function,)), *callers)
    return context.stacks.place(tuple(map(as_written, stack)))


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
    same_values = len(earlier.values) >= FREE_VALUES and later.values == earlier.values
    names = {churn.miss.subject.rpartition(".")[2] for churn in (later, earlier)}
    # A log has no callers, so there the same values in turn are all the evidence there is.
    is_unplaced = not later.compiles[-1].callers and later.miss.changed == Changed.SIZE
    return (same_values and (is_inside or is_unplaced)) or (is_inside and len(names) == 1)
