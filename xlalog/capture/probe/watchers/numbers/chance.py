"""What the job's random numbers depend on. Two runs can only be compared if that is the same."""

from __future__ import annotations

import random
import sys
import zlib
from typing import Any

from ...shield import precede
from ...watcher import Process
from .taps import Taps

_DRAWS = (
    "bernoulli bernoulli_ exponential_ multinomial native_dropout normal normal_ random_ randperm "
    "rrelu_with_noise uniform_"
).split()
_FIRST_SEED = 101  # The runtime's own.
_UNDRAWN = (623, 624)  # Where in its table a Mersenne Twister starts.


class Chance:
    """The device's stream of random numbers moves on at each sync, so one more sync changes every
    dropout mask. For the trials of `xlalog fix`, which add syncs, the stream is made to depend only
    on the backward passes and optimizer steps so far. `--numbers` leaves it alone."""

    def __init__(self, process: Process, taps: Taps) -> None:
        self._runtime = process.runtime
        self._is_steadied = not process.settings.numbers
        self._set_seed = process.torch_xla._XLAC._xla_set_rng_seed
        self._ticks = 0
        self._note_seed(_FIRST_SEED)
        self._first: dict[str, tuple[Any, ...]] = {}
        precede(process.torch_xla._XLAC, "_xla_set_rng_seed", taps.guarded(self._note_seed))

    def _draws(self) -> int:
        return sum(self._runtime.counter(f"xla::{op}") for op in _DRAWS)

    def _note_seed(self, seed: int, *_: Any) -> None:
        self._seed, self._draws_at_seed = seed, self._draws()

    def tick(self) -> None:
        """At each backward pass and optimizer step."""
        self._ticks += 1
        self._first = self._first or _host_states()
        if self._is_steadied and self._runtime.has_started():
            self._note_seed(zlib.crc32(b"%d" % self._ticks) >> 1)
            self._set_seed(self._seed, "")

    def at_sync(self) -> None:
        self._first = self._first or _host_states()
        if self._is_steadied and self._draws() == self._draws_at_seed:
            self._set_seed(self._seed, "")

    def facts(self) -> dict[str, object]:
        """`generators` has a checksum for torch's seed, and for each other that has been used."""
        drawn = {name for name, state in _host_states().items() if state[-1] not in _UNDRAWN}
        first = self._first.items()
        used = {name: zlib.crc32(repr(state).encode()) for name, state in first if name in drawn}
        seed = zlib.crc32(b"%d" % sys.modules["torch"].default_generator.initial_seed())
        return {
            "generators": {"torch": seed, **used},
            "follows_syncs": not self._is_steadied and self._draws() > 0,
        }


def _host_states() -> dict[str, tuple[Any, ...]]:
    """Each generator's table, and then its place in the table."""
    states = {"random": random.getstate()[1]}
    if numpy := sys.modules.get("numpy.random"):
        state = numpy.get_state(legacy=False)["state"]
        states["numpy"] = (*state.get("key", ()), state.get("pos"))
    return states
