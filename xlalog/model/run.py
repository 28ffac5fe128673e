"""What a job did, reconciled from all of its inputs and free of any file format."""

import functools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol, TypeVar

from xlalog.model.census import Census
from xlalog.model.crash import Crash
from xlalog.model.facts import Source
from xlalog.model.graph import Graph, Stack
from xlalog.model.metrics import Metric, Series, Symptom, Totals
from xlalog.model.terms import Cause

T = TypeVar("T")


class Event(NamedTuple):
    """A graph was compiled, executed, or both, from one Python stack.

    `graph` is a key of `Run.graphs`, or None if the input does not say which graph it was.
    `capped` means that the runtime dropped the outer frames.
    """

    graph: str | None
    cause: Cause
    frames: Stack
    executed: bool = True
    compiled: bool = False
    capped: bool = False


class Timeline(NamedTuple):
    """One rank's events in order. Each distinct event is held once, and `order` indexes them.

    `complete` is false where executions may be missing, as in an excerpt or a cut-off file.
    Timelines with the same `job` ran side by side, and should have done the same. `program`
    counts the programs that had ended before this one began.
    """

    rank: str
    kinds: tuple[Event, ...]
    order: Sequence[int]
    complete: bool = True
    job: str = ""
    program: int = 0

    def events(self) -> Iterator[Event]:
        """Every event, in order."""
        return map(self.kinds.__getitem__, self.order)

    def counts(self) -> list[tuple[Event, int]]:
        """Each event that happened, and how often."""
        return [(self.kinds[index], times) for index, times in Counter(self.order).items()]


class GraphBody(Protocol):
    """A graph as the runtime wrote it, parsed only on demand."""

    @property
    def form(self) -> str:
        """The `Graph.form` that `parse` will give."""

    @property
    def nodes(self) -> int:
        """How many nodes it has."""

    @property
    def file(self) -> str:
        """The file that it was read from."""

    @property
    def line(self) -> int:
        """The line of that file that it starts on."""

    @property
    def planned_bytes(self) -> int | None:
        """The device memory that it takes by the compiler's plan, if it holds that."""

    def parse(self) -> Graph:
        """Build its nodes."""

    def census(self) -> Census:
        """Count its nodes by label, which is far cheaper than `parse`."""

    def export(
        self, rewrite: Callable[[str], str], leave_out: Callable[[int], bool] | None = None
    ) -> bytes:
        """The runtime's own bytes, with `rewrite` applied to the text in them.

        `leave_out` is asked about each large constant, by its number of values.
        """


class GraphRecord(NamedTuple):
    """What is known of one distinct graph.

    `key` is the runtime's graph hash, or a digest of the text where there is none. `body` is the
    graph as dumped; `detail` is the same graph from the compiler, with constants and whole stacks.
    `partial` means that the end of `body` was cut off. `optimised` is the graph after the
    compiler's passes. `plan` is the compiler's plan for its memory, if it is a file of its own.
    """

    key: str
    name: str | None = None
    inputs: int | None = None
    outputs: int | None = None
    root_hashes: str = ""
    compile_seconds: float | None = None
    memory: tuple[tuple[str, float], ...] = ()
    body: GraphBody | None = None
    detail: GraphBody | None = None
    nodes: int | None = None
    partial: bool = False
    optimised: GraphBody | None = None
    plan: GraphBody | None = None

    @property
    def planned(self) -> GraphBody | None:
        """The body that holds the compiler's plan for its memory, if one does."""
        bodies = (self.optimised, self.plan)
        return next((body for body in bodies if body and body.planned_bytes is not None), None)


class Losses(NamedTuple):
    """How many things could not be read, and the first few places."""

    total: int = 0
    places: tuple[str, ...] = ()

    def plus(self, other: "Losses") -> "Losses":
        return Losses(self.total + other.total, (self.places + other.places)[:5])

    @classmethod
    def sum(cls, each: Iterable["Losses"]) -> "Losses":
        return functools.reduce(cls.plus, each, cls())

    @property
    def shown(self) -> str:
        """` (5 of 12)`, to follow the places; nothing if they are all there."""
        return f" ({len(self.places)} of {self.total:,})" if self.total > len(self.places) else ""


