"""Trying cures on a job, and writing the patch for those that are proved."""

from __future__ import annotations

import dataclasses
import itertools
import os
import pathlib
import sys
import tempfile
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TextIO

from xlalog.analysis.lateness import is_missed_by
from xlalog.api.common import Path, Printable
from xlalog.capture.command import job_command
from xlalog.model import fix as model
from xlalog.model.errors import CaptureError, OutputError, XlalogError
from xlalog.model.report import Report
from xlalog.model.run import Run
from xlalog.model.terms import Verdict
from xlalog.model.wording import duration, plural
from xlalog.report import fix_json
from xlalog.report.output import replacing

if TYPE_CHECKING:
    from xlalog.fixer.trials import Trial

STEPS = 12
TIME_LIMIT = 3600.0
_WITHOUT_MOUNTS = (
    " This system allows no private mounts, so nor is what a shell command or a C library writes "
    "by an absolute path, or into a very large or neighbouring folder."
)


class NothingToJudge(XlalogError):
    """The job ran no steps that a cure could be judged by."""


class Fix(model.Fix, Printable):
    """What was tried on a job, and the patch. docs/fix.md lists its fields."""

    def to_dict(self) -> dict[str, Any]:
        """What fix.json holds."""
        return fix_json.to_dict(self)

    def print(self, file: TextIO) -> None:
        from xlalog.report.terminal.fix import print_fix

        print_fix(self, file)

    def __repr__(self) -> str:
        return f"<xlalog.Fix: {len(self.left)} of {plural(len(self.problems), 'problem')} left>"


def fix(
    job: Path | Sequence[str],
    output: Path | None = None,
    *,
    python: str | None = None,
    steps: int = STEPS,
    allow_changes: bool = False,
    time_limit: float = TIME_LIMIT,
    progress: Callable[[str], None] | None = None,
) -> Fix:
    """Try cures on a scratch copy of the working directory, and write `output`/fix.patch.

    `job` is a script, or the words that `xlalog fix` takes, such as `["-m", "train", "--small"]`.
    After `time_limit` seconds, or on Ctrl-C, what is proved so far is kept. `progress` is given a
    line before each run. Raises XlalogError if the job cannot be started, or runs no steps.
    """
    if not sys.platform.startswith("linux"):
        raise CaptureError("trying cures needs Linux, as torch_xla does.")
    from xlalog.fixer import mounts
    from xlalog.fixer.draft import Draft
    from xlalog.fixer.search import Search
    from xlalog.fixer.trials import MOST_RUNS, Stopped, Trials

    words = [os.fspath(job)] if isinstance(job, str | os.PathLike) else list(job)
    if words in ([], ["--"], ["-m"]) or steps < 2:
        raise ValueError("fix() needs a job to run, and at least 2 steps")
    project, say = pathlib.Path.cwd(), progress or (lambda _: None)
    command = job_command(words, python)
    if words[0] != "--":
        command[0] = os.path.abspath(command[0])
    import_folder = _import_folder(words, project)
    folder = _usable_folder(output)
    say(
        f"the job will run up to {MOST_RUNS} times, for {plural(steps, 'step')} each, in a scratch "
        "copy of this folder. What it writes to absolute paths elsewhere, or sends over the "
        "network, is not guarded." + ("" if mounts.are_allowed() else _WITHOUT_MOUNTS)
    )
    stopped = None
    with tempfile.TemporaryDirectory(prefix="xlalog-fix-", ignore_cleanup_errors=True) as scratch:
        trials = Trials(command, project, pathlib.Path(scratch).resolve(), time_limit, say)
        try:
            first = trials.first(Draft.of(project, import_folder or "."), steps)
        except Stopped:
            raise NothingToJudge(
                f"the job did not finish {plural(steps, 'step')} in {duration(time_limit)}. "
                "Lower --steps, or raise --time-limit."
            ) from None
        _check_it_ran(first)
        if import_folder is None:
            folder_of_script = _script_folder(first, trials.scratch.own_file)
            first = dataclasses.replace(first, draft=Draft.of(project, folder_of_script))
        search = Search(trials, first, steps, allow_changes)
        try:
            search.run()
        except Stopped as stop:
            stopped = stop
        except KeyboardInterrupt:
            stopped = Stopped(model.Stop.INTERRUPTED)
    proved = search.proved.trial
    patch = proved.draft.patch()
    steps_before = steps_after = first.syncs if first.never_syncs else first.report.summary.steps
    if first.failure or (first.never_syncs and proved.syncs > first.syncs):
        steps_after = proved.report.summary.steps
    result = Fix(
        folder,
        os.path.join(folder, model.PATCH_FILE) if patch else None,
        first.report.headline,
        search.problems(),
        first.counts,
        proved.counts,
        trials.runs,
        steps_after,
        proved.run.environment.device,
        stopped.why if stopped else None,
        stopped.detail if stopped else "",
        proved.draft.new_file,
        steps_before,
        not proved.was_stopped,
    )
    _write(result, patch)
    return result


