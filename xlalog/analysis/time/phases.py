"""Says which phase of a run a stack belongs to, from where it parts with the main loop's sync."""

import functools
import re
from collections.abc import Sequence
from typing import NamedTuple

from xlalog.analysis.context import Context
from xlalog.model.graph import Frame, Stack
from xlalog.model.patterns import regex
from xlalog.model.samples import BlockKind, FileBlocks, ThreadSamples
from xlalog.model.step_time import PhaseName

FEWEST_TIMED_STEPS = 3
"""Fewer steps after warm-up cannot tell a habit from one slow moment."""
SAMPLES_PER_VISIT = 3
"""A branch that is seen this many times in each step that shows it is not missed in the others."""
_SAVES = regex(
    r"_?(?:(?:async_)?save|(?:save|write|dump)_\w*(?:checkpoint|ckpt|model|state|pretrained|file)\w*)"
)
_EVALUATES = regex(
    r"_?(?:run_|do_)?(?:eval|evaluate|evaluation|validate|validation)"
    r"(?:_loop|_step|_epoch|_one_epoch|_model)?"
)
_NO_GRAD_DECORATOR = "decorate_context"


class _Turn(NamedTuple):
    """One step of the way down a stack: into a block, or at a line if there is no `kind`."""

    frame: Frame
    kind: BlockKind | None = None
    last_line: int = 0


class PhaseKey(NamedTuple):
    """`start` is where the phase's code parts from the rest; None for the main loop."""

    name: PhaseName
    start: _Turn | None = None


