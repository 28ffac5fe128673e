"""Keeps one file for each compilation out of the dozen that --xla_dump_to writes."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
from collections.abc import Sequence

_SUFFIX = ".before_optimizations.hlo.pb"
_STAMP = re.compile(r"^\d{13,}\.")
_FILE_CLOCK_LAG = 0.02  # File times come from a clock that ticks only every few milliseconds.


def is_graph_proto(name: str) -> bool:
    """Is this a graph of the job's? ReplicateShardedData is the runtime's own SPMD gather."""
    return name.endswith(_SUFFIX) and ".ReplicateShardedData." not in name


def prune(folder: str) -> None:
    """Delete the other files from a dump folder that the capture made."""
    with contextlib.suppress(OSError):
        for name in os.listdir(folder):
            if not is_graph_proto(name):
                with contextlib.suppress(OSError):
                    os.remove(os.path.join(folder, name))


def copy_from(theirs: str, ours: str, compiles: Sequence[tuple[float, float]]) -> None:
    """Copy the protos of these compilations, each (end, seconds), out of the user's dump folder.

    That folder may hold other runs' files, so a proto is recognised by when it was written.
    """
    if not compiles or not os.path.isdir(theirs):
        return
    with os.scandir(theirs) as entries:
        written = [(e.stat().st_mtime, e.name) for e in entries if is_graph_proto(e.name)]
    for end, seconds in compiles:
        start = end - seconds
        during = [file for file in written if start - _FILE_CLOCK_LAG <= file[0] <= end]
        if during:
            time, name = min(during, key=lambda file: abs(file[0] - start))
            written.remove((time, name))
            stamp = int(max(time, start) * 1e6) + 1
            copy = os.path.join(ours, f"{stamp}.{_STAMP.sub('', name)}")
            shutil.copyfile(os.path.join(theirs, name), copy)
