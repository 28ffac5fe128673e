"""Finds and signals the processes of one job.

A process group is not enough: torchrun gives each worker a session of its own, and an orphan
loses its parent. So the job carries a random token in its environment, which all of it inherits.
"""

from __future__ import annotations

import contextlib
import os
import secrets
import signal
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

TOKEN_VARIABLE = "XLALOG_JOB"


class ProcessFamily:
    """The processes that carry this job's token, and their descendants."""

    def __init__(self) -> None:
        self.token = secrets.token_hex(16)

    def members(self) -> dict[int, int]:
        """The process group of each living member, by pid."""
        needle = f"{TOKEN_VARIABLE}={self.token}".encode()
        found: dict[int, int] = {}
        children: dict[int, list[tuple[int, int]]] = {}
        for pid, parent, group in _living_processes():
            children.setdefault(parent, []).append((pid, group))
            with contextlib.suppress(OSError):
                if needle in Path(f"/proc/{pid}/environ").read_bytes():
                    found[pid] = group
        unvisited = list(found)
        while unvisited:
            for pid, group in children.pop(unvisited.pop(), []):
                found[pid] = group
                unvisited.append(pid)
        return found

    @contextlib.contextmanager
    def guarded(self, afterwards: Callable[[], object]) -> Iterator[None]:
        """If we are killed inside this block, kill the job too, then call `afterwards`.

        Nothing can catch SIGKILL, so a second process waits for our end of a pipe to close.
        """
        their_end, our_end = os.pipe()
        guard = os.fork()
        if guard == 0:
            try:
                os.setsid()
                os.closerange(0, their_end)
                os.closerange(their_end + 1, os.sysconf("SC_OPEN_MAX"))
                if not os.read(their_end, 1):
                    self.kill()
                    afterwards()
            finally:
                os._exit(0)
        os.close(their_end)
        try:
            yield
        except BaseException:
            self.kill()
            raise
        finally:
            with contextlib.suppress(OSError):
                os.write(our_end, b".")
                os.waitpid(guard, 0)
            os.close(our_end)

    def kill(self) -> None:
        # Twice, for a child that was forked while the first list was being made.
        for _ in range(2):
            send(self.members(), signal.SIGKILL)


def send(pids: Iterable[int], number: int) -> None:
    for pid in pids:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)


def _living_processes() -> Iterator[tuple[int, int, int]]:
    for name in filter(str.isdecimal, os.listdir("/proc")):
        try:
            status = Path(f"/proc/{name}/stat").read_bytes()
            state, parent, group = status.rpartition(b")")[2].split()[:3]
        except (OSError, ValueError):
            continue
        if state != b"Z":
            yield int(name), int(parent), int(group)
