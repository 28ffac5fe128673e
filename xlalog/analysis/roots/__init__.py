"""Rules that give an observation its root and its cures."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from xlalog.analysis.context import Context
from xlalog.analysis.roots.trail import quoting, trail_of
from xlalog.model.diagnosis import Diagnosis, Observation, Root, RootKind

Rule = Callable[[Context, Observation[Any]], Diagnosis | None]
"""Gives None for an observation that it does not explain."""


def diagnose(context: Context, seen: Observation[Any], rules: Sequence[Rule]) -> Diagnosis:
    """The answer of the first rule that has one. It always has a root, and quotes any library."""
    answers = (rule(context, seen) for rule in rules)
    found = next((one for one in answers if one is not None), Diagnosis())
    if found.library_lines is None:
        quoted = quoting(found, trail_of(context, seen.place.frames))
        found = quoted if found.library_frame in (None, quoted.library_frame) else found
    trouble = f"{seen.kind} {seen.reason or ''}".strip()
    return found._replace(root=found.root or Root(RootKind.LINE, trouble, seen.place.user))
