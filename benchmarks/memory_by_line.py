"""How right `peak_memory` is on a transformer's training step. It needs torch_xla.

python benchmarks/memory_by_line.py [FOLDER]
"""

from __future__ import annotations

import dataclasses
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import xlalog
from xlalog.analysis.code.stacks import StackOptions
from xlalog.analysis.context import Context
from xlalog.analysis.graph.forward_lines import Attribution, attributions, with_products_located
from xlalog.analysis.memory import peak_memory
from xlalog.analysis.memory.peak import peak_of
from xlalog.model.run import GraphRecord, Run

JOB = Path(__file__).with_name("memory_job.py")
SHAPES = {"long sequences": (4, 512), "short sequences": (32, 32), "mostly weights": (2, 16)}


def reported(record: GraphRecord) -> float:
    """The Post Compilation block's total: inputs, outputs and temporaries, less what is shared."""
    sizes = ((name.lower(), amount) for name, amount in record.memory)
    return sum(-n if "aliased" in name else 0 if "program" in name else n for name, n in sizes)


def backward_lines_right(context: Context, record: GraphRecord) -> float:
    """The share of the backward pass's bytes in buffers that is charged to autograd's own line."""
    traced = context.graphs.best(record.key)
    assert traced and record.optimised
    graph = with_products_located(record.optimised.parse(), traced)
    assert graph.assignment
    lines, right, total = attributions(graph), 0, 0
    for buffer in graph.assignment.buffers:
        truth = buffer.node and re.match(r"line(\d+)", graph.nodes[buffer.node].scope or "")
        if buffer.node and truth:
            guess = context.stacks.place(lines.get(buffer.node, Attribution()).frames).user
            total += buffer.bytes
            right += buffer.bytes * bool(guess and guess.line == int(truth[1]))
    return right / total


def measure(run: Run) -> list[str]:
    context = Context(run, StackOptions(user_code=(JOB.name,)), None)
    peak = peak_memory(context)
    assert peak and not peak.estimated
    record = run.graphs[peak.graph]
    unassigned = dataclasses.replace(
        run, graphs={**run.graphs, peak.graph: record._replace(optimised=None, memory=())}
    )
    found = peak_of(Context(unassigned, StackOptions(user_code=(JOB.name,)), None), peak.graph)
    guess = found and found.memory
    assert guess and guess.estimated
    return [
        f"{peak.bytes / 2**20:.1f} MiB",
        f"{peak.bytes / reported(record):.3f}",
        f"{sum(line.bytes for line in peak.lines) / peak.bytes:.1%}",
        f"{backward_lines_right(context, record):.1%}",
        f"{guess.bytes / reported(record):.2f}",
    ]


def main(folder: Path) -> None:
    print("| Step | Peak | Peak / reported | Has a line | Backward right | Estimate / reported |")
    print("|---" * 6 + "|")
    for name, (batch, length) in SHAPES.items():
        capture = folder / name.replace(" ", "-")
        if not capture.exists():
            command = ["xlalog", "capture", "-o", capture, JOB, str(batch), str(length)]
            subprocess.run([sys.executable, "-m", *command], check=True, capture_output=True)
        print("|", " | ".join([f"{name}, {batch} x {length}", *measure(xlalog.load(capture))]), "|")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1] if len(sys.argv) > 1 else scratch))
