"""The result of an analysis. Every output format renders this and nothing else."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from xlalog.model.device_time import DeviceTime
from xlalog.model.finding import Finding
from xlalog.model.graph import Frame, Stack
from xlalog.model.memory import PeakMemory
from xlalog.model.metrics import Metric, Series
from xlalog.model.numbers import Values
from xlalog.model.results import Results
from xlalog.model.run import Environment, Notice
from xlalog.model.sharding import Spmd
from xlalog.model.step_time import RunTime, StepTime
from xlalog.model.terms import Kind


class Summary(NamedTuple):
    """Totals over all ranks; None where the input cannot tell. `steps` is per rank.

    `programs` counts those that a launcher ran in turn, and `ranks` is of the largest.
    """

    executions: int | None = None
    compilations: int | None = None
    graphs: int | None = None
    nodes: int | None = None
    ranks: int | None = None
    steps: int | None = None
    compile_seconds: float | None = None
    programs: int = 1


class Site(NamedTuple):
    """Executions that share a user frame, a library frame and a cause.

    `file`, `line` and `function` are the user frame's, or None if the stack has none. `frames` is
    the first stack seen, cut at the entry point; `cut` says that outer frames are missing, which
    is shown as `..........`. `library_frame.file` starts at its package (`transformers/x.py`).
    """

    file: str | None
    line: int | None
    function: str | None
    cause: str
    executions: int
    compilations: int
    graphs: int
    frames: Stack
    cut: bool = False
    library_frame: Frame | None = None
    compile_seconds: float | None = None
    source: str | None = None


class RankGroup(NamedTuple):
    """Ranks that ran the same graphs from the same lines. `executions` is per rank."""

    ranks: tuple[str, ...]
    executions: int


class Lane(NamedTuple):
    """One site's activity over the run, on the first rank of one group.

    `site` indexes `Report.sites` and `group` indexes `Report.rank_groups`. Each entry of
    `executions` and `compilations` counts `EventBuckets.bucket` consecutive events of that rank.
    """

    site: int
    group: int
    executions: tuple[int, ...]
    compilations: tuple[int, ...]


class EventBuckets(NamedTuple):
    """The timeline: the busiest `lanes` of `total_lanes`, on one shared axis."""

    bucket: int = 1
    lanes: tuple[Lane, ...] = ()
    total_lanes: int = 0


class SourceLine(NamedTuple):
    """The nodes of one graph that one line made. `ops` counts them by name, commonest first."""

    location: Frame | None
    nodes: int
    bytes: int
    ops: tuple[tuple[str, int], ...]
    source: str | None = None
    ids: Sequence[int] = ()


class GraphProfile(NamedTuple):
    """One graph's nodes by source line, most bytes first."""

    key: str
    lines: tuple[SourceLine, ...]


class GraphUse(NamedTuple):
    """A graph, how often all ranks ran it, and the line and cause of its first run."""

    key: str
    name: str | None
    nodes: int | None
    executions: int
    compile_seconds: float | None
    trigger: Frame | None
    cause: str | None


def grouped(findings: Sequence[Finding]) -> tuple[tuple[Finding, ...], ...]:
    """Findings in a report's order, by root cause. A symptom without its cause stands alone."""
    groups: list[list[Finding]] = []
    for finding in findings:
        if finding.is_symptom and groups and groups[-1][0].group == finding.group:
            groups[-1].append(finding)
        else:
            groups.append([finding])
    return tuple(map(tuple, groups))


@dataclass(frozen=True)
class Report:
    """`verdict` is healthy, problems, crashed or inconclusive; `headline` says it in one line.

    Findings come costliest first, sites and rank groups largest first. `profile` describes the
    graph that did the most work. `blind_to` lists the kinds of finding that the input could not
    have shown, and `checked` the others. `complete` is false if the job was stopped or is still
    running, or some input was lost. `full_stacks` says that no stack was cut, nor should be.
    """

    verdict: str
    headline: str
    summary: Summary = field(default_factory=Summary)
    findings: tuple[Finding, ...] = ()
    sites: tuple[Site, ...] = ()
    fallback_ops: tuple[str, ...] = ()
    metrics: Mapping[str, Metric] = field(default_factory=dict)
    counters: Mapping[str, int] = field(default_factory=dict)
    warnings: tuple[Notice, ...] = ()
    inputs: tuple[str, ...] = ()
    environment: Environment = field(default_factory=Environment)
    rank_groups: tuple[RankGroup, ...] = ()
    activity: EventBuckets = field(default_factory=EventBuckets)
    series: tuple[Series, ...] = ()
    profile: GraphProfile | None = None
    blind_to: tuple[str, ...] = ()
    checked: tuple[str, ...] = ()
    time: StepTime | None = None
    run_time: RunTime | None = None
    device_time: DeviceTime | None = None
    peak_memory: PeakMemory | None = None
    spmd: Spmd | None = None
    values: Values | None = None
    complete: bool = True
    full_stacks: bool = False

    @property
    def problems(self) -> tuple[Finding, ...]:
        """The findings that count against the verdict."""
        return tuple(finding for finding in self.findings if finding.is_problem)

    @property
    def groups(self) -> tuple[tuple[Finding, ...], ...]:
        """Each root cause, followed by its symptoms."""
        return grouped(self.findings)

    @property
    def has_many_ranks(self) -> bool:
        """Whether the rank groups hold more than one rank between them."""
        return sum(len(group.ranks) for group in self.rank_groups) > 1


@dataclass(frozen=True)
class Comparison:
    """Two reports' problems, paired. `unchanged` holds each one as it was and as it is."""

    before: Report
    after: Report
    fixed: tuple[Finding, ...]
    new: tuple[Finding, ...]
    unchanged: tuple[tuple[Finding, Finding], ...]
    results: Results | None = None

    @property
    def is_conclusive(self) -> bool:
        """A finding is not fixed just because the second run ended before it could show."""
        before, after = self.before, self.after
        kinds = {finding.kind for finding in self.fixed}
        stopped_sooner = after.environment.ended in ("steps", "signal", "unknown") and (
            (after.summary.executions or 0) <= (before.summary.executions or 0)
        )
        if stopped_sooner and kinds & {Kind.CRASH, Kind.OUT_OF_MEMORY, Kind.HANG}:
            return False
        return kinds.isdisjoint(after.blind_to) and after.verdict in ("healthy", "problems")
