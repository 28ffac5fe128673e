"""Fixtures by name, small logs built to order, and the command line."""

import hashlib
import json
import lzma
import os
import subprocess
import sys
from pathlib import Path

import xlalog

ROOT = Path(__file__).parent.parent
FIXTURES = ROOT / "tests" / "fixtures"
RUNS = sorted(path.name for path in (FIXTURES / "runs").iterdir())
PASTES = sorted(path.name for path in (FIXTURES / "pastes").iterdir())
SITE = "/opt/venv/lib/python3.11/site-packages"
SYNC = f"sync ({SITE}/torch_xla/torch_xla.py:87)"


def logs(name):
    return FIXTURES / "runs" / name / "logs"


def paste(name):
    return FIXTURES / "pastes" / name / "input.txt"


def truth(name):
    return json.loads((FIXTURES / "runs" / name / "truth.json").read_text())


def files_of(name):
    """A recorded run's files, uncompressed."""
    return {
        path.name.removesuffix(".xz"): (lzma.decompress if path.suffix == ".xz" else bytes)(
            path.read_bytes()
        )
        for path in sorted(logs(name).iterdir())
    }


def run_cli(*args, cwd=None, stdin=None, env=None):
    return subprocess.run(
        [sys.executable, "-m", "xlalog", *map(str, args)],
        cwd=cwd,
        input=stdin,
        env=os.environ | (env or {}),
        capture_output=True,
        encoding="utf-8",
    )


def analyze_text(folder, text, name="log.txt", **options):
    path = folder / name
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return xlalog.analyze(path, **options)


def problems(report):
    """(kind, reason, line) of each finding that counts."""
    return [(finding.kind, finding.reason, finding.line) for finding in report.problems]


def codes(report):
    return {notice.code for notice in report.warnings}


def essence(report):
    """What must not depend on how the logs were saved."""
    return {
        "summary": report.summary,
        "sites": [(s.line, s.cause, s.executions, s.compilations, s.graphs) for s in report.sites],
        "findings": [(f.kind, f.reason, f.severity, f.line, f.cost) for f in report.findings],
        "fallback_ops": report.fallback_ops,
        "metrics": dict(report.metrics),
        "counters": dict(report.counters),
    }


def digest(text):
    return hashlib.md5(text.encode()).hexdigest().lstrip("0")


def user(line, function="main", file="/home/dev/project/train.py"):
    return f"{function} ({file}:{line})"


def ir(*nodes):
    """Text IR from `(shape, "op(operands)", line)`, with any attributes after the line."""
    lines = [
        f"  %{index} = {shape} {call}, location=main@train.py:{line}"
        + "".join(f", {attribute}" for attribute in rest)
        for index, (shape, call, line, *rest) in enumerate(nodes)
    ]
    return "IR {\n" + "\n".join(lines) + ", ROOT=0\n}\n"


def step_graph(rows=4, op="tanh"):
    shape = f"f32[{rows},8]{{1,0}}"
    return ir(
        (shape, "xla::device_data()", 10),
        (shape, f"aten::{op}(%0)", 11),
        ("f32[]", "aten::sum(%1)", 12),
    )


def section(body, *frames, salt=""):
    """One execution in a dump. The default stack is a sync at line 20."""
    stack = "".join(f"  {frame}\n" for frame in frames or (SYNC, user(20)))
    return (
        f"[ScheduleSyncTensorsGraph]\nTensorsGraphInfo:\n{stack}\n"
        f"Root Hashes: ({digest('root' + body + salt)})\n\n"
        f"## BEGIN_GRAPH\n{body}\nGraph Hash: {digest(body + salt)}\n\n## END_GRAPH\n\n"
    )


def block(kind, graph, *frames, cause="user torch_xla.sync", inputs=2):
    lines = [
        "=" * 80,
        f"{kind} Cause",
        f"  {cause}",
        "Graph Info: ",
        f"  Graph Hash: {graph}",
        f"  Number of Graph Inputs: {inputs}",
        "  Number of Graph Outputs: 1",
        "Python Frame Triggered Execution: ",
        *(f"  {frame}" for frame in frames or (SYNC, user(20))),
        "-" * 80,
        "=" * 80,
    ]
    return "\n" + "".join(f"{kind} Analysis: {line}\n" for line in lines)


def metric(name, samples, total="01s000ms000.000us", peak=None):
    return (
        f"Metric: {name}\n  TotalSamples: {samples}\n  Accumulator: {total}\n"
        f"  Percentiles: 1%=001ms000.000us; 99%={peak or '002ms000.000us'}\n"
    )


def counter(name, value):
    return f"Counter: {name}\n  Value: {value}\n"
