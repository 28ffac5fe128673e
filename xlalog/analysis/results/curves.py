"""The loss and the gradient norm by step, as `--numbers` recorded them."""

from __future__ import annotations

from xlalog.model.numbers import Curve, Numbers, Values
from xlalog.model.results import Role
from xlalog.model.run import Run


def values(run: Run) -> Values | None:
    """Of the first rank that went wrong, or else the first that trained. None without --numbers."""
    checked = [one for one in run.facts(Numbers) if one.checked != "none"]
    if not checked:
        return None
    shown = min(checked, key=lambda one: (not one.onset, not (one.digests and one.digests.tracks)))
    digests = shown.digests
    curves = []
    for track in digests.tracks if digests else ():
        if digests and track.role in (Role.LOSS, Role.NORM):
            points = tuple(
                (one.step if digests.steps else one.at, None if one.unusual else one.numbers[-1])
                for one in track.digests
                if one.numbers
            )
            curves.append(Curve("loss" if track.role == Role.LOSS else "gradient norm", points))
    steps = [one.onset.op.step for one in checked if one.onset]
    steps += [stray.op.step for one in checked for stray in one.out_of_range]
    return Values(tuple(curves), min(steps, default=None))
