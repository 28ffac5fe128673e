"""Why the job died. Out-of-memory errors start here too, and are explained in their own folder."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator

from xlalog.analysis.advice import crashes as advice
from xlalog.analysis.code.stacks import Place
from xlalog.analysis.context import Context
from xlalog.analysis.finder import Finder
from xlalog.analysis.findings.crash import evidence
from xlalog.analysis.findings.crash.failing_graph import FailingGraph, graph_of, last_event
from xlalog.analysis.findings.crash.fates import (
    Fate,
    exit_status,
    fates,
    ran_in_a_shell,
    was_stopped,
)
from xlalog.analysis.findings.crash.op_at_fault import Suspect, op_at_fault
from xlalog.analysis.findings.crash.root_errors import RootError
from xlalog.analysis.findings.hang.finder import hangs
from xlalog.model.crash import Crash, Ending, Forewarning
from xlalog.model.error_family import ENDED_FROM_OUTSIDE, Family
from xlalog.model.finding import Finding
from xlalog.model.graph import Frame
from xlalog.model.terms import Kind, Severity
from xlalog.model.wording import shorten

_MESSAGE_LENGTH = 3000
_CHAINED_SHOWN = 2
_UNEXPLAINED = (Family.FATAL_SIGNAL, Family.EARLIER_FAILURE, Family.TWO_DEVICES)


def find(context: Context) -> Iterator[Finding]:
    return (one for one, crash in context.once(errors) if not (crash and crash.out_of_memory))


def errors(context: Context) -> list[tuple[Finding, Crash | None]]:
    """Each root error as a crash, whatever its kind, and the error itself if one was printed."""
    known = context.once(fates)
    has_hung = any(finding.is_problem for finding in context.once(hangs))
    found: list[tuple[Finding, Crash | None]] = [
        (_survived(context, fate) if fate.harmless else _fatal(context, fate.root), fate.root.crash)
        for fate in known
        if not (has_hung and fate.root.family in ENDED_FROM_OUTSIDE)
    ]
    if not has_hung and all(fate.harmless for fate in known) and (silent := _silent_death(context)):
        found.append((silent, None))
    return found


def _silent_death(context: Context) -> Finding | None:
    environment, status = context.run.environment, exit_status(context)
    if was_stopped(environment) or not (environment.signal or status):
        return None
    if any(notice.code == "capture-killed" for notice in context.run.warnings):
        return None
    ending = (
        f"was killed by {environment.signal}"
        if environment.signal
        else f"exited with status {status}"
    )
    last = last_event(context, None)
    return context.finding(
        Place(),
        kind=Kind.CRASH,
        severity=Severity.ERROR,
        message=f"The job {ending}, and printed no error that xlalog knows.",
        advice=advice.for_silent_death(environment),
        evidence=(*evidence.hidden_status(context), *evidence.last_graph(context, last)),
    )


def _quoted(context: Context, root: RootError, place: Place, severity: Severity) -> Finding:
    """The finding, with nothing but the error's own words."""
    crash, text = root.crash, root.crash.text
    others = {later.gist: later for later in root.chained if later.gist != crash.gist}
    for later in list(others.values())[:_CHAINED_SHOWN]:
        first_lines = " ".join(later.text.split("\n")[:2])
        text += f"\nChained with {first_lines}"
    code = dict(zip(crash.frames, crash.code, strict=False)).get(place.user) if place.user else None
    return context.finding(
        place,
        kind=Kind.CRASH,
        severity=severity,
        message=shorten(text, _MESSAGE_LENGTH),
        advice="",
        source=context.sources.line(place.user) or code,
        evidence=tuple(evidence.printings(root)),
    )


def _survived(context: Context, fate: Fate) -> Finding:
    finding = _quoted(context, fate.root, fate.root.place, Severity.INFO)
    return dataclasses.replace(finding, advice=fate.harmless or "")


