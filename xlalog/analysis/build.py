"""A Run to a Report."""

from __future__ import annotations

import dataclasses

from xlalog.analysis import grouping, input_warnings, origins, overview, step_time
from xlalog.analysis.code.source_text import SourceFinder
from xlalog.analysis.code.stacks import StackOptions
from xlalog.analysis.context import Context
from xlalog.analysis.finder import finders
from xlalog.analysis.gates import skipped_input
from xlalog.analysis.memory import peak_memory
from xlalog.analysis.ranking import ranked
from xlalog.analysis.roots import diagnose
from xlalog.analysis.verdict import is_unfinished, judge, loss
from xlalog.analysis.wording import worded
from xlalog.model.errors import InputError, ParseError
from xlalog.model.finding import Finding
from xlalog.model.report import RankGroup, Report, Summary
from xlalog.model.run import Run


def build_report(
    run: Run,
    options: StackOptions,
    find_source: SourceFinder | None = None,
    strict: bool = False,
) -> Report:
    """`strict` parses every graph, and raises ParseError if any line of the input failed."""
    context = Context(run, options, find_source)
    findings = [
        one
        if isinstance(one, Finding)
        else worded(context, one, diagnose(context, one, finder.rules), finder.word)
        for finder in finders().values()
        for one in finder.find(context)
    ]
    for stage in (grouping.group, origins.explain, step_time.charge):
        findings = stage(context, findings)
    findings = ranked(findings)
    versions = {**run.environment.versions, **origins.cited_versions(context, findings)}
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
    warnings = (
        *run.warnings,
        *(notice for finder in finders().values() for notice in finder.warnings(context)),
        *input_warnings.caveats(context, options),
    )
    verdict, headline = judge(context, findings, summary, warnings)
    return Report(
        verdict=verdict,
        headline=headline,
        summary=summary,
        findings=tuple(findings),
        sites=tuple(sites.values()),
        fallback_ops=run.fallback_ops,
        metrics=run.metrics,
        counters=run.counters,
        warnings=warnings,
        inputs=run.inputs,
        environment=dataclasses.replace(run.environment, versions=versions),
        rank_groups=tuple(RankGroup(tuple(g.ranks), g.runs.total()) for g in context.groups),
        activity=overview.activity(context, list(sites)),
        series=run.series,
        profile=profile,
        blind_to=tuple(kind for kind in finders() if kind not in checked),
        checked=tuple(checked),
        time=step_time.measure(context, findings),
        peak_memory=peak_memory(context),
        complete=not (loss(warnings) or is_unfinished(context, warnings)),
        full_stacks=options.full_stacks,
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
