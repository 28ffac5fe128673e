"""One faulty job on real torch_xla: without capture, with it, and with --light."""

import re
import sys

import pytest
from capture_support import JOBS, capture, line_of, run, samples, with_jobs

pytestmark = pytest.mark.live


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return with_jobs(tmp_path_factory.mktemp("faulty"))


@pytest.fixture(scope="module")
def plain(home):
    """No probe, and only the runtime's own account of causes and stacks."""
    variables = {"PT_XLA_DEBUG_LEVEL": "2", "PT_XLA_DEBUG_MAX_FRAME": "999"}
    done = run([sys.executable, "faulty.py"], home, PT_XLA_DEBUG_FILE="plain.log", **variables)
    assert done.returncode == 0, done.stderr
    return done


@pytest.fixture(scope="module")
def default(home):
    return capture(["faulty.py"], home, out='a "quoted" name')


@pytest.fixture(scope="module")
def light(home):
    return capture(["--light", "faulty.py"], home, out="light")


@pytest.fixture(params=["default", "light"])
def either(request):
    return request.getfixturevalue(request.param)


def causes_and_stacks(log):
    lines = re.findall(r"^(?:Compilation|Execution) Analysis: .*", log, re.MULTILINE)
    return [line for line in lines if "Graph Hash" not in line]  # It covers XLA_IR_DEBUG.


def test_results_and_output_are_the_same(plain, either):
    assert "started by the import: False" in plain.stdout
    assert (either.status, either.stdout) == (0, plain.stdout)
    assert either.stderr.startswith(plain.stderr)
    assert either.notes == {}


def test_causes_and_stacks_are_the_same(home, plain, either):
    expected = causes_and_stacks((home / "plain.log").read_text())
    for cause in ("user torch_xla.sync", "parallel loader", "access tensor", "torch_xla.compile"):
        assert any(cause in line for line in expected)
    assert causes_and_stacks(either.text("analysis.log")) == expected


def test_each_compilation_has_a_time_and_a_proto_stamped_within_it(either):
    compiles = either.facts["compiles"]
    assert len(compiles) == either.text("analysis.log").count("Compilation Cause")
    for proto, (end, seconds) in zip(either.protos, compiles, strict=True):
        assert proto.name.endswith(".before_optimizations.hlo.pb")
        assert end - seconds <= int(proto.name.partition(".")[0]) / 1e6 <= end


def test_the_process_is_described(default):
    facts = default.facts
    assert default.process.name.endswith(f"-{facts['pid']}")
    assert (facts["device"], facts["final"], facts["error"]) == ("CPU", True, None)
    assert facts["fallback_ops"] == ["aten::median"]
    assert default.manifest["versions"] == facts["versions"]
    assert {"python", "torch", "torch_xla"} <= facts["versions"].keys()
    assert pytest.__file__.startswith(tuple(facts["library_paths"]))


def test_metrics_are_a_series_that_ends_complete(default):
    metrics, syncs = default.text("metrics.txt"), default.facts["syncs"]
    assert re.findall(r"\[MetricsData; step=(\d+)\]", metrics) == list(map(str, range(syncs + 1)))
    assert re.findall(r"Counter: MarkStep\n  Value: (\d+)", metrics)[-1] == str(syncs)
    assert metrics.count("Counter: UncachedCompile") == syncs + 1
    assert samples(metrics, "ExecuteTime") == default.text("graphs.txt.0").count("## END_GRAPH")


def test_sources_are_the_users_files(home, default):
    names = ("faulty.py", "network.py")
    assert default.sources == {str(home / name): (JOBS / name).read_text() for name in names}


def test_light_has_no_dump_and_names_the_same_lines(default, light):
    def named(result):
        findings = [f for f in result.report()["findings"] if f["severity"] != "info"]
        return {(f["kind"], f["line"]) for f in findings}

    assert not list(light.process.glob("graphs.txt*"))
    assert ("cpu-fallback", line_of("faulty.py", "torch.median")) in named(default)
    assert named(light) == named(default)


def test_the_capture_ends_with_a_summary_and_the_next_command(light):
    assert f"faulty.py:{line_of('faulty.py', 'torch.median')}" in light.stderr
    assert light.stderr.endswith("Next: xlalog analyze light\n")


def test_the_users_dump_and_cleared_metrics_and_loader_workers(project):
    (project / "mine").mkdir()
    (project / "mine/keep.txt").touch()
    result = capture(["modes.py", "loader_and_clear"], project, XLA_FLAGS="--xla_dump_to=mine")
    assert result.status == 0, result.stderr
    assert len(result.facts["compiles"]) == len(result.protos) == 2
    assert len(list(project.glob("mine/module_*.before_optimizations.txt"))) == 2
    assert (project / "mine/keep.txt").exists()
    assert list(result.notes) == ["metrics-cleared"]
    assert not result.facts["final"]


def test_an_import_alone_does_not_start_the_runtime(project):
    # The device is unknown, so any attempt to start the runtime, at exit too, would fail aloud.
    (project / "idle.py").write_text("import torch_xla")
    result = capture(["idle.py"], project, PJRT_DEVICE="NONE")
    assert (result.status, (result.folder / "console.log").read_text()) == (0, "")
    assert "imported torch_xla but ran no graph" in result.notes["no-xla-activity"]
