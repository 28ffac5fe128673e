"""Reconciles the files that describe the same processes: one captured process, or one host."""

from collections.abc import Iterator
from typing import NamedTuple

from xlalog.model.run import GraphRecord, Notice
from xlalog.model.terms import Cause
from xlalog.model.wording import plural
from xlalog.read.files.inputs import natural
from xlalog.read.merge import joining
from xlalog.read.merge.joining import Join, TimelineDraft
from xlalog.read.merge.ranks import Identity, numbers_in_name, rank_of
from xlalog.read.records import FileSummary, Log, MetricsReport, Stream
from xlalog.store.capture import Process

_THREADS_SHARE_METRICS = 1.4
"""Metrics that count this many times the longest dump come from a process with several ranks."""

# Without metrics, eager mode is recognised by its dump: nearly all of it is tiny graphs that no
# analysis block describes, from more lines than a loop that reads a few values would have.
_EAGER_OP_NODES = 8
_EAGER_FEWEST_LINES = 4
_EAGER_FEWEST_OPS = 8
_EAGER_SHARE = 0.8


class Rank(NamedTuple):
    identity: Identity
    track: TimelineDraft
    complete: bool


class Host:
    """`graphs` is shared by all hosts. `is_captured` holds for any folder of a capture."""

    def __init__(
        self,
        summaries: list[FileSummary],
        process: Process | None,
        graphs: dict[str, GraphRecord],
        is_captured: bool,
    ) -> None:
        self.is_captured = is_captured
        self.summaries = summaries
        self.process = process
        self._graphs = graphs
        found = [(summary, stream) for summary in summaries for stream in summary.streams.values()]
        self._streams = sorted(found, key=lambda pair: natural(rank_of(*pair) or ""))
        self._dumps = _one_for_each_rank([pair for pair in self._streams if pair[1].dump])
        self._blocks = [pair for pair in self._streams if pair[1].blocks]
        self.reports = self._reports()
        self.notices: list[Notice] = []
        self.ranks = self._from_dumps() if self._dumps else self._from_blocks()

    def identity(self, summary: FileSummary, stream: Stream) -> Identity:
        rank = rank_of(summary, stream)
        launched_as = self.process.rank if self.process else None
        if launched_as is not None and len(self._dumps) <= 1:
            rank = str(launched_as)
        host = self.process.host if self.process else None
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
                self.identity(summary, stream),
                joining.from_blocks(stream.blocks, stream.executor or lone),
                # Loose blocks may be any excerpt of a log.
                self.process is not None and not stream.blocks.cut,
            )
            for summary, stream in streams
        ]
        return [rank for rank in ranks if rank.track.order]

    def _from_dumps(self) -> list[Rank]:
        dumped = joining.tally((stream.dump for _, stream in self._dumps), "execute", "replay")
        # Threads of one process share its metrics, so they count more than any one rank ran.
        counted = max((report.executions for report, _ in self.reports), default=0)
        shared = counted > _THREADS_SHARE_METRICS * max(
            len(stream.dump) for _, stream in self._dumps
        )
        hashed = {key for summary in self.summaries for key in summary.hashes}
        blocks = [stream.blocks for _, stream in self._blocks]
        join = Join(blocks, hashed, shared or self.process is not None, self._is_eager(hashed))
        ranks = [
            Rank(self.identity(summary, stream), join.track(stream.dump), not stream.dump.cut)
            for summary, stream in self._dumps
        ]
        by_name = {rank.identity.rank: rank for rank in ranks}
        extra = 0
        for summary, stream in sorted(self._blocks, key=lambda p: rank_of(*p) not in by_name):
            name = rank_of(summary, stream)
            for event in join.leftovers(stream.blocks):
                if name is not None and name not in by_name:
                    ranks.append(Rank(self.identity(summary, stream), TimelineDraft(), False))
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
        if self.process is not None and self.process.eager:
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
            and (self._graphs[entry.graph or ""].nodes or 0) <= _EAGER_OP_NODES
        ]
        lines = {entry.frames for entry in single_ops}
        fewest = max(_EAGER_FEWEST_OPS, _EAGER_SHARE * len(entries))
        return len(lines) >= _EAGER_FEWEST_LINES and len(single_ops) >= fewest

    def compile_order_of_dumps(self) -> Iterator[str | None]:
        for rank in self.ranks:
            kinds = list(rank.track.kinds)
            yield from (kinds[at].graph for at in rank.track.order if kinds[at].compiled)

    def compile_order(self) -> Iterator[str | None]:
        if self._dumps and (len(self._dumps) == 1 or not self._blocks):
            yield from self.compile_order_of_dumps()
        elif self._blocks:
            yield from (
                entry.graph for entry in joining.compiles_in_order(self._blocks[0][1].blocks)
            )

    def loaded_from_disk(self) -> set[str | None]:
        """The graphs that blocks show to have run without being compiled."""
        logs = [stream.blocks for _, stream in self._blocks]
        return set(joining.tally(logs, "execute")) - set(joining.tally(logs, "compile"))

    def discount_cache_hits(self, loaded_elsewhere: set[str | None]) -> None:
        """A dump shows a graph from the persistent cache just as it shows a compile.

        The counters say how many there were. They are taken to be those that the process with
        blocks loaded too, and then the earliest, which an earlier run would have reached first.
        """
        reports = [report for report, _ in self.reports]
        hits = sum(report.counters.get("PersistentCacheHit", 0) for report in reports)
        if self._blocks or not self._dumps or not hits:
            return
        shown = list(dict.fromkeys(self.compile_order_of_dumps()))
        count = min(hits, max(0, len(shown) - sum(report.compilations for report in reports)))
        loaded = set(sorted(shown, key=lambda graph: graph not in loaded_elsewhere)[:count])
        self.ranks = [rank._replace(track=rank.track.not_compiling(loaded)) for rank in self.ranks]

    def totals(self) -> tuple[int, int]:
        """Executions and compilations. Adds a notice if the metrics know of more than the logs."""
        logged = [
            sum(column) for column in zip(*(r.track.totals() for r in self.ranks), strict=True)
        ]
        executions, compilations = logged or (0, 0)
        reports = [report for report, _ in self.reports]
        ran = sum(report.executions for report in reports)
        compiled = sum(report.compilations for report in reports)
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


def _one_for_each_rank(dumps: list[tuple[FileSummary, Stream]]) -> list[tuple[FileSummary, Stream]]:
    """Dumps that nothing marks as different ranks' are pieces of one rank's, in name order."""
    ranks = []
    firsts: dict[object, Stream] = {}
    for summary, stream in dumps:
        writer = stream.label, numbers_in_name(summary)
        first = firsts.setdefault(writer, stream).dump
        # A dump that repeats the first event for event is a replica's or a copy, not a sequel.
        if (first.entries, first.order) == (stream.dump.entries, stream.dump.order):
            ranks.append((summary, stream))
        else:
            joining.extend(first, stream.dump)
    return ranks
