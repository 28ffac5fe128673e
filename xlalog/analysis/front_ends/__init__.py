"""What Dynamo and JAX compile again, before or in place of torch_xla's own tracing."""

from __future__ import annotations

from collections.abc import Iterator

from xlalog.analysis.code.stacks import Place
from xlalog.analysis.context import Context
from xlalog.analysis.front_ends import guards, jax
from xlalog.model.dynamo import DynamoLog, as_written, resumed_at
from xlalog.model.finding import Finding
from xlalog.model.front_end import JaxPrograms
from xlalog.model.run import Run


def recompiles(context: Context) -> Iterator[Finding]:
    yield from context.once(guards.find)
    yield from jax.find(context)


def call_of(context: Context, place: Place) -> Place:
    """The call, if `place` is the `def` of a compiled function, as it is for all of its ops."""
    compiles = (one for log in context.run.facts(DynamoLog) for one in log.compiles)
    for one in compiles:
        if one.function == place.user and not resumed_at(one.function):
            call = context.stacks.place(tuple(map(as_written, one.callers)))
            return call if call.user else place
    return place


def is_without_torch_xla(run: Run) -> bool:
    """Whether all that the input shows is Dynamo's or JAX's, so that it has no executions."""
    theirs = any(isinstance(fact, DynamoLog | JaxPrograms) for _, fact in run.recorded)
    return theirs and not (run.timelines or run.executions or run.environment.command)


def doubt(context: Context) -> str | None:
    """Why what Dynamo or JAX recorded does not make a run healthy, though it shows no problem."""
    run = context.run
    logs = run.facts(DynamoLog)
    if any(log.torchtpu_records for log in logs):
        return "TorchTPU's own records are not analysed"
    if any(finding.cost.trend != "bounded" for finding in context.once(guards.find)):
        return "a compiled function may still be recompiling. Record more steps"
    if not is_without_torch_xla(run):
        return None
    if run.facts(JaxPrograms):
        return "no jitted function keeps recompiling, but a dump folder shows nothing else"
    if not all(log.is_whole for log in logs):
        return "a log may leave out some of Dynamo's work. TORCH_TRACE=DIR records all of it"
    return None
