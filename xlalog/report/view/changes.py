"""What changed between two runs in time and memory: sentences, and rows of a table."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping

from xlalog.model.device_time import DeviceTime
from xlalog.model.report import Comparison, Report
from xlalog.model.step_time import PhaseName, RunTime
from xlalog.model.wording import plural, printable, shorten
from xlalog.report.view.peak_memory import peak_text
from xlalog.report.view.phrases import quantity
from xlalog.report.view.step_time import PART_NAMES, job_seconds, known_parts

_DEVICE_LINES = 5
_STEPS = (PhaseName.TRAINING, PhaseName.MAIN_LOOP)

Row = tuple[str, str, str]
"""Before, after, and what they are."""


def phase_seconds(time: RunTime | None) -> dict[PhaseName, float]:
    """Phases of one name are alike, wherever an edit has moved their lines."""
    seconds: dict[PhaseName, float] = defaultdict(float)
    for phase in time.phases if time else ():
        seconds[phase.name] += phase.seconds
    return dict(seconds)


def time_change(comparison: Comparison) -> str:
    """The whole run, and then the recurring phase that changed most."""
    before, after = comparison.before, comparison.after
    old_step, new_step = (report.time and job_seconds(report.time) for report in (before, after))
    step = f"A step went {_from_to(old_step, new_step)}." if old_step and new_step else ""
    if not (before.run_time and after.run_time):
        return step
    whole = _from_to(before.run_time.job_seconds, after.run_time.job_seconds)
    steps = before.summary.steps, after.summary.steps
    if steps[0] and steps[1] and steps[0] != steps[1]:
        return f"The run went {whole}, for {plural(steps[0], 'step')} and then {steps[1]:,}. {step}"
    recurring = _from_to(before.run_time.recurring_seconds, after.run_time.recurring_seconds)
    old, new = phase_seconds(before.run_time), phase_seconds(after.run_time)
    names = (name for name in PhaseName if name.recurs)
    most = max(names, key=lambda name: abs(new.get(name, 0) - old.get(name, 0)))
    if most not in _STEPS:
        step = f"{most.capitalize()} went {_from_to(old.get(most, 0), new.get(most, 0))}."
    return f"The run went {whole}, and its loops {recurring}, compiling aside. {step}".strip()


def _from_to(old: float, new: float) -> str:
    return f"from {quantity(old, 's')} to {quantity(new, 's')}"


def rows(comparison: Comparison) -> Iterator[Row]:
    before, after = comparison.before, comparison.after
    yield before.verdict, after.verdict, "verdict"
    old, new = (_seconds_in_all(report) for report in (before, after))
    yield from _pairs(old, new, ("whole run", *(f"  {name}" for name in PhaseName)))
    ranks = ("ranks",) if before.has_many_ranks or after.has_many_ranks else ()
    for name in (*ranks, "steps", "executions", "compilations", "graphs"):
        yield quantity(getattr(before.summary, name)), quantity(getattr(after.summary, name)), name
    old, new = (_seconds_in_a_step(report) for report in (before, after))
    yield from _pairs(old, new, tuple(old | new))
    if before.device_time and after.device_time:
        yield from _device_rows(before.device_time, after.device_time)
    if before.peak_memory or after.peak_memory:
        yield peak_text(before.peak_memory), peak_text(after.peak_memory), "peak memory"
    notes = [f"{len(report.findings) - len(report.problems):,}" for report in (before, after)]
    yield notes[0], notes[1], "notes"


def _pairs(
    old: Mapping[str, float | None], new: Mapping[str, float | None], names: tuple[str, ...]
) -> Iterator[Row]:
    for name in names:
        if old.get(name) or new.get(name):
            yield quantity(old.get(name), "s"), quantity(new.get(name), "s"), name


def _seconds_in_all(report: Report) -> dict[str, float | None]:
    if not report.run_time:
        return {}
    phases = phase_seconds(report.run_time)
    own = {f"  {name}": phases.get(name, 0) for name in PhaseName if name != PhaseName.CAPTURE}
    return {"whole run": report.run_time.job_seconds, **own}


def _seconds_in_a_step(report: Report) -> dict[str, float | None]:
    parts = known_parts(report.time.parts) if report.time else {}
    return {
        "compile time": None if report.run_time else report.summary.compile_seconds,
        "time of a step": report.time and job_seconds(report.time),
        **{f"  {name}": parts.get(part) for part, name in PART_NAMES.items() if part != "capture"},
    }


def _device_rows(before: DeviceTime, after: DeviceTime) -> Iterator[Row]:
    """A line is known by its text, since an edit moves it."""
    names: dict[object, str] = {}
    sides: list[dict[str, float]] = []
    for time in (after, before):
        steps = time.steps or 1
        seconds: dict[str, float] = defaultdict(float, {"device time": time.seconds / steps})
        for line in time.lines:
            key = line.source or line.location.place, line.backward
            name = f"  {line.location.place}{' (backward)' * line.backward} {line.source or ''}"
            name = names.setdefault(key, printable(shorten(name.rstrip(), 56)))
            seconds[name] += line.work.seconds / steps
        sides.append(seconds)
    new, old = sides
    largest = sorted(old | new, key=lambda name: -max(old[name], new[name]))
    return _pairs(old, new, tuple(largest[: 1 + _DEVICE_LINES]))
