"""The descriptive parts of a report: sites, the timeline, and a graph's nodes by source line."""

from __future__ import annotations

from array import array
from collections import Counter, defaultdict

from xlalog.analysis.context import Context, SiteKey
from xlalog.model.graph import Frame, Node
from xlalog.model.report import Activity, GraphProfile, Lane, Site, SourceLine

_COLUMNS = 120
_LANES = 24
_GROUPS_DRAWN = 16


def sites(context: Context) -> dict[SiteKey, Site]:
    """Busiest first."""
    ranked = sorted(context.sites.items(), key=lambda i: (-i[1].executions, -i[1].compilations))
    return {
        key: Site(
            key.user and key.user.file,
            key.user and key.user.line,
            key.user and key.user.function,
            key.cause,
            tally.executions,
            tally.compilations,
            len(tally.graphs),
            tally.place.frames,
            tally.place.cut,
            key.library,
            context.compile_seconds(tally.compiled),
            context.sources.line(key.user),
        )
        for key, tally in ranked
    }


def activity(context: Context, order: list[SiteKey]) -> Activity:
    """`order` is that of the report's sites."""
    index = {key: at for at, key in enumerate(order)}
    groups = context.groups[:_GROUPS_DRAWN]
    bucket = max(1, -(-max((len(group.timeline.order) for group in groups), default=0) // _COLUMNS))
    lanes = []
    for number, group in enumerate(groups):
        events, kinds = group.timeline.order, group.timeline.kinds
        columns = -(-len(events) // bucket)
        counts: dict[SiteKey, list[list[int]]] = defaultdict(lambda n=columns: [[0] * n, [0] * n])  # type: ignore[misc]
        for column in range(columns):
            for kind, times in Counter(events[column * bucket : (column + 1) * bucket]).items():
                executions, compilations = counts[group.sites[kind]]
                executions[column] += times * kinds[kind].executed
                compilations[column] += times * kinds[kind].compiled
        lanes += [
            Lane(index[key], number, tuple(ran), tuple(built))
            for key, (ran, built) in counts.items()
        ]
    shown = sorted(lanes, key=lambda lane: (-sum(lane.compilations), -sum(lane.executions)))[
        :_LANES
    ]
    unexamined = sum(len(set(group.sites)) for group in context.groups[len(groups) :])
    return Activity(
        bucket,
        tuple(sorted(shown, key=lambda lane: (lane.group, lane.site))),
        len(lanes) + unexamined,
    )


def profile(context: Context, key: str) -> GraphProfile | None:
    """A node counts for the user's line where its stack has one, else for its own location."""
    graph = context.graphs.best(key)
    if graph is None:
        return None
    by_line: dict[tuple[Frame | None, bool], list[Node]] = defaultdict(list)
    for node in graph.nodes:
        if node.op != "tuple":
            place = context.stacks.node_place(node.frames)
            by_line[place.user or place.inner, bool(place.user)].append(node)
    lines = [
        SourceLine(
            frame,
            len(nodes),
            sum(
                shape.bytes * times
                for shape, times in Counter(node.shape for node in nodes).items()
            ),
            tuple(Counter(node.op for node in nodes).most_common()),
            context.sources.line(frame) if is_user else None,
            array("Q", [node.id for node in nodes]),
        )
        for (frame, is_user), nodes in by_line.items()
    ]
    return GraphProfile(key, tuple(sorted(lines, key=lambda line: -line.bytes)))


def busiest_graph(context: Context) -> str | None:
    """The one whose executions ran the most nodes."""
    runs: Counter[str | None] = Counter()
    for group in context.groups[:1]:
        for event, times in group.counts:
            runs[event.graph] += times
    known = [record for record in context.run.graphs.values() if record.body or record.detail]
    best = max(
        known, key=lambda record: (record.nodes or 0) * max(1, runs[record.key]), default=None
    )
    return best and best.key
