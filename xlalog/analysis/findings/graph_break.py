"""Lines at which torch.compile stops tracing, runs Python, and starts another graph."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from xlalog.analysis.context import Context
from xlalog.analysis.cures import cure
from xlalog.analysis.finder import Finder
from xlalog.analysis.repeats.judge import severity
from xlalog.analysis.wording import compile
from xlalog.model.diagnosis import Cost, Diagnosis, Observation
from xlalog.model.dynamo import BreakCause, DynamoLog, GraphBreak, resumed_at
from xlalog.model.run import Event, Notice
from xlalog.model.terms import Cause, Kind
from xlalog.model.wording import plural

_Line = tuple[str, int]
# A graph break that adds fewer executions than this lies in set-up code, not in the loop.
FEWEST_SPLIT_EXECUTIONS = 3


class Break(NamedTuple):
    """`told` is the sighting that says most. `splits` is false if no op comes before the break."""

    told: GraphBreak
    skips_function: bool
    splits: bool
    is_in_a_library: bool
    steps: int | None


def find(context: Context) -> Iterator[Observation[Break]]:
    sightings = _by_line(context)
    executions = _extra_executions(context, sightings)
    for line, breaks in sightings.items():
        # Every compiled training step breaks at backward(), in the optimizer and at its sync.
        if all(one.cause != BreakCause.TRAINING for one in breaks):
            yield _observed(context, breaks, None if executions is None else executions[line])


def _by_line(context: Context) -> dict[_Line, list[GraphBreak]]:
    """Dynamo meets a break again in each version of a function, and in each of its callers."""
    # With fullgraph=True a break is an error, which has a finding of its own.
    is_fatal = any(crash.error.endswith("Unsupported") for crash in context.run.crashes)
    sightings: dict[_Line, list[GraphBreak]] = defaultdict(list)
    for log in context.run.facts(DynamoLog):
        for one in log.breaks:
            if one.frames and not (is_fatal and one.skips_function):
                sightings[one.frames[0][1:]].append(one)
    return sightings


def _extra_executions(
    context: Context, sightings: dict[_Line, list[GraphBreak]]
) -> Counter[_Line] | None:
    """On the busiest rank: the graphs that run at each break, or in the code that resumes after it.

    None if no compiled graph is on record, as with another backend than openxla.
    """
    if Cause.DYNAMO not in context.causes:
        return None
    owners = {
        frame[1:]: line
        for line, breaks in sightings.items()
        for one in breaks
        for frame in one.frames[: one.depth]
    } | {line: line for line in sightings}

    def owner(event: Event) -> _Line | None:
        lines = (at[1:] for frame in event.frames for at in (frame, resumed_at(frame)) if at)
        return next((owners[line] for line in lines if line in owners), None)

    most: Counter[_Line] = Counter()
    for counts in context.counts:
        extra: Counter[_Line] = Counter()
        for event, times in counts:
            if event.executed and (line := owner(event)):
                extra[line] += times
        most |= extra
    return most


def _observed(
    context: Context, breaks: list[GraphBreak], executions: int | None
) -> Observation[Break]:
    told = max(breaks, key=lambda one: (bool(one.explanation), bool(one.reason)))
    located = max(breaks, key=lambda one: len(one.frames) > 1)
    place = context.stacks.place(located.frames)
    skips_function = any(one.skips_function for one in breaks)
    splits = any(one.follows_ops for one in breaks)
    repeats = executions is None or executions >= FEWEST_SPLIT_EXECUTIONS
    is_problem = told.cause != BreakCause.REQUESTED and (skips_function or (splits and repeats))
    extra, is_the_users = executions if splits else None, place.user == located.frames[0]
    return Observation(
        Kind.GRAPH_BREAK,
        Break(
            told, skips_function, splits, bool(place.library and not is_the_users), context.steps
        ),
        place,
        severity(is_problem),
        cost=Cost(extra, "executions", context.per_step(extra)) if extra else Cost(),
        source=(is_the_users and located.code) or None,
    )


def _by_its_cause(_: Context, seen: Observation[Break]) -> Diagnosis:
    cause = seen.facts.told.cause
    is_theirs = seen.facts.is_in_a_library and cause != BreakCause.REQUESTED
    id = "compile-around" if is_theirs else f"break-{cause.replace(' ', '-')}"
    return Diagnosis(cures=(cure(id),))


def _resumes(log: DynamoLog) -> bool:
    """Up to torch 2.5 a break goes unrecorded, and only its resume function shows."""
    return any(resumed_at(one.function) for one in log.compiles)


def could_show(context: Context) -> bool:
    """A capture with no record of Dynamo's had no break, unless it did run compiled graphs."""
    if logs := context.run.facts(DynamoLog):
        return any(log.breaks or (log.is_whole and not _resumes(log)) for log in logs)
    return (
        bool(context.run.environment.command and context.sites)
        and Cause.DYNAMO not in context.causes
    )


def warnings(context: Context) -> Iterator[Notice]:
    if count := sum(log.torchtpu_records for log in context.run.facts(DynamoLog)):
        yield Notice(
            "torchtpu-not-analysed",
            f"The trace holds {plural(count, 'record')} of TorchTPU's, which xlalog does not "
            "analyse. The report covers only torch.compile's own recompiles and graph breaks.",
        )


FINDER = Finder(
    Kind.GRAPH_BREAK,
    find,
    could_show,
    unit_seconds=0.01,
    warnings=warnings,
    rules=(_by_its_cause,),
    word=compile.graph_break,
)
