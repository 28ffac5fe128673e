"""`xlalog.expect`, its marker and `xlalog.watch`, on real torch_xla."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT, run_cli

import xlalog

JOB = Path(__file__).with_name("guarded_job.py")
ENVIRONMENT = {
    "PJRT_DEVICE": "CPU",
    "XLA_FLAGS": "--xla_backend_optimization_level=0",
    "PYTHONPATH": str(ROOT),
    "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    "PYTHONDONTWRITEBYTECODE": "1",
}
PYTEST = ("-m", "pytest", "-p", "xlalog.pytest_plugin", "--strict-markers")


def python(*arguments, cwd, **variables):
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=cwd,
        env=os.environ | ENVIRONMENT | variables,
        capture_output=True,
        text=True,
    )


def line(name):
    lines = JOB.read_text().splitlines()
    return next(number for number, text in enumerate(lines, 1) if text.endswith(f"# @{name}"))


def at(name):
    return f"{JOB.name}:{line(name)}"


@pytest.fixture(scope="module", params=["alone", "inside a capture"])
def seen(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("guarded")
    capture = () if request.param == "alone" else ("-m", "xlalog", "capture", "-o", folder)
    done = python(*capture, JOB.name, cwd=JOB.parent)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.live
class TestInOneProcess:
    def test_a_block_within_its_limits_passes(self, seen):
        assert seen["settled"] is None
        assert seen["at the limit"] is None

    def test_a_recompile_names_what_changed_and_where_it_was_made(self, seen):
        assert seen["shape"].startswith("AssertionError: 2 compilations, expected at most 1:\n")
        assert f"{at('batch')}: 2 compilations: return torch.ones(rows, 4)" in seen["shape"]
        assert "float32[5, 4] to float32[6, 4]" in seen["shape"]

    def test_a_first_graph_names_its_sync_and_its_inputs(self, seen):
        assert f"{at('sync')}: 1 compilation" in seen["no earlier graph"]
        assert f"f32[3,4] from {at('batch')}" in seen["no earlier graph"]

    def test_a_first_graph_is_compared_with_an_earlier_block(self, seen):
        assert f"{at('slice')}: 1 compilation" in seen["after an earlier block"]

    def test_each_read_and_fallback_is_counted_at_its_line_though_the_job_clears_counters(
        self, seen
    ):
        assert seen["counts"] == [0, 7, 2]
        for expected in (
            "7 reads, expected at most 6",
            f"{at('branch')}: 2 reads",
            f"{at('two-reads')}: 4 reads",
            f"{at('closure')}: 1 read",
            "2 fallbacks, expected at most 1",
            f"{at('fallback')}: 2 fallbacks",
            "aten::nonzero",
        ):
            assert expected in seen["reads"]

    def test_nested_blocks_each_judge_their_own(self, seen):
        assert seen["nested"] == [3, 1]
        assert at("inner") in seen["inner"] and at("outer") not in seen["inner"]
        assert at("inner") in seen["outer"] and at("outer") in seen["outer"]

    def test_the_blocks_own_exception_passes_through(self, seen):
        assert seen["own exception"] == "KeyError: 0"

    def test_it_decorates_a_function(self, seen):
        assert f"{at('decorated')}: 1 read" in seen["decorator"]

    def test_dynamo_compiles_the_jobs_function_and_nothing_of_ours(self, seen):
        assert seen["dynamo"] == [1, 1]

    def test_results_and_counters_are_those_of_an_unguarded_run(self, seen):
        assert seen["guarded"] == seen["unguarded"]
        assert seen["guarded"][1]["CachedCompile"] >= 2

    def test_a_block_that_leaves_a_step_unexecuted_fails(self, seen):
        assert "left its work unexecuted" in seen["never syncs"]
        assert "left its work unexecuted" in seen["last step not synced"]
        assert seen["a total left over"] is seen["only reads are limited"] is None

    def test_a_fallback_that_a_tpu_does_not_have_passes(self, seen):
        assert seen["cpu's own fallbacks"] == ["aten::upsample_nearest2d_backward"]
        assert seen["falls back only on the CPU"] is None

    def test_a_torch_function_mode_sees_none_of_our_calls(self, seen):
        assert seen["guarded mode"] == seen["unguarded mode"] != []

    def test_nothing_stays_switched_on(self, seen):
        assert seen["left as found"]

    def test_another_trace_function_goes_on_working(self, seen):
        assert seen["other tracer saw"] == line("batch")
        assert seen["other tracer is back"]
        assert at("traced") in seen["beside a tracer"]

    def test_a_watched_block_has_a_report_of_its_own(self, seen):
        report = seen["watched"]
        assert report["summary"]["compilations"] == report["summary"]["executions"] == 6
        found = [(one["kind"], one["reason"], one["line"]) for one in report["findings"]]
        assert found == [("recompile", "shape", line("batch"))]


REPLICAS = """
import threading, torch, torch_xla, xlalog
from torch_xla.core import xla_model
first_has_synced = threading.Event()
def main(index):
    x = torch.ones(4).to(torch_xla.device())
    with xlalog.expect(compilations=5):
        if index:
            first_has_synced.wait()
        total = xla_model.all_reduce("sum", x)
        torch_xla.sync()
        first_has_synced.set()
    assert total.tolist() == [2.0] * 4
