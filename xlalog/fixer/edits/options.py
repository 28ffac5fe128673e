"""Applies an edit that the analysis has worked out, such as an option of a library's."""

from __future__ import annotations

from collections.abc import Iterator

import libcst as cst

from xlalog.fixer.rewrite import Candidate, Rewrite, expression
from xlalog.fixer.source import Source, Statement, called, dotted, find
from xlalog.model.diagnosis import Cure

_TIGHT = cst.AssignEqual(cst.SimpleWhitespace(""), cst.SimpleWhitespace(""))


def apply_cure(source: Source, statement: Statement, cure: Cure) -> Iterator[Candidate]:
    """An option with no value is taken out of the call."""
    edit = cure.edit
    if edit is None or edit.option is None:
        return
    callee = (edit.callee or "").rpartition(".")[2]
    for call in find(statement, cst.Call):
        is_set = any(dotted(one.keyword) == edit.option for one in call.args)
        if called(call) == callee or (is_set and not callee):
            rewrite = Rewrite(source)
            value = expression(edit.value, source) if edit.value else None
            rewrite.swap(call, call.with_changes(args=_with_option(call, edit.option, value)))
            setting = f"{edit.option}={edit.value}" if value else f"no {edit.option}="
            rewrite.explain(
                statement, f"With {setting}, XLA can run each step as the same one graph."
            )
            change = f"give {called(call)} {setting}"
            yield Candidate(cure.id, change, rewrite.text(), keeps_results=cure.keeps_results)
            return


def _with_option(call: cst.Call, option: str, value: cst.BaseExpression | None) -> list[cst.Arg]:
    """A new argument is laid out as the others are, on one line or on a line each."""
    given = list(call.args)
    for at, one in enumerate(given):
        if dotted(one.keyword) == option and value:
            return [*given[:at], one.with_changes(value=value), *given[at + 1 :]]
        if dotted(one.keyword) == option:
            if at and at == len(given) - 1:
                given[at - 1] = given[at - 1].with_changes(comma=one.comma)
            return [*given[:at], *given[at + 1 :]]
    if value is None:
        return given
    added = cst.Arg(value, cst.Name(option), _TIGHT)
    if not given:
        return [added]
    last = given.pop()
    between = given[-1].comma if given else cst.MaybeSentinel.DEFAULT
    if any(find(between, cst.Comment)) if isinstance(between, cst.Comma) else False:
        between = cst.MaybeSentinel.DEFAULT
    ending = {"comma": last.comma, "whitespace_after_arg": last.whitespace_after_arg}
    last = last.with_changes(comma=between, whitespace_after_arg=cst.SimpleWhitespace(""))
    return [*given, last, added.with_changes(**ending)]
