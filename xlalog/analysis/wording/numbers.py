"""The words for wrong numbers."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from xlalog.analysis.roots.numbers import culprit, is_given_negatives, plain_name
from xlalog.analysis.wording import Words
from xlalog.model.diagnosis import Diagnosis, Observation
from xlalog.model.graph import Frame
from xlalog.model.numbers import (
    BadEnd,
    LoggedNan,
    Onset,
    Op,
    OpInput,
    OutOfRange,
    StaleOptimizer,
    Untied,
)
from xlalog.model.wording import plural

_VALUES = {"nan": "NaN", "inf": "an infinity", None: "a value that is not finite"}


class Signs(NamedTuple):
    """That something is not finite, without where it began."""

    logged: LoggedNan | None
    end: BadEnd | None
    was_checked: bool


def word(seen: Observation[Any], why: Diagnosis) -> Words:
    match facts := seen.facts:
        case Onset():
            return _onset(facts, has_cure=bool(why.cures))
        case OutOfRange():
            return _out_of_range(facts)
        case Untied():
            return Words(
                f"Moving the model here untied {facts.names[1]} from {facts.names[0]}. They were "
                "one weight, and now train apart: on XLA, a move makes new parameters."
            )
        case StaleOptimizer():
            return _stale(facts, why.facts if isinstance(why.facts, Frame) else None)
    return _signs(facts)


def _some(names: tuple[str, ...], count: int) -> str:
    more = count - len(names)
    return ", ".join(names) + (f" and {more:,} more" if more > 0 else "")


def _stale(facts: StaleOptimizer, moved: Frame | None) -> Words:
    share = "All" if facts.stale == facts.held else f"{facts.stale:,} of the"
    cause = f": the move at {moved.place} made new ones" if moved else ""
    return Words(
        f"{share} {plural(facts.held, 'parameter')} that this {facts.optimizer} holds are no "
        f"longer the model's{cause}. So no optimizer trains {_some(facts.names, facts.untrained)}."
    )


def _out_of_range(facts: OutOfRange) -> Words:
    op, size = facts.op, facts.size
    noun, bound = "index", f"a dimension of size {size:,}"
    if "embedding" in op.name:
        noun, bound = "id", f"a table of {plural(size, 'row')}"
    elif op.name.startswith("nll_loss"):
        noun, bound = "label", f"{size:,} classes"
    return Words(
        f"In step {op.step:,}, {_subject(op)} is given the {noun} {facts.index_given}, for "
        f"{bound}. The CPU raises an error for that, but XLA goes on with wrong values."
    )


def _subject(op: Op) -> str:
    name = plain_name(op).removesuffix("_forward")
    name = f"the gradient of `{name}`" if op.gradient_of else f"`{name}`"
    return f"{name} in {op.module}" if op.module else name


def _event(op: Op) -> str:
    value = _VALUES[op.makes]
    if op.name == "upload":
        return f"the data that is uploaded here holds {value}"
    if op.name == "input":
        return f"a tensor that is first used here already holds {value}"
    return f"{_subject(op)} makes {value}{' in the backward pass' if op.gradient_of else ''}"


def _onset(onset: Onset, has_cure: bool) -> Words:
    op = culprit(onset)
    target = {"loss": "the loss", "output": "a value that the job reads"}.get(onset.reaches)
    target = target or (f"the weight {onset.weight}" if onset.weight else "the weights")
    later = f" in step {onset.step:,}" if onset.step != op.step else ""
    becomes = "It" if op is onset.op else "That turns into NaN, which"
    evidence = list(_inputs(op))
    if op is not onset.op:
        evidence.append(f"The NaN is made by {_subject(onset.op)}.")
    elif onset.infinity and not onset.infinity.is_given:
        evidence.append(f"The infinity comes from {_subject(onset.infinity)}.")
    remark = "If the values grew from step to step, lower the learning rate or clip the gradients."
    if op.name == "input":
        remark = "It comes from a loader, from compiled code or from another rank. Look there."
    elif is_given_negatives(op):
        remark = "Its input is negative. Find out why: a clamp would only hide that."
    elif op.name == "optimizer.step":
        remark = "The gradient was finite. Check the learning rate, and that `eps` is not 0."
    message = f"In step {op.step:,}, {_event(op)}. {becomes} reaches {target}{later}."
    return Words(message, evidence, remark="" if has_cure else remark)


def _inputs(op: Op) -> Iterator[str]:
    if op.is_given:
        return
    inputs = [*map(_operand, op.inputs), *(f"the constant {one}" for one in op.constants)]
    if inputs:
        whose = f"That is a `{op.name}`, whose" if op.gradient_of else "Its"
        yield f"{whose} inputs were: {'; '.join(inputs)}."


def _operand(one: OpInput) -> str:
    text = f"{one.dtype}[{', '.join(map(str, one.dims))}]"
    if one.low is not None:
        text += f" of {one.low}" if one.low == one.high else f" from {one.low} to {one.high}"
        return text + (", with zeros" if one.has_zero and "0" not in (one.low, one.high) else "")
    return f"{text}, {f'holding {_VALUES[one.holds]}' if one.holds else 'finite'}"


def _signs(signs: Signs) -> Words:
    seen = []
    if logged := signs.logged:
        what = f"{logged.label} is" if logged.label else "a tensor on the device holds"
        value = "NaN" if logged.value == "nan" else "infinite"
        seen.append(f"The job printed that {what} {value}, at line {logged.line:,} of its output.")
    if (end := signs.end) and end.weights:
        names = f" ({_some(end.names, end.weights)})" if end.names else ""
        count = f"{end.weights:,} of the {plural(end.checked, 'weight')} that were checked"
        seen.append(f"When the job ended, {count} held NaN or an infinity{names}.")
    if end and end.losses:
        seen.append(f"When the job ended, `{end.losses[0]}` held NaN.")
    remark = (
        "Run `xlalog capture --numbers` on the job to find the step, op and line where it starts."
    )
    if signs.was_checked:
        remark = (
            "No op on the device was seen to make it, so look at what is computed on the host, "
            "in compiled code, or after the last sync."
        )
    return Words(seen[0], seen[1:], remark=remark)
