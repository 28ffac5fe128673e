"""What every analysis shares: the run, its sites, its rank groups and its open graphs."""

from __future__ import annotations

import itertools
import math
import operator
from array import array
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple, TypeVar, cast

from xlalog.analysis.code.source_text import SourceFinder, Sources
from xlalog.analysis.code.stacks import StackOptions, Stacks
from xlalog.analysis.cpu_calls import CallLines, Read, call_lines, cpu_calls
from xlalog.analysis.graph.opened import OpenGraphs
from xlalog.model.diagnosis import Place
from xlalog.model.graph import Frame, Stack
from xlalog.model.run import Event, Run, Timeline
from xlalog.model.samples import StepSamples
from xlalog.model.terms import STEP_CAUSES, Cause

FEWEST_LOADER_STEPS = 3
"""A loader that ends this many steps drives the loop, and is not just a peek at one batch."""
LOADER_SLACK = 1.25
"""A line that syncs this much more often than the loader does so more than once in a step."""
T = TypeVar("T")
_FORCED = (Cause.READ, Cause.BACKWARD)


class SiteKey(NamedTuple):
    """A line that runs graphs: the user's, the library's that it calls, and why they run."""

    user: Frame | None
    library: Frame | None
    cause: Cause


class Tally:
    """A site's totals over all ranks. `place` is its first stack, and `stacks` holds them all."""

    def __init__(self, place: Place) -> None:
        self.place = place
        self.stacks: dict[Stack, None] = {}
        self.executions = 0
        self.compilations = 0
        self.graphs: dict[str, None] = {}
        self.compiled: dict[str, None] = {}


class Group:
    """Ranks that behave alike. `sites[i]` is the site of `timeline.kinds[i]`.

    `runs` counts one rank's executions by site, and `graph_runs` by graph.
    """

    def __init__(
        self, timeline: Timeline, counts: list[tuple[Event, int]], site_of: Mapping[Event, SiteKey]
    ) -> None:
        self.timeline = timeline
        self.counts = counts
        self.sites = [site_of[event] for event in timeline.kinds]
        self.ranks = [timeline.rank]
        self.runs: Counter[SiteKey] = Counter()
        self.graph_runs: Counter[str] = Counter()
        for event, times in counts:
            if event.executed:
                self.runs[site_of[event]] += times
                if event.graph:
                    self.graph_runs[event.graph] += times

    def walk(self) -> Iterator[tuple[SiteKey, Event]]:
        pairs = list(zip(self.sites, self.timeline.kinds, strict=True))
        return map(pairs.__getitem__, self.timeline.order)

    @property
    def steps(self) -> int:
        return count_steps(self.runs)

    @cached_property
    def content_order(self) -> tuple[object, ...]:
        """Sorts the largest group first, and the rest by what they ran and not by their names."""
        return -len(self.ranks), [(event.graph or "", times) for event, times in self.counts]

    @cached_property
    def positions(self) -> dict[SiteKey, array[int]]:
        """Where in the timeline each site's executions are."""
        found: dict[SiteKey, array[int]] = {site: array("I") for site in self.runs}
        kinds = zip(self.sites, self.timeline.kinds, strict=True)
        lists = [found.get(site) if event.executed else None for site, event in kinds]
        for position, kind in enumerate(self.timeline.order):
            if (places := lists[kind]) is not None:
                places.append(position)
        return found

    @cached_property
    def step_ends(self) -> Sequence[int]:
        """Where in the timeline the line that counts the steps ran."""
        steps = self.steps
        ends = (site for site, n in self.runs.items() if n == steps and site.cause in STEP_CAUSES)
        site = next(ends, None)
        return self.positions[site] if site else ()


def count_steps(runs: Mapping[SiteKey, int]) -> int:
    """A step may sync at several lines, so the busiest one counts the steps.

    One line may also sync twice a step. A loader never does, and misses at most the last step.
    """
    counts = [times for site, times in runs.items() if site.cause in STEP_CAUSES]
    loader = max((times for site, times in runs.items() if site.cause == Cause.LOADER), default=0)
    most = loader * LOADER_SLACK + 1 if loader >= FEWEST_LOADER_STEPS else math.inf
    return max((times for times in counts if times <= most), default=0)


