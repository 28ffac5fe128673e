"""Tries ever smaller graphs, and remembers the smallest that failed as the job did."""

from __future__ import annotations

import functools
import shutil
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from xlalog.capture.repro import script, worker
from xlalog.capture.repro.pieces import Piece, Program
from xlalog.capture.repro.same_error import Failure, is_same
from xlalog.capture.repro.script import OpCall
from xlalog.capture.repro.shrink import shrink
from xlalog.capture.repro.trials import SECONDS_TO_START, Tries, Try, TryOutcome
from xlalog.model.graph import Stack
from xlalog.model.run import Environment

Progress = Callable[[int, int | None], None]
"""Told the tries so far, and the ops in the smallest graph that has failed, once one has."""

StacksOf = Callable[[bytes], list[Stack]]
"""The stack of each node of an HloProto."""

_PAUSES_FOR_THE_DEVICE = (1, 5)
_LEAST_PATIENCE = SECONDS_TO_START
_PATIENCE_FACTOR = 3
"""A try counts as hung after this many times what the whole graph took, if that is longer."""


class OutOfTime(Exception):
    """The time limit was reached."""


class NoDevice(Exception):
    """A try never came to its graph, so it cannot be told whether that fails."""


class Reproduction(NamedTuple):
    """A case that failed as the job did. `stacks` are its ops', last first, then their callers'."""

    case: Piece | OpCall
    stacks: list[Stack]
    hlo_text: str


class ReproSearch:
    """`first` and `smallest` stay valid whenever the search is interrupted."""

    def __init__(
        self,
        failure: Failure,
        environment: Environment,
        python: str,
        scratch: Path,
        seconds: float,
        progress: Progress | None,
    ) -> None:
        self.first: Reproduction | None = None
        self.smallest: Reproduction | None = None
        self.last_trial: Try | None = None
        self.tries = 0
        self._failure = failure
        self._environment = environment
        self._folder = scratch / "try"
        self._trials = Tries(python, scratch)
        self._deadline = time.monotonic() + seconds
        self._patience = seconds
        self._progress = progress

    def stop(self) -> None:
        self._trials.stop()

    def among_calls(self, calls: Iterable[OpCall]) -> None:
        """Try each until one fails alike."""
        for call in calls:
            if self._fails(call, list):
                return

    def within(
        self,
        program: Program,
        stacks_of: StacksOf,
        suspect: Callable[[Stack], bool],
        callers: Sequence[Stack] = (),
    ) -> bool:
        """Shrink a computation, and then the body of any call that is left. False if it works."""

        def stacks(ops: Collection[int]) -> list[Stack]:
            return stacks_of(program.located([op for op in reversed(program.ops) if op in ops]))

        @functools.cache
        def fails(ops: frozenset[int]) -> bool:
            return self._fails(program.piece(ops), lambda: [*stacks(ops), *callers])

        whole = frozenset(program.ops)
        if not whole or not fails(whole):
            return False
        located = zip(reversed(program.ops), stacks(whole), strict=True)
        suspects = {op for op, stack in located if suspect(stack)}
        needed = shrink(program.ops, suspects, program.neighbours, fails)
        for callee in program.callees(needed):
            if self.within(callee, stacks_of, suspect, [*stacks(needed), *callers]):
                break
        return True

    def _try(self) -> Try:
        """A device that has worked may take a moment to be free again after the last try."""
        for pause in (0, *_PAUSES_FOR_THE_DEVICE) if self.first else (0,):
            time.sleep(pause)
            seconds = min(self._patience, self._deadline - time.monotonic())
            trial = self.last_trial = self._trials.run(self._folder, seconds)
            self.tries += 1
            if trial.outcome is not TryOutcome.NO_DEVICE:
                return trial
        raise NoDevice

    def _fails(self, case: Piece | OpCall, stacks: Callable[[], list[Stack]]) -> bool:
        if self._progress:
            self._progress(self.tries, self.smallest and self.smallest.case.ops)
        shutil.rmtree(self._folder, ignore_errors=True)
        self._folder.mkdir()
        for name, data in script.files(case, self._environment).items():
            (self._folder / name).write_bytes(data)
        started = time.monotonic()
        trial = self._try()
        if trial.outcome is not TryOutcome.FAILED or not is_same(self._failure, trial.printed):
            if time.monotonic() >= self._deadline:
                raise OutOfTime
            return False
        if self.smallest is None or case.ops < self.smallest.case.ops:
            text = self._folder / worker.GRAPH_TEXT
            hlo_text = text.read_text(errors="replace") if text.exists() else ""
            self.smallest = Reproduction(case, stacks(), hlo_text)
        if self.first is None:
            self.first = self.smallest
            self._patience = max(_LEAST_PATIENCE, _PATIENCE_FACTOR * (time.monotonic() - started))
        return True
