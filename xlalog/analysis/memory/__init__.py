"""Device memory by source line."""

from __future__ import annotations

from xlalog.analysis.context import Context
from xlalog.analysis.findings.crash.failing_graph import failing_graph
from xlalog.analysis.memory.peak import Peak, peak_of
from xlalog.model.memory import PeakMemory
from xlalog.model.run import GraphRecord


def peak_memory(context: Context) -> PeakMemory | None:
    """Of the graph that failed, or else of the largest."""
    peak = context.once(failed_peak) or _largest_peak(context)
    return peak.memory if peak else None


def failed_peak(context: Context) -> Peak | None:
    """Of the graph that the job died of."""
    failing = context.once(failing_graph)
    return peak_of(context, failing.key) if failing else None


def _largest_peak(context: Context) -> Peak | None:
    """By the sizes that the runtime reported after each compile, and without those by nodes."""

    def size(record: GraphRecord) -> tuple[float, bool, int]:
        reported = sum(amount for _, amount in record.memory)
        return reported, record.optimised is not None, record.nodes or 0

    known = [one for one in context.run.graphs.values() if one.detail or one.body]
    largest = max(reversed(known), key=size, default=None)
    return peak_of(context, largest.key) if largest else None
