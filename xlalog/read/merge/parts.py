"""Joins the parts into which `--light` packs a long analysis.log.

The parts of fallbacks.txt need no joining: calls are counted, and their order is not used.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable

from xlalog.read.merge.joining import extend
from xlalog.read.records import FileSummary, Log

_PART = re.compile(r"analysis-([0-9]{1,9})\.part")


def join_parts(summaries: Iterable[FileSummary]) -> None:
    """Move the blocks of each folder's parts and of its analysis.log, in order, to the first."""
    folders: dict[str, list[tuple[float, FileSummary]]] = defaultdict(list)
    for summary in summaries:
        if part := _PART.fullmatch(summary.basename):
            folders[summary.folder].append((int(part[1]), summary))
        elif summary.basename == "analysis.log":
            folders[summary.folder].append((float("inf"), summary))
    for numbered in folders.values():
        numbered.sort(key=lambda pair: pair[0])
        streams = [summary.streams[""] for _, summary in numbered if "" in summary.streams]
        for later in streams[1:]:
            extend(streams[0].blocks, later.blocks)
            later.blocks = Log()
        numbers = [number for number, _ in numbered if isinstance(number, int)]
        if numbers and streams and len(numbers) < numbers[-1]:
            streams[0].blocks.cut = True
            numbered[0][1].cut("a missing part of analysis.log")