class Context:
    def __init__(self, run: Run, options: StackOptions, find_source: SourceFinder | None) -> None:
        self.run = run
        self._results: dict[object, Any] = {}
        self.graphs = OpenGraphs(run.graphs)
        self.sources = Sources(run.sources, find_source)
        self.counts = [timeline.counts() for timeline in run.timelines]
        events = dict.fromkeys(event for timeline in run.timelines for event in timeline.kinds)
        known = [event.frames for event in events] + [call.frames for call in run.fallbacks]
        known += [crash.frames for crash in run.crashes]
        self.stacks = Stacks(options, run.environment.library_paths, known)
        self.cpu_calls = cpu_calls(run, self.stacks, self._reads, self.sources.line)
        self._fallback_lines = {call_lines(call.place) for call in self.cpu_calls}
        self._site_of = {event: self._site(event) for event in events}
        self.sites = self._tallies()
        self.causes = {site.cause for site in self.sites}
        self.logged_executions = sum(tally.executions for tally in self.sites.values())
        self.groups = self._groups()
        self.compiled = {key for tally in self.sites.values() for key in tally.compiled}

    def once(self, compute: Callable[[Context], T]) -> T:
        """The result of `compute(self)`, which is shared by all who ask for it."""
        if compute not in self._results:
            self._results[compute] = compute(self)
        return cast(T, self._results[compute])

    def _counted(self) -> Iterator[tuple[Event, int]]:
        return itertools.chain.from_iterable(self.counts)

    def _reads(self) -> dict[CallLines, Read]:
        reads: dict[CallLines, Read] = {}
        for event, times in self._counted():
            if event.cause in _FORCED and event.executed:
                place = self.stacks.place(event.frames)
                read = reads.get(call_lines(place))
                if read is None:
                    graph = self.graphs.best(event.graph)
                    roots = graph.roots if graph else ()
                    scalar = len(roots) == 1 and roots[0].shape.elements == 1 if roots else None
                    read = Read(place, 0, scalar)
                reads[call_lines(place)] = read._replace(executions=read.executions + times)
        return reads

    def _site(self, event: Event) -> SiteKey:
        place = self.stacks.place(event.frames)
        if event.cause == Cause.READ and event.frames and not place.frames:
            return SiteKey(None, None, Cause.BACKWARD)  # Its only frames were those of --numbers.
        falls_back = event.cause == Cause.READ and call_lines(place) in self._fallback_lines
        return SiteKey(place.user, place.library, Cause.FALLBACK if falls_back else event.cause)

    def _tallies(self) -> dict[SiteKey, Tally]:
        sites: dict[SiteKey, Tally] = {}
        for event, times in self._counted():
            key = self._site_of[event]
            if key not in sites:
                place = self.stacks.place(event.frames)
                sites[key] = Tally(place._replace(cut=place.cut or event.capped))
            tally = sites[key]
            tally.stacks[self.stacks.place(event.frames).frames] = None
            tally.executions += times * event.executed
            tally.compilations += times * event.compiled
            if event.graph:
                tally.graphs[event.graph] = None
                if event.compiled:
                    tally.compiled[event.graph] = None
        return sites

    def _groups(self) -> list[Group]:
        """Largest first. Which rank's thread happened to compile a graph makes no difference."""
        behaviours: dict[tuple[SiteKey, str | None], int] = {}
        groups: dict[tuple[str, bytes], Group] = {}
        for timeline, counts in zip(self.run.timelines, self.counts, strict=True):
            codes = [
                behaviours.setdefault((self._site_of[event], event.graph), len(behaviours) + 1)
                * event.executed
                for event in timeline.kinds
            ]
            sequence = array("I", filter(None, map(codes.__getitem__, timeline.order)))
            key = timeline.job, sequence.tobytes()
            if key in groups:
                groups[key].ranks.append(timeline.rank)
            else:
                groups[key] = Group(timeline, counts, self._site_of)
        return sorted(groups.values(), key=lambda group: -len(group.ranks))

    def groups_of(self, ranks: Collection[str]) -> list[Group]:
        """A launcher may run several programs, so a process's facts go with its own graphs.

        Facts of no known rank go with every group.
        """
        own = [group for group in self.groups if any(rank in ranks for rank in group.ranks)]
        return own or self.groups

    @cached_property
    def steps(self) -> int | None:
        """Steps on one rank. The probe counts those that train; an empty sync runs no graph."""
        trained = max((one.training_steps for one in self.run.facts(StepSamples)), default=0)
        seen = max((group.steps for group in self.groups), default=0)
        complaints = max((symptom.steps or 0 for symptom in self.run.symptoms), default=0)
        return trained or seen or self.run.totals.syncs or complaints or None

    def per_step(self, times: int) -> float | None:
        return times / self.steps if self.steps else None

    @property
    def has_whole_timeline(self) -> bool:
        """Whether some rank's executions are all on record."""
        return any(timeline.complete for timeline in self.run.timelines)

    def rises(self, *names: str) -> list[tuple[float, ...]]:
        """From each metrics report to the next: the steps, then how much each named series rose."""
        series = {one.name: one.points for one in self.run.series}
        if not all(name in series for name in names):
            return []
        steps = [step for step, _ in series[names[0]]]
        rows = zip(steps, *([value for _, value in series[name]] for name in names), strict=True)
        return [tuple(map(operator.sub, b, a)) for a, b in itertools.pairwise(rows)]

    def library_function(self, frames: Stack) -> tuple[str, str] | None:
        """The file's name and the innermost library function that does work of its own."""
        place = self.stacks.node_place(frames)
        frame = next(iter(self.stacks.library_frames(place.frames)), place.library)
        return frame and (frame.basename, frame.function)

    def compile_seconds(self, graphs: Iterable[str]) -> float | None:
        """The time that the graphs took to compile, if each one's is known."""
        each = [one and one.compile_seconds for one in map(self.run.graphs.get, graphs)]
        return None if None in each or not each else sum(filter(None, each))
