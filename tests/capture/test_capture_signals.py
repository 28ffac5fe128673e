"""Signals reach the job, the manifest says how it ended, and no process is left behind."""

import os
import signal
import sys

import pytest
from capture_support import Capture, capture, finish, is_alive, run, start, wait_for


def start_family(project):
    process = start(["family.py"], project)
    return process, [int(pid) for pid in process.stdout.readline().split()]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_to_xlalog_ends_the_whole_job(project, number):
    process, pids = start_family(project)
    process.send_signal(number)
    result = finish(process, project)
    assert result.status == -number
    assert result.ending == ("signal", None, number.name)
    assert [is_alive(pid) for pid in pids] == [False] * 3


def test_a_killed_job_leaves_no_orphans(project):
    process, pids = start_family(project)
    os.kill(pids[0], signal.SIGKILL)
    result = finish(process, project)
    assert result.status == -signal.SIGKILL
    assert result.ending == ("signal", None, "SIGKILL")
    assert [is_alive(pid) for pid in pids] == [False] * 3


@pytest.mark.parametrize("kill", [os.kill, os.killpg])
def test_killing_xlalog_itself_kills_the_job(project, kill):
    process, pids = start_family(project)
    kill(process.pid, signal.SIGKILL)
    result = finish(process, project)
    wait_for(lambda: not any(map(is_alive, pids)) and result.manifest["finished"])
    assert result.ending == ("signal", None, "SIGKILL")
    assert not result.report()["findings"]  # In particular, none about the host's memory.


def test_a_job_that_handles_signals_gets_each_once(project):
    process = start(["count_signals.py"], project)
    process.stdout.readline()
    for number in (signal.SIGINT, signal.SIGUSR1, signal.SIGTERM):
        os.killpg(process.pid, number)
        assert process.stdout.readline() == f"{number.name}\n"
    assert finish(process, project).ending == ("exit", 0, None)


def test_a_launcher_that_turns_a_signal_into_a_status(project):
    process = start(["--", "sh", "-c", "trap 'exit 3' TERM; echo; while :; do :; done"], project)
    process.stdout.readline()
    process.terminate()
    result = finish(process, project)
    assert (result.status, result.ending) == (3, ("signal", 3, "SIGTERM"))


def test_a_daemon_outlives_a_clean_exit(project):
    result = capture(["--", "sh", "-c", "sleep 600 & echo $!"], project)
    daemon = int(result.stdout)
    try:
        assert is_alive(daemon)
        assert str(daemon) in result.notes["left-running"]
    finally:
        os.kill(daemon, signal.SIGKILL)


def test_a_job_that_will_not_stop_after_its_steps_is_ended(project):
    (project / "main.py").write_text(
        "from xlalog.capture import supervisor\nfrom xlalog.__main__ import main\n"
        "supervisor.GRACE = 0.1\nmain()"
    )
    job = "trap '' TERM; echo $$; touch \"$XLALOG_FOLDER/.steps-reached\"; exec sleep 600"
    words = ["capture", "-o", "out", "--steps", "2", "--", "sh", "-c", job]
    done = run([sys.executable, "main.py", *words], project)
    assert done.returncode == 0
    assert not is_alive(int(done.stdout))
    assert Capture(project / "out").ending == ("steps", 0, None)
