"""Pairs the compiler's dump files with graph hashes.

Those files carry no hash. They come in the order of the compiles, and each pairing is checked
against the graph's numbers of inputs and outputs.
"""

from __future__ import annotations

import bisect
from collections.abc import Iterable, Iterator, Mapping

from xlalog.model.run import GraphRecord
from xlalog.read.graphs.forms import digest
from xlalog.read.records import Module

_LOOK_AHEAD = 16


def in_order(modules: Iterable[Module]) -> list[Module]:
    """One for each compile. A proto holds more than the text of the same module."""
    ranked = sorted(modules, key=lambda module: module.body.form == "proto")
    one_each = {(module.time or 0, module.number): module for module in ranked}
    return sorted(one_each.values(), key=lambda module: (module.number, module.time or 0))


def _fits(module: Module, record: GraphRecord) -> bool:
    outputs = record.outputs
    if outputs is None and record.root_hashes:
        outputs = record.root_hashes.count(",") + 1
    pairs = (module.inputs, record.inputs), (module.outputs, outputs)
    return all(mine is None or theirs is None or mine == theirs for mine, theirs in pairs)


def pair(
    modules: list[Module], compiles: Iterable[str | None], graphs: Mapping[str, GraphRecord]
) -> Iterator[tuple[str, Module]]:
    """Each graph with its module. None in `compiles` is a compile whose hash is unknown."""
    waiting = list(reversed(modules))
    for key in compiles:
        record = graphs.get(key or "") or GraphRecord("")
        # Threads compile side by side, so the right one may be a little further on.
        for at in range(len(waiting) - 1, max(-1, len(waiting) - 1 - _LOOK_AHEAD), -1):
            if _fits(waiting[at], record):
                module = waiting.pop(at)
                if key:
                    yield key, module
                break


def seconds(module: Module, times: list[tuple[float, float]]) -> float | None:
    """How long a module took: the compile that began last before its file was written."""
    stamp = module.time or 0.0
    begun = bisect.bisect_right(times, stamp + 0.01, key=lambda time: time[0])
    near = reversed(times[max(0, begun - _LOOK_AHEAD) : begun])
    return next((took for start, took in near if stamp <= start + took), None)


def key_of(module: Module) -> str:
    """A key for a graph that is known only from its module."""
    return digest(module.body.raw())
