"""What the runtime's own totals say about time, for an input that has no samples.

An execution is timed from the moment that it is queued, and a TPU queues up to 32. So its time is
the device's work only while there is no queue.
"""

from typing import NamedTuple

from xlalog.analysis.context import Context
from xlalog.model.metrics import Totals
from xlalog.model.step_time import Parts, StepTime

IDLE_SHARE = 0.25
"""A device that works for less of the time could do four times as much."""
IDLE_SECONDS = 0.25
"""Tracing a large model takes less than this, so a longer gap between graphs has another cause."""
IDLE_EXECUTIONS = 100
"""Over fewer executions, one pause for loading or saving could explain an idle device."""
_SAMPLES_KEPT = 1024  # The runtime takes its rates over this many of the latest.


class IdleDevice(NamedTuple):
    """It works for `share` of the time, and is given a graph every `period` seconds."""

    share: float
    period: float


def execution_seconds(totals: Totals) -> float | None:
    """The device's work in a mean execution. It is no more than the time from one to the next."""
    if not totals.execute_seconds or not totals.executions:
        return None
    timed = totals.execute_seconds / totals.executions
    return (
        min(timed, 1 / totals.execute_rate) if is_queued(totals) and totals.execute_rate else timed
    )


def is_queued(totals: Totals) -> bool:
    return (totals.execute_load or 0) > 1


def idle_device(context: Context) -> IdleDevice | None:
    """Set if the device mostly waits for the host, even were all compiling in the same stretch."""
    totals = context.run.totals
    rate, load, executions = totals.execute_rate, totals.execute_load, totals.executions or 0
    if context.run.environment.command or not (rate and load and executions >= IDLE_EXECUTIONS):
        return None
    counted = min(executions, _SAMPLES_KEPT)
    period = 1 / rate - (totals.compile_seconds or 0) / counted
    work = load / rate
    is_idle = period - work >= IDLE_SECONDS and work < IDLE_SHARE * period
    return IdleDevice(load, 1 / rate) if is_idle else None


def mean_step(context: Context, with_compiling: bool) -> StepTime | None:
    """The totals over the count of syncs. They hold no wall time, and include warm-up."""
    totals, steps = context.run.totals, context.steps
    each = execution_seconds(totals)
    if not steps or not each or not totals.syncs:
        return None
    if context.run.environment.command:
        return None  # A capture with no samples is too short for these means to say anything.
    # Replica threads share their process's totals.
    steps = max(steps, totals.syncs) if len(context.run.timelines) != 1 else steps

    def mean(seconds: float | None) -> float | None:
        return None if seconds is None else seconds / steps

    # The tracing timer also runs through a read, with all that the read compiles and waits for.
    tracing = None if (totals.reads or 0) * 2 > steps else totals.trace_seconds
    return StepTime(
        steps=steps,
        step_seconds=None,
        device_seconds=mean(each * (totals.executions or 0)),
        parts=Parts(
            host=mean(tracing),
            upload=mean(totals.upload_seconds),
            compile=mean(totals.compile_seconds if with_compiling else None),
            device=mean(totals.read_seconds),
        ),
    )
