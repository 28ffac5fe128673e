"""Whether a short run of the job would meet a problem that a longer one showed."""

from xlalog.model.finding import Finding
from xlalog.model.run import Run
from xlalog.model.terms import STEP_CAUSES, Kind


def is_missed_by(first_steps: int, run: Run, problem: Finding) -> bool:
    """It is if the problem comes later, and in under half of those steps."""
    if problem.kind == Kind.CRASH:
        return (run.totals.syncs or 0) >= first_steps
    step, steps = 0, set()
    for event in run.timelines[0].events() if run.timelines else ():
        if problem.cost.unit == "compilations":
            is_there = event.compiled
        else:
            is_there = any(frame[1:] == (problem.file, problem.line) for frame in event.frames)
        if is_there:
            steps.add(step)
        step += event.cause in STEP_CAUSES
        if step == first_steps and 2 * len(steps) >= step:
            return False
    return max(steps, default=0) >= first_steps
