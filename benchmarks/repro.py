"""How far, and in how many tries, `xlalog repro` shrinks a graph of 3,000 nodes with one bad op.

    python benchmarks/repro.py

The compiler's error for this op names no instruction. The second row also takes the report's
suspect away, so that it measures the search alone. Exits with 1 past 10 ops or 40 tries.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import xlalog
from xlalog.capture.repro import search

MOST_OPS, MOST_TRIES = 10, 40

# Quick compiles, by the code generator that has no `maximum` for complex numbers.
FLAGS = (
    "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true "
    "--xla_cpu_use_fusion_emitters=false"
)

JOB = """\
import torch, torch_xla
layers = torch.nn.ModuleList(torch.nn.Linear(8, 8) for _ in range(380)).to("xla")
x = torch.randn(8, 8).to("xla")
with torch.no_grad():
    for depth, layer in enumerate(layers):
        x = layer(x).tanh()
        if depth == 237:
            x = torch.maximum(x.to(torch.complex64), x.T.to(torch.complex64)).float()
        x = x - x.mean()
torch_xla.sync()
"""


def without_suspects(ops, _suspects, *rest, shrink=search.shrink):
    return shrink(ops, (), *rest)


def main():
    os.environ.update(PJRT_DEVICE="CPU", XLA_FLAGS=FLAGS)
    failed = False
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "job.py").write_text(JOB)
        command = [sys.executable, "-m", "xlalog", "capture", "-o", "capture", "job.py"]
        subprocess.run(command, cwd=scratch, capture_output=True)
        run = xlalog.load(Path(scratch, "capture"))
        print(f"{max(graph.nodes for graph in run.graphs.values()):,} nodes")
        for name, shrink in (("as shipped", search.shrink), ("no suspect", without_suspects)):
            started = time.monotonic()
            with mock.patch.object(search, "shrink", shrink):
                found = xlalog.repro(run, Path(scratch, "repro"), time_limit=3600)
            print(
                f"{name}: {found.ops_before:,} HLO ops to {found.ops} at line {found.origin.line}, "
                f"in {found.tries} tries and {time.monotonic() - started:.0f} s"
            )
            failed |= found.ops > MOST_OPS or found.tries > MOST_TRIES or found.origin.line != 8
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
