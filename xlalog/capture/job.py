"""Runs the job as a child process and passes signals on to it."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from xlalog.capture.console import Console
from xlalog.capture.family import ProcessFamily, send
from xlalog.model.errors import CaptureError

_TICK = 0.25
_SENT_BY_KERNEL = 0x80  # si_code of a signal that the terminal sent.
_STOP_REQUESTS = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT")


class Job:
    """A running job.

    At a terminal it shares our process group, so that reading the keyboard, Ctrl-C and Ctrl-Z
    work as they always do. Elsewhere it has its own, so that it gets each signal exactly once.
    """

    def __init__(
        self, process: subprocess.Popen[bytes], family: ProcessFamily, console: Console
    ) -> None:
        self._process = process
        self._family = family
        self.console = console
        self._group = os.getpgid(process.pid)
        self._signals = _awaited_signals()
        self._told_to_stop: set[int] = set()
        self.stop_requests: list[tuple[float, int]] = []
        """The signals that asked us to stop, each with its time on the monotonic clock."""

    @property
    def status(self) -> int | None:
        """The exit status, or minus the fatal signal; None while the first process runs."""
        return self._process.poll()

    def wait_until(self, done: Callable[[], object], seconds: float = float("inf")) -> bool:
        """Pass signals on until `done()`; False if the time ran out first."""
        deadline = time.monotonic() + seconds
        while not done():
            if time.monotonic() > deadline:
                return False
            received = signal.sigtimedwait(self._signals, _TICK)
            if received is not None and received.si_signo in self._signals:
                self._pass_on(received.si_signo, received.si_code == _SENT_BY_KERNEL)
        return True

    def stop(self, grace: float) -> None:
        """End every process of the job: SIGTERM, then SIGKILL after `grace` or one more Ctrl-C."""
        # A second signal could interrupt a handler that is saving a checkpoint.
        send(self._family.members().keys() - self._told_to_stop, signal.SIGTERM)
        requests = len(self.stop_requests)
        self.wait_until(
            lambda: not self._family.members() or len(self.stop_requests) > requests, grace
        )
        self._family.kill()
        self.wait_until(lambda: self.status is not None and not self._family.members(), 5)

    def _pass_on(self, number: int, from_terminal: bool) -> None:
        name = signal.Signals(number).name
        if name == "SIGCHLD":
            return
        if name == "SIGWINCH":
            self.console.resize()
        elif name not in _STOP_REQUESTS:
            # SIGUSR1 and SIGUSR2 would kill helpers, such as data loaders, that expect neither.
            self._process.send_signal(number)
            return
        group = [pid for pid, group in self._family.members().items() if group == self._group]
        if name in _STOP_REQUESTS:
            self.stop_requests.append((time.monotonic(), number))
        if name == "SIGTERM":
            self._told_to_stop.update(group)
        from_keyboard = from_terminal and name in ("SIGINT", "SIGQUIT")
        if not (from_keyboard and self._group == os.getpgrp()):
            send(group, number)


@contextlib.contextmanager
def running(
    command: Sequence[str], environ: Mapping[str, str], family: ProcessFamily, log: Path
) -> Iterator[Job]:
    """Start the job. Signals are held back inside this block, for `Job.wait_until` to take."""
    console = Console(log)
    own_group = not _has_terminal()
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, _awaited_signals())

    def in_child() -> None:
        if own_group:
            os.setpgid(0, 0)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    try:
        try:
            process = subprocess.Popen(
                command,
                env=environ,
                stdout=console.stdout,
                stderr=console.stderr,
                close_fds=False,  # The job may have been given more, as by the shell's <(...).
                preexec_fn=in_child,
            )
        except OSError as error:
            raise CaptureError(
                f"cannot run {command[0]}: {error.strerror}. If it is a script, check its #! line."
            ) from error
        job = Job(process, family, console)
        console.start()
        yield job
        console.close()
        while signal.sigtimedwait(_awaited_signals(), 0):
            pass  # The job is over; a late signal must not cost us its manifest.
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _awaited_signals() -> set[signal.Signals]:
    names = (*_STOP_REQUESTS, "SIGUSR1", "SIGUSR2", "SIGWINCH", "SIGCHLD")
    # What we were told to ignore, as by nohup, the job inherits and ignores too.
    numbers = (signal.Signals[name] for name in names)
    return {number for number in numbers if signal.getsignal(number) != signal.SIG_IGN}


def _has_terminal() -> bool:
    try:
        os.close(os.open(os.ctermid(), os.O_RDONLY | os.O_NOCTTY))
    except OSError:
        return False
    return True
