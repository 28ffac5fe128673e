"""A Run to a Report."""

from __future__ import annotations

from collections.abc import Sequence

from xlalog.analysis import input_warnings, overview
from xlalog.analysis.code.source_text import SourceFinder
from xlalog.analysis.code.stacks import StackOptions
from xlalog.analysis.context import Context
from xlalog.analysis.finder import finders
from xlalog.analysis.gates import skipped_input
from xlalog.analysis.ranking import ranked
from xlalog.model.errors import InputError, ParseError
from xlalog.model.finding import Finding
from xlalog.model.graph import Frame
from xlalog.model.report import RankGroup, Report, Summary
from xlalog.model.run import Run
from xlalog.model.terms import Kind
from xlalog.model.wording import duration, plural


def build_report(
    run: Run,
    options: StackOptions,
    find_source: SourceFinder | None = None,
    strict: bool = False,
) -> Report:
    """`strict` parses every graph, and raises ParseError if any line of the input failed."""
    context = Context(run, options, find_source)
    findings = ranked([one for finder in finders().values() for one in finder.find(context)])
    checked = [kind for kind, finder in finders().items() if finder.could_show(context)]
    sites = overview.sites(context)
    busiest = overview.busiest_graph(context)
    profile = overview.profile(context, busiest) if busiest else None
    context.graphs.check(everything=strict)
    if strict and (unparsed := input_warnings.unparsed(context)):
        raise ParseError(f"{unparsed[0].message} Drop --strict to analyse the rest.")
    if strict and (skipped := skipped_input(run.warnings)):
        raise InputError(f"{skipped.message} Drop --strict to analyse the rest.")
    summary = _summary(context)
    verdict, headline = _verdict(context, findings, summary)
    return Report(
        verdict=verdict,
        headline=headline,
        summary=summary,
        findings=tuple(findings),
        sites=tuple(sites.values()),
        fallback_ops=run.fallback_ops,
        metrics=run.metrics,
        counters=run.counters,
        warnings=(
            *run.warnings,
            *(one for finder in finders().values() for one in finder.warnings(context)),
            *input_warnings.caveats(context, options),
        ),
        inputs=run.inputs,
        environment=run.environment,
        rank_groups=tuple(RankGroup(tuple(g.ranks), g.runs.total()) for g in context.groups),
        activity=overview.activity(context, list(sites)),
        series=run.series,
        profile=profile,
        blind_to=tuple(kind for kind in finders() if kind not in checked),
        checked=tuple(checked),
    )


def _summary(context: Context) -> Summary:
    run = context.run
    sizes = [record.nodes for record in run.graphs.values() if record.nodes is not None]
    return Summary(
        executions=run.executions,
        compilations=run.compilations,
        graphs=len(run.graphs) or None,
        nodes=sum(sizes) if sizes else None,
        ranks=len(run.timelines) or None,
        steps=context.steps,
        compile_seconds=run.totals.compile_seconds or context.compile_seconds(context.compiled),
    )


def _totals(summary: Summary) -> str:
    counts = [
        plural(count, noun)
        for count, noun in (
            (summary.executions, "execution"),
            (summary.compilations, "compilation"),
        )
        if count is not None
    ]
    text = ", ".join(counts)
    if text and summary.ranks and summary.ranks > 1:
        text += f" on {summary.ranks:,} ranks"
    if text and summary.compile_seconds:
        text += f" ({duration(summary.compile_seconds)} compiling)"
    return text


def _verdict(context: Context, findings: Sequence[Finding], summary: Summary) -> tuple[str, str]:
    problems = [finding for finding in findings if finding.is_problem]
    totals = _totals(summary)
    if any(finding.kind in (Kind.CRASH, Kind.OUT_OF_MEMORY) for finding in problems):
        how = "Ran out of device memory" if problems[0].kind == Kind.OUT_OF_MEMORY else "Crashed"
        if problems[0].file and problems[0].line:
            how += f" at {Frame('', problems[0].file, problems[0].line).place}"
        return "crashed", f"{how}{totals and f' after {totals}'}"
    if problems:
        return "problems", f"{plural(len(problems), 'problem')}{totals and f' in {totals}'}"
    if doubt := _doubt(context, summary):
        return "inconclusive", f"Inconclusive: {doubt}"
    return "healthy", f"Healthy: {totals}"


def _doubt(context: Context, summary: Summary) -> str | None:
    """Why a run with no problem in sight still cannot be called healthy."""
    executions, compilations = summary.executions or 0, summary.compilations or 0
    if not executions:
        if context.run.environment.command and not compilations:
            return "the job ran no XLA graph"
        return "the input shows no executions. `xlalog capture train.py` records them"
    if executions < compilations + 2 or executions < 3 * (summary.ranks or 1):
        ran_to_the_end = context.run.environment.ended in (None, "exit")
        if context.has_whole_timeline and ran_to_the_end and not summary.steps:
            return f"{_totals(summary)} and no sync. Call torch_xla.sync() after each step"
        return f"{_totals(summary)}: too few to see it settle. Record ten steps or more"
    for finder in finders().values():
        if doubt := finder.doubt(context):
            return f"{_totals(summary)}: {doubt}"
    if summary.compilations is None:
        return f"{_totals(summary)}, and no count of compilations. `xlalog capture` records it"
    if context.sites and not context.run.graphs and not compilations:
        return f"{_totals(summary)}, without graph hashes. `xlalog capture` records them"
    return None
