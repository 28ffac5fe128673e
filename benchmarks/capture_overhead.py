"""How much a capture slows a settled step, and how fast its folder grows.

    python benchmarks/capture_overhead.py [--turns N] [--only WORKLOAD]

The four ways of running a workload are four live processes that take turns, so a busy machine slows
them all alike. Each ratio is the median over those turns. Exits with 1 if a target is missed.
"""

from __future__ import annotations

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

WARM_UP = 14
"""Steps. Two compile, and `--light` settles after eight more."""

DEFAULT_TARGET = 1.05
GROWTH_TARGET = 200

LOOP = """
for line in sys.stdin:
    start = time.perf_counter()
    for _ in range(int(line)):
        step()
    xm.wait_device_ops()
    print((time.perf_counter() - start) / int(line), flush=True)
"""
IMPORTS = """\
import sys
import time

import torch
import torch_xla
import torch_xla.core.xla_model as xm
from torch import nn

torch.manual_seed(0)
device = torch_xla.device()
"""
TRANSFORMER = """
layer = nn.TransformerEncoderLayer(128, 4, 512, dropout=0.0, batch_first=True)
model = nn.TransformerEncoder(layer, 7).to(device)
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)


def step():
    batch = torch.randn(4, 128, 128).to(device)
    optimizer.zero_grad()
    model(batch).pow(2).mean().backward()
    optimizer.step()
    torch_xla.sync(wait=True)
"""
TINY_OPS = """
scale = torch.rand(8).to(device)


def step():
    x = torch.rand(8).to(device)
    for _ in range(50):
        x = (x * scale + scale).tanh()
    torch_xla.sync()
"""


class Workload(NamedTuple):
    """A turn takes about a second, so that it includes what the probe does once a second."""

    title: str
    script: str
    light_target: float
    steps_per_turn: int
    steps_per_dumped_turn: int


WORKLOADS = {
    "transformer": Workload("A transformer of 7 layers", TRANSFORMER, 1.03, 4, 2),
    "tiny-ops": Workload("A host-bound loop of 150 tiny ops", TINY_OPS, 1.10, 400, 50),
}


class Arm:
    """One way of running a workload, as a process that takes some steps when asked."""

    def __init__(
        self, command: list[str], folder: Path, variables: dict[str, str], steps_per_turn: int
    ) -> None:
        self.folder = folder
        self.steps_per_turn = steps_per_turn
        self.seconds: list[float] = []
        self._errors = folder.with_suffix(".stderr")
        with self._errors.open("w") as errors:
            self._process = subprocess.Popen(
                command,
                env={**os.environ, "PJRT_DEVICE": "CPU", **variables},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                text=True,
            )

    def run(self, steps: int) -> float:
        """The seconds of a mean step."""
        assert self._process.stdin and self._process.stdout
        print(steps, file=self._process.stdin, flush=True)
        answer = self._process.stdout.readline()
        if not answer:
            sys.exit(f"The workload failed:\n{self._errors.read_text()}")
        return float(answer)

    def bytes_written(self) -> int:
        sizes = (entry.stat().st_size for entry in self.folder.rglob("*") if entry.is_file())
        return sum(sizes)

    def close(self) -> None:
        if self._process.poll() is None:
            self._process.communicate()


def captured(script: Path, name: str, options: list[str], steps_per_turn: int) -> Arm:
    folder = script.with_name(name)
    command = [sys.executable, "-m", "xlalog", "capture", "-o", str(folder), *options, str(script)]
    return Arm(command, folder, {}, steps_per_turn)


def start_arms(script: Path, workload: Workload) -> dict[str, Arm]:
    hand = script.with_name("hand")
    hand.mkdir()
    by_hand = {
        "XLA_IR_DEBUG": "1",
        "XLA_HLO_DEBUG": "1",
        "PT_XLA_DEBUG": "1",
        "PT_XLA_DEBUG_FILE": str(hand / "analysis.log"),
        "XLA_SAVE_TENSORS_FILE": str(hand / "graphs.txt"),
    }
    python = [sys.executable, str(script)]
    return {
        "plain": Arm(python, script.with_name("plain"), {}, workload.steps_per_turn),
        "--light": captured(script, "light", ["--light"], workload.steps_per_turn),
        "default": captured(script, "default", [], workload.steps_per_dumped_turn),
        "by hand": Arm(python, hand, by_hand, workload.steps_per_dumped_turn),
    }


def ratio(arm: Arm, base: Arm) -> float:
    return statistics.median(a / b for a, b in zip(arm.seconds, base.seconds, strict=True))


def take_turns(arms: dict[str, Arm], turns: int) -> dict[str, float]:
    """Time the steps, and return the bytes that each arm's folder grew by in a step."""
    order = list(arms.values())
    for arm in order:
        arm.run(WARM_UP)
    before = {name: arm.bytes_written() for name, arm in arms.items()}
    for turn in range(turns):
        for arm in order[:: -1 if turn % 2 else 1]:
            arm.seconds.append(arm.run(arm.steps_per_turn))
    for arm in order:
        arm.close()
    return {
        name: (arm.bytes_written() - before[name]) / (turns * arm.steps_per_turn)
        for name, arm in arms.items()
    }


def light_growth(script: Path, light: Arm) -> float:
    """Bytes a step, against a capture that ends after warm-up: both then have their last report."""
    short = captured(script, "short", ["--light"], 0)
    short.run(WARM_UP)
    short.close()
    steps = len(light.seconds) * light.steps_per_turn
    return (light.bytes_written() - short.bytes_written()) / steps


def run(workload: Workload, turns: int) -> bool:
    """Print one workload's table. Were its targets met?"""
    with tempfile.TemporaryDirectory() as scratch:
        script = Path(scratch, "train.py")
        script.write_text(IMPORTS + workload.script + LOOP)
        arms = start_arms(script, workload)
        try:
            growth = take_turns(arms, turns)
        finally:
            for arm in arms.values():
                arm.close()
        growth["--light"] = light_growth(script, arms["--light"])
    print(f"{workload.title}: median of {turns} turns, {os.cpu_count()} cores\n")
    print("| Run | Step | Against plain | Written per step |\n|---|---|---|---|")
    for name, arm in arms.items():
        step, slowdown = statistics.median(arm.seconds), ratio(arm, arms["plain"])
        print(f"| {name} | {step * 1000:.1f} ms | {slowdown:.2f} | {growth[name]:,.0f} B |")
    targets = [
        ("--light against plain", ratio(arms["--light"], arms["plain"]), workload.light_target),
        ("default against by hand", ratio(arms["default"], arms["by hand"]), DEFAULT_TARGET),
        ("bytes per step under --light", growth["--light"], GROWTH_TARGET),
    ]
    print()
    for name, value, most in targets:
        print(f"{name}: {value:.2f} (at most {most}: {'met' if value <= most else 'MISSED'})")
    print(flush=True)
    return all(value <= most for _, value, most in targets)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--turns", type=int, default=30, help="timed turns (default: 30)")
    parser.add_argument("--only", choices=list(WORKLOADS), help="run one workload")
    options = parser.parse_args()
    names = [options.only] if options.only else list(WORKLOADS)
    met = [run(WORKLOADS[name], options.turns) for name in names]
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
