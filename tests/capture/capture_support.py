"""Runs the real command and reads back what it wrote."""

from __future__ import annotations

import atexit
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

XLALOG = [sys.executable, "-m", "xlalog"]
JOBS = Path(__file__).parent / "jobs"
PATIENCE = 300
"""Only a bound on a hang: no test depends on how fast anything is."""

_BYTECODE = tempfile.TemporaryDirectory(prefix="xlalog-bytecode-")
atexit.register(_BYTECODE.cleanup)


def environment(**variables: str) -> dict[str, str]:
    """Ours without anything that would configure torch_xla, and always on the CPU."""
    theirs = ("XLA", "PT_XLA", "PJRT", "TF_CPP", "PYTHONUNBUFFERED")
    kept = {name: value for name, value in os.environ.items() if not name.startswith(theirs)}
    if kept.pop("PYTHONDONTWRITEBYTECODE", None):
        # Compiling torch anew for each job would double the time that these tests take.
        kept["PYTHONPYCACHEPREFIX"] = _BYTECODE.name
    return {**kept, "PJRT_DEVICE": "CPU", **variables}


def run(
    command: list[str], cwd: Path, stdin: str = "", **variables: str
) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        command,
        cwd=cwd,
        env=environment(**variables),
        input=stdin,
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )


def start(words: list[str], cwd: Path) -> subprocess.Popen[str]:
    """Start `xlalog capture -o out WORDS` with no terminal, to be signalled."""
    return subprocess.Popen(
        [*XLALOG, "capture", "-o", "out", *words],
        cwd=cwd,
        env=environment(),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=heed_signals,
    )


def heed_signals() -> None:
    """A test run started with `&` or nohup ignores these, and its children would too."""
    for number in (signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)


@dataclass(frozen=True)
class Capture:
    """A finished `xlalog capture`."""

    folder: Path
    status: int = 0
    stdout: str = ""
    stderr: str = ""

    @property
    def manifest(self) -> dict[str, Any]:
        return read_json(self.folder / "manifest.json")

    @property
    def ending(self) -> tuple[str, int | None, str | None]:
        return self.manifest["ended"], self.manifest["exit_status"], self.manifest["signal"]

    @property
    def notes(self) -> dict[str, str]:
        return {note["code"]: note["message"] for note in self.manifest["notes"]}

    @property
    def processes(self) -> list[Path]:
        """Less the folder that a launcher leaves if it waits long, as on a busy machine."""
        folders = sorted(self.folder.glob("processes/*"))
        return [one for one in folders if any(one.glob("hlo/*")) or not any(one.glob("stall.json"))]

    @property
    def process(self) -> Path:
        (only,) = self.processes
        return only

    @property
    def facts(self) -> dict[str, Any]:
        return read_json(self.process / "process.json")

    @property
    def sources(self) -> dict[str, str]:
        return read_json(self.process / "sources.json")["files"]

    @property
    def protos(self) -> list[Path]:
        return sorted((self.process / "hlo").glob("*.before_optimizations.hlo.pb"))

    def text(self, name: str) -> str:
        return (self.process / name).read_text()

    def report(self) -> dict[str, Any]:
        done = run([*XLALOG, "analyze", str(self.folder), "--format", "json"], self.folder)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)


def capture(
    words: list[str], cwd: Path, out: str = "out", stdin: str = "", **variables: str
) -> Capture:
    done = run([*XLALOG, "capture", "-o", out, *words], cwd, stdin, **variables)
    return Capture(cwd / out, done.returncode, done.stdout, done.stderr)


def finish(process: subprocess.Popen[str], cwd: Path) -> Capture:
    stdout, stderr = process.communicate(timeout=PATIENCE)
    return Capture(cwd / "out", process.returncode, stdout, stderr)


def with_jobs(folder: Path) -> Path:
    shutil.copytree(JOBS, folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("__pycache__"))
    return folder


def line_of(job: str, text: str) -> int:
    lines = (JOBS / job).read_text().splitlines()
    (number,) = (number for number, line in enumerate(lines, 1) if text in line)
    return number


def read_json(path: Path) -> Any:
    return json.loads(path.read_text())


def samples(metrics: str, name: str) -> int:
    """The metric's count in the last report of a series."""
    last = metrics.rpartition("[MetricsData")[2]
    return int(re.findall(rf"Metric: {name}\n  TotalSamples: (\d+)", last)[0])


def is_alive(pid: int) -> bool:
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def wait_for(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "still waiting"
        time.sleep(0.05)
