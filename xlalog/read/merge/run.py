"""Merges the summaries of all files into one Run."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from xlalog.model.crash import Crash
from xlalog.model.graph import Stack
from xlalog.model.metrics import Series, Symptom
from xlalog.model.patterns import regex
from xlalog.model.run import (
    SCALAR_READ,
    Fallback,
    GraphRecord,
    Losses,
    Notice,
    Run,
    Timeline,
)
from xlalog.model.wording import listing, plural
from xlalog.read.crashes.meaning import interpreted
from xlalog.read.files.inputs import natural
from xlalog.read.graphs.forms import StoredGraph, digest
from xlalog.read.merge import compiler_dumps, facts, jobs
from xlalog.read.merge.captures import Captures
from xlalog.read.merge.hosts import Host, Rank
from xlalog.read.merge.joining import join_parts
from xlalog.read.merge.ranks import rank_of_tag, unique_names
from xlalog.read.records import FileSummary, Stream
from xlalog.read.torch_xla.profiler import keep_worst
from xlalog.read.torch_xla.totals import totals

_MOST_EXCERPTS = 1000
_PACKED = regex(r"\.(?:gz|xz|zst|bz2|zip|tar|tgz)(?=/|$)")


class Graphs(dict[str, GraphRecord]):
    """Every distinct graph. Ranks repeat one another, so each file's copies go as it arrives."""

    def absorb(self, summary: FileSummary) -> None:
        for key, record in summary.graphs.items():
            summary.graphs[key] = self.add(record)

    def add(self, new: GraphRecord) -> GraphRecord:
        """Fill the gaps in what is known of a graph, and return all of it."""
        old = self.setdefault(new.key, new)
        if old is not new:
            first, second = (new, old) if old.partial and new.body else (old, new)
            merged = (a if a or a == 0 else b for a, b in zip(first, second, strict=True))
            self[new.key] = GraphRecord._make(merged)
        return self[new.key]


def merge(inputs: Sequence[str], summaries: list[FileSummary], graphs: Graphs) -> Run:
    """`graphs` must have absorbed every summary."""
    join_parts(summaries)
    captures = Captures(summaries)
    consoles = [summary for summary in summaries if captures.is_console(summary)]
    # What a captured job prints for itself repeats what its capture recorded.
    logs = [summary for summary in summaries if summary not in consoles]
    hosts = [
        Host(files, captures.processes.get(folder), graphs, is_captured=not folder.endswith("/"))
        for folder, files in _by_host(logs, captures).items()
    ]
    loaded = {graph for host in hosts for graph in host.loaded_from_disk()}
    for host in hosts:
        host.discount_cache_hits(loaded)
    unnamed = compiler_dumps.attach(hosts, graphs)
    if any(summary.profile for summary in summaries):
        from xlalog.read.profile import programs

        unnamed += programs.attach(summaries, graphs)
    counts = [host.totals() for host in hosts]
    job_of = jobs.job_names(hosts)
    scripts, turns = jobs.programs_in_turn(hosts, job_of)
    ranks = [(rank, job) for host, job in zip(hosts, job_of, strict=True) for rank in host.ranks]
    labels = {job: f"{scripts[turn]}#{turn + 1}" for job, turn in turns.items() if scripts[1:]}
    names = unique_names([one.identity._replace(program=labels.get(job, "")) for one, job in ranks])
    timelines = _timelines(ranks, names, turns)
    recorded = facts.recorded(hosts, names, consoles)
    reports = [pair for host in hosts for pair in host.reports]
    report, stream = max(reports, key=lambda pair: pair[0].executions, default=(None, None))
    if stream and len(homes := [s for s in logs if any(x.report for x in s.streams.values())]) == 1:
        last = [other for other in homes[0].streams.values() if other.report]
        stream = max(last, key=lambda other: other.report.line if other.report else 0)
        report = stream.report
    symptoms: dict[str, Symptom] = {}
    for symptom in (symptom for summary in logs for symptom in summary.symptoms.values()):
        keep_worst(symptoms, symptom)
    named = captures.fallback_ops().union(*(summary.fallback_ops for summary in logs))
    fallbacks = _fallbacks(logs, named)
    compilations = sum(compiled for _, compiled in counts)
    if not timelines:
        compilations = compilations or sum(map(facts.compilations, recorded))
    metrics, counters = (report.metrics, report.counters) if report else ({}, {})
    return Run(
        inputs=tuple(inputs),
        timelines=timelines,
        graphs=_graphs(graphs, logs, timelines) | {key: graphs[key] for key in unnamed},
        executions=sum(executed for executed, _ in counts) or None,
        compilations=compilations if timelines or compilations else None,
        metrics=metrics,
        counters=counters,
        totals=totals(metrics, counters, list(symptoms.values())),
        recorded=recorded,
        series=_series(stream) if stream else (),
        symptoms=tuple(symptoms.values()),
        fallback_ops=tuple(sorted((named | {f.op for f in fallbacks if f.op}) - {SCALAR_READ})),
        fallbacks=fallbacks,
        crashes=tuple(_crashes(summaries)),
        environment=captures.environment(),
        sources=captures.sources(),
        excerpts=captures.excerpts()
        | _excerpts(logs, consoles)
        | ({"metrics.txt": report.text} if report else {}),
        unparsed=Losses.sum(summary.unparsed for summary in logs),
        warnings=tuple(
            dict.fromkeys(
                [*captures.notices(), *jobs.in_turn_notices(scripts), *_notices(logs, hosts)]
            )
        ),
        only_dumps=not captures.manifests and all(summary.is_only_a_dump for summary in logs),
        only_records=not any(summary.has_other_output for summary in summaries),
    )


