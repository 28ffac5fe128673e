"""The descriptive parts of a report: sites, the timeline, a graph's lines, and the loss."""

from __future__ import annotations

from array import array
from collections import Counter, defaultdict

from xlalog.analysis.context import Context, SiteKey
from xlalog.model.graph import Frame, Node
from xlalog.model.numbers import Curve, Numbers, Values
from xlalog.model.report import EventBuckets, GraphProfile, Lane, Site, SourceLine
from xlalog.model.results import Role
from xlalog.model.run import Run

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


def activity(context: Context, order: list[SiteKey]) -> EventBuckets:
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
    lanes.sort(key=lambda lane: (-sum(lane.compilations), -sum(lane.executions)))
    unexamined = sum(len(set(group.sites)) for group in context.groups[len(groups) :])
    shown = sorted(lanes[:_LANES], key=lambda lane: (lane.group, lane.site))
    return EventBuckets(bucket, tuple(shown), len(lanes) + unexamined)


def profile(context: Context, key: str) -> GraphProfile | None:
    """A node counts for the user's line where its stack has one, else for its own location."""
    graph = context.graphs.best(key)
    if graph is None:
        return None
    by_line: dict[tuple[Frame | None, bool], list[Node]] = defaultdict(list)
    for node in graph.nodes:
        if node.op != "tuple":
            place = context.stacks.node_place(node.frames)
            by_line[place.line, bool(place.user)].append(node)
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
    runs = context.groups[0].graph_runs if context.groups else Counter()
    known = [record for record in context.run.graphs.values() if record.body or record.detail]
    best = max(
        known, key=lambda record: (record.nodes or 0) * max(1, runs[record.key]), default=None
    )
    return best and best.key


def values(run: Run) -> Values | None:
    """The curves of `--numbers`, on the first rank that went wrong or else that trained."""
    checked = [one for one in run.facts(Numbers) if one.checked != "none"]
    if not checked:
        return None
    shown = min(checked, key=lambda one: (not one.onset, not (one.digests and one.digests.tracks)))
    digests = shown.digests
    curves = []
    for track in digests.tracks if digests else ():
        if digests and track.role in (Role.LOSS, Role.NORM):
            points = tuple(
                (one.step if digests.steps else one.at, None if one.unusual else one.numbers[-1])
                for one in track.digests
                if one.numbers
            )
            curves.append(Curve("loss" if track.role == Role.LOSS else "gradient norm", points))
    steps = [one.onset.op.step for one in checked if one.onset]
    steps += [stray.op.step for one in checked for stray in one.out_of_range]
    return Values(tuple(curves), min(steps, default=None))
