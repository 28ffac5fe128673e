"""Warnings about the input that only an analysis can give."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator

from xlalog.analysis.code.stacks import StackOptions
from xlalog.analysis.context import Context
from xlalog.analysis.diff.compare import comparer
from xlalog.model.graph import STACK_FRAMES
from xlalog.model.run import Notice
from xlalog.model.terms import Cause
from xlalog.model.wording import plural

_COLLECTIVES = ("rendezvous", "xla_rendezvous", "mesh_reduce", "barrier", "all_gather_object")


def unparsed(context: Context) -> list[Notice]:
    """The warnings, if any are due, about lines of the input and of the graphs opened so far."""
    losses = context.run.unparsed.plus(context.graphs.unparsed)
    notices = []
    if refused := list(context.graphs.past_limits.values()):
        notices.append(Notice("limit", f"{plural(len(refused), 'graph')} not read: {refused[0]}."))
    if not losses.total:
        return notices
    message = (
        f"{plural(losses.total, 'line')} of XLA output could not be parsed: "
        f"{', '.join(losses.places)}{losses.shown}."
    )
    return [*notices, Notice("unparsed-lines", message)]


def caveats(context: Context, options: StackOptions) -> Iterator[Notice]:
    """Call this last, when the graphs have been opened."""
    run = context.run
    yield from unparsed(context)
    graphs = [graph for graph in context.graphs.opened.values() if graph and graph.nodes]
    deepest = max((len(node.frames) for graph in graphs for node in graph.nodes), default=None)
    if deepest == STACK_FRAMES:
        message = f"An op's stack reaches the limit of {STACK_FRAMES:,} frames; no more were read."
        yield Notice("limit", message)
    elif deepest == 0:
        yield Notice(
            "no-source-locations",
            "Nodes have no source locations. Either XLA_IR_DEBUG=1 and XLA_HLO_DEBUG=1 were not "
            "set before torch_xla was imported, or this build cannot read Python frames "
            "(`No Python Frames`, around 1.13). Use `xlalog capture`; if that does not help, "
            "upgrade torch_xla.",
        )
    capped = {event.frames for line in run.timelines for event in line.kinds if event.capped}
    if hidden := sum(bool(frames) and not context.stacks.place(frames).user for frames in capped):
        yield Notice(
            "frames-capped",
            f"In {plural(hidden, 'stack')} the runtime's cap on frames hides all of your code. Set "
            "PT_XLA_DEBUG_MAX_FRAME=100, or use `xlalog capture`.",
        )
    if options.entry_point and options.entry_point not in context.stacks.functions:
        yield Notice("no-entry-point", f"No stack has a function called {options.entry_point}.")
    compiled = sum(tally.compilations for tally in context.sites.values())
    whole = all(timeline.complete for timeline in run.timelines)
    if whole and compiled >= 2 * len(context.compiled) * len(run.timelines) > 0:
        yield Notice(
            "repeated-compiles",
            f"{plural(len(context.compiled), 'graph')} took {compiled:,} compilations. Either the "
            "files hold several runs, as torch_xla appends to them, or the cache is too small "
            "(XLA_COMPILATION_CACHE_SIZE).",
        )
    elif not whole and (copies := _most_compiles_of_one_graph(context)) > 1:
        yield Notice(
            "mixed-ranks",
            f"One graph compiles {copies:,} times, so the log mixes ranks or runs that nothing "
            "tells apart. Steps are counted over all of them, and a fault on one may be missed. "
            "`xlalog capture` keeps them apart.",
        )
    if Cause.EAGER in context.causes:
        yield Notice(
            "eager-mode",
            "Eager mode runs every op as a graph of its own, so value reads cannot be told apart. "
            "For speed, wrap the step in torch_xla.compile.",
        )
    yield from _hashed_locations(context)
    yield from _ending(context)


def _hashed_locations(context: Context) -> Iterator[Notice]:
    """A computation that the job lowers by itself is hashed together with its Python stacks."""
    variables = context.run.environment.variables
    if "1" not in (variables.get("XLA_HLO_DEBUG"), variables.get("XLA_IR_DEBUG")):
        return
    graphs = comparer(context)
    alike: dict[object, list[str]] = defaultdict(list)
    for key, record in context.run.graphs.items():
        if key in context.compiled and record.detail:
            alike[graphs.outline(key)].append(key)
    repeats = 0
    for keys in (keys for keys in alike.values() if len(keys) > 1):
        difference = graphs.difference(keys[0], keys[1])
        graph = context.graphs.best(keys[1]) if difference and not difference.found else None
        if graph and any(node.op == "call" for node in graph.nodes):
            repeats += len(keys) - 1
    if repeats:
        yield Notice(
            "hashed-locations",
            f"{plural(repeats, 'compilation')} may be due to the capture. It turns on source "
            "locations, which enter the hash of a computation that the job lowers by itself, so "
            "that each line which calls it compiles it anew. Compare with CompileTime in the "
            "metrics of a plain run.",
        )


def _most_compiles_of_one_graph(context: Context) -> int:
    compiles: Counter[tuple[int, str]] = Counter()
    for rank, counts in enumerate(context.counts):
        for event, times in counts:
            if event.compiled and event.graph:
                compiles[rank, event.graph] += times
    return max(compiles.values(), default=0)


def _ending(context: Context) -> Iterator[Notice]:
    environment = context.run.environment
    how = {
        "signal": f"was ended by {environment.signal}",
        "steps": "was stopped by --steps",
        "unknown": "is still running, or was killed together with xlalog",
    }.get(environment.ended or "")
    interrupts = (one for one in context.run.crashes if one.error == "KeyboardInterrupt")
    places = (context.stacks.place(crash.frames) for crash in interrupts)
    waiting = ""
    if (place := next((one for one in places if one.user), None)) and place.user and place.inner:
        how = f"was interrupted at {place.user.place}"
        if place.inner.function in _COLLECTIVES:
            waiting = f" If it hung in {place.inner.function}(), another rank never got there."
    if how:
        message = f"The job {how}.{waiting} The report covers what ran until then."
        yield Notice("ended-early", message)
