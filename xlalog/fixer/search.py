"""The loop: try the cures for the costliest problem, keep one that is proved, and go on."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import replace

from xlalog.analysis.results import compare_results, prints_less
from xlalog.fixer.candidates import ON_HOST, Candidates
from xlalog.fixer.draft import written_lines
from xlalog.fixer.rewrite import Candidate
from xlalog.fixer.spots import Spots
from xlalog.fixer.state import Line, State, Trouble
from xlalog.fixer.trials import Stopped, Trial, Trials
from xlalog.model.fix import Attempt, Problem, Status, Stop, TrialEnding
from xlalog.model.results import Agreement, Results
from xlalog.model.terms import Kind, Reason
from xlalog.model.wording import shorten

_MOST_STACKED = 4  # Runs, for each problem, of a cure on top of another that did not finish it.
_PRINT = "Have it print a result, such as the sum of its output, and run this again."
_OTHER_DRAWS = (
    "Both runs were given the same random numbers. A sync reseeds the device, so dropout and the "
    "like will draw others, as under another seed."
)
_THREADS = (
    "On the CPU backend, replicas are threads that draw from the same random generators in any "
    "order. Run this again with CPU_NUM_DEVICES=1."
)


class Search:
    """`proved` is at every moment the best state whose runs were seen to be better and the same."""

    def __init__(self, trials: Trials, first: Trial, steps: int, allow_changes: bool) -> None:
        self._steps = steps
        self._trials = trials
        self._allow_changes = allow_changes
        self._start = self.proved = State(first, first, trials.scratch.own_file)
        self._attempts: list[tuple[Trouble, Attempt]] = []
        self._withheld: dict[Line, list[str]] = {}
        self._repeats: dict[Trial, Trial] = {}
        self._stacked = 0
        self._on_host: set[Line] = set()
        self._useless: set[tuple[object, str]] = set()

    def run(self) -> None:
        """Raises Stopped or KeyboardInterrupt if it is cut short."""
        tried = set()
        while waiting := [one for one in self.proved.troubles if one.key not in tried]:
            trouble = self._first_of(waiting)
            tried.add(trouble.key)
            self._stacked = 0
            if trouble.line not in self._on_host:
                self._cure(self.proved, self.proved, trouble)
            trial = self.proved.trial
            if self.proved.uncovers_all(self._start) and 0 < trial.syncs < self._steps:
                longer = self._trials.run(trial.draft, self._steps, "the same, for all the steps")
                self.proved = replace(self.proved, trial=longer, reference=longer)

    def _first_of(self, waiting: list[Trouble]) -> Trouble:
        """The costliest, but a missing sync before all, and what an `if` holds before the `if`."""
        state = self.proved
        spots = Spots(state.trial.draft, state.own_file)
        found = [spots.at(one.findings[0].file, one.findings[0].line) for one in waiting]
        holders = {h for at in found for one in at for h in one.source.around(one.statement)}

        def rank(at: int) -> tuple[bool, bool]:
            grows = any(one.reason == Reason.GROWTH for one in waiting[at].findings)
            is_outer = any(one.statement in holders for one in found[at])
            return not (grows and state.trial.never_syncs), is_outer

        return waiting[min(range(len(waiting)), key=rank)]

    def _cure(self, base: State, state: State, trouble: Trouble) -> bool:
        """Try cures on `state` until one leaves the line with no problem, and say if one did.

        `base` is the proved state that they must beat; `state` is that, or on the way from it.
        """
        light: list[tuple[str, Candidate]] = []
        drastic: list[tuple[str, Candidate]] = []
        for file, candidate in self._candidates(state, trouble):
            is_drastic = candidate.cure == "on-cpu" or not candidate.keeps_results
            (drastic if is_drastic else light).append((file, candidate))
        # A line that has to run on the CPU needs no other cure under that.
        if state is not base and (light or base.at(trouble.line)):
            drastic = []
        for candidates in (light, drastic):
            # A helper is much code, so each is tried alone before any is built on.
            later = []
            for file, candidate in candidates:
                if state is not base:
                    if self._stacked == _MOST_STACKED:
                        return False
                    self._stacked += 1
                after = self._attempt(state, trouble, file, candidate)
                if after and after.has(trouble) and after.saving_over(state) <= 0:
                    self._useless.add((trouble.key, candidate.change))
                if after and self._judge(base, after, trouble, candidate.cure == "on-cpu"):
                    return True
                if after and candidate.helpers:
                    later += [after] * (candidate.cure != "on-cpu")
                elif after and self._go_on(base, after, trouble):
                    return True
            later.sort(key=lambda after: -after.saving_over(base))
            if any(self._go_on(base, after, trouble) for after in later):
                return True
        return False

    def _judge(self, base: State, after: State, trouble: Trouble, is_on_cpu: bool) -> bool:
        """Keep a state that is the best so far. True if it leaves nothing to do at this line."""
        if fresh := after.new_since(base):
            self._close(after, TrialEnding.NEW_PROBLEM, shorten(fresh[0].findings[0].message, 200))
        elif not after.is_better_than(base, trouble, is_on_cpu):
            self._close(after, TrialEnding.NO_GAIN, "")
        elif after.uncovers_all(base) or not after.at(trouble.line):
            self.proved = after
            return True
        elif self.proved is base or after.saving_over(self.proved) > 0:
            self.proved = after
            self._on_host.update([trouble.line] * is_on_cpu)
        return False

    def _go_on(self, base: State, after: State, trouble: Trouble) -> bool:
        """A problem that is gone may have hidden the next, or shared its cost with another."""
        if after.has(trouble):
            return False
        alike = [one for one in after.troubles if one.kind == trouble.kind]
        following = after.new_since(base) or after.at(trouble.line) or alike
        return bool(following) and self._cure(base, after, following[0])

    def _candidates(self, state: State, trouble: Trouble) -> Iterator[tuple[str, Candidate]]:
        trial, seen = state.trial, set()
        if trial.failure and not (trouble.kind == Kind.CRASH and trial.may_have_failed_in_xla):
            return
        for file, candidate in Candidates(
            trouble.findings, trial, Spots(trial.draft, state.own_file)
        ):
            if candidate.text in seen or candidate.text == trial.draft.text(file):
                continue
            if (trouble.key, candidate.change) in self._useless:
                continue
            seen.add(candidate.text)
            if candidate.keeps_results or self._allow_changes:
                yield file, candidate
            else:
                self._withheld.setdefault(trouble.line, []).append(candidate.change)

    def _attempt(
        self, state: State, trouble: Trouble, file: str, candidate: Candidate
    ) -> State | None:
        """The state after a cure, unless the job then fails or computes something else."""
        before, reference = state.trial, state.reference
        if candidate.keeps_results and not reference.failure:
            _check_provable(
                compare_results(reference.run, reference.run), _PRINT * (not reference.updates)
            )
        draft = before.draft.edited(file, candidate.text, candidate.helpers)
        line = trouble.line
        trial = self._trials.as_far_as(
            before, draft, f"{line.file}:{line.number}: {candidate.change}"
        )
        ending, results = TrialEnding.OUTDONE, None
        keeps_results, is_on_host = candidate.keeps_results, candidate.cure in ON_HOST
        if trial.failure or not trial.counts.executions:
            ending = TrialEnding.FAILED
        elif is_on_host and 2 * trial.products < before.products:
            ending = TrialEnding.OFF_DEVICE
        elif reference.failure:  # It may have got far enough to show a difference.
            if (partly := compare_results(reference.run, trial.run)).verdict == Agreement.DIFFER:
                ending, results = TrialEnding.DIFFERS, partly
        elif not keeps_results:
            results = compare_results(reference.run, trial.run)
        elif (results := self._compare(reference, trial)).verdict != Agreement.SAME:
            # The CPU draws other random numbers than the device, which is a change but no fault.
            if self._allow_changes and is_on_host:
                keeps_results = False
            else:
                ending = (
                    TrialEnding.DIFFERS
                    if results.verdict == Agreement.DIFFER
                    else TrialEnding.UNCHECKED
                )
        lines = written_lines(before.draft.text(file), candidate.text)
        adds_a_sync = any(line.endswith(("sync()", "mark_step()")) for line in lines)
        if results and adds_a_sync and trial.draws_on_device:
            results = results._replace(message=f"{results.message} {_OTHER_DRAWS}")
        attempt = Attempt(
            candidate.cure,
            candidate.change,
            lines,
            keeps_results,
            ending,
            before.counts,
            None if trial.failure else trial.counts,
            results,
            shorten(trial.failure or "", 200),
        )
        self._attempts.append((trouble, attempt))
        if ending != TrialEnding.OUTDONE:
            return None
        kept = (*state.kept, len(self._attempts) - 1)
        return State(trial, reference if results and keeps_results else trial, state.own_file, kept)

    def _compare(self, reference: Trial, trial: Trial) -> Results:
        """A difference counts against a cure only if the job agrees with itself."""
        if prints_less(reference.run, trial.run):
            return Results(Agreement.DIFFER, "The job no longer prints all of its results.")
        if reference not in self._repeats:
            if (results := compare_results(reference.run, trial.run)).verdict == Agreement.SAME:
                return results
            again = self._trials.run(
                reference.draft, reference.syncs, "the job again, to see if it repeats"
            )
            has_threads = (
                reference.run.environment.device == "CPU"
                and int(os.environ.get("CPU_NUM_DEVICES") or 1) > 1
            )
            _check_provable(
                compare_results(reference.run, again.run, again.run), _THREADS * has_threads
            )
            self._repeats[reference] = again
        return compare_results(reference.run, trial.run, self._repeats[reference].run)

    def _close(self, state: State, ending: TrialEnding, detail: str) -> None:
        trouble, attempt = self._attempts[state.kept[-1]]
        self._attempts[state.kept[-1]] = trouble, attempt._replace(ending=ending, detail=detail)

    def problems(self) -> tuple[Problem, ...]:
        """One for each line that had a problem, at the start or on the way to the proved state."""
        proved = self.proved
        on_the_way = [self._attempts[at][0] for at in proved.kept]
        at_the_end = [one for one in proved.troubles if one in proved.at(one.line)]
        troubles: dict[Line, Trouble] = {}
        for trouble in (*self._start.troubles, *on_the_way, *at_the_end):
            troubles.setdefault(trouble.line, trouble)
        return tuple(map(self._problem, troubles.values()))

    def _problem(self, trouble: Trouble) -> Problem:
        attempts = tuple(
            attempt._replace(ending=TrialEnding.KEPT, detail="")
            if at in self.proved.kept
            else attempt
            for at, (tried_on, attempt) in enumerate(self._attempts)
            if tried_on.line == trouble.line
        )
        remains = next(
            (t.findings[0] for t in self.proved.troubles if t.line == trouble.line), None
        )
        is_eased = any(attempt.ending == TrialEnding.KEPT for attempt in attempts)
        status = Status.CURED if remains is None else Status.EASED if is_eased else Status.LEFT
        withheld = tuple(dict.fromkeys(self._withheld.get(trouble.line, ())))
        return Problem(trouble.findings[0], *trouble.line, status, attempts, remains, withheld)


def _check_provable(with_itself: Results, hint: str) -> None:
    if with_itself.verdict != Agreement.SAME:
        raise Stopped(Stop.NO_PROOF, f"{with_itself.message} {hint}".strip())
