"""Runs a draft of the job for a few steps in the scratch copy, and diagnoses it."""

from __future__ import annotations

import os
import re
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from xlalog.analysis.build import build_report
from xlalog.analysis.code.stacks import StackOptions
from xlalog.analysis.results import compare_results
from xlalog.capture.family import TOKEN_VARIABLE, ProcessFamily
from xlalog.fixer import helpers, mounts
from xlalog.fixer.draft import Draft
from xlalog.fixer.scratch import Scratch
from xlalog.model.errors import CaptureError
from xlalog.model.fix import Counts, Stop, may_be_curable
from xlalog.model.numbers import Numbers
from xlalog.model.report import Report
from xlalog.model.results import Agreement
from xlalog.model.run import SCALAR_READ, Run
from xlalog.model.samples import Unsynced
from xlalog.model.terms import Kind, Reason
from xlalog.read.files.worktree import Worktree
from xlalog.read.load import load

MOST_RUNS = 30
_LONGER = 10  # A job that trains nothing gets this many times the steps to reach a result.
_TICK = 0.1
# A cure that makes the job hang must not use up all the time that there is.
_PATIENCE, _LEAST_PATIENCE = 10, 300.0
_PRODUCT = re.compile(r"xla::(?:b?mm|\w*addb?mm|matmul|einsum|convolution\w*)")
_DRAW = re.compile(r"xla::(?:bernoulli|native_dropout|uniform|normal|rand|multinomial|exponential)")
_FATAL = (Kind.CRASH, Kind.OUT_OF_MEMORY, Kind.HANG)
_STACKS = StackOptions(True, None, (), (f"*/{helpers.MODULE}*.py",))


class Stopped(Exception):
    """No more trials can be run."""

    def __init__(self, why: Stop, detail: str = "") -> None:
        self.why = why
        self.detail = detail


@dataclass(frozen=True, eq=False)
class Trial:
    """One run of a draft, which was to be stopped after `syncs` syncs, or never if that is 0."""

    draft: Draft
    syncs: int
    run: Run
    report: Report

    @property
    def counts(self) -> Counts:
        ops = (op for op in self.run.counters if "::" in op and not op.startswith("xla::"))
        fallbacks = sum(self.run.counters[op] for op in ops if op != SCALAR_READ)
        # A cache on disk, which the run before has filled, must not pass for a cure.
        compilations = max(self.run.compilations or 0, self.report.summary.graphs or 0)
        return Counts(compilations, self.run.executions or 0, fallbacks)

    @property
    def updates(self) -> int:
        """The optimizer's steps."""
        digests = (numbers.digests for numbers in self.run.facts(Numbers))
        return max((one.steps for one in digests if one), default=0)

    @property
    def never_syncs(self) -> bool:
        grows = any(one.reason == Reason.GROWTH for one in self.report.problems)
        syncs = sum(one.digests.syncs for one in self.run.facts(Numbers) if one.digests)
        return grows and bool(self.run.facts(Unsynced) or (self.updates and not syncs))

    @property
    def draws_on_device(self) -> bool:
        return any(map(_DRAW.match, self.run.counters))

    @property
    def was_stopped(self) -> bool:
        return self.run.environment.ended == "steps"

    @property
    def products(self) -> int:
        """The matrix products and convolutions that were given to the device."""
        return sum(count for op, count in self.run.counters.items() if _PRODUCT.fullmatch(op))

    @property
    def may_have_failed_in_xla(self) -> bool:
        """Any other error is a bug in the job, which it would have on any device."""
        errors = [crash.error or "" for crash in self.run.crashes]
        is_torchs = any(error.endswith(("RuntimeError", "NotImplementedError")) for error in errors)
        return is_torchs or self.run.environment.ended == "signal"

    @property
    def failure(self) -> str | None:
        """What the job died of, if it did."""
        fatal = next((one for one in self.report.problems if one.kind in _FATAL), None)
        ended = self.run.environment
        if fatal:
            return fatal.message
        if ended.ended in ("signal", "unknown"):
            return f"It was ended by {ended.signal or 'a signal'}."
        return f"It exited with status {ended.exit_status}." if ended.exit_status else None


