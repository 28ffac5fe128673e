"""Capture real jobs on several torch_xla releases, on the CPU, and print the support table.

    python benchmarks/releases.py                    # makes an environment for each release
    python benchmarks/releases.py --python PY ...    # uses these interpreters instead

Making the environments needs Python 3.11 (or uv, which finds one) and about 5 GB for each.
Exits with 1 if any check fails.
"""

from __future__ import annotations

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

RELEASES = ["2.1.0", "2.2.0", "2.5.1", "2.9.0"]
PYTHON = "3.11"  # The newest for which all of them have wheels.
XLALOG = [sys.executable, "-m", "xlalog"]

FAULTY = """\
import torch
import torch_xla.core.xla_model as xm

torch.manual_seed(0)
device = xm.xla_device()
model = torch.nn.Linear(8, 1).to(device)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for rows in range(2, 12):
    optimizer.zero_grad()
    model(torch.randn(rows, 8).to(device)).pow(2).mean().backward()  # recompile
    optimizer.step()
    xm.mark_step()
for step in range(10):
    loss = model(torch.randn(4, 8).to(device)).pow(2).mean()
    print(loss.item().hex())  # host-sync
    middle = torch.median(model.weight.detach() * loss.detach())  # cpu-fallback
    xm.mark_step()
# This op's gradient falls back to the CPU, which runs a graph on a thread with no Python frames.
values = torch.ones(1, 2, 2, 2, device=device, requires_grad=True)
grid = torch.zeros(1, 1, 1, 2).to(device)
(torch.nn.functional.grid_sample(values * 2, grid) * 3).sum().backward()
print(values.grad.cpu().tolist())
raise SystemExit(5)
"""

REPLICAS = """\
import torch
import torch_xla.core.xla_model as xm
import torch_xla.distributed.xla_multiprocessing as xmp


def _mp_fn(index):
    total = torch.zeros(4).to(xm.xla_device())
    while True:
        total = total + torch.randn(4).to(total.device)
        xm.mark_step()


if __name__ == "__main__":
    xmp.spawn(_mp_fn)
"""

DYNAMO = """\
import torch
import torch_xla.core.xla_model as xm
import torch_xla.debug.metrics as met

double = torch.compile(lambda values: values * 2 + 1, backend="openxla")
for _ in range(4):
    print(double(torch.ones(4).to(xm.xla_device())).tolist())
xm.wait_device_ops()
print(met.metric_data("ExecuteTime")[0], met.metric_data("CompileTime")[0])
"""


class Trial:
    """The checks on one interpreter. Each returns the text of its cell in the table."""

    def __init__(self, python: str, scratch: Path) -> None:
        self._python = python
        self._scratch = scratch
        self._environ = {**os.environ, "PJRT_DEVICE": "CPU"}
        for name, text in (("faulty", FAULTY), ("replicas", REPLICAS), ("dynamo", DYNAMO)):
            (scratch / f"{name}.py").write_text(text)
        # Old wheels link to libpython, which pyenv and uv keep off the loader's path.
        libdir = self._ask("import sysconfig; print(sysconfig.get_config_var('LIBDIR'))")
        paths = filter(None, [libdir, os.environ.get("LD_LIBRARY_PATH")])
        self._environ["LD_LIBRARY_PATH"] = os.pathsep.join(paths)
        self.title = self._ask(
            "import sys, importlib.metadata as m;"
            "print(m.version('torch_xla'), '(Python %d.%d)' % sys.version_info[:2])"
        )

    def _run(self, *command: str, **variables: str) -> subprocess.CompletedProcess[str]:
        environ = self._environ | variables
        return subprocess.run(
            command, cwd=self._scratch, env=environ, capture_output=True, text=True, timeout=900
        )

    def _ask(self, code: str) -> str:
        done = self._run(self._python, "-c", code)
        if done.returncode:
            sys.exit(f"{self._python} has no torch_xla. Install it there, or leave out --python.")
        return done.stdout.strip()

    def _capture(self, out: str, *job: str, **variables: str) -> subprocess.CompletedProcess[str]:
        return self._run(*XLALOG, "capture", "--python", self._python, "-o", out, *job, **variables)

    def _report(self, folder: str) -> dict[str, Any]:
        return json.loads(self._run(*XLALOG, "analyze", folder, "--format", "json").stdout)

    def _names_faults(self, folder: str) -> str:
        planted = {
            (line.rpartition("  # ")[2], number)
            for number, line in enumerate(FAULTY.splitlines(), 1)
            if "  # " in line
        }
        named = {(found["kind"], found["line"]) for found in self._report(folder)["findings"]}
        return yes(planted <= named, f"missed {sorted(planted - named)} among {named}")

    @cached_property
    def _default(self) -> subprocess.CompletedProcess[str]:
        return self._capture("default", "faulty.py")

    def invisible(self) -> str:
        plain, captured = self._run(self._python, "faulty.py"), self._default
        same = (captured.returncode, captured.stdout) == (plain.returncode, plain.stdout)
        return yes(same and plain.returncode == 5, plain.stderr + captured.stderr)

    def names_lines(self) -> str:
        return self._names_faults("default")

    def protos(self) -> str:
        (process,) = self._scratch.glob("default/processes/*")
        compiles = json.loads((process / "process.json").read_text())["compiles"]
        files = list(process.glob("hlo/*.before_optimizations.hlo.pb"))
        return yes(len(files) == len(compiles) > 0, f"{len(files)} for {len(compiles)} compiles")

    def blocks(self) -> str:
        return "yes" if any(self._scratch.glob("default/processes/*/analysis.log")) else "left off"

    def light(self) -> str:
        captured = self._capture("light", "--light", "faulty.py")
        yes(captured.stdout == self._default.stdout, captured.stderr)
        self._names_faults("light")
        return "keeps the dump" if any(self._scratch.glob("light/*/*/graphs.txt*")) else "yes"

    def spawn(self) -> str:
        captured = self._capture("spawn", "--steps", "5", "replicas.py", CPU_NUM_DEVICES="2")
        summary = self._report("spawn")["summary"]
        seen = (captured.returncode, summary["ranks"], summary["executions"])
        return yes(seen == (0, 2, 10), f"{seen}\n{captured.stderr}")

    def dynamo(self) -> str:
        captured = self._capture("dynamo", "dynamo.py")
        # Releases differ in how many graphs dynamo makes, so the job prints the runtime's counts.
        summary = self._report("dynamo")["summary"]
        counts = f"{summary['executions']} {summary['compilations']}\n"
        expected = "[3.0, 3.0, 3.0, 3.0]\n" * 4 + counts
        return yes(captured.stdout == expected, counts + captured.stdout + captured.stderr)

    def doctor(self) -> str:
        done = self._run(*XLALOG, "doctor", "--python", self._python)
        return yes(done.returncode == 0, done.stdout)


