"""What is known about a repeat of lazy graphs: what changes, and what makes it change."""

import itertools
from collections import Counter
from typing import NamedTuple

from xlalog.analysis.code import statements
from xlalog.analysis.context import Context
from xlalog.analysis.cpu_calls import CpuCall
from xlalog.analysis.diff.align import Indexed
from xlalog.analysis.diff.change import Change, size_moves
from xlalog.analysis.diff.changes import Changes
from xlalog.analysis.graph.forward_lines import op_name
from xlalog.analysis.repeats.judge import VALUE_REASONS
from xlalog.analysis.repeats.repeat import Repeat
from xlalog.analysis.roots.trail import is_upload_line
from xlalog.model.graph import Frame, Node, Shape, Stack
from xlalog.model.patterns import regex
from xlalog.model.run import GraphRecord
from xlalog.model.terms import SYNC_CAUSES, Cause, Reason

_DATA_DEPENDENT = regex(r"nonzero|unique|masked_select|repeat_interleave|bincount|nms")
_MOST_STACKS = 40
_MOST_SITES_SEARCHED = 4
# A library reads a value in the function that uses it, or in a helper of that function.
_NEAR_FRAMES = 3


class Variation(NamedTuple):
    """`shapes` are those of the changing tensor, and `stacks` those of the ops that differ.

    `is_input` says that the tensor is an input of the graph, other than one that a library makes
    for itself. `grown_by` is the `torch.cat` that makes it longer in each step, and `sized_by` the
    CPU fallback whose result decides its size. `read_at` is the stack of the read that brings the
    changing value into Python. `ends` are the first and the last graph, and `ranks` those that
    suffer, unless all do. `is_foreign` says that no stack passes through the line's file.
    """

    repeat: Repeat
    ends: tuple[GraphRecord, ...]
    ranks: tuple[str, ...]
    is_foreign: bool
    is_timed: bool
    shapes: tuple[Shape, ...] = ()
    stacks: tuple[Stack, ...] = ()
    is_input: bool = False
    grown_by: Node | None = None
    sized_by: str | None = None
    read_at: Stack = ()

    @property
    def trigger(self) -> Cause:
        """Why the graphs ran."""
        return self.repeat.busiest[0].compile.site.cause

    @property
    def is_batch(self) -> bool:
        """Whether the size comes from outside, and is not the doing of the code that uses it."""
        return self.is_input and self.repeat.reason == Reason.SHAPE and not self.sized_by


def variation(context: Context, repeat: Repeat, example: Changes | None) -> Variation:
    """`example` is an opened pair of graphs, in which the last typical change can be found."""
    run, user = context.run, repeat.place.user
    latest = max((case.compile for case in repeat.busiest), key=lambda one: one.position)
    ends = repeat.busiest[0].explained.earlier, latest
    suffering = {rank for one in {c.compile.group for c in repeat.cases} for rank in one.ranks}
    general = Variation(
        repeat,
        ends=tuple(run.graphs[one.graph] for one in ends if one and one.graph),
        ranks=tuple(suffering) if any(one.rank not in suffering for one in run.timelines) else (),
        is_foreign=user is not None and not context.stacks.has_seen(user),
        is_timed=context.compile_seconds(c.compile.identity for c in repeat.cases) is not None,
    )
    changes = repeat.typical_changes
    if not changes:
        return general
    last, stacks, is_shape = changes[-1], _stacks(repeat, example), repeat.reason == Reason.SHAPE
    shapes = tuple(dict.fromkeys(n.shape for one in changes for n in (one.old, one.new) if n))
    graph = (example.alignment.new if last.new else example.alignment.old) if example else None
    fallback = _sizing_fallback(context, repeat, stacks) if is_shape else None
    cat = _growing_cat(context, repeat, graph) if is_shape and last.node.is_input else None
    is_own = graph and not (fallback or cat) and _is_uploaded_by_library(context, last, graph)
    return general._replace(
        shapes=shapes,
        stacks=stacks,
        is_input=changes[0].node.is_input and not is_own,
        grown_by=cat,
        sized_by=fallback.op if fallback and not cat else None,
        read_at=fallback.place.frames
        if fallback and not cat
        else _read_at(context, repeat, stacks),
    )