class Trials:
    """`folder` holds the scratch copy and the captures, and is the caller's to remove.

    `say` is told of each run.
    """

    def __init__(
        self,
        command: Sequence[str],
        project: Path,
        folder: Path,
        time_limit: float,
        say: Callable[[str], None],
    ) -> None:
        self.scratch = Scratch(project, folder / "copy")
        self.runs = 0
        self._command = [command[0], *map(self.scratch.moved, command[1:])]
        self._folder = folder
        self._say = say
        self._deadline = time.monotonic() + time_limit
        self._patience = float("inf")

    def first(self, draft: Draft, steps: int) -> Trial:
        """The job as it is, which also settles how long the other runs are."""
        first = self.run(draft, steps, "the job as it is")
        if first.never_syncs and first.was_stopped:  # Early, if each step compiles a larger graph.
            return replace(
                first, syncs=min([steps, *(one.steps for one in first.run.facts(Unsynced))])
            )
        has_results = compare_results(first.run, first.run).verdict == Agreement.SAME
        if (
            first.was_stopped
            and not has_results
            and any(map(may_be_curable, first.report.problems))
        ):
            steps, self._patience = steps * _LONGER, float("inf")
            first = self.run(draft, steps, f"the job for {steps} steps, to reach a result")
        # A job that ends by itself is compared whole, however many syncs a cure adds.
        return first if first.was_stopped or first.failure else replace(first, syncs=0)

    def as_far_as(self, earlier: Trial, draft: Draft, purpose: str) -> Trial:
        """A cure that adds syncs is stopped sooner, and would seem to do less for that alone."""
        trial = self.run(draft, earlier.syncs, purpose)
        if trial.was_stopped and 0 < trial.updates < earlier.updates - 1:
            syncs = round(trial.syncs * earlier.updates / trial.updates)
            return self.run(draft, syncs, "the same again, for as many steps as before")
        return trial

    def run(self, draft: Draft, syncs: int, purpose: str) -> Trial:
        while True:
            if self.runs == MOST_RUNS:
                raise Stopped(Stop.RUN_LIMIT)
            if time.monotonic() > self._deadline:
                raise Stopped(Stop.TIME_LIMIT)
            self.runs += 1
            self._say(f"run {self.runs}: {purpose}")
            capture = self._folder / f"run-{self.runs}"
            with self.scratch.fresh(draft.files()):
                rules = capture.with_suffix(".rules")
                told = {"XLALOG_HELPERS": draft.helper_module, "XLALOG_RULES": str(rules)}
                if self._capture(capture, syncs, told):
                    if rules.exists():
                        draft = replace(draft, rules=frozenset(rules.read_text().split()))
                    run = load([str(capture)], 1, None, None)
                    sources = Worktree(str(self.scratch.path)).text
                    return Trial(draft, syncs, run, build_report(run, _STACKS, sources, False))

    def _capture(self, capture: Path, syncs: int, variables: dict[str, str]) -> bool:
        """False if the job had to be ended because it was about to write to a linked file."""
        family, started = ProcessFamily(), time.monotonic()
        errors = self._folder / "errors.txt"
        with errors.open("wb") as stderr:
            runner = subprocess.Popen(
                [sys.executable, "-m", "xlalog.fixer.runner", capture, str(syncs), *self._command],
                cwd=Path(__file__).parents[2],
                env=self._environment() | variables | {TOKEN_VARIABLE: family.token},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=stderr,
                start_new_session=True,
                preexec_fn=self.scratch.lock_originals if mounts.are_allowed() else None,
            )
        try:
            while runner.poll() is None:
                if self.scratch.has_blocked_writer():
                    return False
                if time.monotonic() > self._deadline:
                    raise Stopped(Stop.TIME_LIMIT)
                if time.monotonic() > started + self._patience:
                    return True
                time.sleep(_TICK)
        finally:
            while family.members():
                family.kill()
            runner.wait()
        if runner.returncode:
            last_line = errors.read_text(errors="replace").strip().rpartition("\n")[2]
            raise CaptureError(last_line or "the job could not be started.")
        if self._patience == float("inf"):
            self._patience = max(_LEAST_PATIENCE, _PATIENCE * (time.monotonic() - started))
        return True

    def _environment(self) -> dict[str, str]:
        scratch = self.scratch
        # Programs stay where they are: an interpreter finds its packages from its own path.
        kept = ("PATH", "VIRTUAL_ENV", "CONDA_PREFIX", "LD_LIBRARY_PATH")
        environ = {k: v if k in kept else scratch.moved(v) for k, v in os.environ.items()}
        return (
            {"PYTHONHASHSEED": "0", "WANDB_MODE": "disabled"}
            | environ
            | {
                "PWD": str(scratch.path),
                "XLALOG_PYTHONPATH": environ.get("PYTHONPATH", ""),
                "XLALOG_SCRATCH": str(scratch.root),
                "XLALOG_PROJECT": str(scratch.project),
            }
        )
