"""Puts findings that have one root into one group."""

from __future__ import annotations

import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Iterator

from xlalog.analysis.context import Context
from xlalog.model.diagnosis import RootKind
from xlalog.model.finding import Finding
from xlalog.model.graph import Frame, Stack
from xlalog.model.terms import Cause, Kind, Reason

# Who leads a group: what ends the job, then what the user can act on, costliest first.
_LEADS: list[str] = [
    Kind.CRASH,
    Kind.OUT_OF_MEMORY,
    Kind.GRAPH_BREAK,
    Kind.RECOMPILE,
    Kind.RANK_DIVERGENCE,
    Kind.CPU_FALLBACK,
    Kind.HOST_SYNC,
    Kind.SLOW_COMPILE,
]
_ROUND_TRIPS = (Kind.HOST_SYNC, Kind.CPU_FALLBACK)
_UNDER_DYNAMO = (Cause.DYNAMO, Cause.DYNAMO_INPUTS)


def group(context: Context, findings: list[Finding]) -> list[Finding]:
    """Numbers the groups, marks their symptoms, and charges each compilation once.

    Findings that come with the same non-zero `group` stay together.
    """
    root = list(range(len(findings)))

    def root_of(at: int) -> int:
        while root[at] != at:
            at = root[at]
        return at

    for one, other in _links(context, findings):
        root[root_of(one)] = root_of(other)
    groups: dict[int, list[Finding]] = defaultdict(list)
    for at, finding in enumerate(findings):
        groups[root_of(at)].append(finding)
    for members in groups.values():
        if any(one.kind == Kind.GRAPH_BREAK for one in members):
            # Such a read runs no lazy graph, but it is not harmless: it splits Dynamo's.
            members[:] = [one for one in members if not one.after_sync]
    return [
        dataclasses.replace(finding, group=number, is_symptom=at > 0)
        for number, members in enumerate(groups.values(), 1)
        for at, finding in enumerate(_charged_once(context, sorted(members, key=_precedence)))
    ]


def _precedence(finding: Finding) -> tuple[object, ...]:
    return (
        not finding.is_problem,
        finding.is_symptom,
        _LEADS.index(finding.kind) if finding.kind in _LEADS else -1,
        finding.reason != Reason.GUARD,
        -(finding.cost.times or 0),
    )


def _charged_once(context: Context, members: list[Finding]) -> Iterator[Finding]:
    """A missed guard is charged for the XLA compilations that follow from it.

    A slow compilation is charged only for the graphs that no recompile is.
    """
    taken = {key for one in members if one.kind == Kind.RECOMPILE for key in one.compiled}
    guard = next((one for one in members if one.reason == Reason.GUARD), None)
    followers = [one for one in members if guard and one.variation and one.reason != Reason.GUARD]
    seconds = sum(one.cost.compile_seconds or 0 for one in followers)
    for one in members:
        if one is guard and seconds:
            both = seconds + (one.cost.compile_seconds or 0)
            yield dataclasses.replace(one, cost=one.cost._replace(compile_seconds=both))
        elif any(one is follower for follower in followers):
            free = one.cost._replace(times=0, per_step=None, compile_seconds=None)
            yield dataclasses.replace(one, cost=free, compiled=())
        elif one.kind == Kind.SLOW_COMPILE and taken.intersection(one.compiled):
            own = tuple(key for key in one.compiled if key not in taken)
            cost = one.cost._replace(times=len(own), compile_seconds=context.compile_seconds(own))
            yield dataclasses.replace(one, cost=cost, compiled=own)
        else:
            yield one


def _links(context: Context, findings: list[Finding]) -> Iterator[tuple[int, int]]:
    """Pairs of positions in `findings` that have one root."""
    given: dict[object, int] = {}
    by_line: dict[tuple[str | None, int | None], list[int]] = defaultdict(list)
    for at, finding in enumerate(findings):
        if finding.group:
            yield at, given.setdefault((finding.kind, finding.group), at)
        if finding.root and (finding.root.frame or finding.root.kind != RootKind.LINE):
            yield at, given.setdefault(finding.root, at)
        if finding.frames or finding.file:
            by_line[finding.file, finding.line].append(at)
    for together in by_line.values():
        for one, other in itertools.permutations(together, 2):
            if _causes_at_its_line(context, findings[one], findings[other]):
                yield one, other
    yield from _values_read(findings)
    yield from _guard_misses(findings)
    yield from _slow_recompiles(findings)