def _by_host(summaries: list[FileSummary], captures: Captures) -> dict[str, list[FileSummary]]:
    """Each captured process is a group. Loose files are one, whose key ends in `/`.

    If several folders hold the same kind of loose file, each folder is taken for a host.
    """
    groups: dict[str, list[FileSummary]] = defaultdict(list)
    loose = [summary for summary in summaries if captures.process_of(summary) is None]
    kinds = {
        (kind, summary.folder)
        for summary in loose
        for stream in summary.streams.values()
        for kind in ("dump", "report")
        if getattr(stream, kind)
    } | {("module", summary.folder) for summary in loose if summary.module}
    by_folder = max(Counter(kind for kind, _ in kinds).values(), default=0) > 1
    for summary in summaries:
        folder = captures.process_of(summary)
        groups[folder or (f"{summary.folder}/" if by_folder else "/")].append(summary)
    return groups


def _timelines(
    ranks: list[tuple[Rank, str]], names: list[str], turns: dict[str, int]
) -> tuple[Timeline, ...]:
    timelines = [
        Timeline(name, tuple(track.kinds), track.order, complete, job, turns.get(job, 0))
        for ((_, track, complete), job), name in zip(ranks, names, strict=True)
    ]
    return tuple(sorted(timelines, key=lambda timeline: natural(timeline.rank)))


def _graphs(
    graphs: Graphs, logs: list[FileSummary], timelines: tuple[Timeline, ...]
) -> dict[str, GraphRecord]:
    """Those that were used, in order of first use, then any pasted without an envelope."""
    used = {
        event.graph: graphs[event.graph]
        for timeline in timelines
        for event in map(timeline.kinds.__getitem__, dict.fromkeys(timeline.order))
        if event.graph
    }
    loose = {key: record for summary in logs for key, record in summary.loose_graphs.items()}
    sizes = {record.nodes for record in loose.values()}
    for record in used.values():
        if record.nodes in sizes and isinstance(record.body, StoredGraph):
            loose.pop(digest(record.body.raw()), None)
    return used | loose


def _series(stream: Stream) -> tuple[Series, ...]:
    if len(stream.series) < 2:
        return ()
    series = [
        Series(name, tuple((step, float(values[name])) for step, values in stream.series))
        for name in stream.series[0][1]
    ]
    return tuple(one for one in series if any(value for _, value in one.points))


