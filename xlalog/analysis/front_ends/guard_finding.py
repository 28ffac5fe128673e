"""Places and words the finding for one value that keeps failing its guard."""

from __future__ import annotations

import re
from collections.abc import Iterator

from xlalog.analysis.advice import compile as advice
from xlalog.analysis.code.stacks import Place
from xlalog.analysis.context import Context
from xlalog.analysis.front_ends.churn import FROM_A_BREAK, Churn, xla_compiles
from xlalog.analysis.thresholds.front_ends import FEWEST_AVOIDABLE_VERSIONS, SETTLED_SHARE
from xlalog.model.dynamo import (
    Changed,
    DynamoLog,
    as_written,
    resumed_at,
)
from xlalog.model.finding import Cost, Finding
from xlalog.model.graph import Frame
from xlalog.model.origin import Origin
from xlalog.model.terms import Kind, Reason, Severity
from xlalog.model.wording import listing, plural, rank_list, shorten

_SHOWN_VALUES = 9
_VALUE_WIDTH = 24
_LONG_FRACTION = re.compile(r"^(-?[0-9]+\.0*[0-9]{5})[0-9]+")
_NUMBER = re.compile(r"-?[0-9][0-9.e+\-]*")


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
    compiled = xla_compiles(context, churns)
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
    is_wrapper = function.basename == "external_utils.py" or function.function == "wrapper"
    return "the model" if is_wrapper else f"{as_written(function).function}()"


def _subject(churn: Churn) -> str:
    """A wrapper's `args[0]` and `kwargs['mask']` are the caller's first argument and `mask`."""
    subject = churn.miss.subject
    if found := re.fullmatch(r"args\[([0-9]{1,3})\]", subject):
        return f"argument {int(found[1]) + 1}"
    return re.sub(r"^kwargs\['(\w+)'\]", r"\1", subject)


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
    return place, Origin(call.file, call.line, function, source, _subject(churn), excerpt)


def _what_changes(churn: Churn) -> str:
    miss = churn.miss
    name = "this line's result" if miss.subject.startswith(FROM_A_BREAK) else _subject(churn)
    values = [shorten(_LONG_FRACTION.sub(r"\1", one), _VALUE_WIDTH) for one in churn.values]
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
    changed, name = churn.miss.changed, _subject(churn)
    is_number = all(map(_NUMBER.fullmatch, churn.values))
    is_cache = "." in name and churn.counts_on
    cure = advice.FOR_CHANGE[changed]
    if name.startswith(FROM_A_BREAK):
        cure, name = (cure if churn.is_tensor else advice.FIX_THE_BREAK), "the result"
    elif changed == Changed.SIZE and churn.is_input and not (churn.comes_from_break or is_cache):
        on_xla = bool(context.run.timelines)
        cure = f"{advice.PAD_INPUT} {advice.DYNAMIC_ON_XLA if on_xla else advice.DYNAMIC_ELSEWHERE}"
    elif changed == Changed.VALUE and name.endswith("['lr']") and "param_groups" in name:
        cure = advice.TENSOR_LEARNING_RATE
    elif changed == Changed.VALUE and not is_number:
        cure = advice.KEEP_OUT
    elif changed == Changed.VALUE and churn.is_input:
        cure = advice.PASS_A_TENSOR
    if churn.limit and not churn.counts_on:
        cure += f" {advice.RAISE_THE_LIMIT}"
    return cure.replace("{name}", name)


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
        yield f"That led to {plural(len(compiled), 'XLA compilation')}."
    if ranks:
        ordered = sorted(set(ranks), key=lambda rank: (len(rank), rank))
        yield f"On rank{'s' * (len(ordered) > 1)} {rank_list(ordered)}."
