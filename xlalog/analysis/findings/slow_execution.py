"""What the runtime's totals say of the device: that one graph ran long, or that it mostly idles."""

from collections.abc import Iterator

from xlalog.analysis.context import Context
from xlalog.analysis.cures import cure
from xlalog.analysis.finder import Finder
from xlalog.analysis.time import from_metrics
from xlalog.analysis.time.means import rank_times
from xlalog.analysis.wording import time as wording
from xlalog.model.diagnosis import Diagnosis, Observation
from xlalog.model.terms import Kind

SLOW_EXECUTION_SECONDS = 30
"""This is where torch_xla's own profiler complains."""


def find(context: Context) -> Iterator[Observation[float | None]]:
    """The facts are the seconds that the runtime complained of."""
    symptom = context.run.totals.slow_execution
    if symptom and not _was_queued(context):
        yield Observation(Kind.SLOW_EXECUTION, symptom.seconds)


def _was_queued(context: Context) -> bool:
    """Whether short executions, waiting for one another, explain the long one."""
    totals = context.run.totals
    each = from_metrics.execution_seconds(totals)
    busy = [rank.settled.device_busy or 0 for rank in rank_times(context)]
    timed = (totals.execute_seconds or 0) / (context.steps or 1)
    if busy and timed > 2 * max(busy) > 0:
        return max(busy) < SLOW_EXECUTION_SECONDS
    return from_metrics.is_queued(totals) and (each or 0) < SLOW_EXECUTION_SECONDS


def could_show(context: Context) -> bool:
    return context.run.executions is not None and not context.run.only_dumps


def doubt(context: Context) -> str | None:
    idle = from_metrics.idle_device(context)
    return idle and wording.idle_device(idle, context.run.totals)


FINDER = Finder(
    Kind.SLOW_EXECUTION,
    find,
    could_show,
    doubt=doubt,
    rules=(lambda *_: Diagnosis(cures=(cure("check-long-graph"),)),),
    word=wording.slow_execution,
)
