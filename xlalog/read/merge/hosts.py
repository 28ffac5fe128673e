"""Reconciles the files that describe the same processes: one captured process, or one host."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from xlalog.model.run import Event, GraphRecord, Notice
from xlalog.model.terms import Cause
from xlalog.model.wording import plural
from xlalog.read.files.inputs import natural
from xlalog.read.merge import joining, modules
from xlalog.read.merge.captures import compile_times
from xlalog.read.merge.joining import Join, Track
from xlalog.read.merge.ranks import Identity, rank_of
from xlalog.read.records import FileSummary, Log, MetricsReport, Stream
from xlalog.store.capture import Process


class Rank(NamedTuple):
    identity: Identity
    track: Track
    complete: bool


class Host:
    """`graphs` is shared by all hosts, and gains what this one's modules add."""

    def __init__(
        self,
        summaries: list[FileSummary],
        process: Process | None,
        graphs: dict[str, GraphRecord],
    ) -> None:
        self.summaries = summaries
        self._process = process
        self._graphs = graphs
        found = [(summary, stream) for summary in summaries for stream in summary.streams.values()]
        self._streams = sorted(found, key=lambda pair: natural(rank_of(*pair) or ""))
        self._dumps = [pair for pair in self._streams if pair[1].dump]
        self._blocks = [pair for pair in self._streams if pair[1].blocks]
        self.reports = self._reports()
        self.notices: list[Notice] = []
        self.ranks = self._from_dumps() if self._dumps else self._from_blocks()
        self._attach_modules()
        self.executions, self.compilations = self._totals()

    def _identity(self, summary: FileSummary, stream: Stream) -> Identity:
        rank = rank_of(summary, stream)
        launched_as = self._process.rank if self._process else None
        if launched_as is not None and len(self._dumps) <= 1:
            rank = str(launched_as)
        host = self._process.host if self._process else None
        return Identity(rank, host, summary.name, stream.label)

    def _reports(self) -> list[tuple[MetricsReport, Stream]]:
        """The last report of each process. Untagged ones are taken to come from the same one."""
        latest: dict[str | None, tuple[MetricsReport, Stream]] = {}
        for summary, stream in self._streams:
            if report := stream.report:
                rank = rank_of(summary, stream)
                if rank not in latest or report.executions > latest[rank][0].executions:
                    latest[rank] = report, stream
        untagged = latest.pop(None, None)
        if untagged and len(latest) <= 1:
            return [max([*latest.values(), untagged], key=lambda pair: pair[0].executions)]
        return list(latest.values())

    def _from_blocks(self) -> list[Rank]:
        streams = self._blocks or [pair for pair in self._streams if pair[1].executor]
        executors = [stream.executor for _, stream in self._streams if stream.executor]
        lone = executors[0] if len(executors) == len(streams) == 1 else Log()
        ranks = [
            Rank(
                self._identity(summary, stream),
                joining.from_blocks(stream.blocks, stream.executor or lone),
                # Loose blocks may be any excerpt of a log.
                self._process is not None and not stream.blocks.cut,
            )
            for summary, stream in streams
        ]
        return [rank for rank in ranks if rank.track.order]

    def _from_dumps(self) -> list[Rank]:
        dumped = joining.tally((stream.dump for _, stream in self._dumps), "execute", "replay")
        # Threads of one process share its metrics, so they count more than any one rank ran.
        counted = max((report.executions for report, _ in self.reports), default=0)
        shared = counted > 1.4 * max(len(stream.dump) for _, stream in self._dumps)
        hashed = {key for summary in self.summaries for key in summary.hashes}
        blocks = [stream.blocks for _, stream in self._blocks]
        join = Join(blocks, hashed, shared or self._process is not None, self._is_eager(hashed))
        ranks = [
            Rank(self._identity(summary, stream), join.track(stream.dump), not stream.dump.cut)
            for summary, stream in self._dumps
        ]
        by_name = {rank.identity.rank: rank for rank in ranks}
        extra = 0
        for summary, stream in sorted(self._blocks, key=lambda p: rank_of(*p) not in by_name):
            name = rank_of(summary, stream)
            for event in join.leftovers(stream.blocks):
                if name is not None and name not in by_name:
                    ranks.append(Rank(self._identity(summary, stream), Track(), False))
                    by_name[name] = ranks[-1]
                by_name.get(name, ranks[0]).track.add(event)
                extra += event.executed
        if extra:
            ranks = [rank._replace(complete=False) for rank in ranks]
            self._disagree(
                f"The analysis blocks show {plural(extra, 'execution')} more than the "
                f"{dumped.total():,} in the dump, which may be cut off or from another run. "
                "Both are counted."
            )
        return ranks

    def _is_eager(self, hashed: set[str]) -> bool:
        """Eager mode dumps a graph for every op, with no analysis block."""
        if self._process is not None and self._process.eager:
            return True
        if self.reports:
            return any("EagerOpExecuteTime" in report.metrics for report, _ in self.reports)
        entries = self._dumps[0][1].dump.entries
        described = {entry.graph for _, stream in self._blocks for entry in stream.blocks.entries}
        undescribed = hashed - described
        single_ops = [
            entry
            for entry in entries
            if entry.cause in (Cause.READ, Cause.BACKWARD)
            and entry.graph in undescribed
            and (self._graphs[entry.graph or ""].nodes or 0) <= 8
        ]
        lines = {entry.frames for entry in single_ops}
        return len(lines) >= 4 and len(single_ops) >= max(8, 0.8 * len(entries))

    def _compile_order(self) -> Iterator[str | None]:
        if self._dumps and (len(self._dumps) == 1 or not self._blocks):
            for rank in self.ranks:
                kinds = list(rank.track.kinds)
                yield from (kinds[at].graph for at in rank.track.order if kinds[at].compiled)
        elif self._blocks:
            yield from (
                entry.graph for entry in joining.compiles_in_order(self._blocks[0][1].blocks)
            )

    def _attach_modules(self) -> None:
        files = [summary for summary in self.summaries if summary.module]
        found = modules.in_order(summary.module for summary in files if summary.module)
        if not found:
            return
        times = compile_times(self._process)
        if not self.ranks:
            track = Track()
            for module in found:
                key, body = modules.key_of(module), module.body
                took = modules.seconds(module, times)
                record = GraphRecord(key, compile_seconds=took, body=body, nodes=body.nodes)
                self._graphs.setdefault(key, record)
                track.add(Event(key, Cause.UNKNOWN, (), executed=False, compiled=True))
            self.ranks = [Rank(self._identity(files[0], Stream("")), track, False)]
            return
        for key, module in modules.pair(found, self._compile_order(), self._graphs):
            record = self._graphs[key]
            if record.detail is None:
                self._graphs[key] = record._replace(
                    detail=module.body,
                    nodes=module.body.nodes if record.nodes is None else record.nodes,
                    compile_seconds=modules.seconds(module, times) or record.compile_seconds,
                )

    def _totals(self) -> tuple[int, int]:
        logged = [
            sum(column) for column in zip(*(r.track.totals() for r in self.ranks), strict=True)
        ]
        executions, compilations = logged or (0, 0)
        reports = [report for report, _ in self.reports]
        ran = sum(report.executions for report in reports)
        compiled = sum(report.compilations for report in reports)
        # A dump alone takes a graph from the persistent cache for a compile.
        from_disk = sum(report.counters.get("PersistentCacheHit", 0) for report in reports)
        if from_disk and not self._blocks:
            compilations = max(compiled, compilations - from_disk)
        # Replica threads that meet a new graph together each compile it, which only blocks show.
        racing = 1 if self._blocks else max(1, len(self._dumps))
        if self.ranks and ((executions and ran > executions) or compiled > compilations * racing):
            self._disagree(
                f"The metrics count {plural(ran, 'execution')} and "
                f"{plural(compiled, 'compilation')}; the logs show {executions:,} and "
                f"{compilations:,}. The totals take the higher. Logs may be an excerpt, "
                + (
                    "and omit the gather behind .cpu() of a sharded tensor."
                    if self._dumps
                    else "and analysis blocks omit the backward pass, eager ops and SPMD gathers."
                )
            )
        return max(executions, ran), max(compilations, compiled)

    def _disagree(self, message: str) -> None:
        self.notices.append(Notice("sources-disagree", message))
