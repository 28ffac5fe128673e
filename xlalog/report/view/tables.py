"""The tables of a report."""

from __future__ import annotations

import shlex
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from xlalog.model.memory import Allocation, Memory
from xlalog.model.metrics import Metric
from xlalog.model.report import GraphProfile, RankGroup, Report, Site, SourceLine
from xlalog.model.run import Environment
from xlalog.model.wording import listing
from xlalog.report.view import phrases
from xlalog.report.view.limits import Limits, Part, first
from xlalog.report.view.phrases import StackLine

T = TypeVar("T")

# What the PyTorch/XLA maintainers ask for first, so they come first and are the last to be cut.
_KEY_METRICS = (
    "CompileTime",
    "ExecuteTime",
    "ExecuteReplicatedTime",
    "TransferFromDeviceTime",
    "TransferFromServerTime",
    "TransferToDeviceTime",
    "TransferToServerTime",
    "InboundData",
    "OutboundData",
    "TensorsGraphSize",
)
_KEY_COUNTERS = ("UncachedCompile", "CachedCompile", "MarkStep")


class Cell(NamedTuple):
    """`style` is text, code or number. `value` is what a number sorts by, and `share` the length
    of its bar, from 0 to 1. `source` and `stack` belong to a cell that names a line."""

    text: str
    style: str = "text"
    value: float | None = None
    share: float | None = None
    source: str = ""
    stack: Sequence[StackLine] = ()


class Table(NamedTuple):
    """Rows under column names."""

    columns: Sequence[str]
    rows: Part[list[Cell]]

    def __bool__(self) -> bool:
        return bool(self.rows)


class Section(NamedTuple):
    """A measured subject, such as step time or memory. Every format shows it alike.

    `id` is its anchor in the HTML, and `label` its short name in the menu there. `lead` is a
    sentence for the first screen, and `detail` one for under the title. A table's first column
    names the row. A section that is `minor` is left out of the terminal.
    """

    id: str
    label: str
    title: str
    lead: str = ""
    detail: str = ""
    tables: Sequence[Table] = ()
    minor: bool = False

    @property
    def has_body(self) -> bool:
        return bool(self.detail) or any(self.tables)


def table_of(
    columns: Sequence[str], items: Sequence[T], most: int, noun: str, row: Callable[[T], list[Cell]]
) -> Table:
    """A table without the columns that the input says nothing about."""
    rows = [row(item) for item in items[:most]]
    kept = [
        at
        for at in range(len(columns))
        if at == 0 or any(cells[at].text not in ("", phrases.UNKNOWN) for cells in rows)
    ]
    narrowed = [[cells[at] for at in kept] for cells in rows]
    return Table([columns[at] for at in kept], Part(narrowed, len(items), noun))


def number_cell(value: float | None, unit: str = "", largest: float = 0) -> Cell:
    text = phrases.quantity(value, unit)
    if value is None or text == phrases.UNKNOWN:
        return Cell(text, "number")
    return Cell(text, "number", value, value / largest if largest > 0 else None)


def _code(text: str | None, limits: Limits) -> Cell:
    return Cell(limits.line(text or ""), "code")


def site_name(site: Site, limits: Limits) -> str:
    """`train.py:26 > masking_utils.py:353`."""
    user = phrases.user_place(site, limits) or phrases.NO_FRAME
    return f"{user} > {phrases.place(site.library_frame, limits)}" if site.library_frame else user


def sites(report: Report, limits: Limits) -> Table:
    """Executions by Python frame."""

    def row(site: Site) -> list[Cell]:
        source = limits.line((site.source or "").strip())
        return [
            Cell(site_name(site, limits), "code", source=source, stack=phrases.stack(site, limits)),
            number_cell(site.executions),
            number_cell(site.compilations),
            number_cell(site.graphs),
            number_cell(site.compile_seconds, "s"),
            Cell(limits.line(site.cause)),
            _code(site.function, limits),
        ]

    columns = ("Frame", "Runs", "Compiles", "Graphs", "Compile time", "Cause", "Function")
    return table_of(columns, report.sites, limits.rows, "sites", row)


def rank_groups(report: Report, limits: Limits) -> Table:
    """Ranks that behaved alike. Empty for a job of one process."""

    def row(group: RankGroup) -> list[Cell]:
        names = Cell(phrases.ranks(group.ranks, limits), "code")
        return [names, number_cell(len(group.ranks)), number_cell(group.executions)]

    groups = report.rank_groups if report.has_many_ranks else ()
    return table_of(("Ranks", "How many", "Runs per rank"), groups, limits.rows, "groups", row)


