"""How much each cure for a slow step shrinks its part of the step.

    python benchmarks/cures.py [NAME ...]

Each job is captured with `--light` as it is, and again with the change that its report names.
Exits with 1 if the finding is missing, stays, or its part does not shrink.
"""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import xlalog

HEAD = """\
import time

import torch
import torch_xla
from torch import nn

torch.manual_seed(0)
"""
DATASET = """
class Downloads(torch.utils.data.Dataset):
    def __len__(self):
        return 80

    def __getitem__(self, index):
        time.sleep(0.1)
        return torch.randn(1024)


weight = torch.randn(1024, 1024).to("xla")
for x in torch.utils.data.DataLoader(Downloads()):
    y = (weight * x.to("xla")).sum()
    torch_xla.sync(wait=True)
"""
LOOP = """
for step in range(30):
    rows = torch.rand(350, 2).to("xla")
    y = torch.stack([row[0] * row[1] for row in rows])
    torch_xla.sync(wait=True)
"""
TABLE = """
table = torch.randn(32768, 512)
for step in range(40):
    y = table.to("xla")[torch.randint(32768, (256,)).to("xla")].sum()
    torch_xla.sync(wait=True)
"""
SPMD = """
import torch_xla.distributed.spmd as xs

torch_xla.runtime.use_spmd()
mesh = xs.Mesh(range(4), (4,), ("x",))
"""
HEAD_LAYER = """
first, head = nn.Linear(512, 512).to("xla"), nn.Linear(512, 16384).to("xla")
xs.mark_sharding(first.weight, mesh, ("x", None))
for step in range(30):
    with torch.no_grad():
        y = head(first(torch.randn(1024, 512).to("xla"))).sum()
    torch_xla.sync(wait=True)
"""
MARK = """
x = torch.randn(4096, 2048).to("xla")
xs.mark_sharding(x, mesh, ("x", None))
for step in range(30):
    hidden = x * 2
    xs.mark_sharding(hidden, mesh, (None, "x"))
    y = (hidden + 1).sum()
    torch_xla.sync(wait=True)
"""


class Cure(NamedTuple):
    """The advice turns `old` in the script into `new`, which should shrink `part`."""

    kind: str
    part: str
    script: str
    old: str
    new: str


CURES = {
    "workers": Cure(
        "input-wait",
        "input",
        DATASET,
        "Downloads()):",
        "Downloads(), num_workers=8, persistent_workers=True):",
    ),
    "whole-tensors": Cure(
        "slow-tracing",
        "host",
        LOOP,
        "torch.stack([row[0] * row[1] for row in rows])",
        "rows[:, 0] * rows[:, 1]",
    ),
    "upload-once": Cure("repeated-upload", "upload", TABLE, "512)\n", '512).to("xla")\n'),
    "shard-the-weight": Cure(
        "sharding",
        "device",
        SPMD + HEAD_LAYER,
        "for step",
        'xs.mark_sharding(head.weight, mesh, ("x", None))\nfor step',
    ),
    "mark-as-it-arrives": Cure("sharding", "device", SPMD + MARK, '(None, "x")', '("x", None)'),
}


def measure(cure: Cure, script: str) -> tuple[bool, float, float]:
    """Whether the job has the finding, and the seconds of its part and of its whole step."""
    devices = {"CPU_NUM_DEVICES": "4"} if cure.kind == "sharding" else {}
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "train.py").write_text(HEAD + script)
        done = subprocess.run(
            [sys.executable, "-m", "xlalog", "capture", "--light", "-o", "out", "train.py"],
            cwd=scratch,
            env={**os.environ, "PJRT_DEVICE": "CPU", **devices},
            capture_output=True,
            text=True,
        )
        report = xlalog.analyze(Path(scratch, "out"))
    if done.returncode or report.time is None or report.time.step_seconds is None:
        sys.exit(f"The job failed:\n{done.stderr}")
    is_found = any(finding.kind == cure.kind for finding in report.problems)
    return is_found, getattr(report.time.parts, cure.part), report.time.step_seconds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(CURES)}; the default is all")
    names = parser.parse_args().names or list(CURES)
    if unknown := set(names) - set(CURES):
        parser.error(f"no such cure: {', '.join(sorted(unknown))}")
    print("| Finding | Cure | Part | The part, after / before | The step |\n|---|---|---|---|---|")
    missed = 0
    for name in names:
        cure = CURES[name]
        was_found, part_before, step_before = measure(cure, cure.script)
        stays, part, step = measure(cure, cure.script.replace(cure.old, cure.new))
        is_cured = was_found and not stays and part < part_before
        missed += not is_cured
        print(
            f"| `{cure.kind}` | {name} | {cure.part} | {part / part_before:.2f} "
            f"| {step / step_before:.2f}{'' if is_cured else ' MISSED'} |",
            flush=True,
        )
    return int(missed > 0)


if __name__ == "__main__":
    sys.exit(main())
