"""A draft that was run, with its problems named by where they were before any edit."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from xlalog.fixer.trials import Trial
from xlalog.model.finding import Finding
from xlalog.model.results import Digests
from xlalog.model.terms import Kind

TIMED = (Kind.INPUT_WAIT, Kind.SLOW_TRACING, Kind.SLOW_COMPILE, Kind.SLOW_EXECUTION)
"""These come and go with the load on the machine, so a trial is not judged by them."""

COMPILATION = 5
"""How many executions a compilation is counted as. On a TPU it is far more."""


class Line(NamedTuple):
    """A line of the project as the user wrote it."""

    file: str | None
    number: int | None


class Trouble(NamedTuple):
    """A problem: a finding and its symptoms. `key` is the same for it in the next run."""

    findings: tuple[Finding, ...]
    line: Line

    @property
    def key(self) -> tuple[object, ...]:
        first = self.findings[0]
        return self.line, first.kind, first.reason, first.library_frame, first.ops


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
        return [one for one in self.troubles if one.line == line and _is_counted(one)]

    def new_since(self, earlier: State) -> list[Trouble]:
        """Trouble at a line that had none, and wrong numbers anywhere. A crash hides all else."""
        problems = earlier.trial.report.problems
        known = {(earlier.line_of(one), one.kind == Kind.WRONG_NUMBERS) for one in problems}
        return [
            one
            for one in self.troubles
            if (one.line, one.findings[0].kind == Kind.WRONG_NUMBERS) not in known
            and _is_counted(one)
            and not earlier.trial.failure
        ]

    def saving_over(self, earlier: State) -> float:
        """How much less the runtime had to do, in executions.

        A run is stopped by its syncs, so one with more of them gets less far, and is scaled up.
        """
        old, new = earlier.trial.counts, self.trial.counts
        scale = max(1.0, earlier._updates / self._updates) if self._updates else 1.0
        calls = old.executions + old.fallbacks - scale * (new.executions + new.fallbacks)
        return calls + COMPILATION * (old.compilations - new.compilations)

    @property
    def _updates(self) -> int:
        return max((digests.steps for digests in self.trial.run.facts(Digests)), default=0)


def _is_counted(trouble: Trouble) -> bool:
    return trouble.findings[0].kind not in TIMED