def _fatal(context: Context, root: RootError) -> Finding:
    failing = graph_of(context, root)
    family = _family(context, root)
    place = root.place
    if failing and root.crash.in_runtime_thread and failing.event.frames:
        place = context.stacks.place(failing.event.frames)  # The job's thread did not wait for it.
    finding = _quoted(context, root, place, Severity.ERROR)
    needs_op = family not in (Family.OUT_OF_MEMORY, Family.SPMD_TOO_LATE)
    suspect = op_at_fault(context, root, failing) if needs_op else None
    blamed = _warned_line(context, family) or (suspect.place.user if suspect else None)
    last = None if failing else last_event(context, root)
    return dataclasses.replace(
        finding,
        advice=advice.for_crash(family, _situation(context, root, finding, failing, suspect)),
        origin=context.origin(blamed) if blamed and blamed != place.user else None,
        library_frame=(suspect and suspect.place.library) or finding.library_frame,
        evidence=(
            *evidence.op_at_fault(suspect),
            *(() if failing else evidence.operands(context, root)),
            *finding.evidence,
            *evidence.hidden_status(context),
            *evidence.failing_graph(context, failing if family != Family.SPMD_TOO_LATE else None),
            *evidence.last_graph(context, last),
        ),
        graphs=_cited(failing) if failing else tuple(filter(None, [last and last.graph])),
    )


def _cited(failing: FailingGraph) -> tuple[str, ...]:
    return tuple(dict.fromkeys(filter(None, (failing.key, failing.worked))))


def _family(context: Context, root: RootError) -> Family:
    """An earlier warning of the runtime's explains an error that does not explain itself."""
    warned = context.run.facts(Forewarning)
    return warned[0].family if warned and root.family in _UNEXPLAINED else root.family


def _warned_line(context: Context, family: Family) -> Frame | None:
    warnings = (one for one in context.run.facts(Forewarning) if one.family == family)
    return next(filter(None, (context.stacks.place(one.frames).user for one in warnings)), None)


def _situation(
    context: Context,
    root: RootError,
    finding: Finding,
    failing: FailingGraph | None,
    suspect: Suspect | None,
) -> advice.Situation:
    place, environment = root.place, context.run.environment
    calls = (call for call in context.cpu_calls if place.user and _is_same_call(call.place, place))
    is_own = place.inner == place.user and (finding.source or "").startswith(("raise ", "assert "))
    return advice.Situation(
        has_line=place.user is not None,
        is_captured=bool(environment.command),
        ran_on_cpu=environment.device == "CPU",
        at_a_sync=bool(failing or (place.inner and place.inner.function in ("mark_step", "sync"))),
        knows_the_op=bool(suspect and suspect.place.user),
        raised_by_user=is_own,
        fallback=None if failing else next((call.op or "An op" for call in calls), None),
        library=place.library,
    )


def _is_same_call(one: Place, other: Place) -> bool:
    return (one.user, one.inner) == (other.user, other.inner)


def could_show(context: Context) -> bool:
    """An error goes to the console, as blocks and the profiler's warnings do by default.

    Metrics, graph dumps and PT_XLA_DEBUG_FILE are files of their own, which cannot hold one.
    """
    run = context.run
    has_blocks = any(record.inputs is not None for record in run.graphs.values()) or any(
        not timeline.complete for timeline in run.timelines
    )
    may_be_console = not (run.environment.command or run.only_dumps or run.only_records)
    is_console = may_be_console and (has_blocks or run.symptoms)
    return bool(run.crashes or run.environment.ended or is_console)


def doubt(context: Context) -> str | None:
    """A shell's status 0 says nothing about a process in its pipeline that was killed."""
    environment = context.run.environment
    endings = context.run.facts_by_rank(Ending)
    was_killed = any(ranks and not ending.finished for ranks, ending in endings)
    if ran_in_a_shell(environment) and was_killed and environment.ended == "exit":
        return "a process ended without running Python's exit handlers, so it may have been killed"
    return None


FINDER = Finder(Kind.CRASH, find, could_show, ends_job=True, doubt=doubt)
