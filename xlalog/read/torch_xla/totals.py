"""What the runtime's metric and counter names mean. No later stage knows them."""

from collections.abc import Mapping, Sequence

from xlalog.model.metrics import Metric, Symptom, Totals
from xlalog.model.run import SCALAR_READ

COMPILES = ("CompileTime", "EagerOpCompileTime")
EXECUTIONS = ("ExecuteTime", "ExecuteReplicatedTime", "EagerOpExecuteTime")
DEVICE_READS = ("TransferFromDeviceTime", "TransferFromServerTime")
RUNNING = (*COMPILES, *EXECUTIONS, *DEVICE_READS)
"""The metrics that are followed from one report to the next."""
_UPLOADS = ("TransferToDeviceTime", "TransferToServerTime")


def samples(metrics: Mapping[str, Metric], names: Sequence[str]) -> int:
    """How many samples the named metrics have between them."""
    return sum(metrics[name].samples for name in names if name in metrics)


def is_fallback(counter: str) -> bool:
    """An op that ran on the CPU is counted under its own name, and a lowered one under `xla::`."""
    return "::" in counter and not counter.startswith("xla::") and counter != SCALAR_READ


def totals(
    metrics: Mapping[str, Metric], counters: Mapping[str, int], symptoms: Sequence[Symptom]
) -> Totals:
    def count(*names: str) -> int | None:
        return samples(metrics, names) or None

    def amount(*names: str) -> float | None:
        return sum(metrics[name].total or 0 for name in names if name in metrics) or None

    def complaint(names: Sequence[str], frequent: bool) -> Symptom | None:
        about = (one for one in symptoms if one.metric in names)
        return next((one for one in about if (one.times is not None) == frequent), None)

    timed = metrics.get("CompileTime")
    executed = [metrics[name] for name in EXECUTIONS if name in metrics]
    return Totals(
        compilations=timed.samples if timed else counters.get("UncachedCompile"),
        compile_seconds=amount("CompileTime"),
        longest_compile=timed.peak if timed else None,
        cache_hits=counters.get("CachedCompile"),
        executions=count(*EXECUTIONS),
        execute_seconds=amount(*EXECUTIONS),
        execute_rate=sum(metric.rate or 0 for metric in executed) or None,
        execute_load=sum(metric.value_rate or 0 for metric in executed) or None,
        syncs=counters.get("MarkStep"),
        reads=count(*DEVICE_READS),
        read_seconds=amount(*DEVICE_READS),
        scalar_reads=counters.get(SCALAR_READ),
        uploads=count(*_UPLOADS),
        upload_seconds=amount(*_UPLOADS),
        trace_seconds=amount("LazyTracing"),
        calls={name: calls for name, calls in counters.items() if is_fallback(name)},
        has_counters=bool(counters),
        frequent_compiles=complaint(COMPILES, frequent=True),
        frequent_reads=complaint(DEVICE_READS, frequent=True),
        slow_compile=complaint(COMPILES, frequent=False),
        slow_execution=complaint(EXECUTIONS, frequent=False),
    )
