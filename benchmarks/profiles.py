"""Reading a 200 MB profile beside XProf, and how much of a real profile has no line.

    python benchmarks/profiles.py [--xprof-python PY]

XProf goes into an environment of its own, made with uv unless PY has it. No server is started.
It exits with 1 if a target is missed.
"""

from __future__ import annotations

import argparse
import json
import os
import random
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).parent
sys.path.append(str(HERE.parent / "tests" / "read" / "profile"))

XLALOG = [sys.executable, "-m", "xlalog"]
HLO_STATS = """
import json, sys
from xprof.convert.raw_to_tool_data import xspace_to_tool_data
table = json.loads(xspace_to_tool_data([sys.argv[1]], "hlo_stats", {"use_saved_result": False})[0])
column = [column["id"] for column in table["cols"]].index("total_self_time")
print(sum(row["c"][column]["v"] for row in table["rows"]) / 1e6)
"""
DEVICES = 4


def write_profile(path: Path) -> None:
    """Four chips that run 5,000 ops a step, a tenth of them in a loop and 1% collectives."""
    from built_profiles import Op, profile

    draw = random.Random(0).randint
    ops = [
        Op(f"fusion.{n}", draw(1, 400), draw(1, 300), draw(0, 10**9), 10**6) for n in range(5000)
    ]
    ops[::100] = [Op(f"all-reduce.{n}", 50) for n in range(50)]
    step = [*ops[500:], Op("while.1", 5, body=tuple(ops[:500]))]
    path.write_bytes(profile(*[step] * DEVICES, steps=262))


def measured(command: list[str], folder: Path) -> tuple[float, float, str]:
    """Seconds, peak megabytes and the output."""
    start = time.perf_counter()
    quiet = subprocess.DEVNULL
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, stderr=quiet) as child:
        output = child.stdout.read().decode()
        _, status, usage = os.wait4(child.pid, 0)
        child.returncode = status
    if status:
        sys.exit(f"failed: {shlex.join(command)}")
    return time.perf_counter() - start, usage.ru_maxrss / 1000, output


def beside_xprof(folder: Path, python: str | None) -> bool:
    if python is None:
        python = str(folder / "xprof" / "bin" / "python")
        subprocess.run(
            ["uv", "venv", "-q", "--python", sys.executable, folder / "xprof"], check=True
        )
        subprocess.run(["uv", "pip", "install", "-q", "-p", python, "xprof==2.24.4"], check=True)
    path = folder / "host.xplane.pb"
    # In a process of its own, since a child's peak memory starts from its parent's.
    subprocess.run([sys.executable, __file__, "--write", path], check=True)
    commands = (
        [*XLALOG, "analyze", str(path), "--format", "json"],
        [python, "-c", HLO_STATS, str(path)],
    )
    turns = [[measured(command, folder) for command in commands] for _ in range(3)]
    ours, theirs = map(min, zip(*turns, strict=True))
    agreement = json.loads(ours[2])["device_time"]["seconds"] * DEVICES / float(theirs[2])
    print(
        f"A profile of {path.stat().st_size / 1e6:.0f} MB: {ours[0] / theirs[0]:.2f} of XProf's "
        f"time (target 0.5), {ours[1]:.0f} MB against {theirs[1]:.0f} MB. "
        f"Our total is {agreement:.4f} of its."
    )
    return ours[0] <= theirs[0] / 2 and ours[1] < theirs[1] and abs(agreement - 1) <= 0.02


def lines_named(folder: Path) -> bool:
    from capture_overhead import IMPORTS, TRANSFORMER

    import xlalog

    (folder / "train.py").write_text(IMPORTS + TRANSFORMER + "for _ in range(10):\n    step()\n")
    environment = os.environ | {"PJRT_DEVICE": "CPU", "TPU_SKIP_MDS_QUERY": "1"}
    command = [*XLALOG, "capture", "--profile", "-o", "capture", "train.py"]
    subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True)
    device = xlalog.analyze(folder / "capture").device_time
    share = device.seconds_without_line / device.seconds
    print(f"The transformer's device time without a line: {share:.1%} (target 10%).")
    return share < 0.1


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--xprof-python", type=os.path.abspath)
    parser.add_argument("--write", type=Path, help="only write the large profile, here")
    arguments = parser.parse_args()
    if arguments.write:
        write_profile(arguments.write)
        return 0
    with tempfile.TemporaryDirectory() as scratch:
        met = [beside_xprof(Path(scratch), arguments.xprof_python), lines_named(Path(scratch))]
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
