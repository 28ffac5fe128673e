"""One capture from start to end: make the folder, run the job, watch it, close the manifest."""

from __future__ import annotations

import contextlib
import os
import shutil
import signal
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from xlalog.capture import printed_numbers
from xlalog.capture.disk import DiskWatch, FullDisk, reached_size_limit
from xlalog.capture.family import TOKEN_VARIABLE, ProcessFamily
from xlalog.capture.folder import (
    Manifest,
    ProcessFolder,
    create_folder,
    now,
    process_folders,
    tidy,
)
from xlalog.capture.frozen import FrozenProcesses
from xlalog.capture.job import Job, running
from xlalog.capture.notes import closing_notes, redirected_variables
from xlalog.capture.probe import protos
from xlalog.capture.probe.files import FAULT_FILE, process_folder
from xlalog.capture.probe.marks import LOADED_MARK, STEPS_MARK
from xlalog.capture.probe.switches import Settings, switch_on
from xlalog.model.errors import CaptureError
from xlalog.model.run import Notice
from xlalog.model.wording import listing

GRACE = 30.0
"""Seconds that a job gets to leave by itself, and then again after SIGTERM."""

_LINGER = 2.0  # For helpers that leave just after their parent, like multiprocessing's tracker.
_BLAME_SIGNAL_FOR = 120.0  # A job that fails this soon after a signal is taken to have died of it.
_DISK_FULL = Notice(
    "disk-full",
    "The disk was full, so part of what the job did was not recorded. Free some space or name "
    "another disk with -o, and capture again; --light and --steps N write less.",
)
_KILLED = Notice("capture-killed", "xlalog itself was killed with SIGKILL, and the job with it.")


@dataclass(frozen=True)
class Outcome:
    """How a captured job ended. `status` is minus the signal's number if one killed it.

    `told_to_leave` says that xlalog itself got SIGTERM or SIGHUP.
    """

    folder: Path
    status: int
    ended: str
    signal: str | None
    notes: tuple[Notice, ...]
    told_to_leave: bool = False


def capture(
    command: Sequence[str], output: Path | None, *, say: Callable[[str], None], **options: Any
) -> Outcome:
    """Run `command` and record it.

    `say` gets what the user should know meanwhile. `options` are fields of `Settings`.
    """
    if not sys.platform.startswith("linux"):
        raise CaptureError("capturing needs Linux, as torch_xla does. Capture there, analyze here.")
    is_new = output is None or not os.path.exists(output)
    folder = create_folder(output)
    settings = Settings(str(folder.resolve()), **options)
    if names := redirected_variables(os.environ):
        say(f"{listing(names)} is set, but this run's output goes to {folder} instead.")
    _open_standard_streams()
    try:
        return _Supervisor(command, folder, settings, say).run()
    except CaptureError:  # The job never started, so the same command must work once it is cured.
        shutil.rmtree(folder / "processes", ignore_errors=True)
        with contextlib.suppress(OSError):
            for name in ("manifest.json", "console.log"):
                (folder / name).unlink(missing_ok=True)
            if is_new:
                folder.rmdir()
        raise


