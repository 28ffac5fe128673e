"""Opens graphs for the analyses, and keeps those that were used last."""

from __future__ import annotations

from collections.abc import Mapping

from xlalog.model.errors import InputError, LimitError
from xlalog.model.graph import Graph
from xlalog.model.run import GraphBody, GraphRecord, Losses

_KEPT_NODES = 250_000
_KEPT_GRAPHS = 2
_CHECKED_NODES = 30_000


class OpenGraphs:
    """Of the graphs opened so far, `unparsed` counts the lines that failed, and `past_limits` says
    why any could not be opened at all."""

    def __init__(self, records: Mapping[str, GraphRecord]) -> None:
        self.records = records
        self.unparsed = Losses()
        self.past_limits: dict[int, str] = {}
        self.opened: dict[int, Graph | None] = {}
        self._kept_nodes = 0
        self._checked: set[int] = set()
        self._checked_nodes = 0

    def size(self, key: str) -> int:
        """A graph's nodes, even if its text was dropped; 0 if it was never printed whole."""
        record = self.records[key]
        return 0 if record.partial and not record.detail else record.nodes or 0

    def has(self, key: str) -> bool:
        return bool(self.records[key].detail or self.records[key].body)

    def parse(self, body: GraphBody, keep: bool = True) -> Graph | None:
        if id(body) in self.opened:
            # Moved to the end, as the one used last.
            self.opened[id(body)] = self.opened.pop(id(body))
            return self.opened[id(body)]
        graph: Graph | None = None
        try:
            graph = body.parse()
            places = [f"{body.file}:{body.line + line - 1}" for line in graph.unparsed]
        except LimitError as error:
            places = []
            self.past_limits.setdefault(id(body), str(error))
        except InputError as error:
            places = [f"{body.file} ({error})"]
        if id(body) not in self._checked:
            self._checked.add(id(body))
            self._checked_nodes += body.nodes
            self.unparsed = self.unparsed.plus(Losses(len(places), tuple(places)))
        if keep:
            self._keep(body, graph)
        return graph

    def _keep(self, body: GraphBody, graph: Graph | None) -> None:
        self.opened[id(body)] = graph
        self._kept_nodes += len(graph.nodes) if graph else 0
        while self._kept_nodes > _KEPT_NODES and len(self.opened) > _KEPT_GRAPHS:
            oldest = self.opened.pop(next(iter(self.opened)))
            self._kept_nodes -= len(oldest.nodes) if oldest else 0

    def best(self, key: str | None) -> Graph | None:
        """A graph in its most telling form."""
        record = self.records.get(key or "")
        body = record and (record.detail or record.body)
        return self.parse(body) if body else None

    def common_forms(self, first: str, second: str) -> list[tuple[GraphBody, GraphBody]]:
        """Two graphs in each form that they have in common, most telling first."""
        one, other = self.records[first], self.records[second]
        return [
            (a, b)
            for a, b in ((one.detail, other.detail), (one.body, other.body))
            if a and b and (a.form == b.form or {a.form, b.form} == {"hlo", "proto"})
        ]

    def pair(self, first: str, second: str) -> tuple[Graph, Graph] | None:
        """Two graphs in the same form, if they have one in common."""
        for a, b in self.common_forms(first, second):
            before, after = self.parse(a), self.parse(b)
            if before and after:
                return before, after
        return None

    def check(self, everything: bool) -> None:
        """Parse graphs that no analysis opened, to count bad lines: all, or the first few."""
        for record in self.records.values():
            body = record.body
            if body is None or id(body) in self._checked:
                continue
            if everything or self._checked_nodes + body.nodes <= _CHECKED_NODES:
                self.parse(body, keep=False)
