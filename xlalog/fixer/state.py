"""A draft that was run, with its problems named by where they were before any edit."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from xlalog.fixer.trials import Trial
from xlalog.model.finding import Finding
from xlalog.model.fix import Counts
from xlalog.model.paths import LIBRARY, owner_of
from xlalog.model.terms import Kind

TIMED = (Kind.INPUT_WAIT, Kind.SLOW_TRACING, Kind.SLOW_COMPILE, Kind.SLOW_EXECUTION)
"""These come and go with the load on the machine, so a trial is not judged by them."""

_WORTH_A_PATCH = 0.25  # The share of the cost that a cure must save if it leaves a problem.
_COMPILATION = 5  # How many executions one is counted as. On a TPU it is far more.


class Line(NamedTuple):
    """A line of the project as the user wrote it."""

    file: str | None
    number: int | None


class Trouble(NamedTuple):
    """A problem: a finding and its symptoms. `key` is the same for it in the next run."""

    findings: tuple[Finding, ...]
    line: Line

    @property
    def kind(self) -> str:
        return self.findings[0].kind

    @property
    def key(self) -> tuple[object, ...]:
        first = self.findings[0]
        # A helper puts frames of its own, and of torch's, inside the library's.
        library = next((one for one in first.frames if owner_of(one.file).kind == LIBRARY), None)
        return self.line, first.kind, first.reason, library, first.ops


@dataclass(frozen=True, eq=False)
class State:
    """`kept` holds the positions, among all attempts, of the cures in the draft.

    `reference` is the run whose results the next cure must keep. That is the first, unless it
    crashed or a cure was allowed to change them.
    """

    trial: Trial
    reference: Trial
    own_file: Callable[[str], str | None]
    kept: tuple[int, ...] = ()

    @cached_property
    def troubles(self) -> list[Trouble]:
        """Costliest first."""
        groups = (group for group in self.trial.report.groups if group[0].is_problem)
        return [Trouble(group, self.line_of(group[0])) for group in groups]

    def line_of(self, finding: Finding) -> Line:
        file = finding.file and self.own_file(finding.file)
        if not file or not finding.line:
            return Line(finding.file, finding.line)
        return Line(file, self.trial.draft.original_line(file, finding.line))

    def at(self, line: Line) -> list[Trouble]:
        return [one for one in self.troubles if one.line == line and one.kind not in TIMED]

    def has(self, trouble: Trouble) -> bool:
        return any(one.key == trouble.key for one in self.troubles)

    def uncovers_all(self, earlier: State) -> bool:
        """Whether it ends a crash or the lack of a sync. Either hides other problems, and costs."""
        return bool(earlier.trial.failure) or (
            earlier.trial.never_syncs and not self.trial.never_syncs
        )

    def is_better_than(self, earlier: State, trouble: Trouble, is_on_cpu: bool) -> bool:
        """By the runtime's counts. What those do not show must be gone, and leave them no worse."""
        if self.uncovers_all(earlier):
            return True
        if trouble.kind == Kind.WRONG_NUMBERS:
            return not self.has(trouble)
        saving, old, new = self.saving_over(earlier), earlier.trial.counts, self.trial.counts
        if is_on_cpu and self.at(trouble.line):
            # Its transfer must buy more than the same transfer under another name.
            compiles_less = new.compilations + 1 < old.compilations
            return saving > 0 and (compiles_less or 2 * new.executions <= old.executions)
        if self.at(trouble.line):
            return saving >= _WORTH_A_PATCH * _cost(old)
        # One compilation more or less is chance.
        if trouble.kind == Kind.RECOMPILE:
            return saving > _COMPILATION
        return saving >= -_COMPILATION

    def new_since(self, earlier: State) -> list[Trouble]:
        """Trouble at a line that had none, and wrong numbers anywhere."""
        problems = earlier.trial.report.problems
        known = {(earlier.line_of(one), one.kind == Kind.WRONG_NUMBERS) for one in problems}
        return [
            one
            for one in self.troubles
            if (one.line, one.kind == Kind.WRONG_NUMBERS) not in known
            and one.kind not in TIMED
            and not self.uncovers_all(earlier)
        ]

    def saving_over(self, earlier: State) -> int:
        return _cost(earlier.trial.counts) - _cost(self.trial.counts)


def _cost(counts: Counts) -> int:
    """What the runtime had to do, in executions."""
    return _COMPILATION * counts.compilations + counts.executions + counts.fallbacks
