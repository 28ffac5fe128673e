"""The verdict, and the line that says it. "Healthy" is a claim, and has to be earned."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from xlalog.analysis.context import Context
from xlalog.analysis.finder import finders
from xlalog.analysis.repeats import guards
from xlalog.analysis.repeats.judge import is_too_short
from xlalog.model.device_time import Profile
from xlalog.model.dynamo import DynamoLog
from xlalog.model.finding import Finding
from xlalog.model.front_end import JaxPrograms
from xlalog.model.graph import Frame
from xlalog.model.report import Summary, grouped
from xlalog.model.run import Notice, Run
from xlalog.model.terms import Kind, Verdict
from xlalog.model.wording import duration, plural

_LOSSES = {
    "unreadable-input": "part of the input was not read",
    "limit": "part of the input was not read",
    "disk-full": "the capture lost data to a full disk",
    "probe-failed": "part of xlalog's probe failed",
    "probe-not-loaded": "part of the job ran without xlalog's probe",
    "damaged-capture": "part of the capture is damaged",
}
_UNFINISHED = ("ended-early", "truncated")
_ENDINGS: dict[str, str] = {Kind.OUT_OF_MEMORY: "Ran out of device memory", Kind.HANG: "Hung"}


def loss(warnings: Collection[Notice]) -> str | None:
    """What was lost, if the warnings tell of input that may have held a problem."""
    return next((_LOSSES[notice.code] for notice in warnings if notice.code in _LOSSES), None)


def is_unfinished(context: Context, warnings: Collection[Notice]) -> bool:
    """Whether the job was stopped or is still running, so that more may have come."""
    job = context.run.environment
    still_open = bool(job.command) and job.ended != "exit"
    return still_open or any(notice.code in _UNFINISHED for notice in warnings)


def verdict_of(
    context: Context, findings: Sequence[Finding], summary: Summary, warnings: Collection[Notice]
) -> tuple[Verdict, str]:
    problems = [finding for finding in findings if finding.is_problem]
    totals = _totals(summary)
    so_far = " so far" if is_unfinished(context, warnings) else ""
    if death := next((one for one in problems if finders()[one.kind].ends_job), None):
        return Verdict.CRASHED, f"{_ending(death)}{totals and f' after {totals}'}"
    if problems:
        count = plural(len(grouped(problems)), "problem")
        return Verdict.PROBLEMS, f"{count}{so_far}{totals and f' in {totals}'}"
    if lost := loss(warnings):
        return Verdict.INCONCLUSIVE, f"Inconclusive: {lost}{totals and f'. The rest has {totals}'}"
    if doubt := _doubt(context, summary):
        return Verdict.INCONCLUSIVE, f"Inconclusive{so_far}: {doubt}"
    return Verdict.HEALTHY, f"Healthy{so_far}: {totals}"


def _ending(death: Finding) -> str:
    how = _ENDINGS.get(death.kind, "Crashed")
    if death.file and death.line:
        how += f" at {Frame('', death.file, death.line).place}"
    return how


def _totals(summary: Summary) -> str:
    known = ((summary.executions, "execution"), (summary.compilations, "compilation"))
    text = ", ".join(plural(count, noun) for count, noun in known if count is not None)
    if text and summary.ranks and summary.ranks > 1:
        text += f" on {summary.ranks:,} ranks"
    if text and summary.programs > 1:
        text += f" over {summary.programs:,} programs run in turn"
    if text and summary.compile_seconds:
        text += f" ({duration(summary.compile_seconds)} compiling)"
    return text


def _doubt(context: Context, summary: Summary) -> str | None:
    """Why a run with no problem in sight still cannot be called healthy."""
    executions, compilations = summary.executions or 0, summary.compilations or 0
    totals = _totals(summary)
    if _is_without_torch_xla(context.run):
        doubt = _front_end_doubt(context)
        return doubt and f"{totals}: {doubt}"
    if not executions:
        if context.run.facts(Profile):
            return "a profile shows only the device's time. `xlalog capture --profile` checks more"
        if context.run.environment.command and not compilations:
            imported = "torch_xla" in context.run.environment.versions
            return "the job ran no XLA graph" if imported else "the job never imported torch_xla"
        return "the input shows no executions. `xlalog capture train.py` records them"
    if is_too_short(executions, _reruns(context, executions, compilations), summary.ranks or 1):
        ran_to_the_end = context.run.environment.ended in (None, "exit")
        if context.has_whole_timeline and ran_to_the_end and not summary.steps:
            return f"{totals} and no sync. Call torch_xla.sync() after each step"
        return f"{totals}: too few to see it settle. Record ten steps or more"
    for find_doubt in (_front_end_doubt, *(finder.doubt for finder in finders().values())):
        if doubt := find_doubt(context):
            return f"{totals}: {doubt}"
    if summary.compilations is None:
        return f"{totals}, and no count of compilations. `xlalog capture` records it"
    if context.sites and not context.run.graphs and not compilations:
        return f"{totals}, without graph hashes. `xlalog capture` records them"
    return None


def _reruns(context: Context, executions: int, compilations: int) -> int:
    """The executions in which a line came round to a graph again.

    Several lines of one step may each run the graph that the first of them compiled.
    """
    logged = context.logged_executions
    first_runs = sum(
        len(group.ranks) * len({(e.frames, e.graph) for e, _ in group.counts if e.executed})
        for group in context.groups
    )
    return executions - max(compilations, first_runs if logged >= executions else 0)


def _is_without_torch_xla(run: Run) -> bool:
    """Whether all that the input shows is Dynamo's or JAX's, so that it has no executions."""
    theirs = any(isinstance(fact, DynamoLog | JaxPrograms) for _, fact in run.recorded)
    return theirs and not (run.timelines or run.executions or run.environment.command)


def _front_end_doubt(context: Context) -> str | None:
    """Why what Dynamo or JAX recorded does not make a run healthy, though it shows no problem."""
    run = context.run
    logs = run.facts(DynamoLog)
    if any(log.torchtpu_records for log in logs):
        return "TorchTPU's own records are not analysed"
    if not all(seen.facts.series.has_settled for seen in context.once(guards.find)):
        return "a compiled function may still be recompiling. Record more steps"
    if not _is_without_torch_xla(run):
        return None
    if run.facts(JaxPrograms):
        return "no jitted function keeps recompiling, but a dump folder shows nothing else"
    if not all(log.is_whole for log in logs):
        return "a log may leave out some of Dynamo's work. TORCH_TRACE=DIR records all of it"
    return None
