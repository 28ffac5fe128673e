"""Findings for reads: from the timelines, the tracker's stacks, or the totals alone."""

import bisect
import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

from xlalog.analysis.context import Context, Group, SiteKey, count_steps
from xlalog.analysis.cures import cure
from xlalog.analysis.finder import Finder
from xlalog.analysis.repeats.judge import last_part, severity, trend
from xlalog.analysis.roots.libraries import in_a_library, known_cure
from xlalog.analysis.roots.own_code import rewrites
from xlalog.analysis.roots.rules import FOR_ROUND_TRIPS
from xlalog.analysis.time.repeated_work import RepeatedWork, repeated_work
from xlalog.analysis.wording import round_trips
from xlalog.model.diagnosis import Cost, Diagnosis, Observation, Place, Root, RootKind
from xlalog.model.graph import Frame
from xlalog.model.run import SCALAR_READ
from xlalog.model.terms import STEP_CAUSES, SYNC_CAUSES, Cause, Kind, Severity

FEWEST_COUNTED_READS = 6
"""Totals do not say which line reads, so it takes twice as many there."""
SPLIT_STEP_EXECUTIONS = 1.25
"""In totals alone, reads split no step while there are at most this many executions in each."""
READS_PER_EXECUTION = 4
"""Where steps are not counted either, so many reads for each execution cannot be what runs them."""
_MOSTLY_REPEATED = 0.5
_NOTED_WAITS = 3
_OTHER_STACKS = 8
FEWEST_READS = 3
"""A first and a final read are no habit."""
READ_SHARE = 0.5
"""Logging reads in one step of several; a read in more than half of them is part of the step."""
READING_STEPS_SHARE = 0.2
"""Reads in every step of a short stretch, such as the first few, count from a fifth of the run."""
READING_STEPS = 50
"""However long the run is, so many steps that each read are no passing phase."""
LATEST_READING_STEPS = 5
"""Reads in each of a run's last five steps have begun for good, however late."""
OTHER_GRAPHS_SHARE = 0.5
"""Without syncs, a read splits a step if other graphs run between half of the reads or more."""


class Habit(NamedTuple):
    """Steps of which most read. `first` counts from 1, and `after` is the steps that follow."""

    first: int
    steps: int
    after: int

    @property
    def is_lasting(self) -> bool:
        """Whether it is long, or is how the run ends."""
        is_latest = self.steps >= LATEST_READING_STEPS and self.after < self.steps / 2
        return is_latest or self.steps >= READING_STEPS


class Reads(NamedTuple):
    """One site on one rank. `steps` counts those from its first read to its last.

    `other_graphs_run` says that other graphs run between its reads, and `in_a_row` that it mostly
    reads again before the next sync. `loops` says that it then runs the same graph again.
    """

    times: int
    steps: int
    has_stopped: bool
    other_graphs_run: bool
    densest: Habit
    in_a_row: bool
    loops: bool


def _reads_by_site(group: Group) -> Iterator[tuple[SiteKey, Reads]]:
    stepping = [site for site in group.runs if site.cause in STEP_CAUSES]
    for site, times in group.runs.items():
        if site.cause == Cause.READ and times >= FEWEST_READS:
            positions = group.positions[site]
            first, last = positions[0], positions[-1]
            between = count_steps({s: _within(group.positions[s], first, last) for s in stepping})
            reading = dict.fromkeys(bisect.bisect(group.step_ends, at) + 1 for at in positions)
            in_a_row = times >= 2 * len(reading)
            reads = Reads(
                times,
                between and between + 1,
                last + 1 < last_part(len(group.timeline.order)),
                last - first >= (1 + OTHER_GRAPHS_SHARE) * times,
                _densest(reading, len(group.step_ends)),
                in_a_row,
                in_a_row and _loops(group, positions),
            )
            yield site, reads


def _loops(group: Group, positions: Sequence[int]) -> bool:
    """Whether each graph is mostly run more than twice between one sync and the next."""
    syncing = (group.positions[site] for site in group.runs if site.cause in SYNC_CAUSES)
    syncs = sorted(itertools.chain(*syncing))
    kinds, order = group.timeline.kinds, group.timeline.order
    distinct = {(bisect.bisect(syncs, at), kinds[order[at]].graph) for at in positions}
    return len(positions) > 2 * len(distinct)


def _within(positions: Sequence[int], first: int, last: int) -> int:
    return bisect.bisect(positions, last) - bisect.bisect(positions, first)


def _densest(reading: Iterable[int], steps: int) -> Habit:
    """The stretch in which steps that read outnumber the others most; the latest, of equals."""
    best, best_lead = Habit(0, 0, 0), 0
    start = previous = lead = 0
    for step in reading:
        lead -= step - previous - 1
        if lead <= 0:
            start, lead = step, 0
        lead, previous = lead + 1, step
        if lead >= best_lead:
            after = max(0, steps - step)
            best, best_lead = Habit(start, step - start + 1, after), lead
    return best