def options_to_offer(run: Run, report: Report) -> list[str] | None:
    """Those with which `xlalog fix` would meet the report's problems. None if it can cure none."""
    curable = list(filter(model.may_be_curable, report.problems))
    if not any(is_missed_by(STEPS, run, problem) for problem in curable):
        return [] if curable else None
    # One more than the job took, so that what followed its last sync is run too.
    return ["--steps", str(max(run.totals.syncs or 0, STEPS) + 1)]


def _import_folder(words: Sequence[str], project: pathlib.Path) -> str | None:
    """The folder that is first on the job's `sys.path`, where a new module can be imported from.

    None if the words do not say, as when a shell script starts the job.
    """
    if words[0] not in ("--", "-m"):
        script = pathlib.Path(words[0]).resolve()
        if not script.is_relative_to(project):
            raise CaptureError(
                f"{words[0]} is outside the working directory, which is what gets copied and "
                "patched. Run xlalog fix from a folder that holds it."
            )
        return str((script if script.is_dir() else script.parent).relative_to(project))
    before_module = itertools.takewhile(lambda word: word != "-m", words)
    scripts = (pathlib.Path(word).resolve() for word in before_module if word.endswith(".py"))
    inside = (str(s.parent.relative_to(project)) for s in scripts if s.is_relative_to(project))
    return next(inside, "." if "-m" in words else None)


def _script_folder(first: Trial, own_file: Callable[[str], str | None]) -> str:
    """A script's frame is the outermost of a stack. Under `-m`, one of Python's own is."""
    outermost = (one.frames[-1].file for one in first.report.problems if one.frames)
    return os.path.dirname(next(filter(None, map(own_file, outermost)), "")) or "."


def _usable_folder(output: Path | None) -> str:
    """A folder that holds nothing but an earlier result, which is replaced."""
    folder = "xlalog-fix" if output is None else os.fspath(output)
    if os.path.lexists(folder) and (
        not os.path.isdir(folder) or set(os.listdir(folder)) - {model.PATCH_FILE, model.JSON_FILE}
    ):
        raise OutputError(f"{folder} holds other files. Name a new or empty folder with -o.")
    nearest = next(one for one in pathlib.Path(folder, "_").absolute().parents if one.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise OutputError(f"cannot write in {nearest}. Name another folder with -o.")
    return folder


def _check_it_ran(first: Trial) -> None:
    report = first.report
    if not first.counts.executions and not any(one.line for one in report.problems):
        why = first.failure or "Does it move its model to the XLA device?"
        raise NothingToJudge(f"the job ran no XLA graph. {why} `xlalog capture` shows its output.")
    if report.verdict == Verdict.INCONCLUSIVE and not report.problems:
        raise NothingToJudge(f"there is nothing to judge a cure by. {report.headline}")


def _write(result: Fix, patch: bytes) -> None:
    os.makedirs(result.folder, exist_ok=True)
    pathlib.Path(result.folder, model.PATCH_FILE).unlink(missing_ok=True)
    if result.patch:
        with replacing(result.patch) as file:
            file.write(patch)
    with replacing(os.path.join(result.folder, model.JSON_FILE)) as file:
        file.write(fix_json.render(result).encode())
