"""The facts about a recompile that its origin, its advice and its group are chosen by."""

from __future__ import annotations

import re
from collections import Counter

from xlalog.analysis.context import Context
from xlalog.analysis.cpu_calls import CpuCall
from xlalog.analysis.diff.align import Indexed
from xlalog.analysis.diff.change import Change, op_name
from xlalog.analysis.diff.changes import Changes
from xlalog.analysis.findings.recompile.cause import VALUE_REASONS, RecompileCause
from xlalog.analysis.origins.fresh_data import is_upload_line
from xlalog.model.finding import Variation
from xlalog.model.graph import Frame, Node, Stack
from xlalog.model.terms import SYNC_CAUSES, Cause, Reason

_DATA_DEPENDENT = re.compile(r"nonzero|unique|masked_select|repeat_interleave|bincount|nms")
_ASSIGNED = re.compile(r"\s*([\w, ]+?)\s*[-+*/]?=(?!=)")
_MOST_STACKS = 40
# A library reads a value in the function that uses it, or in a helper of that function.
_NEAR_FRAMES = 3


def variation(context: Context, cause: RecompileCause, example: Changes | None) -> Variation:
    """`example` is an opened pair of graphs, in which the last typical change can be found."""
    general = Variation(
        trigger=cause.busiest[0].compile.site.cause,
        were_compared=any(case.explained.difference for case in cause.cases),
        job_syncs=any(site.cause in SYNC_CAUSES for site in context.sites),
    )
    changes = cause.typical_changes
    if not changes:
        return general
    node, last = changes[0].node, changes[-1]
    shapes = (side.shape for one in changes for side in (one.old, one.new) if side)
    stacks = _stacks(cause, example)
    graph = example and (example.alignment.new if last.new else example.alignment.old)
    feeding = _feeding_tensors(graph, last.at) if graph else []
    fallback = _sizing_fallback(context, cause, stacks) if cause.reason == Reason.SHAPE else None
    is_appended_to = bool(graph and _is_appended_to(graph, changes))
    is_own = not (fallback or is_appended_to) and _is_uploaded_by_library(context, last, feeding)
    return general._replace(
        op=node.label.rpartition(" in ")[2],
        ops=tuple(dict.fromkeys(op for change in changes for op in change.ops)),
        values=tuple(dict.fromkeys(v for one in changes for v in (one.before, one.after) if v)),
        shapes=tuple(dict.fromkeys(shapes)),
        stacks=stacks,
        is_input=node.is_input and not is_own,
        is_appended_to=is_appended_to,
        on_fresh_data=bool(feeding) and all(_is_upload(context, one) for one in feeding),
        fed_by=tuple(dict.fromkeys(one.shape for one in feeding)),
        sized_by=fallback and fallback.op,
        read_at=fallback.place.frames if fallback else _read_at(context, cause, stacks),
    )


def _stacks(cause: RecompileCause, example: Changes | None) -> tuple[Stack, ...]:
    """Those of the changes, and for a structure those of all the nodes that come and go."""
    stacks = Counter(change.place.frames or change.node.frames for change in cause.typical_changes)
    others: Counter[Stack] = Counter()
    if example and cause.reason == Reason.STRUCTURE:
        pair = example.alignment
        others.update(pair.new.nodes[at].frames for at in pair.added)
        others.update(pair.old.nodes[at].frames for at in pair.removed)
    ranked = (stack for counts in (stacks, others) for stack, _ in counts.most_common())
    return tuple(dict.fromkeys(filter(None, ranked)))[:_MOST_STACKS]


def _is_appended_to(graph: Indexed, changes: list[Change]) -> bool:
    last = changes[-1]
    users = (op_name(graph.nodes[at]) for at in graph.users[last.at])
    return (
        last.node.is_input
        and any(op in ("cat", "concatenate") for op in users)
        and all(before < after for change in changes for before, after in change.moves)
    )


