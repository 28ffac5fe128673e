"""Looks at the shardings of every graph that the job ran again and again."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from xlalog.analysis.context import Context
from xlalog.analysis.cures import cure
from xlalog.analysis.finder import Finder
from xlalog.analysis.findings.sharding import replicas, reshards
from xlalog.analysis.findings.sharding.graphs import repeated_graphs, spmd_graphs
from xlalog.analysis.wording.sharding import word
from xlalog.model.diagnosis import Diagnosis, Observation, Place
from xlalog.model.graph import Graph
from xlalog.model.sharding import SpmdModel
from xlalog.model.terms import Kind, Reason


def find(context: Context) -> Iterator[Observation[Any]]:
    """Graphs that differ only in their sizes repeat a mistake, so each line is reported once."""
    lines = set()
    splits_anything: dict[str, bool] = {}
    for key, graph in spmd_graphs(context):
        splits_anything[key] = _splits_anything(graph)
        for seen in (*replicas.find(context, key, graph), *reshards.find(context, key, graph)):
            if (line := (seen.reason, seen.place.user and seen.place.user[1:])) not in lines:
                lines.add(line)
                yield seen
    if splits_anything and not any(splits_anything.values()):
        yield from _unused(context, next(iter(splits_anything)))


def _splits_anything(graph: Graph) -> bool:
    """A job that manages the pieces itself, as for a kernel, splits them too."""
    shardings = (node.attribute("sharding") or "" for node in graph.nodes)
    return any("devices=" in one or "manual" in one for one in shardings)


def _unused(context: Context, key: str) -> Iterator[Observation[SpmdModel]]:
    """A graph does not say on how many devices a whole copy lies, so only a capture shows this."""
    for model in context.run.facts(SpmdModel)[:1]:
        if model.devices > 1 and not model.is_automatic:
            places = (tally.place for tally in context.sites.values() if key in tally.graphs)
            place = next(places, Place())
            yield Observation(Kind.SHARDING, model, place, reason=Reason.UNUSED, graphs=(key,))


def _diagnose(context: Context, seen: Observation[Any]) -> Diagnosis:
    if seen.reason == Reason.UNUSED:
        return Diagnosis(cures=(cure("shard-the-batch"), cure("shard-the-weights")))
    is_copy = seen.reason == Reason.REPLICATED
    why = replicas.diagnose(context, seen) if is_copy else reshards.diagnose(context, seen)
    return why._replace(library_lines=())  # The layer that uses a tensor does not choose its split.


def could_show(context: Context) -> bool:
    return bool(context.once(repeated_graphs))


FINDER = Finder(Kind.SHARDING, find, could_show, rules=(_diagnose,), word=word)
