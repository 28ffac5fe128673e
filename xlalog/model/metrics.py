"""What the runtime counts and times."""

from collections.abc import Mapping
from typing import NamedTuple


class Metric(NamedTuple):
    """A runtime metric. `unit` is "s", "B" or empty; `peak` is its highest percentile.

    `rate` is samples a second and `value_rate` units a second, both over the last 1,024 samples.
    """

    samples: int
    total: float | None
    unit: str = ""
    peak: float | None = None
    rate: float | None = None
    value_rate: float | None = None


class Series(NamedTuple):
    """A cumulative number after each sync, as (step, value) pairs."""

    name: str
    points: tuple[tuple[int, float], ...]


class Symptom(NamedTuple):
    """The runtime's own complaint: `metric` was too frequent, or took `seconds` once.

    `steady_since` is the first step at which it gave this many `times`.
    """

    metric: str
    times: int | None = None
    steps: int | None = None
    seconds: float | None = None
    steady_since: int | None = None


class Totals(NamedTuple):
    """What one process's metrics and complaints mean. None is where they do not say.

    `reads` counts transfers from the device, and `scalar_reads` the calls of `.item()`.
    `execute_rate` is executions a second, and `execute_load` the seconds of them in each second,
    which passes 1 where they queue.
    `calls` counts the calls of each op that ran on the CPU. `has_counters` is false for a report
    that lost its end. The last four fields are the runtime's own complaints.
    """

    compilations: int | None = None
    compile_seconds: float | None = None
    longest_compile: float | None = None
    cache_hits: int | None = None
    executions: int | None = None
    execute_seconds: float | None = None
    execute_rate: float | None = None
    execute_load: float | None = None
    syncs: int | None = None
    reads: int | None = None
    read_seconds: float | None = None
    scalar_reads: int | None = None
    uploads: int | None = None
    upload_seconds: float | None = None
    trace_seconds: float | None = None
    calls: Mapping[str, int] = {}
    has_counters: bool = False
    frequent_compiles: Symptom | None = None
    frequent_reads: Symptom | None = None
    slow_compile: Symptom | None = None
    slow_execution: Symptom | None = None
