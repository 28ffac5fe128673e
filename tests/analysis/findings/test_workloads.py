"""Live captures of tests/workloads. A line's `# expect KIND [REASON]` is what must be found."""

import re
import shutil
import sys
from pathlib import Path

import pytest
from support import ROOT, run_cli

import xlalog

pytestmark = pytest.mark.live
WORKLOADS = sorted((ROOT / "tests" / "workloads").glob("*.py"))
EXAMPLES = [
    ROOT / "examples" / name / f"{state}.py"
    for name in ("detection", "compile")
    for state in ("broken", "fixed")
]


RUNNER = ROOT / "tests" / "workloads" / "runner" / "each_in_a_process.py"
QUICK_COMPILES = (
    "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true "
    "--xla_cpu_use_fusion_emitters=false"
)


@pytest.fixture(scope="module")
def captures(tmp_path_factory):
    """A capture folder for each script, cut from one capture in which each is a process."""
    top = tmp_path_factory.mktemp("captures")
    options = "--python", sys.executable, "-o", top / "all"
    env = {"PJRT_DEVICE": "CPU", "XLA_FLAGS": QUICK_COMPILES}
    done = run_cli("capture", *options, RUNNER, *WORKLOADS, *EXAMPLES, env=env)
    folders = {}
    for script, pid, status in re.findall(r"^ran (.+) (\d+) (\S+)$", done.stdout, re.MULTILINE):
        assert status == "0", done.stderr
        (process,) = (top / "all" / "processes").glob(f"*-{pid}")
        folders[Path(script)] = top / pid
        shutil.copytree(process, top / pid / "processes" / process.name)
        shutil.copy(top / "all" / "manifest.json", top / pid)
    assert list(folders) == WORKLOADS + EXAMPLES, done.stderr
    return folders


@pytest.mark.parametrize("script", WORKLOADS, ids=lambda script: script.stem)
def test_workload(script, captures):
    expected = {
        (found[1], found[2], number)
        for number, line in enumerate(script.read_text().split("\n"), 1)
        if (found := re.search(r"# expect (\S+)(?: (\S+))?", line))
    }
    run = xlalog.load(captures[script])
    report = xlalog.analyze(run, strict=True)
    assert {(f.kind, f.reason, f.line) for f in report.problems} == expected
    assert len(report.problems) == len(expected)
    assert report.verdict == ("problems" if expected else "healthy")
    logged = [event for timeline in run.timelines for event in timeline.events()]
    for counted, names in (
        (sum(event.executed for event in logged), ("ExecuteTime", "EagerOpExecuteTime")),
        (sum(event.compiled for event in logged), ("CompileTime", "EagerOpCompileTime")),
    ):
        assert counted == sum(run.metrics[name].samples for name in names if name in run.metrics)


@pytest.mark.parametrize(
    ("broken", "fixed"), [EXAMPLES[:2], EXAMPLES[2:]], ids=["detection", "compile"]
)
def test_following_the_advice_fixes_the_example(broken, fixed, captures):
    shown = run_cli("compare", captures[broken], captures[fixed]).stdout
    assert re.match(r"[12] fixed, 0 new, 0 unchanged\n", shown)
    assert re.search(r"problems +healthy +verdict", shown)
