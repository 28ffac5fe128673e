"""What `xlalog fix` tried on a job, and what came of it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from xlalog.model.finding import Finding
from xlalog.model.results import Results
from xlalog.model.terms import Kind, Reason, Term

PATCH_FILE = "fix.patch"
JSON_FILE = "fix.json"

_CURABLE_KINDS = (Kind.RECOMPILE, Kind.CPU_FALLBACK, Kind.HOST_SYNC, Kind.REPEATED_UPLOAD)
_CURABLE_REASONS = (Reason.UNTIED, Reason.NOT_LEARNING)
_CURABLE_CRASHES = ("crash-inference-mode",)


def may_be_curable(finding: Finding) -> bool:
    """Whether `xlalog fix` has cures for this kind of problem, and a line to try them on."""
    is_known = finding.kind in _CURABLE_KINDS or finding.reason in _CURABLE_REASONS
    is_known |= any(cure.id in _CURABLE_CRASHES for cure in finding.cures)
    return is_known and finding.is_problem and finding.line is not None


class Counts(NamedTuple):
    """The runtime's own counts for one run. `fallbacks` are calls that ran on the CPU."""

    compilations: int
    executions: int
    fallbacks: int


class TrialEnding(Term):
    """How the trial of a cure ended."""

    KEPT = "kept"
    FAILED = "failed"
    DIFFERS = "results-differ"
    UNCHECKED = "results-unchecked"
    NO_GAIN = "no-gain"
    NEW_PROBLEM = "new-problem"
    OFF_DEVICE = "off-device"
    OUTDONE = "outdone"


class Attempt(NamedTuple):
    """One cure, tried in one run of the job.

    `change` says what the cure does, and `lines` holds the lines that it writes. `detail` is the
    error of a job that failed, or the problem that appeared. `results` compares the run with the
    job as it was, and is None if either crashed.
    """

    cure: str
    change: str
    lines: tuple[str, ...]
    keeps_results: bool
    ending: TrialEnding
    before: Counts
    after: Counts | None = None
    results: Results | None = None
    detail: str = ""


class Status(Term):
    """`eased` means that the patch makes a problem cheaper, though the line still has one."""

    CURED = "cured"
    EASED = "eased"
    LEFT = "left"


class Problem(NamedTuple):
    """What was wrong at one line. `file` and `line` are those of the job before the patch.

    `remains` is what is wrong there after the patch. `withheld` names the cures that were not tried
    because they change the results.
    """

    finding: Finding
    file: str | None
    line: int | None
    status: Status
    attempts: tuple[Attempt, ...] = ()
    remains: Finding | None = None
    withheld: tuple[str, ...] = ()


class Stop(Term):
    """Why the trials ended before every cure had been tried.

    `no-proof` means that two runs of the same job could not be shown to compute the same.
    """

    INTERRUPTED = "interrupted"
    TIME_LIMIT = "time-limit"
    RUN_LIMIT = "run-limit"
    NO_PROOF = "no-proof"


@dataclass(frozen=True)
class Fix:
    """`patch` is the path of the patch, or None if there is nothing to apply.

    `before` counts the job without it over `steps_before` steps, which are fewer if it crashed or
    never synced. `after` counts the job with it over `steps` steps. Both ran on `device`.
    `headline` is the verdict on the job as it was, and `new_file` holds the patch's helpers.
    """

    folder: str
    patch: str | None
    headline: str
    problems: tuple[Problem, ...]
    before: Counts
    after: Counts
    runs: int
    steps: int | None
    device: str | None
    stopped: Stop | None = None
    stop_detail: str = ""
    new_file: str | None = None
    steps_before: int | None = None
    ran_to_its_end: bool = False

    @property
    def left(self) -> tuple[Problem, ...]:
        """The problems that the patched job still has."""
        return tuple(problem for problem in self.problems if problem.status != Status.CURED)
