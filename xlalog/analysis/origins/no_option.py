"""Advice for a line of a library when no option of it leads elsewhere."""

from __future__ import annotations

import re

from xlalog.analysis.advice import libraries, recipes
from xlalog.analysis.context import Context
from xlalog.analysis.origins.explanation import Explanation, Quote, quote
from xlalog.analysis.origins.trail import Step, Trail, main_step, recorded
from xlalog.analysis.origins.user_lines import UserLines
from xlalog.model.code import DEVICE_COUNTER
from xlalog.model.finding import Finding
from xlalog.model.terms import Kind, Reason

_WHAT_HAPPENS: dict[str, str] = {
    Kind.HOST_SYNC: "reads a value",
    Kind.CPU_FALLBACK: "calls that op",
    Reason.SHAPE: "makes a tensor whose size changes",
    Reason.CONSTANT: "bakes a changing Python value into the graph",
    Reason.STRUCTURE: "runs different ops from step to step",
}


def without_an_option(
    context: Context, finding: Finding, trail: Trail, user_lines: UserLines, recipe: str
) -> Explanation:
    """`recipe` says how the line could be rewritten, were it the user's own."""
    step, inner, called = main_step(trail), trail[0], trail[-1]
    what = _WHAT_HAPPENS.get(finding.reason or finding.kind)
    if not step or not what:
        return Explanation(recipe, None, quote(trail))
    is_read = finding.kind == Kind.HOST_SYNC
    shown = quote(trail, inner) if is_read else quote(trail)
    if is_read and (name := _counter_in(inner)):
        advice = libraries.counter_on_device(inner.subject, name)
        return Explanation(advice, None, Quote(step.frame, (inner.quote(),)))
    result_is_unused = re.match(r"[\w.]+\(", finding.source or "")
    if is_read and len(trail) == 1 and result_is_unused and (name := _argument_read_in(inner)):
        advice = libraries.reads_its_argument(inner.subject, name, finding.after_sync)
        return Explanation(advice, None, shown)
    built = user_lines.origin(user_lines.construction([step.subject]), None)
    known = libraries.no_option(step.subject, what, bool(step.code.source))
    if elsewhere := libraries.run_elsewhere(called.frame.file, called.frame.function):
        return Explanation(f"{known} {elsewhere}", None, shown)
    takes = context.once(recorded).options.get(called.code.owner or "", {})
    if called.frame.function == "step" and "params" in takes:
        return Explanation(f"{known} {libraries.ANOTHER_OPTIMIZER}", built, shown)
    if is_read and inner.code.is_check:
        return Explanation(f"{known} {libraries.only_a_check(inner.frame.function)}", None, shown)
    if is_read:
        hidden = recipes.hidden_read(inner.code.source)
        return Explanation(f"{known} {libraries.rewrite(hidden)}" if hidden else known, None, shown)
    if name := _argument_for_the_loss(step, finding):
        return Explanation(libraries.own_loss(step.subject, name, recipe), None, shown)
    is_called_directly = len(trail) == 1 or not step.is_third_party
    if is_called_directly and recipes.replaces_the_call(finding):
        return Explanation(recipe, built, shown)
    return Explanation(
        f"{known} {libraries.rewrite(recipe)}", built if is_called_directly else None, shown
    )


def _counter_in(step: Step) -> str | None:
    """The attribute that a line reads, if it is a count or a flag that the object keeps."""
    for name, values in step.code.values.items():
        is_own = re.fullmatch(r"self\.\w+", name) and name in step.code.source
        if is_own and values == (DEVICE_COUNTER,):
            return name.removeprefix("self.")
    return None


def _argument_read_in(step: Step) -> str | None:
    found = re.search(r"\b(?:float|int|bool)\((\w+)\)|(?<![\w.])(\w+)\.item\(\)", step.code.source)
    name = found and (found[1] or found[2])
    return name if name in step.code.parameters else None


def _argument_for_the_loss(step: Step, finding: Finding) -> str | None:
    """A model that is given `labels=` also computes a loss, which its caller can do as well."""
    for name in (name for name in step.code.parameters if "label" in name):
        asks = any(one.holds and one.test == f"{name} is not None" for one in step.code.conditions)
        if asks and re.search(rf"\b{re.escape(name)}=", finding.source or ""):
            return name
    return None
