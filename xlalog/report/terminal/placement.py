"""The top of `xlalog graph`: a graph's shardings, its custom calls and the added collectives."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence

from xlalog.model.graph import Graph
from xlalog.model.report import GraphProfile
from xlalog.model.sharding import Collective, is_mark, sharding_of
from xlalog.model.wording import size
from xlalog.report.terminal.screen import Screen

_ROWS = 12

_Row = tuple[int, tuple[str, ...]]
"""An op's bytes, and the cells that describe it."""


def print_placement(
    screen: Screen,
    profile: GraphProfile,
    graph: Graph,
    collectives: Sequence[Collective] | None,
    every_row: bool,
) -> None:
    """Nothing for a graph that has none of them."""
    lines = {id: line.location for line in profile.lines for id in line.ids}
    shardings: list[_Row] = []
    calls: list[_Row] = []
    for node in graph.nodes:
        line = lines.get(node.id)
        shape, place = node.shape.text(layout=False), line.place if line else "?"
        sharding, target = node.attribute("sharding"), node.attribute("custom_call_target")
        if sharding and node.shape.dims:
            what = f"{'input' if node.is_input else 'mark'} {shape}"
            shardings.append((node.shape.bytes, (place, what, str(sharding_of(node) or sharding))))
        if target and not is_mark(node):
            calls.append((node.shape.bytes, (place, target, shape)))
    _table(screen, "Shardings", ("line", "tensor", "sharding"), shardings, every_row)
    _table(screen, "Custom calls", ("line", "target", "result"), calls, every_row)
    title = "Collectives that the compiler added, with the bytes on one device"
    _table(screen, title, ("line", "op"), map(_collective_row, collectives or ()), every_row)
    if shardings and collectives is None:
        screen.blank()
        screen.paragraph(
            "The collectives that the compiler added are not on record. A capture keeps them for "
            "its newest and its largest graphs.",
            style="dim",
        )


def _collective_row(one: Collective) -> _Row:
    place = one.location.place + " (backward)" * one.backward if one.location else "?"
    return one.shape.bytes, (place, one.op)


def _table(
    screen: Screen, title: str, columns: tuple[str, ...], rows: Iterable[_Row], every_row: bool
) -> None:
    """Rows that read the same are added up, as the layers of a model repeat one another."""
    total, times = Counter[tuple[str, ...]](), Counter[tuple[str, ...]]()
    for amount, cells in rows:
        total[cells] += amount
        times[cells] += 1
    if total:
        largest = total.most_common(None if every_row else _ROWS)
        screen.heading(title)
        shown = [(size(amount), f"{times[cells]:,}", *cells) for cells, amount in largest]
        screen.table(("bytes", "count", *columns), shown, numeric=2)
        screen.shown(len(shown), len(total), "rows; --all shows every one", 2)
