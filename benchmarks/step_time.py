"""How closely a capture's breakdown of a step and of the whole run agrees with the job's own clock.

    python benchmarks/step_time.py [--steps N]

The job plants a delay in its dataset and one in a line of Python, uploads a large batch and waits
for a large product, and after every ten steps evaluates and saves. It times each of them itself.
Exits with 1 if a target is missed.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import xlalog

WALL_TARGET = 0.05
DELAY_TARGET = 0.10

JOB = """\
import collections
import json
import os
import sys
import time

import torch
import torch_xla
import torch_xla.core.xla_model as xm

took = collections.defaultdict(list)


class Slow(torch.utils.data.Dataset):
    def __len__(self):
        return int(sys.argv[1])

    def __getitem__(self, index):
        time.sleep(0.12)
        return torch.ones(1)


def spin(seconds):
    end = time.perf_counter() + seconds
    while time.perf_counter() < end: pass


def save_checkpoint():
    torch.save(batches, os.devnull)
    time.sleep(0.5)  # Stands for a slow disk.


def lap(name):
    global before
    now = time.perf_counter()
    took[name].append(now - before)
    before = now


device = torch_xla.device()
weight = torch.randn(1536, 1536).to(device)
batches = [torch.randn(4096, 2048) for _ in range(2)]
(weight @ weight).sum().item()  # So that no evaluation compiles.
before = time.perf_counter()
for step, scale in enumerate(torch.utils.data.DataLoader(Slow())):
    lap("input")
    spin(0.1)
    lap("line")
    batch = None
    lap("free")
    batch = batches[step % 2].to(device)
    lap("upload")
    result = (weight @ weight).sum() + batch[0, 0] * scale.to(device)
    torch_xla.sync()
    lap("sync")
    xm.wait_device_ops()
    lap("device")
    if step % 10 == 9:
        with torch.no_grad():
            for _ in range(4):
                time.sleep(0.1)
                (weight @ weight).sum().item()
        lap("evaluation")
        save_checkpoint()
        lap("saving")
print(json.dumps(took))
"""

TIMER = """\
import subprocess, sys, time
began = time.perf_counter()
subprocess.run([sys.executable, *sys.argv[2:]], check=True)
open(sys.argv[1], "w").write(str(time.perf_counter() - began))
"""


def measure(scratch: Path, options: list[str], steps: int) -> list[tuple[str, float, float, float]]:
    """For each thing timed: its name, the job's seconds, the capture's, and the error allowed."""
    script, folder = scratch / "train.py", scratch / f"capture{''.join(options)}"
    script.write_text(JOB)
    timed = scratch / "wall"
    command = [sys.executable, "-c", TIMER, timed, script, str(steps)]
    done = subprocess.run(
        [sys.executable, "-m", "xlalog", "capture", "-o", folder, *options, "--", *command],
        env={**os.environ, "PJRT_DEVICE": "CPU"},
        capture_output=True,
        text=True,
    )
    report = xlalog.analyze(folder)
    time, whole = report.time, report.run_time
    if done.returncode or time is None or whole is None:
        sys.exit(f"The job failed:\n{done.stderr}")
    laps, wall = json.loads(done.stdout), float(timed.read_text())
    phases = {name: sum(laps.pop(name)) for name in ("evaluation", "saving")}
    own = {name: sum(each[-time.steps :]) / time.steps for name, each in laps.items()}
    line = sum(one.seconds for one in time.lines if one.location.function == "spin")
    return [
        (
            "The sum of a step's parts",
            sum(own.values()),
            sum(filter(None, time.parts)),
            WALL_TARGET,
        ),
        ("A sleep in the dataset", own["input"], time.parts.input or 0, DELAY_TARGET),
        ("A slow line of Python", own["line"], line, DELAY_TARGET),
        ("An upload", own["upload"], time.parts.upload or 0, DELAY_TARGET),
        ("Waiting for the device", own["device"], time.parts.device or 0, DELAY_TARGET),
        *(
            (
                f"All {name}",
                took,
                sum(p.seconds for p in whole.phases if p.name == name),
                DELAY_TARGET,
            )
            for name, took in phases.items()
        ),
        ("All phases", wall, sum(phase.seconds for phase in whole.phases), WALL_TARGET),
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=60, help="steps of each run (default: 60)")
    steps = parser.parse_args().steps
    print("| Capture | What | By the job's clock | By xlalog | Error |\n|---|---|---|---|---|")
    missed = False
    with tempfile.TemporaryDirectory() as scratch:
        for options in ([], ["--light"]):
            for name, own, ours, most in measure(Path(scratch), options, steps):
                error = ours / own - 1
                missed |= abs(error) > most
                print(
                    f"| {''.join(options) or 'default'} | {name} | {own * 1000:.1f} ms "
                    f"| {ours * 1000:.1f} ms | {error:+.1%} "
                    f"({'within' if abs(error) <= most else 'MISSED'} {most:.0%}) |",
                    flush=True,
                )
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
