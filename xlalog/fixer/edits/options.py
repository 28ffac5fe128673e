"""Sets an option of a library's, as the analysis has worked it out."""

from __future__ import annotations

from collections.abc import Iterator

import libcst as cst

from xlalog.fixer.rewrite import Candidate, Rewrite, expression
from xlalog.fixer.source import SourceFile, Statement, called, dotted, find
from xlalog.model.diagnosis import Cure

_TIGHT = cst.AssignEqual(cst.SimpleWhitespace(""), cst.SimpleWhitespace(""))


def set_option(source: SourceFile, statement: Statement, cure: Cure) -> Iterator[Candidate]:
    edit = cure.edit
    if edit is None or not edit.option or not edit.value:
        return
    callee = (edit.callee or "").rpartition(".")[2]
    for call in find(statement, cst.Call):
        is_set = any(dotted(one.keyword) == edit.option for one in call.args)
        if called(call) == callee if callee else is_set:
            rewrite, setting = Rewrite(source), f"{edit.option}={edit.value}"
            given = _with_option(call, edit.option, expression(edit.value, source))
            rewrite.swap(call, call.with_changes(args=given))
            rewrite.explain(statement, f"With {setting}, XLA needs fewer graphs.")
            change = f"give {called(call)} {setting}"
            yield Candidate(cure.id, change, rewrite.text(), keeps_results=cure.keeps_results)
            return


def unchecked_distributions(source: SourceFile, _: Statement) -> Iterator[Candidate]:
    """One line for all of them, since libraries make distributions too."""
    rewrite = Rewrite(source)
    rewrite.need("torch")
    rewrite.add_setting(
        "torch.distributions.Distribution.set_default_validate_args(False)",
        "Distributions check their arguments by reading them, which makes XLA stop in each step.",
    )
    yield Candidate("unchecked-distribution", "turn off the distributions' checks", rewrite.text())


def no_grad(source: SourceFile, _: Statement) -> Iterator[Candidate]:
    """For each `inference_mode` of the file, since a trial may not reach them all."""
    rewrite = Rewrite(source)
    decorators = [one.decorator for one in find(source.module, cst.Decorator)]
    for used in (*decorators, *(one.item for one in find(source.module, cst.WithItem))):
        name = dotted(used.func if isinstance(used, cst.Call) else used)
        given = [dotted(one.value) for one in getattr(used, "args", ())]
        if name in ("torch.inference_mode", "inference_mode") and given in ([], ["True"]):
            rewrite.swap(used, "torch.no_grad()")
            why = "XLA cannot take views of the tensors that inference_mode makes."
            rewrite.explain(source.statement_of(used), why)
            rewrite.need("torch")
    yield Candidate("no-grad", "use no_grad in place of inference_mode", rewrite.text())


def _with_option(call: cst.Call, option: str, value: cst.BaseExpression) -> list[cst.Arg]:
    """A new argument is laid out as the others are, on one line or on a line each."""
    given = list(call.args)
    if any(dotted(one.keyword) == option for one in given):
        return [
            one.with_changes(value=value) if dotted(one.keyword) == option else one for one in given
        ]
    added = cst.Arg(value, cst.Name(option), _TIGHT)
    if not given:
        return [added]
    last = given.pop()
    between = given[-1].comma if given else None
    if not isinstance(between, cst.Comma) or any(find(between, cst.Comment)):
        between = cst.Comma(whitespace_after=cst.SimpleWhitespace(" "))
    added = added.with_changes(comma=last.comma, whitespace_after_arg=last.whitespace_after_arg)
    last = last.with_changes(comma=between, whitespace_after_arg=cst.SimpleWhitespace(""))
    return [*given, last, added]
