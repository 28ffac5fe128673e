"""The probe's sums as the mean step of each rank."""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from xlalog.analysis.context import Context
from xlalog.analysis.time.phases import FEWEST_TIMED_STEPS, Phases
from xlalog.model.graph import Stack
from xlalog.model.samples import Doing, StackTime, StepSamples, Stretch, ThreadSamples
from xlalog.model.step_time import Parts, StepBar


class Seconds(NamedTuple):
    """As `Parts`, where every part was measured."""

    input: float
    host: float
    upload: float
    compile: float
    device: float
    capture: float

    @property
    def steady(self) -> float:
        """What the job would take with nothing to compile and no capture."""
        return self.input + self.host + self.upload + self.device


class StackMean(NamedTuple):
    frames: Stack
    doing: Doing
    parts: Seconds


class MeanStep(NamedTuple):
    """For `running` seconds the thread wanted a core: `slowdown` times as long as it had one.

    `fetching` gives only shares: the stacks of the code that made the data, slowest first.
    `batch_seconds` is what MpDeviceLoader's thread took for a batch, waited for or not.
    """

    steps: int
    parts: Seconds
    device_busy: float | None
    running: float
    slowdown: float
    stacks: tuple[StackMean, ...]
    fetching: tuple[StackMean, ...]
    batch_seconds: float
    trails: tuple[StackMean, ...]
    uploaded: float


class RankTime(NamedTuple):
    """`settled` is the mean of all steps, evaluation too, but for those that compiled.

    `main_settled` is that of the main loop alone, and `main_whole` has its compiling steps too.
    """

    rank: str
    job: str
    settled: MeanStep
    main_settled: MeanStep
    main_whole: MeanStep
    bars: tuple[StepBar, ...]
    thread: ThreadSamples
    phases: Phases


def rank_times(context: Context) -> list[RankTime]:
    """Of every rank that was sampled for a step or more after warm-up."""
    return context.once(_rank_times)


def judged_ranks(context: Context) -> list[RankTime]:
    """Those with enough steps to base a finding on."""
    return [one for one in rank_times(context) if one.settled.steps >= FEWEST_TIMED_STEPS]


def _rank_times(context: Context) -> list[RankTime]:
    jobs = {timeline.rank: timeline.job for timeline in context.run.timelines}
    found = []
    for ranks, samples in context.run.facts_by_rank(StepSamples):
        for rank, thread in _named(ranks, samples.threads):
            if thread.quiet.steps > 0 or thread.compiling.steps > 0:
                found.append(_rank_time(context, rank, jobs.get(rank, ""), thread, samples))
    return found


def _rank_time(
    context: Context, rank: str, job: str, thread: ThreadSamples, process: StepSamples
) -> RankTime:
    per_step = _executions_per_step(context, rank) if thread.counts_executions else 1
    counts = (count for group in context.groups_of([rank])[:1] for count in group.counts)
    runs = [(event.frames, times) for event, times in counts if event.executed]
    phases = Phases(context, thread, process.blocks, runs)
    both = [thread.quiet, thread.compiling]
    enough = min(FEWEST_TIMED_STEPS, thread.compiling.steps) * per_step
    settled = both[:1] if thread.quiet.steps >= enough else both
    others = [thread.other_steps] if thread.other_steps else []
    return RankTime(
        rank,
        job,
        _mean(settled + others, thread, process, per_step),
        _mean([_main_loop(one, phases) for one in settled], thread, process, per_step),
        _mean([_main_loop(one, phases) for one in both], thread, process, per_step),
        tuple(_bars(thread, per_step)),
        thread,
        phases,
    )


def _main_loop(stretch: Stretch, phases: Phases) -> Stretch:
    """Without the evaluation, saving and so on that fell between its steps."""
    own, parts, busy = [], list(stretch.parts), stretch.device_busy
    for trail in stretch.trails:
        if not trail.frames or phases.of(trail.frames) == phases.main:
            own.append(trail)
        else:
            parts = list(map(operator.sub, parts, trail.parts))
            busy -= trail.device_busy
    return stretch._replace(parts=Seconds(*parts), device_busy=busy, trails=tuple(own))


