"""Live captures of tests/workloads. A line's `# expect KIND [REASON]` is what must be found."""

import os
import re
import sys
from concurrent.futures import ThreadPoolExecutor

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


@pytest.fixture(scope="module")
def captures(tmp_path_factory):
    """Each script's folder, as a future: they are captured side by side, ahead of their tests."""
    top = tmp_path_factory.mktemp("captures")

    def capture(script):
        folder = top / f"{script.parent.name}-{script.stem}"
        done = run_cli(
            "capture", "--python", sys.executable, "-o", folder, script, env={"PJRT_DEVICE": "CPU"}
        )
        assert done.returncode == 0, done.stderr
        return folder

    with ThreadPoolExecutor(min(4, os.cpu_count())) as pool:
        yield {script: pool.submit(capture, script) for script in WORKLOADS + EXAMPLES}
        pool.shutdown(cancel_futures=True)


@pytest.mark.parametrize("script", WORKLOADS, ids=lambda script: script.stem)
def test_workload(script, captures):
    expected = {
        (found[1], found[2], number)
        for number, line in enumerate(script.read_text().split("\n"), 1)
        if (found := re.search(r"# expect (\S+)(?: (\S+))?", line))
    }
    run = xlalog.load(captures[script].result())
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
    shown = run_cli("compare", captures[broken].result(), captures[fixed].result()).stdout
    assert re.match(r"[12] fixed, 0 new, 0 unchanged\n", shown)
    assert re.search(r"problems +healthy +verdict", shown)
