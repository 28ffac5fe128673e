"""Whether a run is torch.compile's or JAX's alone, and what that leaves in doubt."""

from __future__ import annotations

from xlalog.analysis.context import Context
from xlalog.analysis.repeats import guards
from xlalog.model.dynamo import DynamoLog
from xlalog.model.front_end import JaxPrograms
from xlalog.model.run import Run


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
    if not all(seen.facts.series.has_settled for seen in context.once(guards.find)):
        return "a compiled function may still be recompiling. Record more steps"
    if not is_without_torch_xla(run):
        return None
    if run.facts(JaxPrograms):
        return "no jitted function keeps recompiling, but a dump folder shows nothing else"
    if not all(log.is_whole for log in logs):
        return "a log may leave out some of Dynamo's work. TORCH_TRACE=DIR records all of it"
    return None
