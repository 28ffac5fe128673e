"""Places and words the finding for one value that keeps failing its guard."""

from __future__ import annotations

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from xlalog.analysis.advice import compile as advice
from xlalog.analysis.code.stacks import Place
from xlalog.analysis.context import Context
from xlalog.analysis.thresholds.front_ends import FEWEST_AVOIDABLE_VERSIONS, SETTLED_SHARE
from xlalog.model.dynamo import (
    Changed,
    DynamoLog,
    FunctionCompile,
    GuardMiss,
    as_written,
    resumed_at,
)
from xlalog.model.finding import Cost, Finding
from xlalog.model.graph import Frame
from xlalog.model.origin import Origin
from xlalog.model.terms import Cause, Kind, Reason, Severity
from xlalog.model.wording import listing, plural, rank_list, shorten

_SHOWN_VALUES = 9
_VALUE_WIDTH = 24
_FROM_A_BREAK = "___stack"
_NUMBER = re.compile(r"-?[0-9][0-9.e+\-]*")
_TENSOR_CHANGES = (Changed.SIZE, Changed.LAYOUT)


class Churn(NamedTuple):
    """The recompiles of one function that are put down to one subject."""

    function: Frame
    compiles: list[FunctionCompile]
    misses: list[GuardMiss]
    recompiles: int
    limit: int | None

    @property
    def miss(self) -> GuardMiss:
        """The last, or the last that names a line."""
        return next((one for one in reversed(self.misses) if one.frames), self.misses[-1])

    @property
    def values(self) -> list[str]:
        """In the order taken. A guard on a Python value gives only the old one."""
        misses = sorted(self.misses, key=lambda miss: miss.version)
        same = [miss for miss in misses if miss.aspect == self.aspect]
        values = [*(miss.expected for miss in same), *(miss.actual for miss in same)]
        return list(dict.fromkeys(filter(None, values)))

    @property
    def aspect(self) -> str:
        aspects = [miss.aspect for miss in self.misses]
        return max(dict.fromkeys(aspects), key=aspects.count)

    @property
    def is_input(self) -> bool:
        """Whether the caller passes it. An object's attribute may well change in the function."""
        subject, arguments = self.miss.subject, self.compiles[-1].arguments
        if "." in subject and (subject.startswith("self.") or not self.is_tensor):
            return False
        if arguments or self.compiles[-1].executions is not None:
            return re.split(r"[.\[]", subject)[0] in arguments
        return "." not in subject and self.is_tensor

    @property
    def is_tensor(self) -> bool:
        return self.miss.changed in _TENSOR_CHANGES

    @property
    def comes_from_break(self) -> bool:
        is_passed_on = self.miss.subject.startswith(_FROM_A_BREAK) or (
            self.is_tensor and self.is_input
        )
        return is_passed_on and resumed_at(self.function) is not None


def finding(context: Context, churns: list[Churn], log: DynamoLog, ranks: list[str]) -> Finding:
    """The first of `churns` is the cause of the rest."""
    lead = churns[0]
    recompiles = sum(churn.recompiles for churn in churns)
    refused = next((churn for churn in churns if churn.limit), None)
    is_settled = _is_settled(churns, log)
    is_many = max(churn.recompiles for churn in churns) >= FEWEST_AVOIDABLE_VERSIONS
    is_problem = refused is not None or (is_many and not is_settled)
    message = (
        f"torch.compile compiled {_name(lead.function)} {plural(lead.recompiles, 'more time')}. "
        f"{_what_changes(lead)}"
    )
    if refused:
        message += (
            f" It then hit its recompile limit of {refused.limit}, so "
            f"{'the rest of ' * bool(resumed_at(refused.function))}{_name(refused.function)} now "
            "runs uncompiled whenever no version fits."
        )
    place, origin = _place(context, lead)
    compiled = _xla_compiles(context, churns)
    seconds = sum(one.seconds or 0 for churn in churns for one in churn.compiles) or None
    trend = None if refused or log.executions is None else "bounded" if is_settled else "growing"
    cure = ("" if is_problem else f"{advice.IF_IT_GOES_ON} ") + _cure(context, lead)
    quoted = lead.miss.code if lead.miss.frames[:1] == (place.user,) else ""
    return context.finding(
        place,
        kind=Kind.RECOMPILE,
        reason=Reason.GUARD,
        severity=Severity.WARNING if is_problem else Severity.INFO,
        message=message,
        advice=advice.SETTLED if is_settled and not is_problem else cure,
        source=context.sources.line(place.user) or quoted or None,
        evidence=tuple(_evidence(churns, place, compiled, ranks)),
        cost=Cost(recompiles, "Dynamo compilations", context.per_step(recompiles), seconds, trend),
        origin=origin,
        graphs=compiled,
        compiled=compiled,
    )


def _is_settled(churns: list[Churn], log: DynamoLog) -> bool:
    last = max(churn.compiles[-1].executions or 0 for churn in churns)
    return bool(log.executions) and last < (log.executions or 0) * (1 - SETTLED_SHARE)


def _name(function: Frame) -> str:
    return f"{as_written(function).function}()"


