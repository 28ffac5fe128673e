"""Joins one host's dumps, analysis blocks and executor log into timelines, counting nothing twice.

A dump has every execution of its rank, but cannot tell a compile from a cache hit. Blocks can,
but only one process in a host writes them, all of its threads into one file, and none for the
backward pass. So dumps give the events, and blocks say which compiled and add what dumps lack.
"""

from __future__ import annotations

from array import array
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator

from xlalog.model.patterns import regex
from xlalog.model.run import Event
from xlalog.model.terms import Cause
from xlalog.read.records import Entry, FileSummary, Log

_PART = regex(r"analysis-([0-9]{1,9})\.part")
_RUNS = ("execute", "replay")


class TimelineDraft:
    """A timeline being built."""

    def __init__(self) -> None:
        self.kinds: dict[Event, int] = {}
        self.order = array("I")

    def index(self, event: Event) -> int:
        return self.kinds.setdefault(event, len(self.kinds))

    def add(self, event: Event) -> None:
        self.order.append(self.index(event))

    def not_compiling(self, graphs: set[str | None]) -> TimelineDraft:
        """The same timeline, had these graphs needed no compile."""
        events = [
            one._replace(compiled=False) if one.graph in graphs else one for one in self.kinds
        ]
        track = TimelineDraft()
        indexes = [track.index(one) if one.executed or one.compiled else None for one in events]
        track.order.extend(at for at in map(indexes.__getitem__, self.order) if at is not None)
        return track

    def totals(self) -> tuple[int, int]:
        """Executions and compilations."""
        counts = Counter(self.order)
        events = [(event, counts[index]) for event, index in self.kinds.items()]
        return sum(n for e, n in events if e.executed), sum(n for e, n in events if e.compiled)


def extend(log: Log, more: Log) -> None:
    indexes = [log.index(entry) for entry in more.entries]
    log.order.extend(map(indexes.__getitem__, more.order))
    log.cut |= more.cut


def join_parts(summaries: Iterable[FileSummary]) -> None:
    """Move the blocks of each folder's parts and of its analysis.log, in order, to the first.

    `--light` packs a long analysis.log into such parts.
    """
    folders: dict[str, list[tuple[float, FileSummary]]] = defaultdict(list)
    for summary in summaries:
        if part := _PART.fullmatch(summary.basename):
            folders[summary.folder].append((int(part[1]), summary))
        elif summary.basename == "analysis.log":
            folders[summary.folder].append((float("inf"), summary))
    for numbered in folders.values():
        numbered.sort(key=lambda pair: pair[0])
        streams = [summary.streams[""] for _, summary in numbered if "" in summary.streams]
        for later in streams[1:]:
            extend(streams[0].blocks, later.blocks)
            later.blocks = Log()
        numbers = [number for number, _ in numbered if isinstance(number, int)]
        if numbers and streams and len(numbers) < numbers[-1]:
            streams[0].blocks.cut = True
            numbered[0][1].cut("a missing part of analysis.log")


def tally(logs: Iterable[Log], *roles: str) -> Counter[str | None]:
    """How often each graph appears in the given roles."""
    counts: Counter[str | None] = Counter()
    for log in logs:
        for index, times in Counter(log.order).items():
            if log.entries[index].role in roles:
                counts[log.entries[index].graph] += times
    return counts


def _event(entry: Entry, executed: bool, compiled: bool) -> Event:
    return Event(entry.graph, entry.cause, entry.frames, executed, compiled, entry.capped)


def compiles_in_order(log: Log) -> Iterator[Entry]:
    """Each compile. One made by the backward pass shows only as a Post block with no opening."""
    compiling = 0
    if any(entry.role in ("compile", "compiled") for entry in log.entries):
        for at, entry in enumerate(log):
            if entry.role == "compile":
                compiling += 1
                yield entry
            elif entry.role == "compiled":
                if not compiling and at and not log.cut:
                    yield Entry("compile", None, Cause.BACKWARD)
                compiling = max(0, compiling - 1)


