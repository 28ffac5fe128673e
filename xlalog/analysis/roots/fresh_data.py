"""Tells whether a line, or its call into a library, works only on the data of this step."""

from __future__ import annotations

from xlalog.analysis.context import Context
from xlalog.analysis.diff.align import Indexed
from xlalog.analysis.roots.trail import is_upload_line, recorded
from xlalog.model.code import Code
from xlalog.model.diagnosis import Place
from xlalog.model.graph import Node, Stack
from xlalog.model.patterns import regex
from xlalog.model.terms import SYNC_CAUSES

_MOST_GRAPHS = 12
_WEIGHT = regex(r"weight|bias|param")
_INDEX_TYPES = ("s64", "s32", "pred")


def needs_only_the_batch(context: Context, place: Place) -> bool:
    """Every op of the call counts, in the graph of the step's sync and in those of its reads."""
    sites = (
        tally
        for site, tally in context.sites.items()
        if site.cause in SYNC_CAUSES or site.user == place.user
    )
    keys = [key for tally in sites for key in list(tally.graphs)[-1:]]
    # A weight might be in a graph that is left unopened.
    if not place.user or len(keys) > _MOST_GRAPHS or _may_hide_a_weight(context, place):
        return False
    call = _call_in(context, place.frames)
    made_by_fallbacks = {one.place.frames for one in context.cpu_calls}
    inputs: list[Node] = []
    for graph in filter(None, map(context.graphs.best, keys)):
        inside = {one for one in {n.frames for n in graph.nodes} if _call_in(context, one) == call}
        ops = (at for at, node in enumerate(graph.nodes) if node.frames in inside)
        # Indices that the call makes for itself are no weights, and neither is a fallback's result.
        inputs += [
            node
            for node in Indexed(graph).inputs_of(ops)
            if node.frames not in made_by_fallbacks
            and not (node.shape.dtype in _INDEX_TYPES and node.frames in inside)
        ]
    return bool(inputs) and all(_is_upload(context, node) for node in inputs)


def _may_hide_a_weight(context: Context, place: Place) -> bool:
    """A weight that goes straight into a fallback is in no graph, but the source names it."""
    lines = context.once(recorded).lines
    return any(
        frame not in lines or _WEIGHT.search(lines[frame].source)
        for call in context.cpu_calls
        if call.place.user == place.user
        for frame in context.stacks.library_frames(call.place.frames)[:2]
    )


def _call_in(context: Context, frames: Stack) -> tuple[object, ...]:
    """The user's line, and the library's function that it calls."""
    called = context.stacks.library_frames(frames)[-1:]
    return context.stacks.node_place(frames).user, *(frame[:2] for frame in called)


def _is_upload(context: Context, node: Node) -> bool:
    """An upload is located where it is made, but a weight or a loader's batch at its first use."""
    loaders = (loader for code in context.run.facts(Code) for loader in code.loaders)
    if any(node.shape.dims in shapes for loader in loaders for shapes in loader.shapes.values()):
        return True
    made_at = context.stacks.node_place(node.frames).inner
    return made_at is not None and is_upload_line(context, made_at)