def _place(context: Context, churn: Churn) -> tuple[Place, Origin | None]:
    """An input is placed at the call, and anything else at the line that depends on it."""
    callers = churn.compiles[-1].callers
    used = churn.miss.frames
    if churn.comes_from_break:
        stack = (churn.function, *callers[callers[:1] == (as_written(churn.function),) :])
    elif churn.is_input and churn.is_tensor and context.stacks.place(callers).user:
        stack = callers
    else:
        stack = (*(used or (churn.function,)), *callers)
    place = context.stacks.place(tuple(map(as_written, stack)))
    call = context.stacks.place(callers).user
    if not (churn.is_input and call and place.user) or call[1:] == place.user[1:]:
        return place, None
    if churn.comes_from_break:
        return place, None
    source, excerpt = context.sources.line(call), context.sources.around(call)
    function = as_written(call).function
    return place, Origin(call.file, call.line, function, source, churn.miss.subject, excerpt)


def _what_changes(churn: Churn) -> str:
    miss = churn.miss
    name = "this line's result" if miss.subject.startswith(_FROM_A_BREAK) else miss.subject
    values = [shorten(value, _VALUE_WIDTH) for value in churn.values]
    taken = f": {listing(values, _SHOWN_VALUES)}" if values else ""
    if len(values) == 1:
        taken = f" from {values[0]}"
    if not miss.subject:
        return "The log does not say which guard failed."
    return {
        Changed.SIZE: f"Dimension {churn.aspect} of {name} changes{taken}.",
        Changed.LAYOUT: f"The {churn.aspect} of {name} changes{taken}.",
        Changed.VALUE: f"The value of {name} changes{taken}.",
        Changed.LENGTH: f"The length of {name} changes{taken}.",
        Changed.OBJECT: f"Each time, {name} is another object, or of another type.",
        Changed.MODE: f"A global mode changes: {name}.",
        Changed.OTHER: f"This check keeps failing: {name}.",
    }[miss.changed]


def _cure(context: Context, churn: Churn) -> str:
    changed, name = churn.miss.changed, churn.miss.subject
    is_number = all(map(_NUMBER.fullmatch, churn.values))
    cure = advice.FOR_CHANGE[changed]
    if name.startswith(_FROM_A_BREAK):
        cure, name = (cure if churn.is_tensor else advice.FIX_THE_BREAK), "the result"
    elif changed == Changed.SIZE and churn.is_input and not churn.comes_from_break:
        on_xla = bool(context.run.timelines)
        cure = f"{advice.PAD_INPUT} {advice.DYNAMIC_ON_XLA if on_xla else advice.DYNAMIC_ELSEWHERE}"
    elif changed == Changed.VALUE and name.endswith("['lr']") and "param_groups" in name:
        cure = advice.TENSOR_LEARNING_RATE
    elif changed == Changed.VALUE and not is_number:
        cure = advice.KEEP_OUT
    elif changed == Changed.VALUE and churn.is_input:
        cure = advice.PASS_A_TENSOR
    if churn.limit and not (is_number and _counts_on(churn.values)):
        cure += f" {advice.RAISE_THE_LIMIT}"
    return cure.replace("{name}", name)


def _counts_on(values: list[str]) -> bool:
    """Whether whole numbers go up or down by one, as a counter does, which no limit can hold."""
    numbers = [int(value) for value in values if re.fullmatch(r"-?[0-9]{1,18}", value)]
    return {abs(after - before) for before, after in itertools.pairwise(numbers)} == {1}


def _xla_compiles(context: Context, churns: list[Churn]) -> tuple[str, ...]:
    """The graphs of each function's later versions. A compiled graph runs from its `def` line."""
    functions = {churn.function for churn in churns}
    graphs: dict[Frame, dict[str, None]] = defaultdict(dict)
    for timeline in context.run.timelines:
        for event in timeline.kinds:
            if event.compiled and event.graph and event.cause == Cause.DYNAMO:
                for function in functions.intersection(event.frames):
                    graphs[function][event.graph] = None
    return tuple(dict.fromkeys(key for keys in graphs.values() for key in list(keys)[1:]))


def _evidence(
    churns: list[Churn], place: Place, compiled: tuple[str, ...], ranks: list[str]
) -> Iterator[str]:
    lead = churns[0]
    if place.user == as_written(lead.function) and not lead.comes_from_break:
        yield "The input names only the function, not the line that passes or changes the value."
    elif lead.is_input and lead.is_tensor and not lead.compiles[-1].callers:
        yield "This line is the first to use it. The input does not name the call that passes it."
    if others := [churn.function.place for churn in churns[1:]]:
        more = sum(churn.recompiles for churn in churns[1:])
        yield f"That also recompiles the code from {listing(others, 4)} on, {plural(more, 'time')}."
    if compiled:
        yield f"The new versions took {plural(len(compiled), 'XLA compilation')}."
    if ranks:
        ordered = sorted(set(ranks), key=lambda rank: (len(rank), rank))
        yield f"On rank{'s' * (len(ordered) > 1)} {rank_list(ordered)}."