def _feeding_tensors(graph: Indexed, at: int) -> list[Node]:
    """The inputs, other than scalars, on which the changing line works."""
    frames = graph.nodes[at].frames
    waiting = [at, *(n for n, node in enumerate(graph.nodes) if frames and node.frames == frames)]
    seen = set(waiting)
    while waiting:
        unseen = set(graph.operands[waiting.pop()]) - seen
        seen |= unseen
        waiting += unseen
    return [node for n in sorted(seen) if (node := graph.nodes[n]).is_input and node.shape.dims]


def _is_upload(context: Context, node: Node) -> bool:
    """Past the first step, a weight is located at its first use and an upload where it is made."""
    place = context.stacks.node_place(node.frames)
    user = place.user
    return user is not None and user == place.inner and is_upload_line(context, user)


def _is_uploaded_by_library(context: Context, change: Change, feeding: list[Node]) -> bool:
    """An input that starts inside a library, and there meets the batch that the user uploaded.

    A loader's batch starts there too, at its first use, so beside a loader this cannot be told.
    """
    return (
        change.node.is_input
        and bool(context.stacks.library_frames(change.node.frames))
        and not any(site.cause == Cause.LOADER for site in context.sites)
        and any(_is_upload(context, one) for one in feeding)
    )


def _sizing_fallback(
    context: Context, cause: RecompileCause, stacks: tuple[Stack, ...]
) -> CpuCall | None:
    """The fallback, at a line where the size changes, whose result's size depends on the data."""
    places = [cause.place, *cause.also, *map(context.stacks.node_place, stacks)]
    lines = {place.user for place in places}
    files = {frame.basename for place in places for frame in place.frames}
    calls = [
        call
        for call in context.cpu_calls
        if call.place.user in lines
        and (not call.place.library or call.place.library.basename in files)
        and (_DATA_DEPENDENT.search(call.op or "") or _has_steady_inputs(context, call, stacks))
    ]
    return max(calls, key=lambda call: call.place.frames in stacks, default=None)


def _has_steady_inputs(context: Context, call: CpuCall, stacks: tuple[Stack, ...]) -> bool:
    """An op that makes the changing tensor from inputs of one size must look at their values."""
    before = [
        tally
        for site, tally in context.sites.items()
        if site.cause == Cause.FALLBACK and tally.place.frames == call.place.frames
    ]
    return call.place.frames in stacks and any(len(tally.graphs) <= 2 for tally in before)


def _read_at(context: Context, cause: RecompileCause, stacks: tuple[Stack, ...]) -> Stack:
    """The stack of the read that brings the changing value into Python."""
    user = cause.place.user
    if not user or (cause.reason in VALUE_REASONS and cause.typical_changes[0].node.is_input):
        return ()
    reads = (site for site in context.sites if site.cause in (Cause.READ, Cause.FALLBACK))
    functions = {function for stack in stacks for function in _near_functions(stack, user)}
    for site in sorted(reads, key=lambda site: -context.sites[site].executions):
        frames = context.sites[site].place.frames
        # A read that only runs the changed graph comes after the change, and cannot feed it.
        only_runs_it = all(case.compile.site == site for case in cause.cases)
        if only_runs_it or context.sites[site].executions < len(cause.busiest) or not site.user:
            continue
        if site.user == user and not functions.isdisjoint(_near_functions(frames, user)):
            return frames
        if site.user != user and _assigns_for(context, site.user, user):
            return frames
    return ()


def _near_functions(stack: Stack, user: Frame) -> list[tuple[str, str]]:
    """The innermost functions above the user's line, or else that line's own."""
    above = stack[: stack.index(user)] if user in stack else ()
    near = [one for one in above[:_NEAR_FRAMES] if one.basename != "module.py"]
    return [(frame.basename, frame.function) for frame in near or stack[:1]]


def _assigns_for(context: Context, read: Frame, use: Frame) -> bool:
    """Whether an earlier line of the same function assigns a name that the later one uses."""
    if (read.file, read.function) != (use.file, use.function) or read.line > use.line:
        return False
    assigned = _ASSIGNED.match(context.sources.line(read) or "")
    used = set(re.findall(r"\w+", context.sources.line(use) or ""))
    return bool(assigned and used.intersection(re.findall(r"\w+", assigned[1])))
