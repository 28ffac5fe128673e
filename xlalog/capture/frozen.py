"""Records the stall of a process in which no Python thread can run, not even the probe's.

`probe/heartbeat.py` is the other half.
"""

from __future__ import annotations

import contextlib
import json
import re
import signal
import time
from pathlib import Path
from typing import Any

from xlalog.capture.family import ProcessFamily, send
from xlalog.capture.probe.files import write_json
from xlalog.capture.probe.heartbeat import (
    HEARTBEAT_FILE,
    STACKS_FILE,
    STACKS_SIGNAL,
    STALL_FILE,
    STALL_SECONDS,
)
from xlalog.model.graph import Frame
from xlalog.model.paths import is_ours
from xlalog.model.stall import Activity, Stall, StalledThread
from xlalog.store import codec

_LOOK_EVERY = 1.0
_THREAD = re.compile(r"hread 0x([0-9a-f]+).*\n((?:  .*\n)*)")
_FRAME = re.compile(r'File "(.*)", line (\d+) in (.*)')


class FrozenProcesses:
    def __init__(self, capture: Path, family: ProcessFamily) -> None:
        self._capture = capture
        self._family = family
        self._looked_at = 0.0
        self._beats: dict[Path, tuple[int, float]] = {}
        """For each heartbeat: its file's time, and when by our clock we first saw that time."""
        self._asked: set[Path] = set()

    def look(self) -> None:
        """Call this often."""
        now = time.monotonic()
        if now - self._looked_at >= _LOOK_EVERY:
            self._looked_at = now
            for heartbeat in self._capture.glob(f"processes/*/{HEARTBEAT_FILE}"):
                with contextlib.suppress(OSError, ValueError):  # The process is leaving.
                    self._check(heartbeat, now)

    def _check(self, heartbeat: Path, now: float) -> None:
        stamp, stall = heartbeat.stat().st_mtime_ns, heartbeat.with_name(STALL_FILE)
        known, since = self._beats.setdefault(heartbeat, (stamp, now))
        if stamp != known:
            self._beats[heartbeat] = stamp, now
            if heartbeat in self._asked:  # It runs again, and keeps its own record.
                self._asked.remove(heartbeat)
                stall.unlink()
        elif now - since >= STALL_SECONDS:
            ids = json.loads(heartbeat.read_text())
            if Path(f"/proc/{ids['pid']}/task/{ids['probe']}").exists():
                self._record(heartbeat, ids, now - since)

    def _record(self, heartbeat: Path, ids: dict[str, Any], seconds: float) -> None:
        stacks = heartbeat.with_name(STACKS_FILE)
        if heartbeat not in self._asked:
            if ids["pid"] in self._family.members():
                self._asked.add(heartbeat)
                stacks.write_text("")
                # Linux gives a signal sent to a thread's id to that thread.
                send([ids["probe"]], signal.Signals[STACKS_SIGNAL])
        elif threads := threads_in(stacks.read_text(errors="replace"), ids["job"]):
            rounded = round(seconds, 1)
            stall = Stall(rounded, rounded, Activity.PYTHON, threads, holds_gil=True)
            write_json(str(heartbeat.with_name(STALL_FILE)), codec.dump(stall, object))


def threads_in(dump: str, job_threads: list[int]) -> tuple[StalledThread, ...]:
    """The threads in faulthandler's text, without the probe's thread and frames."""
    threads = []
    for ident, lines in _THREAD.findall(dump):
        frames = (Frame(name, file, int(line)) for file, line, name in _FRAME.findall(lines))
        own = tuple(frame for frame in frames if not is_ours(frame.file))
        if own:
            threads.append(StalledThread(own, int(ident, 16) in job_threads))
    return tuple(threads)
