"""How much a capture slows a steady training step, and how fast its folder grows.

    python benchmarks/capture_overhead.py [--steps N] [--layers N] [--tokens N]

The four arms run as four live processes that take one step each in turn, so a busy machine slows
all of them alike. Each ratio is the median over those turns. Exits with 1 if a target is missed.
"""

from __future__ import annotations

import argparse
import os
import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

WARM_UP = 4
LIGHT_TARGET = 1.3
NOISE = 1.05
"""The default and "by hand" do the same work, so they are told apart only beyond this ratio."""

WORKLOAD = """\
import sys
import time

import torch
import torch_xla
from torch import nn

torch.manual_seed(0)
device = torch_xla.device()
layer = nn.TransformerEncoderLayer(128, 4, 512, dropout=0.0, batch_first=True)
model = nn.TransformerEncoder(layer, int(sys.argv[1])).to(device)
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
for _ in sys.stdin:
    start = time.perf_counter()
    batch = torch.randn(4, int(sys.argv[2]), 128).to(device)
    optimizer.zero_grad()
    model(batch).pow(2).mean().backward()
    optimizer.step()
    torch_xla.sync(wait=True)
    print(time.perf_counter() - start, flush=True)
"""


class Arm:
    """One way of running the workload, as a process that takes a step when asked."""

    def __init__(self, command: list[str], folder: Path, variables: dict[str, str]) -> None:
        self.folder = folder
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

    def step(self) -> float:
        assert self._process.stdin and self._process.stdout
        print(file=self._process.stdin, flush=True)
        answer = self._process.stdout.readline()
        if not answer:
            sys.exit(f"The workload failed:\n{self._errors.read_text()}")
        return float(answer)

    def bytes_written(self) -> int:
        return sum(path.stat().st_size for path in self.folder.rglob("*") if path.is_file())

    def close(self) -> None:
        self._process.communicate()


def start_arms(scratch: Path, layers: int, tokens: int) -> dict[str, Arm]:
    script = scratch / "train.py"
    script.write_text(WORKLOAD)
    job = [str(script), str(layers), str(tokens)]
    capture = [sys.executable, "-m", "xlalog", "capture", "-o"]
    hand, light, default = scratch / "hand", scratch / "light", scratch / "default"
    hand.mkdir()
    by_hand = {
        "XLA_IR_DEBUG": "1",
        "XLA_HLO_DEBUG": "1",
        "PT_XLA_DEBUG": "1",
        "PT_XLA_DEBUG_FILE": str(hand / "analysis.log"),
        "XLA_SAVE_TENSORS_FILE": str(hand / "graphs.txt"),
    }
    return {
        "plain": Arm([sys.executable, *job], scratch / "plain", {}),
        "--light": Arm([*capture, str(light), "--light", *job], light, {}),
        "default": Arm([*capture, str(default), *job], default, {}),
        "by hand": Arm([sys.executable, *job], hand, by_hand),
    }


def ratio(arm: Arm, base: Arm) -> float:
    return statistics.median(a / b for a, b in zip(arm.seconds, base.seconds, strict=True))


def nodes_in_last_graph(folder: Path) -> int:
    last = next(folder.rglob("graphs.txt.0")).read_text().rpartition("## BEGIN_GRAPH")[2]
    return len(re.findall(r"^  %\d+ = ", last, re.MULTILINE))


def measure(arms: dict[str, Arm], steps: int) -> dict[str, float]:
    """Time the steps, and return the bytes that each arm wrote per step."""
    order = list(arms.values())
    for arm in order * WARM_UP:
        arm.step()
    before = {name: arm.bytes_written() for name, arm in arms.items()}
    for turn in range(steps):
        shift = turn % len(order)
        for arm in order[shift:] + order[:shift]:
            arm.seconds.append(arm.step())
    return {name: (arm.bytes_written() - before[name]) / steps for name, arm in arms.items()}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=40, help="timed steps (default: 40)")
    parser.add_argument("--layers", type=int, default=7, help="transformer layers (default: 7)")
    parser.add_argument("--tokens", type=int, default=128, help="sequence length (default: 128)")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        arms = start_arms(Path(scratch), options.layers, options.tokens)
        try:
            growth = measure(arms, options.steps)
            nodes = nodes_in_last_graph(arms["default"].folder)
        finally:
            for arm in arms.values():
                arm.close()
    print(f"A steady step of {nodes:,} nodes, median of {options.steps}, {os.cpu_count()} cores\n")
    print("| Run | Step | Against plain | Written per step |\n|---|---|---|---|")
    for name, arm in arms.items():
        step, slowdown = statistics.median(arm.seconds), ratio(arm, arms["plain"])
        print(f"| {name} | {step * 1000:.0f} ms | {slowdown:.2f} | {growth[name] / 1000:.1f} kB |")
    targets = [
        ("--light against plain", ratio(arms["--light"], arms["plain"]), LIGHT_TARGET),
        ("default against by hand", ratio(arms["default"], arms["by hand"]), NOISE),
    ]
    print()
    for name, value, most in targets:
        print(f"{name}: {value:.2f} (at most {most}: {'met' if value <= most else 'MISSED'})")
    return int(any(value > most for _, value, most in targets))


if __name__ == "__main__":
    sys.exit(main())
