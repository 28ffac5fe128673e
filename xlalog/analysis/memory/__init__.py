"""Device memory by source line."""

from __future__ import annotations

import math

from xlalog.analysis.context import Context
from xlalog.analysis.findings.crash.failing_graph import failing_graph
from xlalog.analysis.memory.peak import Peak, peak_of, reported_bytes
from xlalog.model.errors import InputError
from xlalog.model.memory import MAIN_MEMORIES, PeakMemory
from xlalog.model.patterns import regex
from xlalog.model.run import GraphRecord

_NODES_COUNTED = 60_000
_DIMS = regex(r"\[[^\]]*\]")
_SIZE = regex(r"[0-9]{1,18}")


def peak_memory(context: Context) -> PeakMemory | None:
    """Of the graph that failed, or else of the largest."""
    peak = context.once(failed_peak) or _largest_peak(context)
    return peak.memory if peak else None


def failed_peak(context: Context) -> Peak | None:
    """Of the graph that the job died of."""
    failing = context.once(failing_graph)
    if failing is None:
        return None
    error = failing.crash.memory
    is_refused = error and error.phase == "compile" and error.space in MAIN_MEMORIES
    return peak_of(context, failing.key, error if is_refused else None)


def _largest_peak(context: Context) -> Peak | None:
    """By the compiler's own figures. Of graphs that have none, the likeliest is tried too."""

    def known(record: GraphRecord) -> tuple[int, bool]:
        planned = record.planned and record.planned.planned_bytes
        return planned or reported_bytes(record), record.planned is not None

    latest_first = [one for one in context.run.graphs.values() if one.detail or one.body][::-1]
    measured = [one for one in latest_first if one.planned or one.memory]
    others = [one for one in latest_first if not (one.planned or one.memory)]
    candidates = [max(measured, key=known)] if measured else []
    # A capture keeps the plans of its largest graphs, so the others need not be opened.
    if others and not (measured and context.run.environment.command):
        candidates.append(_largest_by_shapes(context, others))
    peaks = filter(None, (peak_of(context, record.key) for record in candidates))
    return max(peaks, key=lambda peak: peak.memory.bytes, default=None)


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
