"""The last step of an analysis, and the only one that writes English: a diagnosis to a Finding."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from xlalog.analysis import release
from xlalog.analysis.context import Context
from xlalog.analysis.cures import table
from xlalog.model.diagnosis import Cure, Diagnosis, Observation, RootKind
from xlalog.model.finding import Finding


class Words(NamedTuple):
    """The advice is `preface`, then the cures in their tables' words, then `remark`."""

    message: str
    evidence: Sequence[str] = ()
    preface: str = ""
    remark: str = ""


Wording = Callable[[Observation[Any], Diagnosis], Words]


def advice_for(cure: Cure) -> str:
    row = table()[cure.id]
    text = f"{row.text} That changes the results: {row.changes}." if row.changes else row.text
    return text.format_map(dict(cure.arguments))


def worded(
    context: Context, seen: Observation[Any], why: Diagnosis, word: Wording | None
) -> Finding:
    words = word(seen, why) if word else Words(seen.kind)
    advice = [words.preface, *dict.fromkeys(map(advice_for, why.cures)), words.remark]
    root = why.root
    name = root.name if root and root.kind in (RootKind.OPTION, RootKind.INPUT) else None
    own = seen.place.user
    origin = why.origin if why.origin and (name or not own or why.origin[1:] != own[1:]) else None
    return context.finding(
        seen.place,
        kind=seen.kind,
        severity=seen.severity,
        reason=seen.reason,
        message=words.message,
        advice=release.respelled(context, " ".join(filter(None, advice))),
        evidence=tuple(words.evidence),
        source=context.sources.line(own) or seen.source,
        library_frame=why.library_frame or seen.place.library,
        library_lines=why.library_lines or (),
        origin=origin and context.origin(origin, name),
        cost=seen.cost,
        graphs=seen.graphs,
        compiled=seen.compiled,
        diff=seen.diff,
        memory=seen.memory,
        ops=seen.ops,
        other_stacks=seen.stacks,
        root=root,
        cures=why.cures,
        guesses=why.guesses,
    )
