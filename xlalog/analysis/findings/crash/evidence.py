"""The sentences of evidence under a crash."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator

from xlalog.analysis.context import Context
from xlalog.analysis.findings.crash.failing_graph import FailingGraph
from xlalog.analysis.findings.crash.op_at_fault import Suspect
from xlalog.analysis.findings.crash.root_errors import RootError
from xlalog.model.crash import Ending
from xlalog.model.error_family import Family
from xlalog.model.graph import Frame
from xlalog.model.run import Event
from xlalog.model.wording import listing, plural, rank_list

_ABOUT_DEVICES = (Family.CPU_OPERAND, Family.TWO_DEVICES)
_ABOUT_OPERANDS = (
    *_ABOUT_DEVICES,
    *(Family.SHAPES, Family.BAD_ARGUMENT, Family.XLA, Family.INDEX_DTYPE, Family.HALF_PRECISION),
    *(Family.DTYPE, Family.DTYPES_DIFFER, Family.CPU_KERNEL_DTYPE),
)


def op_at_fault(suspect: Suspect | None) -> Iterator[str]:
    frame = suspect and (suspect.place.user or suspect.place.inner)
    if suspect and suspect.op and not frame:
        yield f"The failing op is {suspect.op}, traced without a line. Capture without --light."
    if not (suspect and frame):
        return
    library = suspect.place.library
    where = f"{frame.place}, in {library.place}" if library and suspect.place.user else frame.place
    if suspect.is_backward:
        yield f"The failing op ({suspect.op}) computes a gradient for {where}."
    elif suspect.is_certain:
        yield f"The failing op{suspect.op and f' ({suspect.op})'} was made at {where}."
    else:
        yield f"The likely op is {suspect.op}, made at {where}: {suspect.why}."
    if suspect.others:
        yield f"The same holds for ops from {listing([one.place for one in suspect.others])}."


def operands(context: Context, root: RootError) -> Iterator[str]:
    """The tensors that the failing line names, and those of the library's line that it reached."""
    if root.family not in _ABOUT_OPERANDS:
        return
    for ending in context.run.facts(Ending):
        lines: dict[Frame, list[str]] = defaultdict(list)
        for one in ending.tensors:
            device = f" on {one.device}" * (root.family in _ABOUT_DEVICES)
            lines[one.frame].append(f"{one.name} is {one.dtype}{list(one.shape)}{device}")
        above = itertools.takewhile(lambda frame: frame != root.place.user, root.crash.frames)
        inner = next((frame for frame in above if frame in lines), None)
        shown = [frame for frame in (root.place.user, inner) if frame and frame in lines]
        yield from (f"At {frame.place}, {listing(lines[frame], 4)}." for frame in shown)
        if shown:
            return


def printings(root: RootError) -> Iterator[str]:
    """The probe's own copy of an error is not counted: the job did not print that."""
    printed = [
        one
        for one in root.printings
        if one.gist == root.crash.gist and not (one.ended_process or one.caused_by_previous)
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
        record = context.run.graphs[failing.key]
        if record.detail or (record.body and failing.crash.family == Family.LOWERING):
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
