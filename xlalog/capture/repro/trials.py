"""Runs scripts in a child process, since a compiler can abort or hang."""

from __future__ import annotations

import contextlib
import enum
import os
import select
import signal
import subprocess
from pathlib import Path
from typing import NamedTuple

from xlalog.capture.probe import switches
from xlalog.capture.probe.marks import FOLDER_VARIABLE
from xlalog.capture.repro import worker
from xlalog.capture.repro.same_error import Failure
from xlalog.model.errors import CaptureError

_MOST_OUTPUT = 1 << 22
SECONDS_TO_START = 120.0
"""A device that has not started by then is in use, or waits for other hosts."""


class TryOutcome(enum.Enum):
    """NO_DEVICE says nothing about the graph. NOT_RUN says that it could not be loaded or fed."""

    PASSED = enum.auto()
    FAILED = enum.auto()
    NOT_RUN = enum.auto()
    TIMED_OUT = enum.auto()
    NO_DEVICE = enum.auto()


class Try(NamedTuple):
    outcome: TryOutcome
    printed: Failure


class Tries:
    """The child is started on demand, and again after a try that hangs."""

    def __init__(self, python: str, scratch: Path) -> None:
        self._python = os.path.abspath(python)
        self._scratch = scratch
        self._log = scratch / "output.txt"
        self._child: subprocess.Popen[bytes] | None = None

    def run(self, folder: Path, seconds: float) -> Try:
        """Try the repro.py in `folder`."""
        started = folder / worker.STARTED
        started.unlink(missing_ok=True)
        self._log.write_bytes(b"")
        child = self._child = self._child or self._start()
        assert child.stdin and child.stdout
        with contextlib.suppress(BrokenPipeError):  # It has died, as its silence will show.
            child.stdin.write(os.fsencode(folder) + b"\n")
        first = min(max(seconds, 0), SECONDS_TO_START)
        has_answered = select.select([child.stdout], [], [], first)[0]
        if not has_answered and started.exists():
            has_answered = select.select([child.stdout], [], [], max(seconds - first, 0))[0]
        if not has_answered:
            self.stop()
            is_stuck = first == SECONDS_TO_START and not started.exists()
            return Try(TryOutcome.NO_DEVICE if is_stuck else TryOutcome.TIMED_OUT, self._printed())
        answer = child.stdout.readline().strip()
        if not answer.lstrip(b"-").isdigit():
            self.stop()
            return Try(TryOutcome.NOT_RUN, self._printed())
        status = int(answer)
        outcome = {worker.PASSED: TryOutcome.PASSED, worker.NOT_RUN: TryOutcome.NOT_RUN}.get(status)
        outcome = outcome if started.exists() else TryOutcome.NO_DEVICE
        name = next((one.name for one in signal.Signals if one == -status), None)
        return Try(outcome or TryOutcome.FAILED, self._printed()._replace(signal=name))

    def stop(self) -> None:
        """End the child, with any compiler that it started."""
        if child := self._child:
            self._child = None
            with child, contextlib.suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)

    def _start(self) -> subprocess.Popen[bytes]:
        try:
            with self._log.open("ab") as log:
                return subprocess.Popen(
                    [self._python, worker.__file__],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=log,
                    bufsize=0,
                    cwd=self._scratch,
                    env=_uncaptured_environment(),
                    start_new_session=True,  # Ctrl-C is for us to handle.
                )
        except OSError as error:
            raise CaptureError(f"cannot run {self._python}: {error.strerror}.") from None

    def _printed(self) -> Failure:
        with self._log.open("rb") as log:
            return Failure(log.read(_MOST_OUTPUT).decode(errors="replace"))


def _uncaptured_environment() -> dict[str, str]:
    """A notebook that is being captured must not record the tries as its own work."""
    left_out = {FOLDER_VARIABLE, "XLA_FLAGS", "PT_XLA_DEBUG_LEVEL", *switches.REDIRECTED}
    environment = {name: value for name, value in os.environ.items() if name not in left_out}
    if flags := switches.own_flags(os.environ):
        environment["XLA_FLAGS"] = flags
    return environment
