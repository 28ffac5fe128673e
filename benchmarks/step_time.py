"""How closely a capture's breakdown of a step agrees with the job's own clock.

    python benchmarks/step_time.py [--steps N]

The job plants a delay in its dataset and one in a line of Python, uploads a large batch and waits
for a large product, and times each of them itself. Exits with 1 if a target is missed.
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


def lap(name):
    global before
    now = time.perf_counter()
    took[name].append(now - before)
    before = now


device = torch_xla.device()
weight = torch.randn(1536, 1536).to(device)
batches = [torch.randn(4096, 2048) for _ in range(2)]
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
print(json.dumps(took))
"""


def measure(scratch: Path, options: list[str], steps: int) -> list[tuple[str, float, float, float]]:
    """For each thing timed: its name, the job's seconds, the capture's, and the error allowed."""
    script, folder = scratch / "train.py", scratch / f"capture{''.join(options)}"
    script.write_text(JOB)
    done = subprocess.run(
        [sys.executable, "-m", "xlalog", "capture", "-o", folder, *options, script, str(steps)],
        env={**os.environ, "PJRT_DEVICE": "CPU"},
        capture_output=True,
        text=True,
    )
    time = xlalog.analyze(folder).time
    if done.returncode or time is None or time.step_seconds is None:
        sys.exit(f"The job failed:\n{done.stderr}")
    laps = json.loads(done.stdout)
    own = {name: sum(each[-time.steps :]) / time.steps for name, each in laps.items()}
    line = sum(one.seconds for one in time.lines if one.location.function == "spin")
    return [
        ("The sum of the parts", sum(own.values()), sum(filter(None, time.parts)), WALL_TARGET),
        ("A sleep in the dataset", own["input"], time.parts.input or 0, DELAY_TARGET),
        ("A slow line of Python", own["line"], line, DELAY_TARGET),
        ("An upload", own["upload"], time.parts.upload or 0, DELAY_TARGET),
        ("Waiting for the device", own["device"], time.parts.device or 0, DELAY_TARGET),
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=60, help="steps of each run (default: 60)")
    steps = parser.parse_args().steps
    print("| Capture | In a step | By the job's clock | By xlalog | Error |\n|---|---|---|---|---|")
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