def _splits_steps(context: Context, reads: Reads) -> bool:
    """Occasional logging does not. Nor does a loop whose only execution is the read itself."""
    if reads.steps:
        enough = min(READING_STEPS_SHARE * (context.steps or 0), READING_STEPS)
        in_most_steps = reads.times > READ_SHARE * reads.steps and reads.times >= enough
        return in_most_steps or reads.densest.is_lasting
    if reads.other_graphs_run or not context.has_whole_timeline:
        return True
    # Syncs that found nothing left to run, because a read just before had run it all.
    ran_none = not any(group.steps for group in context.groups)
    return ran_none and (context.run.totals.syncs or 0) >= READ_SHARE * reads.times


class HostRead(NamedTuple):
    """`when` says where the reads lie with respect to the step's sync.

    `other_lines` are more lines of the same library that read. `first_step` is that from which
    most steps read, if that begins late. `waited` is the seconds that all reads took.

    `repeated` is set if the device does most of the read's work again. `first_read` is then the
    first of the reads that follow one another with no sync between them.
    """

    when: Literal["before", "after", "no sync", "loop", "unknown"]
    steps: int
    other_lines: tuple[Frame, ...] = ()
    first_step: int | None = None
    waited: float = 0
    repeated: RepeatedWork | None = None
    first_read: Frame | None = None


def find(context: Context) -> Iterator[Observation[HostRead]]:
    on_each_rank: dict[SiteKey, list[Reads]] = defaultdict(list)
    for group in context.groups:
        for site, reads in _reads_by_site(group):
            on_each_rank[site].append(reads)
    worst = {
        site: max(each, key=lambda one: (_splits_steps(context, one), one.times, one.steps))
        for site, each in on_each_rank.items()
    }
    # One call into a library can read at several lines of one file, and has one cure.
    together: dict[object, list[tuple[SiteKey, Reads]]] = defaultdict(list)
    for site, reads in sorted(worst.items(), key=lambda item: -item[1].times):
        if not context.sites[site].place.in_step_closure:
            library = site.library and site.library.file
            together[site.user, library, _splits_steps(context, reads)].append((site, reads))
    findings = [_observed(context, *first, rest) for first, *rest in together.values()]
    yield from findings
    logged = context.logged_executions
    is_excerpt = logged < FEWEST_COUNTED_READS or (context.run.executions or 0) > 2 * logged
    if is_excerpt and not findings and not context.has_whole_timeline:
        yield from _from_totals(context)
    else:
        yield from _waits(context)


def _observed(
    context: Context, site: SiteKey, reads: Reads, others: list[tuple[SiteKey, Reads]]
) -> Observation[HostRead]:
    is_problem, dense = _splits_steps(context, reads), reads.densest
    times = reads.times + sum(more.times for _, more in others)
    repeated = _repeated(context, site.user) if is_problem else None
    first = _first_read(context, site) if is_problem and reads.in_a_row else None
    has_steps = reads.steps and not (first or reads.loops)
    facts = HostRead(
        "before" if has_steps else "loop" if reads.loops else "no sync",
        max(context.steps or 0, reads.steps) if has_steps else 0,
        tuple(other.library for other, _ in others if other.library),
        dense.first if is_problem and dense.is_lasting and dense.first > dense.steps else None,
        repeated=repeated,
        first_read=first,
    )
    place = context.sites[site].place
    stacks = (frames for one, _ in [(site, reads), *others] for frames in context.sites[one].stacks)
    return Observation(
        Kind.HOST_SYNC,
        facts,
        place,
        severity(is_problem),
        cost=Cost(
            times, "reads", context.per_step(times), None, trend(reads.has_stopped, is_problem)
        ),
        graphs=tuple(context.sites[site].graphs)[:2],
        stacks=tuple(one for one in stacks if one != place.frames)[:_OTHER_STACKS],
    )


def _repeated(context: Context, line: Frame | None) -> RepeatedWork | None:
    work = context.once(repeated_work).get(line[1:]) if line else None
    return work if work and work.share >= _MOSTLY_REPEATED else None


def _first_read(context: Context, site: SiteKey) -> Frame | None:
    """Of the lines of a function that read equally often, the first whose work is done again."""
    times, user = context.sites[site].executions, site.user
    lines = (
        other.user
        for other, tally in context.sites.items()
        if other.cause == Cause.READ and tally.executions == times and not other.library
        if user and other.user and other.user[:2] == user[:2] and other.user.line <= user.line
    )
    return min((line for line in lines if _repeated(context, line)), default=None)


def _tracked_reads(context: Context) -> Counter[Place]:
    """`.item()` calls by line. One line is often reached by several stacks."""
    cpu = {call.place for call in context.cpu_calls}
    first: dict[object, Place] = {}
    reads: Counter[Place] = Counter()
    for fallback in context.run.fallbacks:
        place = context.stacks.place(fallback.frames)
        if fallback.op in (SCALAR_READ, None) and place not in cpu:
            line = place.user, place.library, place.in_step_closure
            reads[first.setdefault(line, place)] += fallback.calls
    return reads


