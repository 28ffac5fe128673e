"""Puts a bundle's files back together as the Run that it was made from, and joins several."""

import dataclasses
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from xlalog.model.run import Environment, GraphRecord, Losses, Recorded, Run
from xlalog.read.crashes.meaning import interpreted
from xlalog.read.merge.ranks import Identity, unique_names
from xlalog.read.merge.run import Graphs
from xlalog.read.records import FileSummary
from xlalog.read.torch_xla.profiler import keep_worst
from xlalog.read.torch_xla.totals import totals
from xlalog.store import bundle


def load_bundles(indexes: Sequence[FileSummary], summaries: list[FileSummary]) -> Run:
    """`indexes` are the bundles' `bundle.json`. Several are taken for the hosts of one job."""
    runs = [load_bundle(index, summaries) for index in indexes]
    if len(runs) == 1:
        return runs[0]
    return _joined(list(_with_distinct_ranks(runs, [index.folder for index in indexes])))


def load_bundle(index: FileSummary, summaries: list[FileSummary]) -> Run:
    """The Run in a bundle's `bundle.json`, with the graphs that lie beside it."""
    run = bundle.run_in(index.document or {}, index.name)
    if (index.document or {})["format_version"] == 1:
        # It kept each error's text, but not all that is now read from it.
        run = dataclasses.replace(run, crashes=tuple(map(interpreted, run.crashes)))
    graphs = {key: record._replace(key=key) for key, record in run.graphs.items()}
    for summary in summaries:
        parent, _, folder = summary.folder.rpartition("/")
        field = bundle.GRAPH_FOLDERS.get(folder) if parent == index.folder else None
        key = summary.basename.partition(".")[0]
        if field and key in graphs:
            pasted = next(iter(summary.loose_graphs.values()), GraphRecord(key))
            body: Any = {field: summary.module.body if summary.module else pasted.body}
            graphs[key] = graphs[key]._replace(**body)
    meaning = totals(run.metrics, run.counters, run.symptoms)
    return dataclasses.replace(run, graphs=graphs, totals=meaning)


def _with_distinct_ranks(runs: list[Run], folders: list[str]) -> Iterator[Run]:
    """Where hosts number their ranks alike, the bundle's name tells them apart."""
    identities = [
        Identity(timeline.rank, None, f"{folder}/{bundle.INDEX}", "")
        for run, folder in zip(runs, folders, strict=True)
        for timeline in run.timelines
    ]
    names = iter(unique_names(identities))
    for run in runs:
        renamed = {timeline.rank: next(names) for timeline in run.timelines}
        yield dataclasses.replace(
            run,
            timelines=tuple(one._replace(rank=renamed[one.rank]) for one in run.timelines),
            recorded=tuple(
                Recorded(tuple(renamed.get(rank, rank) for rank in ranks), fact)
                for ranks, fact in run.recorded
            ),
        )


def _joined(runs: list[Run]) -> Run:
    """As for captures, the metrics are those of the busiest host."""
    graphs = Graphs()
    symptoms: dict[str, Any] = {}
    calls: Counter[Any] = Counter()
    for run in runs:
        for record in run.graphs.values():
            graphs.add(record)
        for symptom in run.symptoms:
            keep_worst(symptoms, symptom)
        for fallback in run.fallbacks:
            calls[fallback._replace(calls=0)] += fallback.calls
    busiest = max(runs, key=lambda run: run.totals.executions or 0)
    return dataclasses.replace(
        busiest,
        inputs=tuple(name for run in runs for name in run.inputs),
        timelines=tuple(timeline for run in runs for timeline in run.timelines),
        graphs=dict(graphs),
        executions=_sum(run.executions for run in runs),
        compilations=_sum(run.compilations for run in runs),
        symptoms=tuple(symptoms.values()),
        totals=totals(busiest.metrics, busiest.counters, list(symptoms.values())),
        fallback_ops=tuple(sorted({op for run in runs for op in run.fallback_ops})),
        fallbacks=tuple(fallback._replace(calls=times) for fallback, times in calls.items()),
        crashes=tuple(crash for run in runs for crash in run.crashes),
        environment=_environment([run.environment for run in runs]),
        sources=_sources(runs),
        unparsed=Losses.sum(run.unparsed for run in runs),
        warnings=tuple(dict.fromkeys(notice for run in runs for notice in run.warnings)),
        only_records=all(run.only_records for run in runs),
        only_dumps=all(run.only_dumps for run in runs),
        recorded=tuple(fact for run in runs for fact in run.recorded),
    )


def _sum(counts: Iterable[int | None]) -> int | None:
    known = [count for count in counts if count is not None]
    return sum(known) if known else None


def _environment(each: list[Environment]) -> Environment:
    """The host that ended worst speaks for the job."""
    worst = max(each, key=lambda one: (bool(one.exit_status), one.ended not in (None, "exit")))
    lists: dict[str, Any] = {
        field: tuple(dict.fromkeys(item for one in each for item in getattr(one, field)))
        for field in ("hosts", "users", "homes", "library_paths")
    }
    return dataclasses.replace(worst, **lists)


def _sources(runs: list[Run]) -> dict[str, str]:
    """Each bundle has only the lines that its own report quotes, and blank ones between."""
    files: dict[str, list[str]] = {}
    for run in runs:
        for path, text in run.sources.items():
            both = itertools.zip_longest(files.get(path, []), text.split("\n"), fillvalue="")
            files[path] = [known or line for known, line in both]
    return {path: "\n".join(lines) for path, lines in files.items()}
