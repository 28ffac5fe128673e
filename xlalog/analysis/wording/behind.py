"""What advice says around its cures: the library or the loader that is behind a finding."""

from __future__ import annotations

from typing import Any

from xlalog.analysis.roots.libraries import Inside
from xlalog.analysis.roots.rules import Loaded
from xlalog.analysis.wording import Words
from xlalog.model.diagnosis import Diagnosis, Observation
from xlalog.model.terms import Kind, Reason
from xlalog.model.wording import listing

CAPTURE = "To find the line, run the job with `xlalog capture train.py`."
WITH_A_CAPTURE = "`xlalog capture` would show the library's lines and the options that lead there."
_DOES: dict[str, str] = {
    Kind.HOST_SYNC: "reads a value",
    Kind.CPU_FALLBACK: "calls that op",
    Reason.SHAPE: "makes a tensor whose size changes",
    Reason.CONSTANT: "uses a Python value that changes",
    Reason.STRUCTURE: "runs different ops from step to step",
}


def explained(words: Words, seen: Observation[Any], why: Diagnosis) -> Words:
    facts = why.facts
    if isinstance(facts, Loaded) and why.root:
        others = f", with {listing(facts.others, 3)}" if facts.others else ""
        maker = f" {facts.maker}() sets its size." if facts.maker else ""
        return words._replace(preface=f"That is {why.root.name}{others}.{maker}")
    if not isinstance(facts, Inside):
        return words
    preface, remark = f"{facts.subject} {_DOES[seen.reason or seen.kind]}.", words.remark
    preface = f"{preface} {words.preface}".strip()
    if why.cures and facts.needs_a_copy:
        preface += " To cure it, change a copy of that code."
    elif not why.cures and seen.is_problem:
        preface += " xlalog knows no cure for that which keeps the results."
    if option := facts.option:
        remark += (
            f" On its way there it tests {option.name}={option.value!r}. Another value changes "
            f"what {facts.subject} computes or checks, and has not been tried."
        )
    elif not (facts.is_recorded or why.cures):
        remark += f" {WITH_A_CAPTURE}"
    return words._replace(preface=preface, remark=remark.strip())