CHECKS: dict[str, Callable[[Trial], str]] = {
    "Same output and exit status": Trial.invisible,
    "Names the recompile, host sync and fallback lines": Trial.names_lines,
    "A proto and a time for each compilation": Trial.protos,
    "Analysis blocks": Trial.blocks,
    "`--light`": Trial.light,
    "`xmp.spawn` with `--steps`": Trial.spawn,
    "Dynamo": Trial.dynamo,
    "`xlalog doctor`": Trial.doctor,
}


def yes(passed: bool, evidence: str) -> str:
    if not passed:
        raise ValueError(evidence)
    return "yes"


def make_environment(release: str, home: Path) -> str:
    folder = home / release
    python, ready = folder / "bin" / "python", folder / "ready"
    if ready.exists():
        return str(python)
    packages = [f"torch=={release}", f"torch_xla=={release}", "numpy<2", "setuptools<81"]
    if shutil.which("uv"):
        create = ["uv", "venv", "--allow-existing", "--python", PYTHON, str(folder)]
        install = ["uv", "pip", "install", "--python", str(python), *packages]
    else:
        create = [f"python{PYTHON}", "-m", "venv", str(folder)]
        install = [str(python), "-m", "pip", "install", *packages]
    try:
        for command in (create, install):
            subprocess.run(command, check=True, stdout=sys.stderr)
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"Cannot install torch_xla {release}: {error}. Install uv, or use --python.")
    ready.touch()
    return str(python)


def column(python: str) -> list[str]:
    with tempfile.TemporaryDirectory() as scratch:
        trial = Trial(python, Path(scratch))
        cells = [trial.title]
        for name, check in CHECKS.items():
            try:
                cells.append(check(trial))
            except (ValueError, OSError, subprocess.TimeoutExpired) as error:
                cells.append("FAILED")
                print(error, file=sys.stderr)
            print(f"{trial.title}: {name}: {cells[-1]}", file=sys.stderr)
    return cells


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("releases", nargs="*", default=RELEASES, help="default: %(default)s")
    parser.add_argument("--python", action="append", help="an interpreter with torch_xla; repeat")
    parser.add_argument(
        "--envs", type=Path, default="build/releases", help="where to keep the environments"
    )
    options = parser.parse_args()
    pythons = options.python or [make_environment(r, options.envs) for r in options.releases]
    if missing := [python for python in pythons if not shutil.which(python)]:
        parser.error(f"{missing[0]} is not a program")
    columns = [column(os.path.abspath(shutil.which(python) or python)) for python in pythons]
    rows = [f"| {' | '.join(row)} |" for row in zip(["torch_xla", *CHECKS], *columns, strict=True)]
    print(rows[0], "|---" * (len(columns) + 1) + "|", *rows[1:], sep="\n")
    return int(any("FAILED" in cells for cells in columns))


if __name__ == "__main__":
    sys.exit(main())
