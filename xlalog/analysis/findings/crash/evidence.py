"""The sentences of evidence under a crash."""

from __future__ import annotations

from collections.abc import Iterator

from xlalog.analysis.context import Context
from xlalog.analysis.findings.crash.failing_graph import FailingGraph
from xlalog.analysis.findings.crash.op_at_fault import Suspect
from xlalog.analysis.findings.crash.root_errors import RootError
from xlalog.model.run import Event
from xlalog.model.wording import listing, plural, rank_list


def op_at_fault(suspect: Suspect | None) -> Iterator[str]:
    frame = suspect and (suspect.place.user or suspect.place.inner)
    if not (suspect and frame):
        return
    library = suspect.place.library
    where = f"{frame.place}, in {library.place}" if library and suspect.place.user else frame.place
    if suspect.is_certain:
        yield f"The failing op{suspect.op and f' ({suspect.op})'} was made at {where}."
    else:
        yield f"The likely op is {suspect.op}, made at {where}: {suspect.why}."
    if suspect.others:
        yield f"The same holds for ops from {listing([one.place for one in suspect.others])}."


def fallback(op: str | None) -> Iterator[str]:
    if op:
        yield f"{op} fell back to the CPU here."


def printings(root: RootError) -> Iterator[str]:
    """The probe's own copy of an error is not counted: the job did not print that."""
    printed = [
        one for one in root.printings if not one.ended_process and one.gist == root.crash.gist
    ]
    ranks = sorted({crash.rank for crash in printed if crash.rank}, key=lambda r: (len(r), r))
    times = sum(crash.repeats for crash in printed)
    if times > 1 or ranks:
        noun = f"rank{'s' * (len(ranks) > 1)} " if all(map(str.isdecimal, ranks)) else ""
        by = f", by {noun}{rank_list(ranks)}" if ranks else ""
        yield f"Printed {plural(times, 'time')}{by}."
    if native := max(crash.native_frames for crash in root.printings):
        yield f"{plural(native, 'C++ frame')} left out."
    if root.crash.in_runtime_thread:
        yield "It struck a C++ thread, not the one that runs your code."


def hidden_status(context: Context) -> Iterator[str]:
    environment = context.run.environment
    if environment.ended == "exit" and environment.exit_status == 0:
        yield "The command still exited with status 0. In a shell, `set -o pipefail` passes it on."


def failing_graph(context: Context, failing: FailingGraph | None) -> Iterator[str]:
    if failing:
        text = f"The graph that failed is {_graph(context, failing.event)}."
        if context.run.graphs[failing.key].detail:
            text += " `xlalog repro INPUT -o DIR` shrinks it to a script for a bug report."
        yield text


def last_graph(context: Context, event: Event | None) -> Iterator[str]:
    if event and event.graph:
        yield f"The last graph was {_graph(context, event)}."


def _graph(context: Context, event: Event) -> str:
    key = event.graph or ""
    nodes, user = context.run.graphs[key].nodes, context.stacks.place(event.frames).user
    size = f" ({plural(nodes, 'node')})" if nodes else ""
    return f"{key[:8]}{size}{f', from {user.place}' if user else ''}"
