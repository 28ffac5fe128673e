"""A Run to a Report."""

from __future__ import annotations

import dataclasses

from xlalog.analysis import input_warnings, overview, problems
from xlalog.analysis.code.source_text import SourceFinder
from xlalog.analysis.code.stacks import StackOptions
from xlalog.analysis.context import Context
from xlalog.analysis.finder import finders
from xlalog.analysis.findings.sharding.summary import spmd
from xlalog.analysis.gates import skipped_input
from xlalog.analysis.memory import peak_memory
from xlalog.analysis.time import device
from xlalog.analysis.time.breakdown import measure
from xlalog.analysis.time.whole_run import run_time
from xlalog.analysis.verdict import is_unfinished, loss, verdict_of
from xlalog.model.code import Code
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
    findings = problems.findings(context)
    versions = {**run.environment.versions, **_cited_versions(context, findings)}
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
    verdict, headline = verdict_of(context, findings, summary, warnings)
    return Report(
        verdict=verdict,
        headline=headline,
        summary=summary,
        findings=tuple(findings),
        sites=tuple(sites.values()),
        fallback_ops=run.fallback_ops,
        metrics=run.metrics,
        counters=run.counters,
        warnings=(*warnings, *device.warnings(context)),
        inputs=run.inputs,
        environment=dataclasses.replace(run.environment, versions=versions),
        rank_groups=tuple(RankGroup(tuple(g.ranks), g.runs.total()) for g in context.groups),
        activity=overview.activity(context, list(sites)),
        series=run.series,
        profile=profile,
        blind_to=tuple(kind for kind in finders() if kind not in checked),
        checked=tuple(checked),
        time=measure(context, findings),
        run_time=run_time(context),
        device_time=device.device_time(context),
        peak_memory=peak_memory(context),
        spmd=spmd(context),
        values=overview.values(run),
        complete=not (loss(warnings) or is_unfinished(context, warnings)),
        full_stacks=options.full_stacks,
    )


def _cited_versions(context: Context, findings: list[Finding]) -> dict[str, str]:
    """The version of each package whose code lies beneath a finding's line."""
    stacks = context.stacks
    frames = (frame for finding in findings for frame in stacks.library_frames(finding.frames))
    cited = {stacks.short(frame).file.partition("/")[0] for frame in frames}
    known = {name: v for code in context.run.facts(Code) for name, v in code.versions.items()}
    return {name: known[name] for name in sorted(cited & known.keys())}


def _summary(context: Context) -> Summary:
    run = context.run
    sizes = [record.nodes for record in run.graphs.values() if record.nodes is not None]
    return Summary(
        executions=run.executions,
        compilations=run.compilations,
        graphs=len(run.graphs) or None,
        nodes=sum(sizes) if sizes else None,
        ranks=max(run.ranks_by_program, default=None),
        programs=len(run.ranks_by_program) or 1,
        steps=context.steps,
        compile_seconds=run.totals.compile_seconds or context.compile_seconds(context.compiled),
    )