def _waits(context: Context) -> Iterator[Observation[HostRead]]:
    """Reads just after the sync run no graph, so only the tracker sees them."""
    forcing = {(site.user, site.library) for site in context.sites if site.cause == Cause.READ}
    steps = context.steps or 0
    for place, calls in _tracked_reads(context).most_common(_NOTED_WAITS):
        times = calls // max(1, len(context.run.timelines))
        every_step = times >= max(FEWEST_READS, READ_SHARE * steps) and steps
        if every_step and not place.in_step_closure and (place.user, place.library) not in forcing:
            cost = Cost(times, "reads", context.per_step(times))
            yield Observation(
                Kind.HOST_SYNC, HostRead("after", steps), place, Severity.INFO, cost=cost
            )


def _from_totals(context: Context) -> Iterator[Observation[HostRead]]:
    """Metrics and profiler lines count reads; the tracker or its summary may say where."""
    run = context.run
    totals, complaint = run.totals, run.totals.frequent_reads
    total = (complaint and complaint.times) or max(totals.reads or 0, totals.scalar_reads or 0)
    steps = (complaint and complaint.steps) or totals.syncs or 0
    executions = run.executions or 0
    tracked = _tracked_reads(context)
    places = [
        (place, times)
        for place, times in tracked.most_common()
        if times >= max(FEWEST_READS, READ_SHARE * steps) and not place.in_step_closure
    ]
    in_most_steps = total > READ_SHARE * (steps or executions)
    frequent = complaint or (total >= FEWEST_COUNTED_READS and in_most_steps)
    if frequent and not places and tracked.total() < total / 2:
        places = [(Place(), total)]
    # A read after the sync, as in a step closure, runs no graph of its own.
    most = SPLIT_STEP_EXECUTIONS * steps or total / READS_PER_EXECUTION
    facts = HostRead("unknown", steps, waited=totals.read_seconds or 0)
    for place, times in places:
        cost = Cost(times, "reads", times / steps if steps else None)
        yield Observation(
            Kind.HOST_SYNC, facts, place, severity(not 0 < executions <= most), cost=cost
        )


def _reads_in_a_row(context: Context, seen: Observation[HostRead]) -> Diagnosis | None:
    first = seen.facts.first_read
    if first is None or context.stacks.library_frames(seen.place.frames):
        return None
    cures = (cure("sync-before-reads", line=first.place),)
    return Diagnosis(Root(RootKind.LINE, "reads in a row", first), cures)


def _in_a_loop(context: Context, seen: Observation[HostRead]) -> Diagnosis | None:
    """Only the read ends each turn, so a cure that takes it away must put a sync there."""
    if seen.facts.when != "loop" or context.stacks.library_frames(seen.place.frames):
        return None
    own = rewrites(context, seen)
    if own[0].id in ("read-after-sync", "keep-a-total"):
        return Diagnosis(cures=(cure("read-after-loop"),))
    return Diagnosis(cures=(*own, cure("sync-each-turn")))


def _needs_no_rewrite(context: Context, seen: Observation[HostRead]) -> Diagnosis | None:
    """A read after the sync is worth curing only where a library's known cure makes that easy."""
    if seen.is_problem:
        return None if seen.place.frames else Diagnosis()
    if seen.facts.when != "after":
        return Diagnosis()
    found = known_cure(context, seen) or in_a_library(context, seen)
    is_easy = (
        found and found.cures and found.cures[0].id not in ("call-after-sync", "choose-with-where")
    )
    return found if is_easy else Diagnosis()


def could_show(context: Context) -> bool:
    """In eager mode every op runs a graph, so a read looks like any other op."""
    run = context.run
    return bool(run.executions or run.totals.frequent_reads) and Cause.EAGER not in context.causes


def doubt(context: Context) -> str | None:
    """Metrics alone, whose last steps each read and run one more graph. An evaluation may too."""
    rises = [] if context.sites else context.rises("device_reads", "executions")
    reading = [
        steps for steps, _, _ in itertools.takewhile(lambda rise: _splits(*rise), reversed(rises))
    ]
    if len(reading) > 1 and sum(reading) >= LATEST_READING_STEPS:
        return f"the last {sum(reading):,.0f} steps read values. `xlalog capture` says where"
    return None


def _splits(steps: float, reads: float, executions: float) -> bool:
    return reads > READ_SHARE * steps and executions > SPLIT_STEP_EXECUTIONS * steps


FINDER = Finder(
    Kind.HOST_SYNC,
    find,
    could_show,
    unit_seconds=0.05,
    doubt=doubt,
    rules=(_needs_no_rewrite, _reads_in_a_row, _in_a_loop, *FOR_ROUND_TRIPS),
    word=round_trips.reads,
)
