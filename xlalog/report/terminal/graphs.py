"""Graphs in a terminal: their list, one graph by source line, and the diff of two."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import TextIO

from xlalog.model.diff import GraphDiff
from xlalog.model.graph import Graph, Node, node_text
from xlalog.model.report import GraphProfile, GraphUse
from xlalog.model.sharding import Collective
from xlalog.model.wording import duration, listing, plural, size
from xlalog.report.terminal.placement import print_placement
from xlalog.report.terminal.screen import Screen

_MARKS = {
    "origin": ("!", "bold red"),
    "changed": ("~", "yellow"),
    "added": ("+", "green"),
    "removed": ("-", "red"),
}
_NODES_PER_LINE = 6


def print_graphs(uses: Sequence[GraphUse], file: TextIO) -> None:
    screen = Screen(file)
    screen.paragraph(f"{plural(len(uses), 'graph')}, in order of first use", style="bold")
    rows = [
        (
            f"{use.executions:,}",
            "?" if use.nodes is None else f"{use.nodes:,}",
            "?" if use.compile_seconds is None else duration(use.compile_seconds),
            use.key[:8],
            "  ".join(filter(None, [use.trigger and use.trigger.place, use.cause, use.name])),
        )
        for use in uses
    ]
    screen.table(("runs", "nodes", "compile", "hash", "first run from"), rows, numeric=3)
    screen.blank()
    screen.paragraph(
        "`xlalog graph INPUT HASH` shows one; `xlalog diff INPUT HASH HASH` compares two.",
        style="dim",
    )


def _brief(node: Node) -> str:
    """Without a proto's `other`, which is only a digest of the attributes that we do not read."""
    attributes = tuple(pair for pair in node.attributes if pair[0] != "other")
    shape = node.shape._replace(layout=None)
    return node_text(node._replace(shape=shape, attributes=attributes, scope=None, frames=()))


def print_graph(
    profile: GraphProfile,
    graph: Graph,
    collectives: Sequence[Collective] | None,
    file: TextIO,
    every_node: bool,
) -> None:
    screen = Screen(file)
    inputs = sum(node.is_input for node in graph.nodes)
    counts = (
        plural(len(graph.nodes), "node"),
        plural(inputs, "input"),
        plural(len(graph.roots), "output"),
    )
    form = " as compiled" if graph.form == "proto" else ""
    screen.paragraph(f"Graph {profile.key}{form}: {', '.join(counts)}", style="bold")
    print_placement(screen, profile, graph, collectives, every_node)
    nodes = {node.id: node for node in graph.nodes}
    in_order = sorted(
        profile.lines,
        key=lambda line: (not line.location, line.location[1:] if line.location else ()),
    )
    for line in in_order:
        screen.blank()
        place = line.location.place if line.location else "no location (the backward pass has none)"
        screen.columns([(place, "bold cyan"), (line.source or "", "")])
        ops = listing([f"{op} x{times}" if times > 1 else op for op, times in line.ops], 6)
        screen.paragraph(f"{plural(line.nodes, 'node')}, {size(line.bytes)}: {ops}", 2, 2, "dim")
        most = line.nodes if every_node else _NODES_PER_LINE
        for index in itertools.islice(line.ids, most):
            screen.paragraph(_brief(nodes[index])[:2000], 2, 4)
        screen.shown(most, line.nodes, "nodes; --all shows every one", 2)


def print_diff(diff: GraphDiff, file: TextIO) -> None:
    screen = Screen(file)
    screen.paragraph(
        f"{diff.before[:8]} to {diff.after[:8]}: {diff.changed:,} changed, {diff.added:,} added, "
        f"{diff.removed:,} removed, {diff.same:,} unchanged",
        style="bold",
    )
    if not diff.origins:
        screen.paragraph(
            "They are the same graph."
            if diff.before == diff.after
            else "Nothing that was printed differs."
        )
    for origin in diff.origins[:10]:
        screen.blank()
        place = origin.location.place if origin.location else "at an op with no source line"
        screen.columns([(origin.reason, "bold yellow"), (place, "bold cyan")])
        screen.paragraph(origin.message, 2)
    screen.shown(10, len(diff.origins), "origins")
    if diff.excerpt:
        screen.heading("Around the origins (! origin, ~ changed, + added, - removed)")
    for node in diff.excerpt:
        mark, style = _MARKS.get(node.state, (" ", "dim"))
        values = " -> ".join(dict.fromkeys(filter(None, (node.before, node.after))))
        head = f"{mark} {node.id} = {node.op}({', '.join(node.operands)})"
        screen.columns(
            [
                (head, style),
                (values[:400], style),
                (node.location.place if node.location else "", "dim"),
            ],
            2,
        )
