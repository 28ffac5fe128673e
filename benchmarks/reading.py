"""Time and peak memory of `xlalog analyze` on large inputs, as ratios measured in this run.

    python benchmarks/reading.py [--repeats N] [--folder DIR] [CASE ...]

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
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import big_inputs as inputs

PYTHON = shlex.quote(sys.executable)
XLALOG = shlex.quote(str(Path(sys.executable).with_name("xlalog")))


class Result(NamedTuple):
    seconds: float
    megabytes: float
    output: str


class Bench:
    """Holds the folder of inputs and T, the time that Python takes to iterate over 1,000 MB."""

    def __init__(self, folder: Path, repeats: int) -> None:
        self.folder = folder
        self.repeats = repeats
        self.missed = 0
        self.steady_executions = self.write(inputs.steady(), 1000, "steady")
        self.unit = self.run(f"{PYTHON} -c \"for line in open('steady', 'rb'): pass\"").seconds

    def write(self, records: Iterable[bytes], megabytes: float = 1e9, name: str = "input") -> int:
        return inputs.write(self.folder / name, records, megabytes)

    def run(self, command: str, repeats: int | None = None, status: int = 0) -> Result:
        """GNU time's method: the child's own peak, as wait4 reports it."""
        results = []
        for _ in range(repeats or self.repeats):
            start = time.perf_counter()
            with subprocess.Popen(
                command, shell=True, cwd=self.folder, stdout=subprocess.PIPE, text=True
            ) as child:
                output = child.stdout.read()
                _, ending, usage = os.wait4(child.pid, 0)
                child.returncode = os.waitstatus_to_exitcode(ending)
            if child.returncode != status:
                sys.exit(f"exit status {child.returncode} from: {command}")
            results.append(Result(time.perf_counter() - start, usage.ru_maxrss / 1000, output))
        return min(results)

    def analyze(
        self, executions: int, findings: list[str], name: str = "input", feed: str = "", **counts
    ) -> Result:
        """`findings` are reasons or kinds. `counts` are other figures of the summary."""
        result = self.run(f"{feed}{XLALOG} analyze {name} --format json")
        report = json.loads(result.output)
        found = [f["reason"] or f["kind"] for f in report["findings"] if f["severity"] != "info"]
        expected = report["summary"] | counts | {"executions": executions}
        if (report["summary"], sorted(found), report["warnings"]) != (expected, findings, []):
            sys.exit(f"wrong answer: {report['summary']}, {found}, {report['warnings']}")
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

    def row_in_t(self, name: str, result: Result, most: float | None, cap: int | None) -> None:
        self.row(name, result.seconds / self.unit, "T", most, result.megabytes, cap)


def chatter(bench: Bench) -> None:
    count = bench.write(inputs.chatter(), 200)
    bench.row_in_t("Chatter, 200 MB", bench.analyze(count, ["host-sync"]), 3, 200)


def prefixed(bench: Bench) -> None:
    """As many lines as the chatter has, so the prefixes come on top of its 200 MB."""
    count = bench.write(inputs.chatter(), 50) * 4
    bench.write(itertools.islice(inputs.on_four_ranks(inputs.chatter()), count))
    result = bench.analyze(count, ["host-sync"], ranks=4)
    bench.row_in_t("The same with a timestamp and a rank on every line", result, 6, 200)


def prose(bench: Bench) -> None:
    count = bench.write(inputs.prose(), 200)
    bench.row_in_t("Prose, 200 MB", bench.analyze(count, ["host-sync"]), 3, 200)
    count = bench.write(inputs.stamped(inputs.prose(), ranks=1), 200)
    result = bench.analyze(count, ["host-sync"])
    bench.row_in_t("Prose with a timestamp and a rank on every line, 200 MB", result, 6, 200)


def metrics(bench: Bench) -> None:
    count = bench.write(inputs.metrics(), 200)
    bench.row_in_t("Metrics, 200 MB", bench.analyze(count, [], compilations=13), 3, 200)


def storm(bench: Bench) -> None:
    def read(megabytes: int) -> Result:
        count = bench.write(inputs.storm_with_a_second_cause(), megabytes)
        return bench.analyze(count, ["shape", "structure"], compilations=count)

    small, large = read(100), read(1000)
    bench.row_in_t("Storm, 100 MB", small, 3, 300)
    ratio = large.seconds / small.seconds
    bench.row("Storm, 1,000 MB", ratio, "x the 100 MB", 11, large.megabytes, 600)


def steady(bench: Bench) -> None:
    result = bench.analyze(bench.steady_executions, [], "steady")
    bench.row_in_t("Steady, 1,000 MB", result, 1.04, 50)


def html(bench: Bench) -> None:
    step = inputs.deep_step(100_000)
    bench.write(itertools.islice(inputs.storm(step), 21))
    result = bench.run(f"{XLALOG} analyze input --format html")
    if "21 compilations" not in result.output or "1001" not in result.output:
        sys.exit("wrong answer: the page does not show 21 compilations and their lengths")
    bench.row_in_t("20 recompiles of a 100,000-node graph, to HTML", result, 5, 500)


def streams(bench: Bench) -> None:
    with (
        (bench.folder / "steady").open("rb") as plain,
        gzip.open(bench.folder / "input", "wb", 1) as packed,
    ):
        shutil.copyfileobj(plain, packed)
    count = bench.steady_executions
    bench.row_in_t("Steady from a pipe", bench.analyze(count, [], "-", "cat steady | "), None, 50)
    bench.row_in_t("Steady from .gz", bench.analyze(count, []), None, 50)
    count = bench.write(inputs.steady_hlo(), 1000)
    bench.row_in_t("Steady HLO, 1,000 MB", bench.analyze(count, []), None, 50)


def blocks(bench: Bench) -> None:
    count = bench.write(inputs.log(), 200)
    bench.row_in_t("Blocks, 200 MB", bench.analyze(count, ["host-sync"]), 3, 200)


def diff(bench: Bench) -> None:
    bench.write(inputs.two_huge_graphs(100_000))
    result = bench.run(f"{XLALOG} diff input a b")
    if "float32[4, 8] to float32[5, 8]" not in result.output or "aten::tanh" not in result.output:
        sys.exit(f"wrong diff: {result.output}")
    bench.row_in_t("Diff of two 100,000-node graphs", result, 3, None)


def small(bench: Bench) -> None:
    """The two take turns, since noise is a large part of so short a time."""
    imports = f'{PYTHON} -c "import lark, typer, rich.console"'
    for form in ("json", "text"):
        run = f"{XLALOG} analyze {inputs.RUNS / 'batch-shape-2.9/logs'} --format {form}"
        pairs = range(1 + 13 * bench.repeats)
        ratios = [bench.run(run, 1).seconds / bench.run(imports, 1).seconds for _ in pairs]
        most = 2 if form == "json" else None
        bench.row(f"A small run, as {form}", statistics.median(ratios), "x the imports", most)


def limits(bench: Bench) -> None:
    """How long a refusal takes, in an address space of 2 GB."""

    def refused(label: str, words: str) -> None:
        result = bench.run(f"ulimit -v 2000000; {XLALOG} analyze input 2>&1", 1, status=1)
        if words not in result.output:
            sys.exit(f"wrong refusal: {result.output}")
        bench.row(f"Refusing {label}", result.seconds, "s", 10, result.megabytes)

    for kind, line in (("short lines", b"a\n"), ("short lines with an anchor", b"Error\n")):
        bench.write([gzip.compress(line * (10**6 // len(line)))] * 60)
        refused(f"a gzip of 60 MB of {kind}", "archive bomb")
    graph = inputs.deep_step(2000)
    start, nodes = graph.index(b"  %0 "), graph[graph.index(b"  %0 ") : graph.rindex(b"}\n")]
    bench.write(itertools.chain([graph[:start]], itertools.repeat(nodes)), 1030 * 1.048576)
    refused("a graph of 1,030 MiB", "limit of 1,024 MiB")
    with zipfile.ZipFile(bench.folder / "input", "w") as archive:
        for number in range(200_001):
            archive.writestr(f"log.{number}", "a\n")
    refused("a zip of 200,001 files", "limit of 200,000 files")


def frame(bench: Bench) -> None:
    import pandas  # noqa: F401  Its import is no part of either side.

    import xlalog
    from xlalog.read.graphs.text import GRAMMAR

    bench.write(inputs.storm(), 100)
    run = xlalog.load(bench.folder / "input")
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


# A child's peak memory starts at its parent's, so the cases that make this process large are last.
CASES = {
    case.__name__: case
    for case in (
        *(steady, streams, chatter, prefixed, prose, blocks, metrics, storm, small),
        *(html, diff, limits, frame),
    )
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"any of {', '.join(CASES)}; the default is all")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--folder", help="where to put the inputs while it runs")
    options = parser.parse_args()
    if unknown := set(options.cases) - set(CASES):
        parser.error(f"no such case: {', '.join(sorted(unknown))}")
    compileall.compile_dir(inputs.ROOT / "xlalog", quiet=1)  # As an install does.
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        bench = Bench(Path(folder), options.repeats)
        print(f"T = {bench.unit:.2f} s\n\n| Input | Time | Peak memory | Target |")
        print("|---|---|---|---|")
        for name, case in CASES.items():
            if name in options.cases or not options.cases:
                case(bench)
    return int(bench.missed > 0)


if __name__ == "__main__":
    sys.exit(main())