class Fallback(NamedTuple):
    """Calls from one stack that ran on the CPU. `op` is None where the log does not name it."""

    op: str | None
    frames: Stack
    calls: int


SCALAR_READ = "aten::_local_scalar_dense"
"""What `.item()` is counted as. It is a value read, not a missing lowering."""


class Notice(NamedTuple):
    """A warning about the input. `code` is stable and listed in docs/findings.md."""

    code: str
    message: str


@dataclass(frozen=True)
class Environment:
    """How a captured job was run. Empty for loose logs.

    `ended` is exit, signal, steps (stopped by `--steps`) or unknown (the capture never closed).
    `seconds` is the wall time of a job that xlalog started and saw end.
    """

    command: tuple[str, ...] = ()
    cwd: str | None = None
    versions: Mapping[str, str] = field(default_factory=dict)
    device: str | None = None
    variables: Mapping[str, str] = field(default_factory=dict)
    hosts: tuple[str, ...] = ()
    users: tuple[str, ...] = ()
    homes: tuple[str, ...] = ()
    library_paths: tuple[str, ...] = ()
    ended: str | None = None
    exit_status: int | None = None
    signal: str | None = None
    seconds: float | None = None


class Recorded(NamedTuple):
    """A fact of any type that is marked with `@fact`, and the ranks that it is about."""

    ranks: tuple[str, ...]
    fact: object


@dataclass(frozen=True)
class Run:
    """Everything read from the inputs.

    `executions` and `compilations` are totals over all ranks. They exceed what the timelines hold
    when the metrics count events that no log shows. `metrics` and `counters` are the last report
    of the busiest process. `sources` maps a path to its text. `excerpts` maps a file name to a
    sample of the logs as they were written, for a bundle to carry. `only_dumps` says that the
    inputs hold graph dumps and nothing else, and `only_records` that they hold no line but the
    runtime's own records. `recorded` holds every other kind of fact, so that a new kind needs no
    field here.
    """

    inputs: tuple[str, ...] = ()
    timelines: tuple[Timeline, ...] = ()
    graphs: Mapping[str, GraphRecord] = field(default_factory=dict)
    executions: int | None = None
    compilations: int | None = None
    metrics: Mapping[str, Metric] = field(default_factory=dict)
    counters: Mapping[str, int] = field(default_factory=dict)
    series: tuple[Series, ...] = ()
    symptoms: tuple[Symptom, ...] = ()
    fallback_ops: tuple[str, ...] = ()
    fallbacks: tuple[Fallback, ...] = ()
    crashes: tuple[Crash, ...] = ()
    environment: Environment = field(default_factory=Environment)
    sources: Mapping[str, Source] = field(default_factory=dict)
    excerpts: Mapping[str, str] = field(default_factory=dict)
    unparsed: Losses = field(default_factory=Losses)
    warnings: tuple[Notice, ...] = ()
    only_dumps: bool = False
    totals: Totals = field(default_factory=Totals)
    recorded: tuple[Recorded, ...] = ()
    only_records: bool = False

    @property
    def ranks_by_program(self) -> list[int]:
        """How many ranks each program had. A capture of a shell script may hold several."""
        return list(Counter(timeline.program for timeline in self.timelines).values())

    def facts(self, kind: type[T]) -> list[T]:
        """The recorded facts of one type: usually one from each process."""
        return [fact for _, fact in self.facts_by_rank(kind)]

    def facts_by_rank(self, kind: type[T]) -> list[tuple[tuple[str, ...], T]]:
        return [(ranks, fact) for ranks, fact in self.recorded if isinstance(fact, kind)]
