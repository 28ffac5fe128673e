"""Says where the ranks stop doing the same thing."""

from __future__ import annotations

from typing import TYPE_CHECKING

from xlalog.analysis.diff.describe import sentence
from xlalog.analysis.wording import Words
from xlalog.model.diagnosis import Diagnosis, Observation
from xlalog.model.wording import plural, ranks_called

if TYPE_CHECKING:
    from xlalog.analysis.findings.rank_divergence import Camp, Divergence

_HANG = " On a TPU, ranks that disagree wait for one another's collectives, and the job hangs."


def word(seen: Observation[Divergence], _: Diagnosis) -> Words:
    split, odd, rest = seen.facts, seen.facts.odd, seen.facts.rest
    who, others = ranks_called(odd.ranks), ranks_called(rest.ranks)
    harmless = "Harmless, but each rank compiles a graph of its own."
    if rest.step is None:
        what = f"went on ({_action(odd)}) after {others} had finished."
        harmless = "Harmless unless that work needs the other ranks."
    elif not split.is_at_one_site:
        what = f"did one thing ({_action(odd)}) and {others} another ({_action(rest)})."
    else:
        what = f"ran a different graph from {others}."
        if split.change:
            how = sentence(split.change) if seen.is_problem else "Only a Python value differs."
            what += f" {how}"
    return Words(
        f"At execution {split.execution + 1:,}, {who} {what}{_HANG * seen.is_problem}",
        [f"{plural(split.later, 'more group')} of ranks depart later."] if split.later else [],
        remark="" if seen.is_problem else harmless,
    )


def _action(side: Camp) -> str:
    assert side.step
    site = side.step[0]
    frame = site.user or site.library
    return f"{site.cause} at {frame.place}" if frame else site.cause
