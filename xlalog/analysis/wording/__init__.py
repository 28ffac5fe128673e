"""The last step of an analysis, and the only one that writes English: a diagnosis to a Finding."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from xlalog.analysis.code import paths
from xlalog.analysis.code.source_text import Sources
from xlalog.analysis.context import Context
from xlalog.analysis.cures import table
from xlalog.analysis.wording import release
from xlalog.model.diagnosis import Cure, Diagnosis, Observation, RootKind
from xlalog.model.finding import Finding
from xlalog.model.graph import Frame
from xlalog.model.origin import Origin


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
    arguments = dict(cure.arguments)
    return ("{for_op}: " * ("for_op" in arguments) + text).format_map(arguments)


def worded(context: Context, seen: Observation[Any], why: Diagnosis, words: Words) -> Finding:
    advice = [words.preface, *dict.fromkeys(map(advice_for, why.cures)), words.remark]
    root, own = why.root, seen.place.user
    name = root.name if root and root.kind in (RootKind.OPTION, RootKind.INPUT) else None
    origin = why.origin if why.origin and (name or not own or why.origin[1:] != own[1:]) else None
    # An empty quote says that the library has no part in it.
    library = why.library_frame or (None if why.library_lines == () else seen.place.library)
    sources = context.sources
    return Finding(
        kind=seen.kind,
        severity=seen.severity,
        reason=seen.reason,
        message=words.message,
        advice=release.respelled(context, " ".join(filter(None, advice))),
        evidence=(*words.evidence, *_unclear_owner(context, seen)),
        file=own and own.file,
        line=own and own.line,
        function=(own and own.function) or None,
        source=sources.line(own) or seen.source,
        excerpt=sources.around(own),
        frames=seen.place.frames,
        cut=seen.place.cut,
        library_frame=library,
        library_lines=tuple(line for line in why.library_lines or () if line.source),
        origin=origin and _origin(sources, origin, name),
        cost=seen.cost,
        graphs=seen.graphs,
        diff=seen.diff,
        memory=seen.memory,
        ops=seen.ops,
        other_stacks=seen.stacks,
        root=root,
        cures=why.cures,
        guesses=why.guesses,
    )


def _origin(sources: Sources, frame: Frame, name: str | None) -> Origin:
    source, excerpt = sources.line(frame), sources.around(frame)
    return Origin(frame.file, frame.line, frame.function or None, source, name, excerpt)


def _unclear_owner(context: Context, seen: Observation[Any]) -> Iterator[str]:
    frame: Frame | None = seen.place.library
    if frame and not context.stacks.has_seen(frame) and paths.is_common_name(frame.file):
        user = seen.place.user
        otherwise = f"; otherwise look at what {user.place} calls" if user else ""
        yield (
            f"The log gives only the name {frame.place}, which may be torch's file or one of "
            f"yours. If it is yours, change that line{otherwise}."
        )