def _causes_at_its_line(context: Context, one: Finding, other: Finding) -> bool:
    """Whether `one` leads to `other`, which names the same line."""
    if one.kind == Kind.CPU_FALLBACK and other.kind == Kind.CRASH:
        return one.frames[:1] == other.frames[:1]
    if one.kind == Kind.HOST_SYNC and other.kind == Kind.RECOMPILE and not other.variation:
        return one.is_problem and other.reason == Reason.SHAPE  # A read of each of many tensors.
    if one.kind == Kind.GRAPH_BREAK:
        follows = other.kind in _ROUND_TRIPS or other.reason == Reason.GUARD
        return follows and (one.is_problem or not other.is_problem)
    if not (one.is_problem and other.is_problem):
        return False
    if one.kind == Kind.RECOMPILE and other.kind == Kind.RANK_DIVERGENCE:
        return other.diff is not None
    if one.kind in _ROUND_TRIPS and other.kind in _ROUND_TRIPS:
        return bool(_functions_in_common(context, one, other))
    if one.kind in _ROUND_TRIPS and other.variation and not _is_batch(other):
        return other.reason == Reason.GROWTH or any(_functions_in_common(context, one, other))
    if one.variation and other.variation and not (_is_batch(one) or _is_batch(other)):
        return bool(_functions_in_common(context, one, other))
    return False


def _is_batch(finding: Finding) -> bool:
    """A batch of another size is not the doing of the code that happens to use it first."""
    change = finding.variation
    is_input = change is not None and change.is_input and not change.sized_by
    return is_input and finding.reason == Reason.SHAPE


def _functions_in_common(context: Context, one: Finding, other: Finding) -> set[object]:
    """The library functions in which both arise. None stands for the user's line itself."""
    first, second = (set(map(context.library_function, _stacks(f))) for f in (one, other))
    return {*(first & second)}


def _stacks(finding: Finding) -> tuple[Stack, ...]:
    changing = finding.variation.stacks if finding.variation else ()
    return finding.frames, *finding.other_stacks, *changing


def _values_read(findings: list[Finding]) -> Iterator[tuple[int, int]]:
    """A recompile, and the read or fallback that brings its changing value into Python."""
    trips: dict[tuple[Frame, ...], int] = {
        stack: at
        for at, finding in enumerate(findings)
        if finding.kind in _ROUND_TRIPS and finding.is_problem
        for stack in _stacks(finding)
    }
    for at, finding in enumerate(findings):
        stack = finding.variation.read_at if finding.variation else ()
        if stack and stack in trips and finding.is_problem:
            yield at, trips[stack]


def _slow_recompiles(findings: list[Finding]) -> Iterator[tuple[int, int]]:
    """A slow compilation, and the recompile that is charged for the same graphs."""
    for at, slow in enumerate(findings):
        if slow.kind == Kind.SLOW_COMPILE:
            for other, finding in enumerate(findings):
                is_charged = finding.kind == Kind.RECOMPILE and finding.is_problem
                if is_charged and not set(slow.compiled).isdisjoint(finding.compiled):
                    yield at, other


def _guard_misses(findings: list[Finding]) -> Iterator[tuple[int, int]]:
    """An XLA recompile under torch.compile, and the missed guard that accounts for it best."""
    guards = [at for at, one in enumerate(findings) if one.reason == Reason.GUARD]
    for at, finding in enumerate(findings):
        if finding.variation and guards and at not in guards:
            graphs = set(finding.compiled)
            ranked = [
                (
                    len(graphs.intersection(findings[guard].compiled)),
                    finding.variation.trigger in _UNDER_DYNAMO and not findings[guard].compiled,
                    findings[guard].is_problem,
                    (findings[guard].file, findings[guard].function)
                    == (finding.file, finding.function),
                    guard,
                )
                for guard in guards
            ]
            shared, could_be, *_, best = max(ranked)
            if (shared or could_be) and (findings[best].is_problem or not finding.is_problem):
                yield at, best