def from_blocks(blocks: Log, executor: Log) -> TimelineDraft:
    """A timeline without a dump. A compile and the execution that follows it are one event."""
    track = TimelineDraft()
    log = blocks or executor
    plain = [track.index(_event(entry, True, False)) for entry in log.entries]
    waiting: dict[str | None, int] = {}
    for index in log.order:
        entry = log.entries[index]
        if entry.role == "execute":
            if waiting and entry.graph in waiting:
                track.order[waiting.pop(entry.graph)] = track.index(_event(entry, True, True))
            else:
                track.order.append(plain[index])
        elif entry.role == "compile":
            waiting[entry.graph] = len(track.order)
            track.add(_event(entry, False, True))
    if blocks and executor:
        seen = {entry.graph for entry in blocks.entries}
        for entry in executor:
            if entry.graph not in seen:
                runs = entry.role == "execute"
                track.add(Event(entry.graph, Cause.BACKWARD, (), runs, not runs))
    else:
        for entry in compiles_in_order(blocks):
            if entry.cause == Cause.BACKWARD:
                track.add(_event(entry, False, True))
    return track


class Join:
    """Dumps against the blocks that describe the same executions.

    `hashed` holds the graph keys that are the runtime's hashes, and not our digests of the text.
    `one_process` says that all dumps are known to share a compile cache.
    """

    def __init__(self, blocks: list[Log], hashed: set[str], one_process: bool, eager: bool) -> None:
        self._hashed = hashed
        self._one_process = one_process
        self._eager = eager
        self._has_blocks = any(blocks)
        self._executions = tally(blocks, "execute")
        self._compiles = tally(blocks, "compile")
        self._refused = tally(blocks, "refused")
        self._described = set(self._executions) | set(self._compiles)
        self._cached: set[str | None] = set()
        self._first = True
        self._matched: Counter[str | None] = Counter()
        self._unnamed = 0
        self._replays: dict[str | None, deque[Entry]] = defaultdict(deque)
        for log in blocks:
            if any(entry.cause == Cause.DYNAMO for entry in log.entries):
                for entry in log:
                    if entry.role == "execute" and entry.cause == Cause.DYNAMO:
                        self._replays[entry.graph].append(entry)

    def _is_covered(self, runs: Counter[str | None]) -> bool:
        """Whether a rank's process wrote the blocks, as they show most of its runs."""
        left = sum(min(n, self._executions[g] - self._matched[g]) for g, n in runs.items())
        return self._first or self._one_process or left * 2 > sum(runs.values())

    def track(self, dump: Log) -> TimelineDraft:
        """One rank's timeline. Call this for the lowest rank first."""
        runs = tally([dump], *_RUNS)
        covered = self._is_covered(runs)
        self._first = False
        if covered:
            self._matched.update(runs)
            self._unnamed += sum(n for graph, n in runs.items() if graph not in self._hashed)
        track = TimelineDraft()
        seen: set[str | None] = set()
        for entry in dump:
            runs[entry.graph] -= entry.role in _RUNS
            if entry.role == "execute" and runs[entry.graph] < self._refused[entry.graph]:
                continue
            compiled = entry.graph not in seen and self._compiled(entry.graph, covered)
            seen.add(entry.graph)
            if entry.role == "replay" and covered and self._replays[entry.graph]:
                # A replay repeats the stack of its compile. The block has the true one, if whole.
                block = self._replays[entry.graph].popleft()
                entry = entry if block.capped else block
            elif self._eager and entry.cause in (Cause.READ, Cause.BACKWARD):
                entry = (
                    entry if entry.graph in self._described else entry._replace(cause=Cause.EAGER)
                )
            if compiled or entry.role in _RUNS:
                track.add(_event(entry, entry.role in _RUNS, compiled))
        return track

    def _compiled(self, graph: str | None, covered: bool) -> bool:
        """Whether a rank's first use of a graph compiled it."""
        if graph is None:
            return False
        if self._compiles[graph] > 0:
            self._compiles[graph] -= 1
        elif covered and (graph in self._described or graph in self._cached):
            return False
        elif (
            covered and self._has_blocks and (graph not in self._hashed or None in self._described)
        ):
            return False  # With no hash to match its block by, `leftovers` adds the compile.
        self._cached.add(graph)
        return True

    def leftovers(self, blocks: Log) -> Iterator[Event]:
        """What blocks show and no dump does. Call this after `track` for every dump."""
        for entry in blocks:
            graph = entry.graph
            if entry.role == "compile" and self._compiles[graph] > 0:
                self._compiles[graph] -= 1
                yield _event(entry, False, True)
            elif entry.role == "execute":
                if graph is None:
                    graph = next((other for other, n in self._matched.items() if n > 0), None)
                if self._matched[graph] > 0:
                    self._matched[graph] -= 1
                elif self._unnamed > 0:
                    self._unnamed -= 1
                else:
                    yield _event(entry, True, False)