def profile(graph: GraphProfile | None, limits: Limits) -> Table:
    """Operations and bytes by source line."""
    lines = graph.lines if graph else ()
    most_nodes = max((line.nodes for line in lines), default=0)
    most_bytes = max((line.bytes for line in lines), default=0)

    def row(line: SourceLine) -> list[Cell]:
        where = phrases.place(line.location, limits) or "no location"
        ops = listing([f"{limits.line(op)} \u00d7{count:,}" for op, count in line.ops], 3)
        return [
            Cell(where, "code", source=limits.line((line.source or "").strip())),
            number_cell(line.bytes, "B", most_bytes),
            number_cell(line.nodes, "", most_nodes),
            Cell(ops),
        ]

    return table_of(("Line", "Bytes", "Nodes", "Operations"), lines, limits.rows, "lines", row)


def metrics(report: Report, limits: Limits) -> Table:
    """The runtime's metrics, the key ones first."""

    def row(entry: tuple[str, Metric]) -> list[Cell]:
        name, metric = entry
        amounts = (number_cell(amount, metric.unit) for amount in (metric.total, metric.peak))
        return [_code(name, limits), number_cell(metric.samples), *amounts]

    entries = sorted(report.metrics.items(), key=lambda entry: _rank(entry[0], _KEY_METRICS))
    return table_of(("Metric", "Samples", "Total", "Peak"), entries, limits.rows, "metrics", row)


def counters(report: Report, limits: Limits) -> Table:
    """The runtime's counters: the key ones, CPU fallbacks, then the rest by size."""

    def order(entry: tuple[str, int]) -> tuple[int, bool, int]:
        return _rank(entry[0], _KEY_COUNTERS), entry[0] not in report.fallback_ops, -entry[1]

    def row(entry: tuple[str, int]) -> list[Cell]:
        return [_code(entry[0], limits), number_cell(entry[1])]

    entries = sorted(report.counters.items(), key=order)
    return table_of(("Counter", "Value"), entries, limits.rows, "counters", row)


def _rank(name: str, leaders: Sequence[str]) -> int:
    return leaders.index(name) if name in leaders else len(leaders)


def memory_use(memory: Memory, limits: Limits) -> Table:
    """What was needed, what there was, and what it was needed for."""
    totals = (("needed", memory.needed), ("available", memory.available))
    entries = [(name, count) for name, count in (*totals, *memory.breakdown) if count is not None]
    largest = max((count for _, count in entries), default=0)

    def row(entry: tuple[str, int]) -> list[Cell]:
        return [Cell(limits.line(entry[0])), number_cell(entry[1], "B", largest)]

    return table_of(("Memory", "Size"), entries, limits.items, "entries", row)


def allocations(memory: Memory, limits: Limits) -> Table:
    """The allocations that an out-of-memory report lists."""
    largest = max((allocation.size for allocation in memory.allocations), default=0)

    def row(allocation: Allocation) -> list[Cell]:
        return [
            number_cell(allocation.size, "B", largest),
            number_cell(allocation.unpadded, "B"),
            _code(allocation.shape, limits),
            _code(phrases.place(next(iter(allocation.frames), None), limits), limits),
            _code(allocation.label, limits),
        ]

    columns = ("Allocation", "Unpadded", "Shape", "Line", "Made by")
    return table_of(columns, memory.allocations, limits.items, "allocations", row)


def environment(report: Report, limits: Limits) -> Part[tuple[str, str]]:
    """How the job was run, as (name, value) pairs."""
    job = report.environment
    command = limits.paragraph(shlex.join(job.command)).replace("\n", " ")
    facts = [
        ("command", command),
        ("folder", limits.path(job.cwd or "")),
        ("device", limits.line(job.device or "")),
        ("ended", limits.line(_ending(job))),
        ("input", listing([limits.path(name) for name in report.inputs], min(limits.items, 4))),
    ]
    settings = first(
        [*job.versions.items(), *job.variables.items()],
        2 * limits.items,
        "versions and variables",
        lambda entry: (limits.line(entry[0]), limits.line(entry[1])),
    )
    known = [fact for fact in facts if fact[1]]
    return Part([*known, *settings.items], len(known) + settings.total, "entries")


def _ending(job: Environment) -> str:
    endings = {
        "exit": f"exit status {job.exit_status}",
        "signal": f"killed by {job.signal or 'a signal'}",
        "steps": "stopped by --steps",
        "unknown": "unknown: the capture never closed",
    }
    return endings.get(job.ended or "", job.ended or "")
