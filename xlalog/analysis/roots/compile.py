"""The rule for a function that torch.compile or JAX compiles again."""

from __future__ import annotations

from typing import Any

from xlalog.analysis.context import Context
from xlalog.analysis.cures import cure
from xlalog.analysis.repeats.churn import FROM_A_BREAK, Churn
from xlalog.analysis.repeats.guards import Guards
from xlalog.analysis.repeats.jax import Jitted
from xlalog.model.diagnosis import Cure, Diagnosis, Observation, Root, RootKind
from xlalog.model.dynamo import Changed, as_written
from xlalog.model.patterns import regex
from xlalog.model.terms import Reason

_NUMBER = regex(r"-?[0-9][0-9.e+\-]*")


def compiled_function(context: Context, seen: Observation[Any]) -> Diagnosis | None:
    facts, user = seen.facts, seen.place.user
    if isinstance(facts, Jitted):
        id = "pad-argument" if seen.reason == Reason.SHAPE else f"jax-{seen.reason}"
        cures = (cure(id, name=facts.argument or "the input"),)
        return Diagnosis(Root(RootKind.FUNCTION, facts.module, user), cures)
    if not isinstance(facts, Guards):
        return None
    churn = facts.churns[0]
    call = context.stacks.place(churn.compiles[-1].callers).user
    is_passed = (
        churn.is_input and not churn.comes_from_break and call and user and call[1:] != user[1:]
    )
    origin = as_written(call) if call and is_passed else None
    root = Root(RootKind.INPUT, churn.name, origin or user)
    needs_a_cure = seen.is_problem or not facts.series.has_settled
    return Diagnosis(root, _for_guard(context, churn) if needs_a_cure else (), origin=origin)


def _for_guard(context: Context, churn: Churn) -> tuple[Cure, ...]:
    changed, name = churn.miss.changed, churn.name
    is_cache = "." in name and churn.counts_on
    ids = [f"guard-{changed}"]
    if name.startswith(FROM_A_BREAK):
        ids, name = ids if churn.is_tensor else ["keep-a-tensor"], "the result"
    elif changed == Changed.SIZE and churn.is_input and not (churn.comes_from_break or is_cache):
        ids = ["pad-for-xla"] if context.run.timelines else ["pad-argument", "dynamic-shapes"]
    elif changed == Changed.VALUE and name.endswith("['lr']") and "param_groups" in name:
        ids = ["optimizer-outside"]
    elif changed == Changed.VALUE and not all(map(_NUMBER.fullmatch, churn.values)):
        ids = ["decide-outside"]
    elif changed == Changed.VALUE and churn.is_input:
        ids = ["tensor-argument"]
    ids += ["raise-the-limit"] * bool(churn.limit and not churn.counts_on)
    return tuple(cure(id, name=name) for id in ids)