if __name__ == "__main__":
    torch_xla.launch(main, start_method="fork")
"""


@pytest.mark.live
def test_a_block_does_not_wait_for_another_replicas_collective(tmp_path):
    (tmp_path / "replicas.py").write_text(REPLICAS)
    done = python("replicas.py", cwd=tmp_path, CPU_NUM_DEVICES="2")
    assert done.returncode == 0, done.stderr


@pytest.mark.live
def test_the_example_passes_and_fails_as_the_manual_shows(tmp_path):
    folder = shutil.copytree(ROOT / "examples" / "guard", tmp_path / "guard")
    both = "import os, pytest\nfor os.environ['PAD'] in '10': pytest.main({})"
    done = python("-c", both.format(list(PYTEST[2:])), cwd=folder)
    assert "2 passed" in done.stdout and "2 failed" in done.stdout, done.stdout + done.stderr
    manual = (ROOT / "docs" / "keep-it-fixed.md").read_text()
    shown = [one for one in manual.splitlines() if one.startswith("E ")]
    assert shown
    assert [one for one in shown if one[1:].strip() not in done.stdout] == []
    assert "1 compilation, expected at most 0" in done.stdout


def test_the_manuals_gates_fail_a_known_problem_but_not_as_a_new_one(tmp_path):
    shutil.copytree(ROOT / "examples" / "recording", tmp_path / "run")
    manual = (ROOT / "docs" / "keep-it-fixed.md").read_text().splitlines()
    commands = [one.split()[1:] for one in manual if one.startswith("xlalog ")]
    statuses = {words[0]: run_cli(*words, cwd=tmp_path).returncode for words in commands[1:]}
    assert statuses == {"analyze": 3, "bundle": 0, "compare": 0}


def test_the_plugin_imports_nothing_heavy_until_a_marked_test_runs(tmp_path):
    (tmp_path / "test_plain.py").write_text(
        "import sys, pytest\n"
        "def test_plain():\n"
        "    heavy = ('torch', 'lark', 'rich', 'google', 'xlalog.api', 'xlalog.analysis')\n"
        "    assert 'xlalog' in sys.modules and not sys.modules.keys() & heavy\n"
        "@pytest.mark.xlalog(2)\n"
        "def test_unnamed(): pass\n"
    )
    done = python(*PYTEST, cwd=tmp_path)
    assert "1 failed, 1 passed" in done.stdout
    assert "Name each limit" in done.stdout


@pytest.mark.parametrize("limit", [-1, 1.5, "2", True])
def test_a_limit_must_be_a_count(limit):
    with pytest.raises(ValueError, match="reads must be a whole number"):
        xlalog.expect(reads=limit)


def test_without_torch_xla_it_says_so(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    monkeypatch.setitem(sys.modules, "torch._dynamo", None)
    with pytest.raises(xlalog.XlalogError, match="only where torch_xla imports"), xlalog.expect():
        pass
