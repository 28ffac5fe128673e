"""Time and peak memory of `xlalog analyze` on large inputs, as ratios measured in this run.

    python benchmarks/reading.py [--repeats N] [--folder DIR]

Times are those of whole processes, the best of N. Every answer is checked. It needs Linux and
3 GB of disk, and exits with 1 if a target is missed.
"""

from __future__ import annotations

import argparse
import compileall
import gzip
import itertools
import json
import os
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import big_inputs as inputs

import xlalog
from xlalog.read.graphs.text import GRAMMAR

PYTHON = shlex.quote(sys.executable)
XLALOG = shlex.quote(str(Path(sys.executable).with_name("xlalog")))


class Result(NamedTuple):
    seconds: float
    megabytes: float
    output: str


class Bench:
    def __init__(self, folder: Path, repeats: int) -> None:
        self.folder = folder
        self.repeats = repeats
        self.missed = 0

    def run(self, command: str, repeats: int | None = None) -> Result:
        """GNU time's method: the child's own peak, as wait4 reports it."""
        results = []
        for _ in range(repeats or self.repeats):
            start = time.perf_counter()
            with subprocess.Popen(
                command, shell=True, cwd=self.folder, stdout=subprocess.PIPE, text=True
            ) as child:
                output = child.stdout.read()
                _, status, usage = os.wait4(child.pid, 0)
                child.returncode = os.waitstatus_to_exitcode(status)
            if child.returncode:
                sys.exit(f"failed: {command}")
            results.append(Result(time.perf_counter() - start, usage.ru_maxrss / 1000, output))
        return min(results)

    def analyze(self, name: str, executions: int, findings: list[str], feed: str = "") -> Result:
        result = self.run(f"{feed}{XLALOG} analyze {name} --format json")
        report = json.loads(result.output)
        found = [f["reason"] or f["kind"] for f in report["findings"] if f["severity"] != "info"]
        if (report["summary"]["executions"], found) != (executions, findings):
            sys.exit(f"wrong answer for {name}: {report['summary']}, {found}")
        return result

    def row(
        self,
        name: str,
        ratio: float,
        unit: str,
        most: float | None,
        memory: float | None = None,
        cap: int | None = None,
    ) -> None:
        missed = bool((most and ratio > most) or (cap and memory > cap))
        self.missed += missed
        target = ", ".join(filter(None, [most and f"{most:g}", cap and f"{cap} MB"]))
        peak = "" if memory is None else f"{memory:.0f} MB"
        print(
            f"| {name} | {ratio:.2f} {unit} | {peak} | {target}{' MISSED' * missed} |", flush=True
        )


def steady_cases(bench: Bench) -> float:
    path = bench.folder / "steady"
    count = inputs.write(path, inputs.steady(), 1000)
    unit = bench.run(f"{PYTHON} -c \"for line in open('steady', 'rb'): pass\"").seconds
    print(f"T = {unit:.2f} s\n\n| Input | Time | Peak memory | Target |\n|---|---|---|---|")
    with path.open("rb") as plain, gzip.open(bench.folder / "steady.gz", "wb", 1) as packed:
        shutil.copyfileobj(plain, packed)
    for label, name, feed, most in (
        ("Steady, 1,000 MB", "steady", "", 2),
        ("The same from a pipe", "-", "cat steady | ", None),
        ("The same from .gz", "steady.gz", "", None),
    ):
        result = bench.analyze(name, count, [], feed)
        bench.row(label, result.seconds / unit, "T", most, result.megabytes, 200)
    for label, records, size in (
        ("Steady HLO, 1,000 MB", inputs.steady_hlo(), 1000),
        ("Steady, 100 MB", inputs.steady(), 100),
    ):
        result = bench.analyze("steady", inputs.write(path, records, size), [])
        bench.row(label, result.seconds / unit, "T", None, result.megabytes, 200)
    return unit


def storm_cases(bench: Bench, unit: float) -> None:
    path = bench.folder / "storm"
    small = bench.analyze("storm", inputs.write(path, inputs.storm(), 100), ["shape"])
    bench.row("Storm, 100 MB", small.seconds / unit, "T", 3, small.megabytes, 300)
    large = bench.analyze("storm", inputs.write(path, inputs.storm(), 1000), ["shape"])
    bench.row(
        "Storm, 1,000 MB", large.seconds / small.seconds, "x the 100 MB", 11, large.megabytes, 600
    )


def log_cases(bench: Bench, unit: float) -> None:
    count = inputs.write(bench.folder / "log", inputs.log(), 200)
    clean = bench.analyze("log", count, ["host-sync"])
    bench.row("Log, 200 MB", clean.seconds / unit, "T", 3, clean.megabytes, 200)
    inputs.write(bench.folder / "log", inputs.prefixed(itertools.islice(inputs.log(), count // 4)))
    tagged = bench.analyze("log", count // 4 * 4, ["host-sync"])
    bench.row(
        "The same from four ranks, prefixed",
        tagged.seconds / clean.seconds,
        "x the clean",
        5,
        tagged.megabytes,
    )


def graph_cases(bench: Bench, unit: float) -> None:
    inputs.write(bench.folder / "pair", inputs.two_huge_graphs(100_000))
    diff = bench.run(f"{XLALOG} diff pair a b")
    if "f32[4,8] to f32[5,8]" not in diff.output or "aten::tanh" not in diff.output:
        sys.exit(f"wrong diff: {diff.output}")
    bench.row("Diff of two 100,000-node graphs", diff.seconds / unit, "T", 3, diff.megabytes)


def small_case(bench: Bench) -> None:
    """The two take turns, since noise is a large part of so short a time."""
    imports = f'{PYTHON} -c "import lark, typer, rich.console"'
    for form in ("json", "text"):
        small = f"{XLALOG} analyze {inputs.RUNS / 'batch-shape-2.9/logs'} --format {form}"
        ratios = [bench.run(small, 1).seconds / bench.run(imports, 1).seconds for _ in range(41)]
        most = 1.5 if form == "json" else None
        bench.row(f"A small run, as {form}", statistics.median(ratios), "x the imports", most)


def frame_case(bench: Bench) -> None:
    """Last, since it makes this process large, and a child's peak starts at its parent's."""
    import pandas  # noqa: F401  Its import is no part of either side.

    inputs.write(bench.folder / "storm", inputs.storm(), 100)
    run = xlalog.load(bench.folder / "storm")
    start = time.perf_counter()
    rows = len(run.nodes_frame())
    ours = time.perf_counter() - start
    # Lark would take minutes over all of them, and they are all the same size.
    sample = [record.body.raw().decode() for record in itertools.islice(run.graphs.values(), 20)]
    start = time.perf_counter()
    nodes = sum(len(GRAMMAR.parse("graph", text)) for text in sample)
    theirs = (time.perf_counter() - start) * rows / nodes
    bench.row(
        f"DataFrame of the storm's {rows:,} nodes", ours / theirs, "x lark on whole graphs", 0.1
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--folder", help="where to put the inputs for the while")
    options = parser.parse_args()
    compileall.compile_dir(Path(xlalog.__file__).parent, quiet=1)  # As an install does.
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        bench = Bench(Path(folder), options.repeats)
        unit = steady_cases(bench)
        storm_cases(bench, unit)
        log_cases(bench, unit)
        graph_cases(bench, unit)
        small_case(bench)
        frame_case(bench)
    return int(bench.missed > 0)


if __name__ == "__main__":
    sys.exit(main())
