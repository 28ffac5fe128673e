"""Rules that give an observation its root and its cures."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from xlalog.analysis.context import Context
from xlalog.model.diagnosis import Diagnosis, Observation, Root, RootKind

Rule = Callable[[Context, Observation[Any]], Diagnosis | None]
"""Gives None for an observation that it does not explain."""


def diagnose(context: Context, seen: Observation[Any], rules: Sequence[Rule]) -> Diagnosis:
    """The answer of the first rule that has one. It always has a root."""
    answers = (rule(context, seen) for rule in rules)
    found = next((one for one in answers if one is not None), Diagnosis())
    trouble = f"{seen.kind} {seen.reason or ''}".strip()
    return found._replace(root=found.root or Root(RootKind.LINE, trouble, seen.place.user))