def _stacks(repeat: Repeat, example: Changes | None) -> tuple[Stack, ...]:
    """Those of the changes, and for a structure those of all the nodes that come and go."""
    stacks = Counter(change.place.frames or change.node.frames for change in repeat.typical_changes)
    others: Counter[Stack] = Counter()
    if example and repeat.reason == Reason.STRUCTURE:
        pair = example.alignment
        others.update(pair.new.nodes[at].frames for at in pair.added)
        others.update(pair.old.nodes[at].frames for at in pair.removed)
    ranked = (stack for counts in (stacks, others) for stack, _ in counts.most_common())
    return tuple(dict.fromkeys(filter(None, ranked)))[:_MOST_STACKS]


def _growing_cat(context: Context, repeat: Repeat, example: Indexed | None) -> Node | None:
    """The `cat` that adds to the changing input what it gains from one step to the next.

    A read may run the graph that uses the tensor, and leave the `cat` to the graph of the sync.
    """
    changes = repeat.typical_changes
    gains = Counter(after - before for one in changes for before, after in one.moves[:1])
    gain, times = next(iter(gains.most_common(1)), (0, 0))
    if gain <= 0 or 2 * times <= len(changes):
        return None
    seen = {(n.shape.dtype, n.shape.dims) for one in changes for n in (one.old, one.new) if n}
    syncs = [list(t.graphs) for site, t in context.sites.items() if site.cause in SYNC_CAUSES]
    if example and (compared := repeat.example):
        (_, example_key), _ = compared  # Its line need not have a second graph opened.
        syncs = [graphs for graphs in syncs if example_key not in graphs]
    keys = [graphs[len(graphs) // 2] for graphs in syncs if len(graphs) > 2][:_MOST_SITES_SEARCHED]
    others = map(Indexed, filter(None, map(context.graphs.best, keys)))
    for graph in itertools.chain([example] if example else [], others):
        for node, operands in zip(graph.nodes, graph.operands, strict=True):
            for part in operands if op_name(node) in ("cat", "concatenate") else ():
                before = graph.nodes[part]
                is_seen = before.is_input and (before.shape.dtype, before.shape.dims) in seen
                if is_seen and [b - a for a, b in size_moves(before.shape, node.shape)] == [gain]:
                    return node
    return None


def _is_uploaded_by_library(context: Context, change: Change, graph: Indexed) -> bool:
    """An input that starts inside a library, and there meets the batch that the user uploaded.

    A loader's batch starts there too, at its first use, so beside a loader this cannot be told.
    """
    frames = change.node.frames
    starts_inside = change.node.is_input and context.stacks.library_frames(frames)
    if Cause.LOADER in context.causes or not starts_inside:
        return False
    inputs = graph.inputs_of(at for at, node in enumerate(graph.nodes) if node.frames == frames)
    made_at = filter(None, (node.location for node in inputs))
    return any(context.stacks.is_user(at) and is_upload_line(context, at) for at in made_at)


def _sizing_fallback(context: Context, repeat: Repeat, stacks: tuple[Stack, ...]) -> CpuCall | None:
    """The fallback, at a line where the size changes, whose result's size depends on the data."""
    places = [repeat.place, *repeat.also, *map(context.stacks.node_place, stacks)]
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


def _read_at(context: Context, repeat: Repeat, stacks: tuple[Stack, ...]) -> Stack:
    """The stack of the read that brings the changing value into Python."""
    user = repeat.place.user
    if not user or (repeat.reason in VALUE_REASONS and repeat.typical_changes[0].node.is_input):
        return ()
    reads = (site for site in context.sites if site.cause in (Cause.READ, Cause.FALLBACK))
    functions = {function for stack in stacks for function in _near_functions(stack, user)}
    for site in sorted(reads, key=lambda site: -context.sites[site].executions):
        frames = context.sites[site].place.frames
        # A read that only runs the changed graph comes after the change, and cannot feed it.
        only_runs_it = all(case.compile.site == site for case in repeat.cases)
        if only_runs_it or context.sites[site].executions < len(repeat.busiest) or not site.user:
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
    assigned = statements.assigned(statements.parsed(context.sources.line(read)))
    return not set(assigned).isdisjoint(
        statements.used(statements.parsed(context.sources.line(use)))
    )
