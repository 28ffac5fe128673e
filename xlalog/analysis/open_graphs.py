"""Opens graphs for the analyses, each once."""

from __future__ import annotations

from collections.abc import Mapping

from xlalog.model.errors import InputError
from xlalog.model.graph import Graph
from xlalog.model.run import GraphBody, GraphRecord, Losses

NODE_BUDGET = 60_000
"""About how many nodes one analysis builds. Past it, a sample of the graphs stands for all."""


class OpenGraphs:
    """`unparsed` counts the lines that failed in the graphs opened so far."""

    def __init__(self, records: Mapping[str, GraphRecord]) -> None:
        self.records = records
        self.unparsed = Losses()
        self.opened: dict[int, Graph | None] = {}
        self._checked: set[int] = set()

    def size(self, key: str) -> int:
        """A graph's nodes; 0 if it was never printed whole.

        A graph whose text was dropped keeps its size, so that a bundle samples as its run did.
        """
        record = self.records[key]
        return 0 if record.partial and not record.detail else record.nodes or 0

    def has(self, key: str) -> bool:
        return bool(self.records[key].detail or self.records[key].body)

    def parse(self, body: GraphBody, keep: bool = True) -> Graph | None:
        if id(body) in self.opened:
            return self.opened[id(body)]
        graph: Graph | None = None
        try:
            graph = body.parse()
            places = [f"{body.file}:{body.line + line - 1}" for line in graph.unparsed]
        except InputError as error:
            places = [f"{body.file} ({error})"]
        if id(body) not in self._checked:
            self._checked.add(id(body))
            self.unparsed = self.unparsed.plus(Losses(len(places), tuple(places)))
        if keep:
            self.opened[id(body)] = graph
        return graph

    def best(self, key: str | None) -> Graph | None:
        """A graph in its most telling form."""
        record = self.records.get(key or "")
        body = record and (record.detail or record.body)
        return self.parse(body) if body else None

    def pair(self, first: str, second: str) -> tuple[Graph, Graph] | None:
        """Two graphs in the same form, if they have one in common."""
        one, other = self.records[first], self.records[second]
        for a, b in ((one.detail, other.detail), (one.body, other.body)):
            if a and b and (a.form == b.form or {a.form, b.form} == {"hlo", "proto"}):
                before, after = self.parse(a), self.parse(b)
                if before and after:
                    return before, after
        return None

    def check(self, everything: bool) -> None:
        """Parse the graphs that no analysis opened, within the budget, to count bad lines."""
        spent = sum(len(graph.nodes) for graph in self.opened.values() if graph)
        for record in self.records.values():
            body = record.body
            if body and id(body) not in self._checked:
                spent += body.nodes
                if everything or spent <= NODE_BUDGET:
                    self.parse(body, keep=False)