def _fallbacks(logs: list[FileSummary], counted: set[str]) -> tuple[Fallback, ...]:
    """The tracker names ops by C++ symbols, which are checked against the counters' names."""
    streams = [stream for summary in logs for stream in summary.streams.values()]
    tracked = any(stream.tracked for stream in streams)
    calls: Counter[tuple[str | None, Stack]] = Counter()
    for stream in streams:
        calls.update(stream.tracked if tracked else stream.summarised)
    by_symbol = {op.replace(".", "_"): op for op in counted | {SCALAR_READ}}
    by_base = {op.partition(".")[0]: op for op in sorted(counted)}
    seen = {by_symbol.get(op.replace(".", "_")) for op, _ in calls if op}
    fallbacks = []
    for (op, frames), times in calls.items():
        known = op and (by_symbol.get(op.replace(".", "_")) or by_base.get(op.partition(".")[0]))
        # If the counters have an op that the tracker never names, an unknown symbol stands for it.
        fallbacks.append(Fallback(known or (None if counted - seen else op), frames, times))
    return tuple(fallbacks)


def _crashes(summaries: list[FileSummary]) -> Iterator[Crash]:
    for summary in summaries:
        for crash, repeats in summary.crashes.items():
            yield crash._replace(rank=crash.rank and rank_of_tag(crash.rank), repeats=repeats)
        for stream in summary.streams.values():
            refused = [entry for entry in stream.blocks.entries if entry.role == "refused"]
            for entry in refused[:1]:
                message = "Unexpected execution happens inside the compiled function"
                yield interpreted(Crash("RuntimeError", message, entry.frames))


def _excerpts(logs: list[FileSummary], consoles: list[FileSummary]) -> dict[str, str]:
    records: dict[str, dict[str, None]] = defaultdict(dict)
    for summary in logs:
        for name, quoted in summary.excerpts.items():
            records[name] |= quoted if len(records[name]) < _MOST_EXCERPTS else {}
    excerpts = {name: "\n\n".join(quoted) for name, quoted in records.items()}
    if shown := consoles or [summary for summary in logs if summary.crashes]:
        excerpts["console.log"] = shown[0].tail.decode(errors="replace")
    return excerpts


def _copies(logs: list[FileSummary]) -> str | None:
    """Names a log that is there both plain and compressed: more likely a copy than a host."""
    packed: dict[object, dict[bool, str]] = defaultdict(dict)
    for summary in logs:
        sizes = tuple((len(one.dump), len(one.blocks)) for one in summary.streams.values())
        if any(map(any, sizes)):
            key = _PACKED.sub("", summary.basename), sizes, tuple(summary.graphs)
            names = packed[key]
            names.setdefault(bool(_PACKED.search(summary.name)), summary.name)
            if len(names) == 2:
                return f"{names[False]} and {names[True]} hold the same events."
    return None


def _notices(logs: list[FileSummary], hosts: list[Host]) -> Iterator[Notice]:
    cuts = Losses.sum(summary.cuts for summary in logs)
    if cuts.total:
        yield Notice(
            "truncated",
            f"{plural(cuts.total, 'record')} cut off: {listing(cuts.places)}{cuts.shown}. "
            "All that could be read is counted.",
        )
    if copied := _copies(logs):
        yield Notice(
            "duplicate-input",
            f"{copied} If one is a copy, its events are counted twice: name only the other.",
        )
    by_code: dict[str, list[Notice]] = defaultdict(list)
    relevant = [summary for summary in logs if summary.has_records or summary.crashes]
    of_files = [notice for summary in relevant for notice in summary.notices]
    for notice in of_files + [notice for host in hosts for notice in host.notices]:
        by_code[notice.code].append(notice)
    for code, same in by_code.items():
        more = f" (1 of {len(same):,} such warnings)" if len(same) > 1 else ""
        yield Notice(code, same[0].message + more)