def _open_standard_streams() -> None:
    """If one was closed (`>&-`), a pipe of ours would take its number and pass for it."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)


def job_environment(settings: Settings, shared_folder: str) -> dict[str, str]:
    """A process that loads the probe gets its own folder; any other writes to the shared one."""
    environ = dict(os.environ)
    settings.export(environ)
    switch_on(environ, settings, shared_folder, release=None)
    return environ


class _Supervisor:
    def __init__(
        self, command: Sequence[str], shown: Path, settings: Settings, say: Callable[[str], None]
    ) -> None:
        self._command = command
        self._shown = shown
        self._folder = Path(settings.folder)
        self._settings = settings
        self._say = say
        self._family = ProcessFamily()
        self._disk = DiskWatch(settings.light)
        self._notes: list[Notice] = []
        try:
            self._shared = process_folder(settings.folder, "shared")
        except OSError as error:
            raise CaptureError(
                f"cannot write in {shown}: {error.strerror}. Name another folder with -o."
            ) from error
        self._full_disk = FullDisk(Path(self._shared))
        self._lost_data = False
        self._frozen = FrozenProcesses(self._folder, self._family)
        self._told_to_leave = False
        self._mark_stamp, self._mark_seen_at = 0, 0.0
        self._environ = job_environment(settings, self._shared)
        self._environ[TOKEN_VARIABLE] = self._family.token
        self._manifest = Manifest(settings, command, self._environ)

    def run(self) -> Outcome:
        log = self._folder / "console.log"
        with (
            self._family.guarded(self._close_after_kill),
            running(self._command, self._environ, self._family, log) as job,
        ):
            job.wait_until(lambda: self._look() or job.status is not None or self._at_last_step())
            job.wait_until(lambda: job.status is not None or self._is_overdue())
            forced = job.status is None
            if forced:
                self._say(f"the job is still running {GRACE:.0f} s after its last step; ending it.")
            if forced or job.status or job.stop_requests:
                job.stop(GRACE)
            else:
                self._wait_for_background(job)
        self._lost_data |= job.console.lost_output
        self._told_to_leave = any(
            n in (signal.SIGTERM, signal.SIGHUP) for _, n in job.stop_requests
        )
        status = 0 if forced else job.status or 0
        recent = [n for when, n in job.stop_requests if time.monotonic() - when < _BLAME_SIGNAL_FOR]
        if status < 0:
            return self._close(status, "signal", -status)
        if status and recent:  # A launcher turns the signal into an exit status of its own.
            return self._close(status, "signal", recent[-1])
        return self._close(status, "steps" if self._at_last_step() and not status else "exit", None)

    def _close_after_kill(self) -> None:
        """Runs in the guard process, which was forked before the job began."""
        self._notes.append(_KILLED)
        if self._full_disk.has_freed_reserve:  # The killed process had noted it.
            self._notes.append(_DISK_FULL)
        self._close(-signal.SIGKILL, "signal", signal.SIGKILL)

    def _at_last_step(self) -> bool:
        return (self._folder / STEPS_MARK).exists()

    def _is_overdue(self) -> bool:
        """The probe renews the mark for as long as the device is working off its queue."""
        with contextlib.suppress(OSError):
            if (stamp := (self._folder / STEPS_MARK).stat().st_mtime_ns) != self._mark_stamp:
                self._mark_stamp, self._mark_seen_at = stamp, time.monotonic()
        return time.monotonic() - self._mark_seen_at > GRACE

    def _look(self) -> bool:
        """What is done at each tick. It returns False, so that it can be part of a condition."""
        self._frozen.look()
        if not self._lost_data and self._full_disk.is_full():
            self._lost_data = True
            self._say(_DISK_FULL.message)
            self._full_disk.free_reserve()
            with contextlib.suppress(CaptureError):
                self._manifest.update([_DISK_FULL])
        protos.prune(os.path.join(self._shared, "hlo"))
        with contextlib.suppress(OSError, CaptureError):
            free = shutil.disk_usage(self._folder).free
            if warning := self._disk.warning(time.monotonic(), free):
                self._say(warning)
                self._manifest.update([Notice("low-disk", warning)])
        return False

    def _wait_for_background(self, job: Job) -> None:
        """After a clean exit, go on while torch_xla runs, but leave other daemons alone."""
        if job.wait_until(lambda: not self._family.members(), _LINGER):
            return
        if pids := self._running_torch_xla():
            self._say(f"waiting for the job's background work (pid {listing(pids)}).")
            job.wait_until(
                lambda: self._look() or job.stop_requests or not self._running_torch_xla()
            )
        if job.stop_requests:
            job.stop(GRACE)
        elif not job.wait_until(lambda: not self._family.members(), _LINGER if pids else 0):
            message = (
                f"The job left processes running (pid {listing(sorted(self._family.members()))}), "
                "and the capture ended without them. If they matter, end the script with `wait`."
            )
            self._notes.append(Notice("left-running", message))

    def _running_torch_xla(self) -> list[int]:
        # By name, because process.json is written only once the slow import is over.
        labels = {path.name.rpartition("-")[2] for path in self._folder.glob("processes/*")}
        return sorted(pid for pid in self._family.members() if str(pid) in labels)

    def _close(self, status: int, ended: str, number: int | None) -> Outcome:
        if self._settings.results:
            with contextlib.suppress(OSError):
                printed_numbers.record(self._folder)
        processes = process_folders(self._folder)
        loaded = (self._folder / LOADED_MARK).exists()
        notes = (*self._notes, *closing_notes(self._settings, processes, loaded))
        is_full = self._lost_data or self._full_disk.is_full() or reached_size_limit(self._folder)
        if is_full and not self._full_disk.has_freed_reserve:  # Or the manifest has the note.
            notes = (*notes, _DISK_FULL)
        if any(map(_has_died, processes)):  # That is why it ran no graph, if it ran none.
            notes = tuple(note for note in notes if note.code != "no-xla-activity")
        probed = sorted((p for p in processes if p.facts), key=lambda p: not p.ran_graphs)
        seen = {key: probed[0].facts[key] for key in ("versions", "variables")} if probed else {}
        tidy(self._folder, processes)
        name = None if number is None else _signal_name(number)
        exit_status = status if status >= 0 else None
        try:
            self._manifest.update(
                notes, finished=now(), ended=ended, exit_status=exit_status, signal=name, **seen
            )
        except CaptureError as error:  # The job's status matters more than our manifest.
            self._say(str(error))
        return Outcome(self._shown, status, ended, name, notes, self._told_to_leave)


def _has_died(process: ProcessFolder) -> bool:
    """Whether the probe recorded what the process died of."""
    fault = process.path / FAULT_FILE
    return fault.is_file() and fault.stat().st_size > 0


def _signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"