def _named(
    ranks: Sequence[str], threads: Sequence[ThreadSamples]
) -> Iterator[tuple[str, ThreadSamples]]:
    """A process's ranks are in the order of their devices. Each has the thread that ran longest."""
    by_length = sorted(threads, key=lambda thread: thread.quiet.steps + thread.compiling.steps)
    by_device = {thread.device: thread for thread in by_length}
    for at, device in enumerate(sorted(by_device, key=lambda name: (len(name), name))):
        is_listed = len(ranks) == len(by_device)
        yield ranks[at] if is_listed else device.rpartition(":")[2] or "0", by_device[device]


def _executions_per_step(context: Context, rank: str) -> float:
    """In a loop that never syncs most graphs run once a step, and some more often."""
    import statistics  # Slow to import, and only a capture gets here.

    for group in context.groups_of([rank])[:1]:
        # One line may run several graphs in a step. If graphs keep changing, only lines repeat.
        by_graph = [times for event, times in group.counts if event.executed]
        for counts in (by_graph, list(group.runs.values())):
            in_the_loop = [times for times in counts if times >= FEWEST_TIMED_STEPS]
            if sum(in_the_loop) * 2 > sum(counts):
                commonest = min(statistics.multimode(in_the_loop))
                return sum(max(1, round(times / commonest)) for times in in_the_loop)
    return 1


def _mean(
    stretches: Sequence[Stretch],
    thread: ThreadSamples,
    process: StepSamples,
    per_step: float,
) -> MeanStep:
    steps = max(1, sum(max(0, stretch.steps) for stretch in stretches)) / per_step
    parts = _divided((stretch.parts for stretch in stretches), steps)
    busy = sum(stretch.device_busy for stretch in stretches) / steps
    running = sum(stretch.running for stretch in stretches)
    cpu = sum(stretch.cpu for stretch in stretches)
    fetching = [stack for stretch in stretches for stack in stretch.fetching]
    fetching += process.loader_threads
    if any(stack.doing == Doing.WORKERS for stack in fetching):
        fetching += process.workers
    return MeanStep(
        steps=max(1, round(steps)),
        parts=parts,
        device_busy=None if thread.shares_timers else max(0, min(busy, sum(parts))),
        running=max(0, running) / steps,
        slowdown=max(1, running / cpu) if cpu > 0 else 1,
        stacks=_stack_means((stack for one in stretches for stack in one.stacks), steps),
        fetching=_stack_means(fetching, steps),
        batch_seconds=_batch_seconds(process.batch_seconds),
        trails=_stack_means((trail for one in stretches for trail in one.trails), steps),
        uploaded=max(0, sum(stretch.uploaded for stretch in stretches)) / steps,
    )


def _batch_seconds(each: Sequence[float]) -> float:
    """The mean of the quicker half, since the job's other threads hold the loader up at times."""
    half = len(each) // 2
    if half < FEWEST_TIMED_STEPS:
        return 0
    import statistics  # Slow to import, and only a capture gets here.

    return min(statistics.fmean(each[:half]), statistics.fmean(each[half:]))


def _divided(sums: Iterable[Sequence[float]], steps: float) -> Seconds:
    return Seconds(*(max(0, sum(column)) / steps for column in zip(*sums, strict=True)))


def _stack_means(stacks: Iterable[StackTime], steps: float) -> tuple[StackMean, ...]:
    sums: dict[tuple[Stack, Doing], list[Sequence[float]]] = defaultdict(list)
    for stack in stacks:
        sums[stack.frames, stack.doing].append(stack.parts)
    means = (StackMean(*key, _divided(parts, steps)) for key, parts in sums.items())
    return tuple(sorted(means, key=lambda mean: -sum(mean.parts)))


def _bars(thread: ThreadSamples, per_step: float) -> Iterator[StepBar]:
    """Bars that count executions are gathered until they hold a whole step."""
    gathered: list[Sequence[float]] = []
    start = None
    for first, count, seconds in thread.bars:
        start = first - 1 if start is None else start
        gathered.append(seconds)
        end = first - 1 + count
        steps = round(end // per_step - start // per_step)
        if steps > 0:
            parts = Parts(*_divided(gathered, (end - start) / per_step))
            yield StepBar(round(start // per_step) + 1, steps, parts)
            gathered, start = [], None
