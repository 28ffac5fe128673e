"""The capture folder: making it, its manifest, and tidying it when the job has ended."""

from __future__ import annotations

import contextlib
import getpass
import itertools
import json
import os
import shutil
import socket
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from xlalog.capture.probe import protos
from xlalog.capture.probe.files import FAULT_FILE, STATUS_FILE, UNSYNCED_FILE, write_json
from xlalog.capture.probe.marks import LOADED_MARK, STEPS_MARK
from xlalog.capture.probe.switches import Settings, allowed_variables
from xlalog.model.errors import CaptureError
from xlalog.model.run import Notice
from xlalog.model.version import CAPTURE_FORMAT, VERSION

DEFAULT_NAME = "xlalog-capture"


@dataclass(frozen=True)
class ProcessFolder:
    """What one process left. `facts` is its process.json: empty if it ran without the probe."""

    path: Path
    facts: Mapping[str, Any]

    def has(self, pattern: str) -> bool:
        return any(self.path.glob(pattern))

    @property
    def ran_graphs(self) -> bool:
        files = ("graphs.txt*", "analysis.log", "fallbacks.txt", "*.part", "hlo/*.hlo.pb")
        return bool(self.facts.get("compiles")) or any(map(self.has, files))


def create_folder(wanted: Path | None) -> Path:
    """Make a new or empty folder: the runtime appends, so an old capture would pass for steps."""
    try:
        if wanted is None:
            return _first_free_folder()
        if wanted.exists() and (not wanted.is_dir() or any(wanted.iterdir())):
            raise CaptureError(
                f"{wanted} exists and is not an empty folder. Name a new one, or remove it first."
            )
        wanted.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise CaptureError(
            f"cannot make the folder {wanted or DEFAULT_NAME}: {error.strerror}. "
            "Name a folder that you can write to."
        ) from error
    return wanted


def _first_free_folder() -> Path:
    for number in itertools.count(1):
        folder = Path(DEFAULT_NAME if number == 1 else f"{DEFAULT_NAME}-{number}")
        with contextlib.suppress(FileExistsError):
            folder.mkdir()
            break
    return folder


class Manifest:
    """manifest.json. It says `"ended": "unknown"` until someone knows better."""

    def __init__(
        self, settings: Settings, command: Sequence[str], environ: Mapping[str, str], **more: object
    ) -> None:
        self._path = os.path.join(settings.folder, "manifest.json")
        self._notes: list[dict[str, str]] = []
        self._fields: dict[str, object] = {
            "format": "xlalog-capture",
            "format_version": CAPTURE_FORMAT,
            "xlalog": VERSION,
            "command": list(command),
            "cwd": os.getcwd(),
            "host": socket.gethostname(),
            "user": _user(),
            "home": os.path.expanduser("~"),
            "started": now(),
            "finished": None,
            "options": settings.options,
            "variables": allowed_variables(environ),
            "versions": {},
            "ended": "unknown",
            "exit_status": None,
            "signal": None,
            "notes": self._notes,
            **more,
        }
        self.update()

    def update(self, notes: Sequence[Notice] = (), **fields: object) -> None:
        self._notes += [note._asdict() for note in notes]
        self._fields.update(fields)
        try:
            write_json(self._path, self._fields)
        except OSError as error:
            raise CaptureError(
                f"cannot write {self._path}: {error.strerror}. "
                "Free some space, or capture to another disk."
            ) from error


def now() -> str:
    return datetime.now(timezone.utc).isoformat(timespec="milliseconds")


def _user() -> str | None:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        return None


def process_folders(capture: Path) -> list[ProcessFolder]:
    found = []
    for path in sorted(capture.glob("processes/*")):
        try:
            facts = json.loads((path / "process.json").read_text(encoding="ascii"))
        except (OSError, ValueError):
            facts = {}
        found.append(ProcessFolder(path, facts))
    return found


def unsynced_steps(capture: Path) -> int | None:
    """After how many steps the job was stopped, if it was in a loop that never synced."""
    for path in capture.glob(f"processes/*/{UNSYNCED_FILE}"):
        with contextlib.suppress(OSError, ValueError):
            return int(json.loads(path.read_bytes())["steps"])
    return None


def _keep_exit_status(process: Path) -> None:
    """It is written after the probe's last word, and not at all by a process that was killed."""
    ending = process / "ending.json"
    with contextlib.suppress(OSError, ValueError):
        (status,) = (process / STATUS_FILE).read_bytes()
        write_json(str(ending), json.loads(ending.read_bytes()) | {"status": status}, indent=None)


def tidy(capture: Path, processes: Sequence[ProcessFolder]) -> None:
    """Remove the probe's marks, unused dump files and the processes that recorded nothing."""
    for process in processes:
        fault = process.path / FAULT_FILE
        with contextlib.suppress(OSError):
            if not fault.stat().st_size:
                fault.unlink()
        says_why = any(map(process.has, (FAULT_FILE, "stall.json", UNSYNCED_FILE)))
        if not (process.ran_graphs or says_why):
            shutil.rmtree(process.path, ignore_errors=True)
            continue
        _keep_exit_status(process.path)
        for inner in process.path.glob("hlo/*/"):
            shutil.rmtree(inner, ignore_errors=True)
        protos.prune(str(process.path / "hlo"))
    working_files = capture.glob("processes/*/.*")
    for path in (capture / LOADED_MARK, capture / STEPS_MARK, *working_files):
        with contextlib.suppress(OSError):
            path.unlink()
