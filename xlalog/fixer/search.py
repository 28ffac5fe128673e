"""The loop: try the cures for the costliest problem, keep one that is proved, and go on."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from xlalog.analysis.results import compare_results
from xlalog.fixer.candidates import ON_HOST, Candidates
from xlalog.fixer.draft import Draft, written_lines
from xlalog.fixer.rewrite import Candidate
from xlalog.fixer.state import COMPILATION, Line, State, Trouble
from xlalog.fixer.trials import Stopped, Trial, Trials
from xlalog.model.fix import Attempt, Ending, Problem, Status, Stop
from xlalog.model.results import Agreement, Results
from xlalog.model.terms import Kind
from xlalog.model.wording import shorten

_MOST_IN_A_CHAIN = 3  # Cures that are tried on top of each other before any has shown a gain.
_CLEAR_SAVING = 6  # More than one compilation, which an edit can add or save by chance.


class Search:
    """`proved` is at every moment the best state whose runs were seen to be better and the same."""

    def __init__(
        self, trials: Trials, first: Trial, allow_changes: bool, say: Callable[[str], None]
    ) -> None:
        self._trials = trials
        self._allow_changes = allow_changes
        self._say = say
        self._start = self.proved = State(first, first, trials.scratch.own_file)
        self._attempts: list[tuple[Trouble, Attempt]] = []
        self._withheld: dict[Line, list[str]] = {}
        self._ran: dict[bytes, Trial] = {}
        self._repeats: dict[Trial, Trial] = {}
        self._on_host: set[Line] = set()

    def run(self) -> None:
        """Raises Stopped or KeyboardInterrupt if it is cut short."""
        tried = set()
        while waiting := [one for one in self.proved.troubles if one.key not in tried]:
            tried.add(waiting[0].key)
            if waiting[0].line not in self._on_host:
                self._cure(self.proved, self.proved, waiting[0])

    def _cure(self, base: State, state: State, trouble: Trouble) -> bool:
        """Try cures on `state` until one leaves the line with no problem, and say if one did.

        `base` is the proved state that they must beat; `state` is that, or on the way from it.
        """
        for file, candidate in self._candidates(state, trouble):
            after = self._attempt(state, trouble, file, candidate)
            if after is None:
                continue
            fresh, is_gone = after.new_since(base), _is_gone(trouble, after)
            if not fresh and self._is_better(after, base, trouble, candidate):
                is_clean = not after.at(trouble.line)
                if self.proved is base or is_clean or after.saving_over(self.proved) > 0:
                    self.proved = after
                    if candidate.cure == "on-cpu":
                        self._on_host.add(trouble.line)
                if is_clean or base.trial.failure:
                    return True
            else:
                message = shorten(fresh[0].findings[0].message, 200) if fresh else ""
                self._close(after, Ending.NEW_PROBLEM if fresh else Ending.NO_GAIN, message)
            # Its own problem may be gone and have shown the next, or share its cost with another.
            same_kind = [
                t for t in after.troubles if t.findings[0].kind == trouble.findings[0].kind
            ]
            following = fresh or after.at(trouble.line) or same_kind
            may_go_on = (
                len(after.kept) - len(base.kept) < _MOST_IN_A_CHAIN and candidate.cure != "on-cpu"
            )
            if is_gone and following and may_go_on and self._cure(base, after, following[0]):
                return True
        return False

    def _candidates(self, state: State, trouble: Trouble) -> Iterator[tuple[str, Candidate]]:
        trial, seen = state.trial, set()
        for file, candidate in Candidates(
            trial.draft, trouble.findings, trial.report.problems, state.own_file
        ):
            if candidate.text in seen or candidate.text == trial.draft.text(file):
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
        before = state.trial
        draft = before.draft.edited(file, candidate.text, candidate.helpers)
        self._say(f"run {self._trials.runs + 1}: {_place(trouble.line)}: {candidate.change}")
        trial = self._run(draft)
        lines = written_lines(before.draft.text(file), candidate.text)
        ending, results = Ending.OUTDONE, None
        keeps_results = candidate.keeps_results
        if trial.failure or not trial.counts.executions:
            ending = Ending.FAILED
        elif candidate.cure in ON_HOST and 2 * trial.products < before.products:
            ending = Ending.OFF_DEVICE
        elif not state.reference.failure:
            results = self._compare(state.reference, trial)
            # The CPU draws other random numbers than the device, which is a change but no fault.
            if self._allow_changes and candidate.cure in ON_HOST:
                keeps_results = results.verdict == Agreement.SAME
            if keeps_results and results.verdict != Agreement.SAME:
                ending = Ending.DIFFERS if results.verdict == Agreement.DIFFER else Ending.UNCHECKED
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
        if ending != Ending.OUTDONE:
            return None
        reference = state.reference if results and keeps_results else trial
        return State(trial, reference, state.own_file, (*state.kept, len(self._attempts) - 1))

    def _run(self, draft: Draft) -> Trial:
        patch = draft.patch()
        if patch not in self._ran:
            self._ran[patch] = self._trials.run(draft)
        return self._ran[patch]

    def _compare(self, reference: Trial, trial: Trial) -> Results:
        """A difference counts against a cure only if the job agrees with itself."""
        again = self._repeats.get(reference)
        results = compare_results(reference.run, trial.run, again and again.run)
        if results.verdict == Agreement.SAME or again:
            return results
        self._say(f"run {self._trials.runs + 1}: the job again, to see if its results repeat")
        again = self._repeats[reference] = self._trials.run(reference.draft)
        itself = compare_results(reference.run, again.run, again.run)
        if again.failure or itself.verdict != Agreement.SAME:
            raise Stopped(Stop.NO_PROOF, again.failure or itself.message)
        return compare_results(reference.run, trial.run, again.run)

    def _is_better(self, after: State, base: State, trouble: Trouble, candidate: Candidate) -> bool:
        if base.trial.failure:
            return True
        saving, old, new = after.saving_over(base), base.trial.counts, after.trial.counts
        if candidate.cure == "on-cpu" and after.at(trouble.line):
            # The transfer that it needs must buy more than the same transfer under another name.
            return saving > 0 and (
                new.compilations + 1 < old.compilations or 2 * new.executions <= old.executions
            )
        if trouble.findings[0].kind == Kind.WRONG_NUMBERS:
            return _is_gone(trouble, after)
        shows_in_counts = trouble.findings[0].kind == Kind.RECOMPILE or after.at(trouble.line)
        return saving >= (_CLEAR_SAVING if shows_in_counts else -COMPILATION)

    def _close(self, state: State, ending: Ending, detail: str) -> None:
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
            attempt._replace(ending=Ending.KEPT, detail="") if at in self.proved.kept else attempt
            for at, (tried_on, attempt) in enumerate(self._attempts)
            if tried_on.line == trouble.line
        )
        remains = next(
            (t.findings[0] for t in self.proved.troubles if t.line == trouble.line), None
        )
        is_eased = any(attempt.ending == Ending.KEPT for attempt in attempts)
        status = Status.CURED if remains is None else Status.EASED if is_eased else Status.LEFT
        withheld = tuple(dict.fromkeys(self._withheld.get(trouble.line, ())))
        return Problem(trouble.findings[0], *trouble.line, status, attempts, remains, withheld)


def _is_gone(trouble: Trouble, after: State) -> bool:
    return all(one.key != trouble.key for one in after.troubles)


def _place(line: Line) -> str:
    return f"{line.file}:{line.number}"
