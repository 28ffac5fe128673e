"""However a real job ends, its folder can be analysed up to that point."""

import os
import signal
import sys

import pytest
from capture_support import capture, finish, is_alive, line_of, read_json, start

pytestmark = pytest.mark.live


def assert_nothing_lost(result):
    assert len(result.facts["compiles"]) == len(result.protos) > 0
    assert any(path.endswith("network.py") for path in result.sources)
    assert result.report()["summary"]["executions"] == 4


def test_an_exception(project):
    result = capture(["ending.py", "raise"], project)
    assert (result.status, result.ending, result.facts["final"]) == (1, ("exit", 1, None), True)
    assert_nothing_lost(result)
    (crash,) = (f for f in result.report()["findings"] if f["kind"] == "crash")
    assert crash["line"] == line_of("ending.py", "raise ValueError")


def test_a_traceback_that_goes_to_a_file_behind_a_pipe(project):
    command = f"{sys.executable} mismatch.py 2>&1 | cat > train.log"
    result = capture(["--", "bash", "-c", command], project)
    assert (result.status, "Crashed at mismatch.py" in result.stderr) == (0, True)
    (crash,) = result.report()["findings"]
    line = line_of("mismatch.py", "return")
    assert crash["line"] == line
    assert (
        f"At mismatch.py:{line}, batch['ids'] is float32[4, 2] on cpu, "
        "self.weight is float32[2, 3] on xla:0."
    ) in crash["evidence"]


def test_a_job_that_prints_its_error_and_exits_behind_a_pipe(project):
    (project / "launch.py").write_text(
        "import runpy, sys, traceback\n"
        "try:\n    runpy.run_path('ending.py', run_name='__main__')\n"
        "except ValueError:\n    traceback.print_exc()\n    sys.exit(7)\n"
    )
    result = capture(["--", "bash", "-c", f"{sys.executable} launch.py raise | cat"], project)
    assert (result.status, read_json(result.process / "ending.json")["status"]) == (0, 7)
    (crash,) = result.report()["findings"]
    assert (crash["severity"], crash["line"]) == ("error", line_of("ending.py", "raise ValueError"))


def test_an_abort(project):
    result = capture(["ending.py", "abort"], project)
    assert (result.status, result.ending) == (-signal.SIGABRT, ("signal", None, "SIGABRT"))
    assert_nothing_lost(result)
    (crash,) = result.report()["findings"]
    assert (crash["severity"], crash["line"]) == ("error", line_of("ending.py", "os.abort()"))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal(project, number):
    process = start(["ending.py", "wait"], project)
    job = int(process.stdout.readline())
    os.kill(job if number == signal.SIGKILL else process.pid, number)
    result = finish(process, project)
    assert (result.status, result.ending) == (-number, ("signal", None, number.name))
    assert result.facts["final"] == (number == signal.SIGINT)
    assert not is_alive(job)
    assert_nothing_lost(result)
