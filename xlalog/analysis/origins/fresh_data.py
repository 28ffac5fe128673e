"""Tells whether a call into a library works only on what was uploaded for this step."""

from __future__ import annotations

import re

from xlalog.analysis.context import Context
from xlalog.analysis.origins.trail import recorded
from xlalog.model.code import UPLOAD, Code
from xlalog.model.finding import Finding
from xlalog.model.graph import Frame, Graph, Node, Shape, Stack
from xlalog.model.terms import SYNC_CAUSES

_MOST_GRAPHS = 12
_WEIGHT = re.compile(r"weight|bias|param")
_INDEX_TYPES = ("s64", "s32", "pred")


def needs_only_the_batch(context: Context, finding: Finding) -> bool:
    """Every op of the call counts, in the graph of the step's sync and in those of its reads."""
    library = context.stacks.library_frames(finding.frames)
    if not library or _may_hide_a_weight(context, finding):
        return False
    call = library[-1].file, library[-1].function, finding.file, finding.line
    sites = [
        tally
        for site, tally in context.sites.items()
        if site.cause in SYNC_CAUSES or (site.user and site.user[1:] == call[2:])
    ]
    keys = [key for tally in sites for key in list(tally.graphs)[-1:]]
    if len(keys) > _MOST_GRAPHS:
        return False  # A weight might be in one of those left unopened.
    inputs = [
        node
        for graph in filter(None, map(context.graphs.best, keys))
        for node in _inputs_of(context, graph, call)
    ]
    made_by_fallbacks = {call.place.frames for call in context.cpu_calls}
    # Indices that the call makes for itself are no weights, and neither is a fallback's result.
    outside = [
        node
        for node in inputs
        if node.frames not in made_by_fallbacks
        and not (node.shape.dtype in _INDEX_TYPES and _call_in(context, node.frames) == call)
    ]
    return bool(outside) and all(_is_upload(context, node) for node in outside)


def _may_hide_a_weight(context: Context, finding: Finding) -> bool:
    """A weight that goes straight into a fallback is in no graph, but the source names it."""
    lines = context.once(recorded).lines
    return any(
        frame not in lines or _WEIGHT.search(lines[frame].source)
        for call in context.cpu_calls
        if call.place.user and call.place.user[1:] == (finding.file, finding.line)
        for frame in context.stacks.library_frames(call.place.frames)[:2]
    )


def is_batch(context: Context, shape: Shape) -> bool:
    """Whether a data loader was seen to give a tensor of this shape."""
    loaders = (loader for code in context.run.facts(Code) for loader in code.loaders)
    return any(shape.dims in shapes for loader in loaders for shapes in loader.shapes.values())


def _call_in(context: Context, frames: Stack) -> tuple[object, ...] | None:
    user, library = context.stacks.place(frames).user, context.stacks.library_frames(frames)
    return (
        (library[-1].file, library[-1].function, user.file, user.line) if user and library else None
    )


def _inputs_of(context: Context, graph: Graph, call: tuple[object, ...]) -> list[Node]:
    """The tensors from which a call's ops are computed."""
    stacks = {node.frames for node in graph.nodes}
    inside = {frames for frames in stacks if _call_in(context, frames) == call}
    needed: set[int] = set()
    inputs = []
    for node in reversed(graph.nodes):
        if node.frames in inside or node.id in needed:
            needed.update(operand.node for operand in node.operands)
            inputs += [node] * (node.is_input and bool(node.shape.dims))
    return inputs


def _is_upload(context: Context, node: Node) -> bool:
    """An upload is located where it is made, but a weight or a loader's batch at its first use."""
    if is_batch(context, node.shape):
        return True
    return node.location is not None and is_upload_line(context, node.location)


def is_upload_line(context: Context, frame: Frame) -> bool:
    """A bundle lacks most of the user's source, so the probe's record comes first."""
    if line := context.once(recorded).lines.get(frame):
        return bool(UPLOAD.search(line.source))
    return context.stacks.is_user(frame) and bool(UPLOAD.search(context.sources.line(frame) or ""))
