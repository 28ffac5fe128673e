"""The job computes the wrong thing: NaN, an index out of range, or weights that do not train."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from xlalog.analysis.context import Context
from xlalog.analysis.finder import Finder
from xlalog.analysis.roots.numbers import RULES, culprit
from xlalog.analysis.wording.numbers import Signs, word
from xlalog.model.diagnosis import Observation
from xlalog.model.graph import Stack
from xlalog.model.numbers import LoggedNan, Numbers
from xlalog.model.run import Notice
from xlalog.model.terms import Cause, Kind, Reason, Severity


def find(context: Context) -> Iterator[Observation[Any]]:
    """Each fault once, however many ranks have it."""
    seen = set()
    for reason, facts, frames in _faults(context):
        place = context.stacks.place(frames)
        if (key := (reason, place.user, getattr(facts, "names", ()))) not in seen:
            seen.add(key)
            yield Observation(Kind.WRONG_NUMBERS, facts, place, Severity.ERROR, reason)


def _faults(context: Context) -> Iterator[tuple[Reason, object, Stack]]:
    recorded = context.run.facts(Numbers)
    strays = [stray for one in recorded for stray in one.out_of_range]
    yield from ((Reason.OUT_OF_RANGE, stray, stray.op.frames) for stray in strays)
    yield from ((Reason.UNTIED, pair, pair.frames) for one in recorded for pair in one.untied)
    yield from ((Reason.NOT_LEARNING, old, old.frames) for one in recorded for old in one.stale)
    # One rank's NaN spreads to the others, which see it come in from outside.
    onsets = sorted((one.onset for one in recorded if one.onset), key=lambda one: one.op.step)
    if onset := min(onsets, key=lambda one: one.op.name == "input", default=None):
        if all(stray.op.frames != onset.op.frames for stray in strays):
            yield Reason.NAN, onset, culprit(onset).frames
        return
    end = next((one.at_end for one in recorded if one.at_end), None)
    logged = next(iter(context.run.facts(LoggedNan)), None)
    if end or logged:
        was_checked = any(one.checked != "none" for one in recorded)
        yield Reason.NAN, Signs(logged, end, was_checked), end.frames if end else ()


def _unseen(context: Context) -> Iterator[Notice]:
    checked = {one.checked for one in context.run.facts(Numbers)} - {"none"}
    if checked and any(site.cause == Cause.DYNAMO for site in context.sites):
        yield Notice(
            "values-unseen",
            "--numbers cannot see inside torch.compile: it checked only what went in and came out. "
            "To find the op, capture once with TORCH_COMPILE_DISABLE=1.",
        )
    if "some" in checked:
        yield Notice(
            "values-unseen",
            "--numbers did not check every op, since some were never followed by a sync.",
        )


FINDER = Finder(
    Kind.WRONG_NUMBERS,
    find,
    could_show=lambda context: bool(context.run.facts(Numbers) or context.run.facts(LoggedNan)),
    warnings=_unseen,
    rules=RULES,
    word=word,
)
