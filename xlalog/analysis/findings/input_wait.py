"""The device idles while the loop waits for data."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from xlalog.analysis.context import Context
from xlalog.analysis.cures import cure
from xlalog.analysis.finder import Finder
from xlalog.analysis.time.means import MeanStep, StackMean, judged_ranks
from xlalog.analysis.wording import time as wording
from xlalog.model.diagnosis import Cost, Diagnosis, Observation, Place
from xlalog.model.samples import Doing
from xlalog.model.terms import Cause, Kind

INPUT_SHARE = 0.3
"""A device that idles for this share of each step, waiting for data, is worth feeding faster."""
INPUT_SECONDS = 0.02
"""A shorter wait in each step is what any DataLoader costs, and shows only beside a toy model."""
STARTING_SECONDS = 5.0
"""Starting DataLoader workers counts as a wait from this much in all: a short trial starts many."""
PREFETCHED_STEPS = 200
"""MpDeviceLoader's queue and the capture's cost can hide a slow loader only in a shorter run."""
_CURES = {
    Doing.LOADER: "loader-workers",
    Doing.WORKERS: "more-workers",
    Doing.STARTING: "persistent-workers",
    Doing.OWN_CODE: "make-a-dataset",
}


class InputWait(NamedTuple):
    """Of `all_ranks`, `ranks` wait. `share` of the loading is at `slow`.

    If `is_hidden`, a queue of batches still covers for a loader that is slower than the `work`.
    """

    step: MeanStep
    ranks: Sequence[str]
    all_ranks: int
    is_hidden: bool
    work: float
    slow: Place
    share: float


def find(context: Context) -> Iterator[Observation[InputWait]]:
    ranks = judged_ranks(context)
    # The main loop's own step is the one to quote, unless only an evaluation waits.
    starved = {
        rank.rank: step
        for rank in ranks
        for step in (rank.settled, rank.main_settled)
        if _is_starved(step)
    }
    if not starved:
        return
    step = max(starved.values(), key=_lasting_wait)
    waits = [stack for stack in step.stacks if stack.parts.input and stack.frames]
    is_hidden = not _waits_long(step)
    loop = _costliest(context, waits)[0]
    if is_hidden and not loop.frames:
        loop = _loader_site(context)
    slow, share = _costliest(context, [stack for stack in step.fetching if stack.frames])
    facts = InputWait(step, list(starved), len(ranks), is_hidden, _work(step), slow, share)
    yield Observation(Kind.INPUT_WAIT, facts, loop, cost=Cost(step_seconds=_idle_wait(step)))


def _by_way_of_loading(context: Context, seen: Observation[InputWait]) -> Diagnosis:
    """Behind MpDeviceLoader only its thread's stack says whether there are workers."""
    step = seen.facts.step
    seconds = dict.fromkeys(_CURES, 0.0)
    for stack in step.fetching:
        if stack.doing in seconds:
            seconds[stack.doing] += stack.parts.input
    is_starting = seconds[Doing.STARTING] * 2 > step.parts.input
    way = Doing.STARTING if is_starting else max(seconds, key=seconds.__getitem__)
    slow = seen.facts.slow.user
    return Diagnosis(cures=(cure(_CURES[way]),), origin=slow if slow != seen.place.user else None)


def _idle_wait(step: MeanStep) -> float:
    """The device may still be running the step before while the host waits."""
    return min(step.parts.input, max(0, step.parts.steady - (step.device_busy or 0)))


def _work(step: MeanStep) -> float:
    """What a step would take if its data were always ready."""
    return max(step.parts.steady - step.parts.input, step.device_busy or 0)


def _lasting_wait(step: MeanStep) -> float:
    return max(_idle_wait(step), step.batch_seconds - _work(step))


def _is_starved(step: MeanStep) -> bool:
    shortfall = step.batch_seconds - _work(step)
    # The loader's thread shares the interpreter with tracing, so it must be well behind.
    will_wait = shortfall >= max(_work(step), 2 * INPUT_SECONDS, INPUT_SECONDS * step.slowdown / 2)
    return _waits_long(step) or (will_wait and step.steps <= PREFETCHED_STEPS)


def _waits_long(step: MeanStep) -> bool:
    waited = _idle_wait(step)
    starting = sum(stack.parts.input for stack in step.stacks if stack.doing == Doing.STARTING)
    if starting * step.steps < STARTING_SECONDS * step.slowdown:
        waited = min(waited, step.parts.input - starting)
    # On a busy machine any loading takes longer, and a sleep or a download does not.
    share_running = min(1, step.running / step.parts.steady) if step.parts.steady else 0
    least = INPUT_SECONDS * (1 + (step.slowdown - 1) * share_running)
    return waited >= max(INPUT_SHARE * step.parts.steady, least)


def _loader_site(context: Context) -> Place:
    sites = [tally for site, tally in context.sites.items() if site.cause == Cause.LOADER]
    return max(sites, key=lambda tally: tally.executions).place if sites else Place()


def _costliest(context: Context, stacks: Sequence[StackMean]) -> tuple[Place, float]:
    """The user's line with the most input time, and its share."""
    seconds: dict[object, float] = defaultdict(float)
    places: dict[object, Place] = {}
    for stack in stacks:
        place = context.stacks.place(stack.frames)
        seconds[place.user or place.library] += stack.parts.input
        places.setdefault(place.user or place.library, place)
    if not any(seconds.values()):
        return Place(), 0
    line = max(seconds, key=seconds.__getitem__)
    return places[line], seconds[line] / sum(seconds.values())


def could_show(context: Context) -> bool:
    return bool(judged_ranks(context))


FINDER = Finder(
    Kind.INPUT_WAIT, find, could_show, rules=(_by_way_of_loading,), word=wording.input_wait
)
