"""Device memory by source line."""

from __future__ import annotations

import math
import re

from xlalog.analysis.context import Context
from xlalog.analysis.findings.crash.failing_graph import failing_graph
from xlalog.analysis.memory.peak import Peak, peak_of
from xlalog.model.errors import InputError
from xlalog.model.memory import PeakMemory
from xlalog.model.run import GraphRecord

_NODES_COUNTED = 60_000
_DIMS = re.compile(r"\[[^\]]*\]")
_SIZE = re.compile(r"[0-9]{1,18}")


def peak_memory(context: Context) -> PeakMemory | None:
    """Of the graph that failed, or else of the largest."""
    peak = context.once(failed_peak) or _largest_peak(context)
    return peak.memory if peak else None


def failed_peak(context: Context) -> Peak | None:
    """Of the graph that the job died of."""
    failing = context.once(failing_graph)
    return peak_of(context, failing.key) if failing else None


def _largest_peak(context: Context) -> Peak | None:
    """By the sizes that the runtime reported after each compile, where it did."""

    def reported(record: GraphRecord) -> tuple[float, bool]:
        return sum(amount for _, amount in record.memory), record.optimised is not None

    latest_first = [one for one in context.run.graphs.values() if one.detail or one.body][::-1]
    largest = max(latest_first, key=reported, default=None)
    if largest is None:
        return None
    if not largest.memory:
        largest = _largest_by_shapes(context, latest_first)
    return peak_of(context, largest.key)


def _largest_by_shapes(context: Context, records: list[GraphRecord]) -> GraphRecord:
    """By the values that their ops make; or, if there are too many to count, by their nodes."""

    def nodes(record: GraphRecord) -> tuple[int, bool]:
        return record.nodes or 0, id(record.detail or record.body) in context.graphs.opened

    def values(record: GraphRecord) -> int:
        body = record.detail or record.body
        try:
            labels = body.census().items() if body else ()
        except InputError:
            return 0  # It is reported where the graph is opened.
        return sum(times * _elements(shape) for (_, _, shape, _), times in labels)

    is_affordable = sum(record.nodes or 0 for record in records) <= _NODES_COUNTED
    return max(records, key=values) if is_affordable else max(records, key=nodes)


def _elements(shape: str) -> int:
    return sum(math.prod(map(int, _SIZE.findall(dims))) for dims in _DIMS.findall(shape))
