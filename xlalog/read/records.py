"""What the readers make of one file. Worker processes send these back to be merged."""

import re
from array import array
from collections.abc import Iterator
from typing import Any, NamedTuple

from xlalog.model.crash import Crash
from xlalog.model.device_time import Profile
from xlalog.model.graph import Frame, Stack
from xlalog.model.metrics import Metric, Symptom
from xlalog.model.patterns import regex
from xlalog.model.run import GraphRecord, Losses, Notice
from xlalog.model.terms import Cause
from xlalog.read import limits
from xlalog.read.graphs.forms import StoredGraph
from xlalog.read.torch_xla.totals import COMPILES, EXECUTIONS, samples

_OTHER_OUTPUT = regex(rb"^(?!pt-xla-profiler|[ \t\r]*$)", re.MULTILINE)
_EXCERPTS = 300


class Entry(NamedTuple):
    """One sighting of a graph. `role` is execute, compile, compiled (the end of a compile),
    replay (a dynamo run, whose frames are the compile's) or refused (never run)."""

    role: str
    graph: str | None
    cause: Cause = Cause.UNKNOWN
    frames: Stack = ()
    capped: bool = False


class Log:
    """Entries in order, at four bytes each once they repeat."""

    def __init__(self) -> None:
        self.entries: list[Entry] = []
        self.order = array("I")
        self.cut = False
        self._indexes: dict[Entry, int] = {}

    def index(self, entry: Entry) -> int:
        index = self._indexes.setdefault(entry, len(self.entries))
        if index == len(self.entries):
            self.entries.append(entry)
        return index

    def add(self, entry: Entry) -> None:
        self.order.append(self.index(entry))

    def __iter__(self) -> Iterator[Entry]:
        return map(self.entries.__getitem__, self.order)

    def __len__(self) -> int:
        return len(self.order)


class MetricsReport(NamedTuple):
    """One cumulative report, the line that it ended on, and its text."""

    metrics: dict[str, Metric]
    counters: dict[str, int]
    line: int = 0
    text: str = ""

    @property
    def executions(self) -> int:
        return samples(self.metrics, EXECUTIONS)

    @property
    def compilations(self) -> int:
        """A report that lost its head still has the counter of cache misses."""
        return samples(self.metrics, COMPILES) or self.counters.get("UncachedCompile", 0)


class Stream:
    """The records of one rank within one file. `label` is its line prefix, if it has one."""

    def __init__(self, label: str) -> None:
        self.label = label
        self.dump = Log()
        self.blocks = Log()
        self.executor = Log()
        self.report: MetricsReport | None = None
        self.series: list[tuple[int, dict[str, float]]] = []
        self.tracked: dict[tuple[str | None, Stack], int] = {}
        self.summarised: dict[tuple[str | None, Stack], int] = {}


class Module(NamedTuple):
    """A graph from the compiler's own dump folder. `time` is epoch seconds, if its name has it."""

    number: int
    time: float | None
    body: StoredGraph
    inputs: int | None
    outputs: int | None


class ProfileFile(NamedTuple):
    """A profile, and the graphs that its ops belong to, by program."""

    profile: Profile
    protos: dict[str, bytes]


class FileSummary:
    """Everything read from one file. `name` is how messages call it, with `/` separators."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.streams: dict[str, Stream] = {}
        self.graphs: dict[str, GraphRecord] = {}
        self.hashes: set[str] = set()
        self.loose_graphs: dict[str, GraphRecord] = {}
        self.module: Module | None = None
        self.profile: ProfileFile | None = None
        self.document: dict[str, Any] | None = None
        self.facts: list[object] = []
        self.symptoms: dict[str, Symptom] = {}
        self.fallback_ops: set[str] = set()
        self.crashes: dict[Crash, int] = {}
        self.mentions_xla = False
        self.compiler_complaint = ""
        self.tail = b""
        self.excerpts: dict[str, dict[str, None]] = {}
        self.notices: list[Notice] = []
        self.unparsed = Losses()
        self.cuts = Losses()
        self.failure: str | None = None
        self.is_empty = False
        self.finished: frozenset[type] = frozenset()
        self.lines_examined = 0
        self._stored = 0

    @property
    def folder(self) -> str:
        return self.name.rpartition("/")[0]

    @property
    def basename(self) -> str:
        return self.name.rpartition("/")[2]

    @property
    def has_records(self) -> bool:
        """Whether it holds any XLA output. Any program can leave a traceback."""
        return bool(
            self.graphs
            or self.loose_graphs
            or self.module
            or self.profile
            or self.facts
            or self.symptoms
            or self.fallback_ops
            or (self.crashes and self.mentions_xla)
            or any(
                stream.dump or stream.blocks or stream.report or stream.tracked or stream.summarised
                for stream in self.streams.values()
            )
        )

    @property
    def is_only_a_dump(self) -> bool:
        """Whether it holds no console output, which alone can tell of errors and fallbacks."""
        others = any(s.blocks or s.report or s.tracked for s in self.streams.values())
        dumps = any(stream.dump for stream in self.streams.values()) or self.module
        return not others and bool(dumps or not self.tail.strip())

    @property
    def has_other_output(self) -> bool:
        """Whether any line lies outside the runtime's records, as some always do on a console."""
        return bool(_OTHER_OUTPUT.search(self.tail))

    def records(self) -> int:
        """A number that grows for as long as reading finds something."""
        return (
            len(self.loose_graphs)
            + len(self.facts)
            + sum(
                len(stream.dump)
                + len(stream.blocks)
                + len(stream.executor)
                + sum(stream.tracked.values())
                + (stream.report.executions if stream.report else 0)
                for stream in self.streams.values()
            )
        )

    def note(self, code: str, message: str) -> None:
        notice = Notice(code, f"{self.name}: {message}")
        if notice not in self.notices:
            self.notices.append(notice)

    def bad_line(self, line: int) -> None:
        self.unparsed = self.unparsed.plus(Losses(1, (f"{self.name}:{line}",)))

    def cut(self, what: str, line: int | None = None) -> None:
        place = f"in {self.name}" if line is None else f"at {self.name}:{line}"
        self.cuts = self.cuts.plus(Losses(1, (f"{what} {place}",)))

    def add_frame(self, frames: list[Frame], frame: Frame) -> bool:
        """Add to a stack, innermost first. False, with a warning, if it is full."""
        if len(frames) >= limits.STACK_FRAMES:
            self.note("limit", f"{limits.deep_stack()}; its outer frames were not read.")
            return False
        frames.append(frame)
        return True

    def quote(self, excerpt: str, lines: list[str]) -> None:
        """Keep a record's text, for a bundle to carry in the file `excerpt`."""
        kept = self.excerpts.setdefault(excerpt, {})
        if len(kept) < _EXCERPTS:
            kept["\n".join(lines)] = None

    def describe(self, key: str, **facts: Any) -> None:
        """Record what a line says about a graph."""
        known = {name: value for name, value in facts.items() if value is not None}
        self.graphs[key] = (self.graphs.get(key) or GraphRecord(key))._replace(**known)

    def store(self, form: str, nodes: int, raw: bytes, line: int) -> StoredGraph | None:
        """A graph's text, kept for later, unless this file has used up its allowance."""
        if self._stored > limits.STORED_GRAPH_BYTES:
            most = f"the limit of {limits.STORED_GRAPH_BYTES >> 20} MiB compressed"
            self.note("limit", f"its distinct graphs are past {most}; later ones are only counted.")
            return None
        stored = StoredGraph.of(form, nodes, raw, self.name, line)
        self._stored += len(stored.packed)
        return stored
