"""The syncs of one thread: where they are, what ran between them, and which of them end steps."""

from __future__ import annotations

import bisect
import time
from collections.abc import Sequence
from types import FrameType

from .....model.paths import LIBRARY, USER
from ...sources import kind_of
from ...stacks import Call, frame_json, own_stack
from .ledger import FEWEST_TRAINING_STEPS
from .places import Frames, trail_of

_MOST_STACKS = 1000
_SITES_SAVED = 20
_STEADY_STEPS, _SHORT_STEP = 8, 0.01
_SKIPPED_FOR = 0.1  # The session skips syncs for this long after one that it passes on.


class _Site:
    """A line that syncs. Each call counts by what has happened since its last.

    It is `with_grad` if autograd has recorded ops, `without_grad` if only graphs have run, and
    otherwise idle. A site that `leads` comes before its step's work, as MpDeviceLoader's does.
    """

    def __init__(self, trail: Frames, grad_ops: int, graphs: int) -> None:
        self.trail = trail
        self.grad_ops, self.graphs = grad_ops, graphs
        self.with_grad = self.without_grad = 0
        self.leads: bool | None = None


class Syncs:
    """A step ends at the last sync before one of its syncs comes round again.

    `step_ends` has the moment of each, and whether the step had autograd record ops. `turn` goes up
    with each step of training, or with each of any kind while the job does not train.
    """

    def __init__(self) -> None:
        self.last = self.ended_at = 0.0
        self.turn = self.graphs = 0
        self.step_ends: list[tuple[float, bool]] = []
        self.new_stacks: list[Sequence[Call]] = []
        self.in_step: set[_Site] = set()
        self.has_loader_threads = False
        self._has_grad = False
        self._grad_ops = self._training_steps = self._count = self._alike = 0
        self._usual: tuple[_Site, int] | None = None
        self._by_stack: dict[tuple[int, ...], tuple[_Site, Sequence[Call]]] = {}
        self._sites: dict[Frames, _Site] = {}
        self._launches: list[tuple[float, Frames]] = []

    @property
    def is_steady(self) -> bool:
        """Whether the steps are so short and so alike that most of their syncs need not be seen."""
        is_evaluating = self._training_steps >= FEWEST_TRAINING_STEPS and not self._has_grad
        return self._alike >= _STEADY_STEPS and not is_evaluating

    def add(self, count: int, caller: FrameType, grad_ops: int, graphs: int) -> None:
        """On the thread itself, which has so far recorded `grad_ops` and started `graphs`."""
        now, site = time.time(), self._site_of(caller)
        if count - 1 > self._count:
            self.catch_up(count - 1, grad_ops, site)
        self._count = count
        step, is_short = (site, grad_ops - site.grad_ops), now - self.last < _SHORT_STEP
        self._alike = self._alike + 1 if step == self._usual and is_short else 0
        self._usual = step
        has_grad, has_run = grad_ops != site.grad_ops, graphs != site.graphs
        if site.leads is None:
            site.leads = not has_grad
        if graphs != self.graphs:
            self._launches.append((now, site.trail))
        site.grad_ops = self._grad_ops = grad_ops
        site.graphs = self.graphs = graphs
        if not (has_grad or has_run):
            return
        if site in self.in_step:
            self.end_step()
        self.in_step.add(site)
        site.with_grad += has_grad
        site.without_grad += not has_grad
        self._has_grad |= has_grad
        self._training_steps = max(self._training_steps, site.with_grad)
        self.turn += has_grad or self._training_steps < FEWEST_TRAINING_STEPS
        self.last = now

    def catch_up(self, count: int, grad_ops: int | None, site: _Site | None = None) -> None:
        """Steady syncs were skipped, up to number `count`. `site` is where the next one is.

        Autograd's count tells how many of them were steps, if an evaluation came in between.
        """
        steps = skipped = count - self._count
        self._count, now = count, time.time()
        if not (self._usual and self.is_steady and skipped > 0):
            return
        usual, ops = self._usual
        if ops > 0 and grad_ops is not None:
            steps = max(0, min(steps, round((grad_ops - usual.grad_ops) / ops) - (site is usual)))
        began, period = self.last, min((now - self.last) / (skipped + 1), _SKIPPED_FOR / skipped)
        ends = [(began + period * step, ops > 0) for step in range(steps)]
        if ends:
            self.step_ends += ends
            self.ended_at, self.last = ends[-1][0], began + period * steps
        usual.grad_ops = self._grad_ops = usual.grad_ops + ops * steps
        usual.with_grad += steps * (ops > 0)
        usual.without_grad += steps * (ops <= 0)
        self.turn += steps

    def _site_of(self, caller: FrameType | None) -> _Site:
        quick: list[int] = []
        while caller is not None:
            quick += id(caller.f_code), caller.f_lasti
            caller = caller.f_back
        return (self._by_stack.get(tuple(quick)) or self._learn(tuple(quick)))[0]

    def _learn(self, quick: tuple[int, ...]) -> tuple[_Site, Sequence[Call]]:
        # One line's offset changes as Python specialises it, so lines tell syncs apart.
        stack = own_stack()
        trail = tuple(one for one in trail_of(stack) if kind_of(one[1]) in (USER, LIBRARY))
        if len(self._by_stack) >= _MOST_STACKS:
            self._by_stack.clear()
        key = trail if trail in self._sites or len(self._sites) < _MOST_STACKS else ()
        site = self._sites.setdefault(key, _Site(key, self._grad_ops, self.graphs))
        # The stack is kept so that no other code object can take one of these ids.
        self._by_stack[quick] = site, stack
        self.new_stacks.append(stack)
        if any(code.co_filename.endswith("parallel_loader.py") for code, _, _ in stack):
            self.has_loader_threads = True
        return site, stack

    def end_step(self) -> None:
        if self.last > self.ended_at:
            self.ended_at = self.last
            self.step_ends.append((self.last, self._has_grad))
        self.in_step, self._has_grad = set(), False

    def launcher(self, requested: float) -> Frames | None:
        """The trail of the sync that started the execution which was requested at this moment."""
        at = bisect.bisect(self._launches, (requested,))
        near = self._launches[max(0, at - 1) : at + 1]
        return min(near, key=lambda one: abs(one[0] - requested))[1] if near else None

    def forget_launches(self, most: int) -> None:
        del self._launches[:-most]

    def saved(self) -> list[dict[str, object]]:
        sites = sorted(self._sites.values(), key=lambda one: -one.with_grad - one.without_grad)
        return [
            {
                "frames": [frame_json(*frame) for frame in site.trail],
                "with_grad": site.with_grad,
                "without_grad": site.without_grad,
                "is_pending": bool(site.leads) and site.grad_ops != self._grad_ops,
            }
            for site in sites[:_SITES_SAVED]
        ]
