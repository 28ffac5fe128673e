"""`capture --profile`, on real torch_xla."""

import pytest
from capture_support import JOBS, XLALOG, run
from support import codes

import xlalog

pytestmark = pytest.mark.live


def profiled(folder, *arguments):
    command = [*XLALOG, "capture", "-o", "out", "--profile", str(JOBS / "profiled.py"), *arguments]
    done = run(command, folder)
    assert done.returncode == 0, done.stderr
    return xlalog.analyze(folder / "out")


def test_the_lines_of_both_graphs_are_named_and_survive_a_bundle(tmp_path):
    report = profiled(tmp_path)
    time = report.device_time
    assert (time.steps, report.summary.graphs) == (5, report.summary.compilations)
    made_of = {(line.location.line, line.backward): line.made_of for line in time.lines}
    assert (16, True) in made_of
    assert made_of[18, False] == "sort"
    assert sum(line.work.seconds for line in time.lines) == pytest.approx(time.seconds, rel=0.1)
    run([*XLALOG, "bundle", "out", "-o", "b.zip"], tmp_path)
    bundled = xlalog.analyze(tmp_path / "b.zip").device_time
    assert [(it.location.line, it.work) for it in bundled.lines] == [
        (it.location.line, it.work) for it in time.lines
    ]


def test_the_jobs_own_profile_wins_over_one_that_has_begun(tmp_path):
    report = profiled(tmp_path, "5")
    assert (report.device_time, "no-profile" in codes(report)) == (None, True)
    both = xlalog.analyze(tmp_path / "out", tmp_path / "own").device_time
    assert ("sort", 18) in [(op.made_of, op.location and op.location.line) for op in both.ops]
