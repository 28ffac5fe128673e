"""Launchers and execution modes, on real torch_xla."""

import socket
import sys

import pytest
from capture_support import capture, read_json, samples

pytestmark = pytest.mark.live


def test_spawn_stops_cleanly_after_its_steps(project):
    words = ["--steps", "3", "replicas.py", "spawn", "1000000"]
    result = capture(words, project, CPU_NUM_DEVICES="2")
    assert (result.status, result.ending) == (0, ("steps", 0, None))
    assert sorted(result.stdout.splitlines()) == ["cleaned up 0", "cleaned up 1"]
    assert "Traceback" not in result.stderr
    assert (result.facts["syncs"], result.facts["final"]) == (3, True)
    assert [result.text(f"graphs.txt.{n}").count("## END_GRAPH") for n in (0, 1)] == [3, 3]


def test_stopping_a_loader_mid_epoch_is_not_a_crash(project):
    result = capture(["--light", "--steps", "20", "modes.py", "long_epoch"], project)
    assert (result.status, result.ending, result.facts["syncs"]) == (0, ("steps", 0, None), 20)
    assert "Traceback" not in result.stderr


def test_a_forked_launch_as_a_module_has_its_own_complete_folder(project):
    result = capture(["--ir", "hlo", "-m", "replicas", "fork", "4"], project, CPU_NUM_DEVICES="2")
    assert (result.status, result.facts["final"], result.facts["local_rank"]) == (0, True, 0)
    assert samples(result.text("metrics.txt"), "ExecuteTime") == 8
    assert len(result.protos) == len(result.facts["compiles"]) > 0
    assert result.text("graphs.txt.1").count("HloModule") == 4


def test_torchrun_in_a_shell_script_gives_each_rank_a_folder(project):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    (project / "run.sh").write_text(
        f'"{sys.executable}" -m torch.distributed.run --nproc-per-node 2 '
        f"--master-addr 127.0.0.1 --master-port {port} replicas.py direct 3\n"
    )
    result = capture(["--", "sh", "run.sh"], project)
    assert (result.status, result.notes) == (0, {})
    facts = [read_json(process / "process.json") for process in result.processes]
    places = sorted((f["rank"], f["local_rank"], f["world_size"], f["syncs"]) for f in facts)
    assert places == [(0, 0, 2, 3), (1, 1, 2, 3)]
    summary = result.report()["summary"]
    assert (summary["ranks"], summary["executions"]) == (2, 6)


def test_a_script_that_replaces_pythonpath_is_still_recorded(project):
    job = ["env", "PYTHONPATH=.", sys.executable, "replicas.py", "direct", "3"]
    result = capture(["--", *job], project)
    assert list(result.notes) == ["probe-not-loaded"]
    assert [path.suffix for path in result.protos] == [".pb"]
    assert result.report()["summary"]["executions"] == 3


def test_spmd(project):
    result = capture(["modes.py", "spmd"], project, CPU_NUM_DEVICES="2")
    assert (result.status, result.notes) == (0, {})
    assert result.text("graphs.txt.0").count("## END_GRAPH") == result.facts["syncs"] == 4
    assert len(result.protos) == result.text("analysis.log").count("Compilation Cause")


def test_dynamo_does_not_lose_fallbacks_or_trace_the_probe(project):
    result = capture(["modes.py", "dynamo"], project)
    assert (result.status, result.notes) == (0, {})
    assert result.stdout == "[3.0, 3.0, 3.0, 3.0]\n" * 4
    assert "aten::median" not in result.text("metrics.txt").rpartition("[MetricsData")[2]
    assert result.facts["fallback_ops"] == ["aten::median"]
    assert "[dynamo]" in result.text("graphs.txt.0")
    assert "session.py" not in result.text("graphs.txt.0") + result.stderr


def test_eager(project):
    result = capture(["modes.py", "eager"], project)
    assert (result.status, result.facts["eager"], result.facts["syncs"]) == (0, True, 0)
    executions = samples(result.text("metrics.txt"), "EagerOpExecuteTime")
    assert result.text("graphs.txt.0").count("## END_GRAPH") == executions
