"""Why the job died. Out-of-memory errors have a module of their own."""

from __future__ import annotations

from collections.abc import Iterator

from xlalog.analysis.advice import crashes as crash_advice
from xlalog.analysis.code.stacks import Place
from xlalog.analysis.context import Context
from xlalog.analysis.finder import Finder
from xlalog.analysis.findings.crash.root_errors import RootError, message_lines, root_errors
from xlalog.model.crash import Crash
from xlalog.model.finding import Finding
from xlalog.model.terms import Kind
from xlalog.model.wording import plural, rank_list, shorten


def find(context: Context) -> Iterator[Finding]:
    return (one for one, crash in context.once(errors) if not (crash and crash.out_of_memory))


def errors(context: Context) -> list[tuple[Finding, Crash | None]]:
    """Each root error as a crash, whatever its kind, and the error itself if one was printed."""
    return list(_errors(context))


def _errors(context: Context) -> Iterator[tuple[Finding, Crash | None]]:
    environment = context.run.environment
    stopped = environment.signal in ("SIGINT", "SIGTERM", "SIGHUP") or environment.ended == "steps"
    roots = [
        root
        for root in root_errors(context.run.crashes, context.stacks)
        if not (stopped and root.is_echo)
    ]
    for root in roots:
        finding = _finding(context, root, _excuse(context, root, roots))
        yield finding, root.crash
    if not roots and not stopped and (environment.signal or environment.exit_status):
        ending = (
            f"was killed by {environment.signal}"
            if environment.signal
            else f"exited with status {environment.exit_status}"
        )
        yield (
            context.finding(
                Place(),
                kind=Kind.CRASH,
                severity="error",
                message=f"The job {ending}, and printed no error that xlalog knows.",
                advice=crash_advice.known_cure(ending)
                or "Read the end of console.log in the capture.",
                evidence=tuple(_last_graph(context)),
            ),
            None,
        )


def _excuse(context: Context, root: RootError, roots: list[RootError]) -> str | None:
    """Why an error is not what ended the job, if it is not."""
    environment = context.run.environment
    if environment.ended in ("exit", "steps") and not environment.exit_status:
        return "The job went on, and exited with status 0."
    if root.follows and len(roots) > 1:
        return "This follows from another process's error. Fix that one."
    # A launcher's word that a worker died outweighs the other ranks' going on.
    if all(crash.handled for crash in context.run.crashes):
        return "The job went on after it."
    return None


def _finding(context: Context, root: RootError, excuse: str | None) -> Finding:
    crash, place = root.crash, root.place
    text = "\n".join(message_lines(crash))
    text = f"{crash.error}: {text}" if text else crash.error
    for later in root.chained[:2]:
        words = " ".join(message_lines(later)[:2])
        text += f"\nChained with {later.error}{words and ': '}{words}"
    code = dict(zip(crash.frames, crash.code, strict=False)).get(place.user) if place.user else None
    source = context.sources.line(place.user) or code
    return context.finding(
        place,
        kind=Kind.CRASH,
        severity="info" if excuse else "error",
        message=shorten(text, 3000),
        advice=excuse or crash_advice.for_crash(root, text, source),
        source=source,
        evidence=(*_evidence(root), *(() if excuse else _last_graph(context))),
        graphs=tuple(filter(None, [_last_key(context)])),
    )


def _evidence(root: RootError) -> Iterator[str]:
    if origin := next(filter(None, (crash.origin for crash in root.printings)), None):
        yield f"The failing op was made at {origin.place}."
    ranks = sorted(
        {crash.rank for crash in root.printings if crash.rank}, key=lambda r: (len(r), r)
    )
    printed = sum(crash.repeats for crash in root.printings)
    if printed > 1 or ranks:
        noun = f"rank{'s' * (len(ranks) > 1)} " if all(map(str.isdecimal, ranks)) else ""
        by = f", by {noun}{rank_list(ranks)}" if ranks else ""
        yield f"Printed {plural(printed, 'time')}{by}."
    if native := max(crash.native_frames for crash in root.printings):
        yield f"{plural(native, 'C++ frame')} left out."


def _last_key(context: Context) -> str | None:
    timeline = context.groups[0].timeline if context.groups else None
    return timeline.kinds[timeline.order[-1]].graph if timeline and timeline.order else None


def _last_graph(context: Context) -> Iterator[str]:
    if key := _last_key(context):
        group = context.groups[0]
        site = group.sites[group.timeline.order[-1]]
        nodes = context.run.graphs[key].nodes
        size = f" ({plural(nodes, 'node')})" if nodes else ""
        origin = f", from {site.user.place}" if site.user else ""
        yield f"The last graph was {key[:8]}{size}{origin}."


def could_show(context: Context) -> bool:
    return context.run.executions is not None and not context.run.only_dumps


FINDER = Finder(Kind.CRASH, find, could_show, ends_job=True)