class Phases:
    """Those of one thread. `runs` holds each stack that ran graphs, and how often."""

    def __init__(
        self,
        context: Context,
        thread: ThreadSamples,
        files: Sequence[FileBlocks],
        runs: Sequence[tuple[Stack, int]],
    ) -> None:
        self._stacks, self._thread = context.stacks, thread
        self._blocks = {one.file: one.blocks for one in files}
        self._way = functools.cache(self._find_way)
        self.of = functools.cache(self._classify)
        self.runs = runs
        syncs = [(one.frames, one.with_grad + one.without_grad) for one in thread.syncs]
        training = thread.training_sync
        candidates = runs if thread.counts_executions else syncs
        self.main_stack, self._steps = max(candidates, key=lambda one: one[1], default=((), 0))
        if training:
            self.main_stack, self._steps = training.frames, training.with_grad
        self._main = self._way(self.main_stack)
        self._training = [one.frames for one in thread.trails if _trains(one.frames)]
        balance = sum(one.with_grad - one.without_grad for one in thread.syncs)
        trains = training or balance > 1 or (self._training and balance >= 0)
        self.main = PhaseKey(PhaseName.TRAINING if trains else PhaseName.MAIN_LOOP)
        self._inside, self.has_loop = self._way_into_the_loop()

    def _way_into_the_loop(self) -> tuple[int, bool]:
        """How many turns lead into the main loop, and whether that loop is the user's own.

        Where a library runs it, all that the user's call to that library does is inside.
        """
        inside = [at + 1 for at, turn in enumerate(self._main) if turn.kind == BlockKind.LOOP]
        if inside:
            return inside[-1], True
        owned = [self._stacks.is_user(turn.frame) for turn in self._main]
        calls = (at for at in range(1, len(owned)) if owned[at - 1] and not owned[at])
        return next(calls, 0), False

    def _find_way(self, frames: Stack) -> tuple[_Turn, ...]:
        """Outermost first, without torch's own frames."""
        way: list[_Turn] = []
        for frame in reversed(frames):
            if self._stacks.is_user(frame) or self._stacks.is_third_party(frame):
                way += [*self._blocks_around(frame), _Turn(frame)]
        return tuple(way)

    def _blocks_around(self, frame: Frame) -> list[_Turn]:
        """Those within its function, outermost first."""
        blocks = (one for one in self._blocks.get(frame.file, ()) if one[0] <= frame.line <= one[1])
        around: list[_Turn] = []
        for first, last, kind in sorted(blocks, key=lambda one: (one[0], -one[1])):
            turn = _Turn(frame._replace(line=first), kind, last)
            around = [] if kind == BlockKind.FUNCTION else [*around, turn]
        return around

    def _classify(self, frames: Stack) -> PhaseKey:
        way = self._way(frames)
        if not way:
            return PhaseKey(PhaseName.ENDING) if self._main else self.main
        pairs = enumerate(zip(way, self._main, strict=False))
        shared = next((at for at, (a, b) in pairs if a != b), min(len(way), len(self._main)))
        if named := self._named(frames, way[shared:]):
            return named
        if shared == len(way) or _trains(frames):
            return self._of_training(way, shared)
        if shared >= self._inside:
            rare = next(filter(self._is_rare, way[shared:]), None)
            return (
                self._by_its_work(way, way.index(rare, shared), recurs=True) if rare else self.main
            )
        recurs = any(turn.kind == BlockKind.LOOP for turn in way[:shared])
        key = self._by_its_work(way, shared, recurs)
        if key.name != PhaseName.OTHER or recurs:
            return key
        here, loop = way[shared].frame, self._main[shared].frame
        is_later = here[:2] == loop[:2] and here.line > loop.line
        return PhaseKey(PhaseName.ENDING if is_later else PhaseName.START_UP)

    def _named(self, frames: Stack, way: Sequence[_Turn]) -> PhaseKey | None:
        """By a function that the main loop's sync is not in."""
        own = {turn.frame[:2] for turn in self._main}
        called = [turn.frame for turn in way if turn.frame[:2] not in own]
        is_in_torch = (f for f in frames if not self._stacks.is_user(f) and f[:2] not in own)
        if any(map(_saves, called)) or any(map(_saves, is_in_torch)):
            return PhaseKey(PhaseName.SAVING, _statement(way) if way else None)
        for frame in called:
            if _EVALUATES.fullmatch(frame.function):
                return PhaseKey(PhaseName.EVALUATION, _Turn(frame._replace(line=0)))
        return None

    def _of_training(self, way: Sequence[_Turn], shared: int) -> PhaseKey:
        """Training in a loop of its own, as before fine-tuning, is a phase of its own."""
        is_apart = shared < min(self._inside, len(way)) and self._main[shared:]
        if is_apart and not any(turn.kind == BlockKind.LOOP for turn in way[:shared]):
            return PhaseKey(PhaseName.TRAINING, way[shared])
        return self.main

    def _is_rare(self, turn: _Turn) -> bool:
        """A branch that few steps take. A short one would also be in few samples."""
        if turn.kind != BlockKind.BRANCH:
            return False
        file, lines = turn.frame.file, range(turn.frame.line, turn.last_line + 1)
        visits = [one for one in self._thread.visits if one.file == file and one.line in lines]
        turns = max((one.turns for one in visits), default=0)
        is_long = sum(one.samples for one in visits) >= SAMPLES_PER_VISIT * turns > 0
        return is_long and 2 * turns <= self._steps

    def _by_its_work(self, way: Sequence[_Turn], at: int, recurs: bool) -> PhaseKey:
        """Of the block or statement that is `way[at]`. A branch may hold several phases."""
        if self._does_train(way[: at + 1]):
            return self._of_training(way, at)
        at = way.index(_statement(way[at:]), at)
        runs = [(frames, times) for frames, times in self.runs if self._is_under(frames, way, at)]
        is_a_loop = any(
            times >= FEWEST_TIMED_STEPS and self._enters(BlockKind.LOOP, frames, at)
            for frames, times in runs
        )
        evaluates = is_a_loop or (recurs and any(self._has_no_grad(one, at) for one, _ in runs))
        return PhaseKey(PhaseName.EVALUATION if evaluates else PhaseName.OTHER, way[at])

    def _does_train(self, start: Sequence[_Turn]) -> bool:
        """As a branch does that steps the optimizer after every few batches."""
        at = len(start) - 1
        syncs = (
            one.frames
            for one in self._thread.syncs
            if one.with_grad >= max(FEWEST_TIMED_STEPS, one.without_grad)
        )
        without_grad = any(
            self._is_under(frames, start, at) and self._has_no_grad(frames, at)
            for frames, _ in self.runs
        )
        trains = any(self._is_under(frames, start, at) for frames in (*syncs, *self._training))
        return trains and not without_grad

    def _is_under(self, frames: Stack, way: Sequence[_Turn], at: int) -> bool:
        return self._way(frames)[: at + 1] == way[: at + 1]

    def _enters(self, kind: BlockKind, frames: Stack, at: int) -> bool:
        return any(turn.kind == kind for turn in self._way(frames)[at:])

    def _has_no_grad(self, frames: Stack, at: int) -> bool:
        is_decorated = any(frame.function == _NO_GRAD_DECORATOR for frame in frames)
        return is_decorated or self._enters(BlockKind.NO_GRAD, frames, at)


def _statement(way: Sequence[_Turn]) -> _Turn:
    """The first turn that is not a branch. A way always ends at a line."""
    return next(turn for turn in way if turn.kind != BlockKind.BRANCH)


def _saves(frame: Frame) -> bool:
    return bool(
        _SAVES.fullmatch(frame.function) or re.search(r"distributed.checkpoint/", frame.file)
    )


def _trains(frames: Stack) -> bool:
    """Whether it is in a backward pass or an optimizer's step, which torch wraps."""
    return any(
        frame.function == "backward" or (frame.function == "wrapper" and "/optim/" in frame.file)
        for frame in frames[:1]
    )
