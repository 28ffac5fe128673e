"""Says what torch.compile or JAX compiles again, and where torch.compile stops tracing."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from xlalog.analysis.repeats.churn import FROM_A_BREAK, Churn
from xlalog.analysis.repeats.guards import Guards
from xlalog.analysis.repeats.jax import Jitted
from xlalog.analysis.wording import Words
from xlalog.model.diagnosis import Diagnosis, Observation
from xlalog.model.dynamo import BreakCause, Changed, as_written, resumed_at
from xlalog.model.graph import Frame
from xlalog.model.patterns import regex
from xlalog.model.terms import Reason
from xlalog.model.wording import in_torch_terms, listing, plural, ranks_called, shorten

if TYPE_CHECKING:
    from xlalog.analysis.findings.graph_break import Break

SETTLED = "Nothing to change unless start-up is too slow: each is compiled once and then reused."
_SO_FAR = "This is harmless if it stops here."
_LONG_FRACTION = regex(r"^(-?[0-9]+\.0*[0-9]{5})[0-9]+")


def guards(seen: Observation[Guards]) -> Words:
    lead, refused = seen.facts.churns[0], seen.facts.refused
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
    note = "" if seen.is_problem else SETTLED if seen.facts.series.has_settled else _SO_FAR
    return Words(message, [*_evidence(seen)], note)


def _name(function: Frame) -> str:
    is_wrapper = function.basename == "external_utils.py" or function.function == "wrapper"
    return "the model" if is_wrapper else f"{as_written(function).function}()"


def _what_changes(churn: Churn) -> str:
    if not churn.miss.subject:
        return "The log does not say which guard failed."
    name = "this line's result" if churn.name.startswith(FROM_A_BREAK) else churn.name
    values = [shorten(_LONG_FRACTION.sub(r"\1", one), 24) for one in churn.values]
    taken = f"{': ' if len(values) > 1 else ' from '}{listing(values, 9)}" if values else ""
    return {
        Changed.SIZE: f"Dimension {churn.aspect} of {name} changes{taken}.",
        Changed.LAYOUT: f"The {churn.aspect} of {name} changes{taken}.",
        Changed.VALUE: f"The value of {name} changes{taken}.",
        Changed.LENGTH: f"The length of {name} changes{taken}.",
        Changed.OBJECT: f"Each time, {name} is another object, or of another type.",
        Changed.MODE: f"A global mode changes: {name}.",
        Changed.OTHER: f"This check keeps failing: {name}.",
    }[churn.miss.changed]


def _evidence(seen: Observation[Guards]) -> Iterator[str]:
    lead, *rest = seen.facts.churns
    if seen.place.user == as_written(lead.function) and not lead.comes_from_break:
        yield "The input names only the function, not the line that passes or changes the value."
    elif lead.is_input and lead.is_tensor and not lead.compiles[-1].callers:
        yield "This line is the first to use it. The input does not name the call that passes it."
    if rest:
        others, more = [one.function.place for one in rest], sum(one.recompiles for one in rest)
        yield f"That also recompiles the code from {listing(others, 4)} on, {plural(more, 'time')}."
    if seen.graphs:
        yield f"That led to {plural(len(seen.graphs), 'XLA compilation')}."
    if seen.facts.ranks:
        yield f"On {ranks_called(seen.facts.ranks)}."


def jitted(seen: Observation[Jitted]) -> Words:
    module, argument, changes = seen.facts
    taken = dict.fromkeys(shorten(v, 32) for one in changes for v in (one.before, one.after))
    values = in_torch_terms(listing(list(taken), 6))
    ops = listing(list(dict.fromkeys(op for change in changes for op in change.ops)), 6)
    what = {
        Reason.SHAPE: f"The shape of {argument or 'a value'} changes: {values}.",
        Reason.CONSTANT: f"A Python value is part of it, perhaps folded with others: {values}.",
        Reason.STRUCTURE: f"Its ops change: {ops}.",
        Reason.UNKNOWN: "The programs are the same, so its function or a static argument is made "
        "anew.",
    }[Reason(seen.reason)]
    message = f"JAX compiled {module} {plural(seen.cost.times or 0, 'more time')}. {what}"
    return Words(message, preface="" if seen.is_problem else _SO_FAR)


def graph_break(seen: Observation[Break], _: Diagnosis) -> Words:
    facts, told = seen.facts, seen.facts.told
    message = f"torch.compile cannot trace this line{told.reason and ': '}{told.reason}."
    if facts.skips_function:
        message += " It cannot resume here either, so the whole function runs uncompiled."
    elif not facts.splits:
        message += " No op comes before it, so it splits no graph."
    if seen.cost.times:
        during = f" in {plural(facts.steps, 'step')}" if facts.steps else ""
        message += f" That adds {plural(seen.cost.times, 'execution')}{during}."
    says_more = told.explanation and told.cause in (BreakCause.OTHER, BreakCause.PRINT)
    return Words(message, [f"{told.explanation}."] if says_more else [])
