"""The whole run as phases that add up to the job's wall time."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence

from xlalog.analysis.context import Context
from xlalog.analysis.time.breakdown import shown_rank
from xlalog.analysis.time.means import RankTime, Seconds
from xlalog.analysis.time.phases import PhaseKey
from xlalog.model.graph import Frame
from xlalog.model.step_time import Phase, PhaseName, RunTime, StepBar

OTHER_WORK_SHARE = 0.02
"""A statement between the steps that takes less of the loops' time is counted with the steps."""
_START_UP, _ENDING = PhaseKey(PhaseName.START_UP), PhaseKey(PhaseName.ENDING)
_COMPILING, _CAPTURE = PhaseKey(PhaseName.COMPILING), PhaseKey(PhaseName.CAPTURE)
_PIECES = 4


def run_time(context: Context) -> RunTime | None:
    """On the rank whose step is shown."""
    rank = shown_rank(context)
    if rank is None or not rank.thread.trails:
        return None
    seconds, lines = _sampled(context, rank)
    # No thread is sampled while Python starts and imports torch, or while it shuts down.
    seconds[_START_UP] += max(0, rank.thread.seconds_before)
    # Nor is a replica's thread before its first sync, which compiles.
    unseen = (context.run.totals.compile_seconds or 0) - seconds[_COMPILING]
    unseen = min(max(0, unseen), seconds[_START_UP])
    seconds[_START_UP] -= unseen
    seconds[_COMPILING] += unseen
    if wall := context.run.environment.seconds:
        seconds[_ENDING] += max(0, wall - sum(seconds.values()))
    recurring = sum(took for key, took in seconds.items() if key.name.recurs)
    merged: dict[tuple[PhaseName, Frame | None], float] = defaultdict(float)
    for key, took in seconds.items():
        if key.name == PhaseName.OTHER:
            saving = key._replace(name=PhaseName.SAVING)
            is_slight = took < OTHER_WORK_SHARE * recurring
            key = saving if saving in seconds else rank.phases.main if is_slight else key
        merged[key.name, lines.get(key)] += took
    phases = [
        Phase(name, took, line, context.sources.line(line))
        for (name, line), took in merged.items()
        if took > 0
    ]
    phases.sort(key=lambda one: (list(PhaseName).index(one.name), -one.seconds))
    return RunTime(sum(merged.values()), tuple(phases), _noise(rank.bars))


def _sampled(
    context: Context, rank: RankTime
) -> tuple[dict[PhaseKey, float], dict[PhaseKey, Frame | None]]:
    """Each phase's seconds, and the line that runs most of its graphs or takes most of its time."""
    thread, phases = rank.thread, rank.phases
    seconds: dict[PhaseKey, float] = defaultdict(float)
    working: dict[PhaseKey, dict[Frame, float]] = defaultdict(lambda: defaultdict(float))
    for at, trail in enumerate(thread.trails):
        key, parts = phases.of(trail.frames), Seconds(*(max(0, one) for one in trail.parts))
        is_opening = at < len(thread.opening)
        if is_opening and (key == _ENDING or (key == phases.main and not phases.has_loop)):
            key = _START_UP
        seconds[key] += parts.steady
        seconds[_COMPILING] += parts.compile
        seconds[_CAPTURE] += parts.capture
        if user := context.stacks.place(trail.frames).user:
            working[key][user] += parts.steady
    lines = {key: max(each, key=each.__getitem__) for key, each in working.items()}
    running = Counter[tuple[PhaseKey, Frame]]()
    for frames, times in phases.runs:
        if user := context.stacks.place(frames).user:
            running[phases.of(frames), user] += times
    lines |= {key: user for (key, user), _ in reversed(running.most_common())}
    main = {phases.main: context.stacks.place(phases.main_stack).user}
    return seconds, {key: line for key, line in (lines | main).items() if key.name.recurs}


def _noise(bars: Sequence[StepBar]) -> float | None:
    """The spread of the usual step between the quarters of the run."""
    import statistics  # Slow to import, and only a capture gets here.

    steps = [Seconds(*(part or 0 for part in bar.parts)) for bar in bars[1:]]
    times = [step.steady for step in steps if not step.compile]
    if len(times) < _PIECES or not statistics.median(times):
        return None
    cuts = [len(times) * at // _PIECES for at in range(_PIECES + 1)]
    usual = [statistics.median(times[cuts[at] : cuts[at + 1]]) for at in range(_PIECES)]
    return (max(usual) - min(usual)) / statistics.median(times)
