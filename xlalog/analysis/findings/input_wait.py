"""The device idles while the loop waits for data."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from xlalog.analysis.advice import time as advice
from xlalog.analysis.code.stacks import Place
from xlalog.analysis.context import Context
from xlalog.analysis.finder import Finder
from xlalog.analysis.thresholds.time import (
    INPUT_SECONDS,
    INPUT_SHARE,
    PREFETCHED_STEPS,
    STARTING_SECONDS,
)
from xlalog.analysis.time.means import MeanStep, StackMean, judged_ranks
from xlalog.model.finding import Cost, Finding
from xlalog.model.origin import Origin
from xlalog.model.samples import Doing
from xlalog.model.terms import Cause, Kind, Severity
from xlalog.model.wording import duration, plural, rank_list


def find(context: Context) -> Iterator[Finding]:
    ranks = judged_ranks(context)
    starved = [rank for rank in ranks if _is_starved(rank.settled)]
    if not starved:
        return
    step = max((rank.settled for rank in starved), key=_lasting_wait)
    waits = [stack for stack in step.stacks if stack.parts.input and stack.frames]
    is_hidden = not _waits_long(step)
    loop = _costliest(context, waits)[0]
    if is_hidden and not loop.frames:
        loop = _loader_site(context)
    slow, share = _costliest(context, [stack for stack in step.fetching if stack.frames])
    evidence = []
    if len(starved) < len(ranks):
        waiting = rank_list([rank.rank for rank in starved])
        evidence.append(f"Of {plural(len(ranks), 'rank')}, these wait: {waiting}.")
    if slow.library:
        evidence.append(f"{share:.0%} of the loading time is under {slow.library.place}.")
    if is_hidden:
        message = (
            f"The loader makes a batch every {duration(step.batch_seconds)}, and a step needs one "
            f"every {duration(_work(step))}. Once the batches that it made during warm-up are "
            "used, the device idles for the difference."
        )
    else:
        message = (
            f"Waits {duration(step.parts.input)} for data in each step, "
            f"{step.parts.input / step.parts.steady:.0%} of the job's time, while the device idles."
        )
    origin = _origin(context, slow) if slow.user != loop.user else None
    if origin:
        message += f" {share:.0%} of the loading is at {origin.frame.place}."
    cure = advice.FOR_INPUT[_way_of_loading(step)]
    functions = {frame.function for stack in step.fetching for frame in stack.frames}
    if "__getitem__" not in functions:
        cure += f" {advice.FOR_ITERABLE}"
    if loop.library and loop.library.file.startswith("transformers/"):
        cure += f" {advice.FOR_TRAINER}"
    yield context.finding(
        loop,
        kind=Kind.INPUT_WAIT,
        severity=Severity.WARNING,
        message=message,
        advice=cure,
        origin=origin,
        evidence=tuple(evidence),
        cost=Cost(step_seconds=_idle_wait(step)),
    )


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


def _origin(context: Context, place: Place) -> Origin | None:
    return context.origin(place.user) if place.user else None


def _way_of_loading(step: MeanStep) -> Doing:
    """Behind MpDeviceLoader only its thread's stack says whether there are workers."""
    seconds = dict.fromkeys(advice.FOR_INPUT, 0.0)
    for stack in step.fetching:
        if stack.doing in seconds:
            seconds[stack.doing] += stack.parts.input
    if seconds[Doing.STARTING] * 2 > step.parts.input:
        return Doing.STARTING
    return max(seconds, key=seconds.__getitem__)


def could_show(context: Context) -> bool:
    return bool(judged_ranks(context))


FINDER = Finder(Kind.INPUT_WAIT, find, could_show)
