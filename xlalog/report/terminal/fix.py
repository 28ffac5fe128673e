"""The screen of `xlalog fix`."""

from __future__ import annotations

import shlex
from typing import TextIO

from xlalog.model.fix import Attempt, Counts, Fix, Problem, Status, Stop, TrialEnding
from xlalog.model.wording import plural
from xlalog.report.terminal.screen import Screen

_MOST_LINES = 6
_STYLES = {Status.CURED: "bold green", Status.EASED: "bold yellow", Status.LEFT: "bold red"}
_ENDINGS = {
    TrialEnding.FAILED: "the job failed.",
    TrialEnding.DIFFERS: "it changed the results.",
    TrialEnding.UNCHECKED: "the results could not be compared.",
    TrialEnding.NO_GAIN: "it did not help enough.",
    TrialEnding.NEW_PROBLEM: "it brought a new problem.",
    TrialEnding.OFF_DEVICE: "it took most of the model's work off the device.",
    TrialEnding.OUTDONE: "it helped less than another cure.",
}
_STOPS = {
    Stop.INTERRUPTED: "Interrupted, so some cures were not tried.",
    Stop.TIME_LIMIT: "The time limit was reached, so some cures were not tried.",
    Stop.RUN_LIMIT: "The limit on runs was reached. Apply any patch, and run this again to go on.",
    Stop.NO_PROOF: "No cure can be proved, since the job's results cannot be compared.",
}
_UNREACHED = "Code that those steps do not reach, such as an evaluation, needs a higher --steps."


def print_fix(fix: Fix, file: TextIO) -> None:
    screen = Screen(file)
    length = f" of {plural(fix.steps, 'step')}" if fix.steps else ""
    ran = f"{plural(fix.runs, 'run')}{length} on {_device(fix)}"
    unreached = "" if fix.ran_to_its_end else _UNREACHED
    if not fix.problems:
        screen.paragraph(fix.headline, style="bold")
        screen.paragraph(f"Nothing to fix, by {ran}. {unreached}")
        return
    cured = f"{len(fix.problems) - len(fix.left)} of {plural(len(fix.problems), 'problem')} cured"
    if eased := sum(problem.status == Status.EASED for problem in fix.problems):
        cured += f" and {eased} eased"
    screen.paragraph(f"{cured}, in {ran}.", style="bold")
    for problem in fix.problems:
        screen.blank()
        _print_problem(screen, problem)
    screen.blank()
    if fix.stopped:
        screen.paragraph(f"{_STOPS[fix.stopped]} {fix.stop_detail}")
    if not fix.patch:
        screen.paragraph("There is no patch. `xlalog capture` gives advice for what is left.")
        return
    kept = [attempt for problem in fix.problems for attempt in _kept(problem)]
    if any(attempt.results is None for attempt in kept):
        screen.paragraph(
            "The job crashed without the patch, so the patch's results are NOT checked against "
            "it. Read the patch, or compare with a run on another device."
        )
    elif len(kept) > 1 and fix.steps_before == fix.steps:
        screen.paragraph(f"In all: {_counts(fix.before, fix.after)}")
    if fix.new_file:
        screen.paragraph(f"The patch adds the file {fix.new_file}.")
    screen.paragraph(f"Apply it: patch -p1 < {shlex.quote(fix.patch)}", style="bold")


def _device(fix: Fix) -> str:
    return "torch_xla's CPU backend" if fix.device == "CPU" else f"the {fix.device or 'device'}"


def _kept(problem: Problem) -> list[Attempt]:
    return [attempt for attempt in problem.attempts if attempt.ending == TrialEnding.KEPT]


def _print_problem(screen: Screen, problem: Problem) -> None:
    place = f"{problem.file}:{problem.line}" if problem.line else ""
    source = (problem.finding.source or "").strip()
    parts = [(problem.status.ljust(5), _STYLES[problem.status]), (place, "bold"), (source, "")]
    screen.columns(parts, clip=True)
    screen.paragraph(problem.finding.message, 2)
    for attempt in _kept(problem):
        _print_cure(screen, attempt)
    if problem.remains is None:
        if not _kept(problem):
            screen.paragraph("It went with another problem's cure.", 2)
        return
    if problem.status == Status.EASED:
        screen.paragraph(f"Still there: {problem.remains.message}", 2)
    for attempt in problem.attempts:
        if attempt.ending != TrialEnding.KEPT:
            screen.paragraph(f"- Tried to {attempt.change}: {_why_not(attempt)}", 2, hang=2)
    for change in problem.withheld:
        screen.paragraph(
            f"- --allow-changes would try to {change}, which changes the results.", 2, hang=2
        )
    if not problem.attempts and not problem.withheld:
        screen.paragraph(f"No cure was proved. {problem.remains.advice}", 2)


def _print_cure(screen: Screen, attempt: Attempt) -> None:
    screen.paragraph(f"Cure: {attempt.change}.", 2)
    for line in attempt.lines[:_MOST_LINES]:
        screen.paragraph(f"+ {line}", 4, hang=4, style="green")
    screen.shown(min(len(attempt.lines), _MOST_LINES), len(attempt.lines), "line", 4)
    if attempt.results is None:
        gain, results = "The crash is gone from these steps.", "It left no results to compare with."
    else:
        after = attempt.after or attempt.before
        gain, results = _counts(attempt.before, after), attempt.results.message
        if attempt.cure == "add-sync" and after.executions > attempt.before.executions:
            gain = f"Each step is now a graph of its own: {gain}"
    if attempt.keeps_results:
        screen.paragraph(f"{gain} {results}", 2)
    else:
        screen.paragraph(gain, 2)
        screen.paragraph(f"THIS CHANGES WHAT THE JOB COMPUTES. {results}", 2, style="bold")


def _why_not(attempt: Attempt) -> str:
    is_about_results = attempt.ending in (TrialEnding.DIFFERS, TrialEnding.UNCHECKED)
    detail = attempt.results.message if attempt.results and is_about_results else attempt.detail
    return f"{_ENDINGS[attempt.ending]} {detail}"


def _counts(before: Counts, after: Counts) -> str:
    """`8 compilations to 1, 32 executions to 8.`"""
    nouns = ("compilation", "execution", "CPU fallback")
    pairs = zip(nouns, before, after, strict=True)
    changes = [f"{plural(old, noun)} to {new:,}" for noun, old, new in pairs if old != new]
    return f"{', '.join(changes)}." if changes else "The counts are as they were."
