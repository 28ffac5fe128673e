"""Pairs the compiler's dump files, called modules, with graph hashes.

Those files carry no hash. They come in the order of the compiles, and each pairing is checked
against the graph's numbers of inputs and outputs.
"""

from __future__ import annotations

import bisect
from collections.abc import Iterable, Mapping

from xlalog.model.errors import InputError
from xlalog.model.patterns import regex
from xlalog.model.run import GraphRecord
from xlalog.read.graphs.forms import digest
from xlalog.read.records import Module

_LOOK_AHEAD = 16
"""Threads compile side by side, so a graph's module may be this many files out of order."""

_CLOCK_SLACK = 0.01
"""Seconds by which a file's stamp may precede the start of its compile, as we compute that."""

_NAME = regex(r"module_[0-9]+\.(.*?)(?:\.cl_[0-9]+)?\.\w*(?:before|after)_optimizations")
_JAX_NAME = regex(r"(?:p?jit|pmap)_")


def file_name(module: Module) -> str:
    return module.body.file.rpartition("/")[2]


def name_of(module: Module) -> str | None:
    found = _NAME.search(file_name(module))
    return found[1] if found else None


def is_from_jax(module: Module) -> bool:
    return bool(_JAX_NAME.match(name_of(module) or ""))


def is_compiled(module: Module) -> bool:
    """Whether it is the compiler's result or plan, rather than what the compiler was given."""
    return module.body.form == "plan" or "after_optimizations" in file_name(module)


def compile_of(module: Module) -> tuple[float, int]:
    """What the files of one module have in common."""
    return module.time or 0, module.number


def in_order(modules: Iterable[Module]) -> list[Module]:
    """The most telling file of each module: one with a plan, a proto, or else the longest."""

    def worth(module: Module) -> tuple[bool, bool, int]:
        body = module.body
        return body.planned_bytes is not None, body.form == "proto", len(body.packed)

    ranked = sorted(modules, key=worth)
    return sorted({compile_of(module): module for module in ranked}.values(), key=compile_of)


def results_of(given: list[Module], results: list[Module]) -> dict[tuple[float, int], Module]:
    """Which of `results` came of each of `given`, by the latter's `compile_of`. Both are in order.

    Most keep their number. But libtpu may compile a copy, which gets a later number: that is the
    result of the last module before it of the same name, of those that have none yet.
    """
    by_compile = {compile_of(module): module for module in given}
    paired: dict[tuple[float, int], Module] = {}
    renumbered = []
    for result in results:
        same = by_compile.get(compile_of(result))
        if same and _is_named_alike(same, result):
            paired[compile_of(same)] = result
        else:
            renumbered.append(result)
    for result in renumbered:
        before = bisect.bisect_right(given, compile_of(result), key=compile_of)
        for module in reversed(given[max(0, before - _LOOK_AHEAD) : before]):
            if compile_of(module) not in paired and _is_named_alike(module, result):
                paired[compile_of(module)] = result
                break
    return paired


def _is_named_alike(given: Module, result: Module) -> bool:
    """A backend may add to the name: `jit_step.sm_8.0_gpu_after_optimizations`."""
    name = name_of(given)
    return name is None or f".{name}." in file_name(result) or given is result


def _fits(module: Module, record: GraphRecord) -> bool:
    outputs = record.outputs
    if outputs is None and record.root_hashes:
        outputs = record.root_hashes.count(",") + 1
    pairs = (module.inputs, record.inputs), (module.outputs, outputs)
    return all(mine is None or theirs is None or mine == theirs for mine, theirs in pairs)


def pair(
    modules: list[Module], compiles: Iterable[str | None], graphs: Mapping[str, GraphRecord]
) -> tuple[list[tuple[str, Module]], list[Module]]:
    """Each graph with its module, and the modules left over.

    None in `compiles` is a compile whose hash is unknown.
    """
    waiting = list(reversed(modules))
    paired = []
    for key in compiles:
        record = graphs.get(key or "") or GraphRecord("")
        for at in range(len(waiting) - 1, max(-1, len(waiting) - 1 - _LOOK_AHEAD), -1):
            if _fits(waiting[at], record):
                module = waiting.pop(at)
                paired += [(key, module)] if key else []
                break
    return paired, waiting[::-1]


def seconds(module: Module, times: list[tuple[float, float]]) -> float | None:
    """How long a module took: the compile that began last before its file was written."""
    stamp = module.time or 0.0
    begun = bisect.bisect_right(times, stamp + _CLOCK_SLACK, key=lambda time: time[0])
    near = reversed(times[max(0, begun - _LOOK_AHEAD) : begun])
    return next((took for start, took in near if stamp <= start + took), None)


def key_of(module: Module) -> str:
    """A key for a graph that is known only from its module."""
    return digest(module.body.raw())


class KnownModules:
    """Finds the graph that another process's copy of a module was paired with."""

    def __init__(self) -> None:
        self._unread: list[tuple[str, Module]] = []
        self._by_bytes: dict[str, str] = {}
        self._unparsed: dict[int, dict[str, Module]] = {}
        self._by_ops: dict[int, str] = {}

    def add(self, key: str, module: Module) -> None:
        self._unread.append((key, module))

    def find(self, module: Module) -> str | None:
        """Copies are nearly always equal bytes. Only if not are graphs of that size parsed."""
        for key, known in self._unread:
            self._by_bytes.setdefault(key_of(known), key)
            self._unparsed.setdefault(known.body.nodes, {}).setdefault(key, known)
        self._unread.clear()
        if same := self._by_bytes.get(key_of(module)):
            return same
        if module.body.nodes not in self._unparsed:
            return None
        for key, known in self._unparsed[module.body.nodes].items():
            self._by_ops.setdefault(_ops(known), key)
        self._unparsed[module.body.nodes] = {}
        return self._by_ops.get(_ops(module))


def _ops(module: Module) -> int:
    """A hash of what a module computes, whichever lines made it."""
    try:
        nodes = module.body.parse().nodes
    except InputError:  # The analysis reports it, when it opens the graph.
        return hash(module.body.packed)
    return hash(tuple((node.op, node.shape, node.operands, node.attributes) for node in nodes))
