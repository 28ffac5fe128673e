"""Keeps the few files that we read out of the hundreds that --xla_dump_to writes.

Every compilation keeps its graph. Only the newest and the largest also keep the optimised graph,
which holds the compiler's buffers and collectives and is about three times the size.
"""

from __future__ import annotations

import contextlib
import functools
import os
import re
import shutil
from collections.abc import Sequence

from .wire import integers, messages

NEWEST_KEPT = 4
LARGEST_KEPT = 4

_SUFFIX = ".before_optimizations.hlo.pb"
_OPTIMISED = re.compile(r"\.\w*after_optimizations(?:_after_buffer_assignment)?\.hlo\.pb$")
_MODULE = re.compile(r"(?:\d{13,}\.)?module_\d+\.")
_STAMP = re.compile(r"^\d{13,}\.")
_GATHER = ".ReplicateShardedData."  # The runtime's own graph behind .cpu() of a sharded tensor.
_FILE_CLOCK_LAG = 0.02  # File times come from a clock that ticks only every few milliseconds.


def is_graph_proto(name: str) -> bool:
    """Is this a graph of the job's, as it was handed to the compiler?"""
    return name.endswith(_SUFFIX) and _GATHER not in name


def _is_optimised_proto(name: str) -> bool:
    return _OPTIMISED.search(name) is not None and _GATHER not in name


def prune(folder: str) -> None:
    """Delete the other files from a dump folder that the capture made."""
    with contextlib.suppress(OSError):
        names = os.listdir(folder)
        kept = _worth_keeping(folder, sorted(filter(_is_optimised_proto, names), reverse=True))
        for name in names:
            if not is_graph_proto(name) and name not in kept:
                with contextlib.suppress(OSError):
                    os.remove(os.path.join(folder, name))


def _worth_keeping(folder: str, newest_first: list[str]) -> set[str]:
    def reserved(name: str) -> int:
        path = os.path.join(folder, name)
        try:
            return _reserved_bytes(path, os.path.getsize(path))
        except (OSError, LookupError):
            return 0  # The compiler is still writing it, or it has gone.

    # A TPU writes each module twice, and either of the two may be the one that holds the plan.
    modules: dict[str, list[str]] = {}
    for name in newest_first:
        modules.setdefault(_OPTIMISED.sub("", name), []).append(name)
    kept = list(modules.values())
    if len(kept) > NEWEST_KEPT + LARGEST_KEPT:
        older = sorted(kept[NEWEST_KEPT:], key=lambda names: -max(map(reserved, names)))
        kept[NEWEST_KEPT:] = older[:LARGEST_KEPT]
    return {name for names in kept for name in names}


@functools.lru_cache(maxsize=8 * (NEWEST_KEPT + LARGEST_KEPT))
def _reserved_bytes(path: str, length: int) -> int:
    """The device memory of an optimised proto: the sum of assignment.allocations.size."""
    with open(path, "rb") as file:
        data = memoryview(file.read(length))
    return sum(
        integers(allocation).get(2, 0)
        for assignment in messages(data, 3)
        for allocation in messages(assignment, 3)
    )


def copy_from(theirs: str, ours: str, compiles: Sequence[tuple[float, float]]) -> None:
    """Copy the protos of these compilations, each (end, seconds), out of the user's dump folder.

    That folder may hold other runs' files, so a proto is recognised by when it was written.
    """
    if not compiles or not os.path.isdir(theirs):
        return
    with os.scandir(theirs) as entries:
        protos = [(e.stat().st_mtime, e.name) for e in entries if e.name.endswith(".hlo.pb")]
    graphs = [file for file in protos if is_graph_proto(file[1])]
    for end, seconds in compiles:
        start = end - seconds
        during = [file for file in graphs if start - _FILE_CLOCK_LAG <= file[0] <= end]
        if during:
            time, name = min(during, key=lambda file: abs(file[0] - start))
            graphs.remove((time, name))
            stamp = int(max(time, start) * 1e6) + 1
            # The result has the graph's name, but libtpu may give it a later number.
            called = _MODULE.sub(".", name[: -len(_SUFFIX)], 1) + "."
            optimised = [
                other
                for written, other in protos
                if called in other and time <= written <= end and _is_optimised_proto(other)
            ]
            for one in (name, *optimised):
                copy = os.path.join(ours, f"{stamp}.{_STAMP.sub('', one)}")
                shutil.copyfile(os.path.join(theirs, one), copy)
    prune(ours)
