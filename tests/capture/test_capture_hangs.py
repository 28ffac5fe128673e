"""One real job whose ranks stand still in every way, seen while it runs and after SIGKILL."""

import json
import time

import pytest
from capture_support import finish, line_of, start, wait_for, with_jobs
from support import ROOT

import xlalog
from xlalog.analysis.findings.hang.standstills import RUNNING_HANG_SECONDS
from xlalog.model.crash import Ending
from xlalog.model.stall import Stall

pytestmark = pytest.mark.live
IN_PYTHON, HOLDING_THE_GIL, IN_A_COMPILE, ON_THE_DEVICE, AFTER_A_CHECKPOINT, CURED = "012345"


def has_settled(folder):
    """Four ranks have stood still for long enough, and two have exited."""
    time.sleep(0.5)
    try:
        stalls = [json.loads(path.read_text()) for path in folder.glob("processes/*/stall.json")]
        endings = [json.loads(path.read_text()) for path in folder.glob("processes/*/ending.json")]
    except FileNotFoundError:
        return False
    stuck = [one for one in stalls if one["still_seconds"] > RUNNING_HANG_SECONDS]
    return len(stuck) >= 5 and sum(one["finished"] for one in endings) == 2  # With the parent.


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    project = with_jobs(tmp_path_factory.mktemp("hangs"))
    process = start(["stalls.py", str(ROOT / "examples" / "hang")], project)
    try:
        wait_for(lambda: process.poll() is not None or has_settled(project / "out"))
        running = xlalog.analyze(project / "out")
    finally:
        process.kill()
    result = finish(process, project)
    wait_for(lambda: result.manifest["finished"])
    return running, result


def stall_of(job, rank):
    stalls = xlalog.load(job[1].folder).facts_by_rank(Stall)
    (stall,) = (one for ranks, one in stalls if rank in ranks or str(one.rank) == rank)
    return stall


def lines(stall):
    (thread,) = (one for one in stall.threads if one.runs_job)
    return {frame.place for frame in thread.frames}


def test_a_running_capture_and_a_killed_one_name_the_same_line(job):
    running, killed = job[0], xlalog.analyze(job[1].folder)
    for report, ending in ((running, "may still be running"), (killed, "until SIGKILL")):
        (hang,) = (one for one in report.problems if one.kind in ("hang", "crash"))
        assert report.headline.startswith("Hung at")
        assert ending in hang.message
        assert hang.source == "while (batch := batches.get()) is not None:"
        assert "host ran out of memory" not in hang.advice


def test_each_rank_is_listed(job):
    (hang,) = (one for one in xlalog.analyze(job[1].folder).problems if one.kind == "hang")
    said = {line.partition(":")[0]: line for line in hang.evidence}
    assert hang.message.startswith("Rank 0 stood here for")
    assert said["Rank 1"].endswith("in Python.")
    assert said["Rank 2"].endswith("in a compile.")
    assert said["Rank 3"].endswith("waiting for the device.")
    assert "Ranks 4-5 had already exited." in hang.evidence


def test_stacks_are_kept_while_c_holds_the_gil_and_the_call_is_not_disturbed(job):
    stall = stall_of(job, HOLDING_THE_GIL)
    assert stall.holds_gil
    assert f"stalls.py:{line_of('stalls.py', 'PyDLL')}" in lines(stall)
    assert "cut short" not in job[1].stdout


def test_a_read_of_an_endless_graph_waits_for_the_device(job):
    stall = stall_of(job, ON_THE_DEVICE)
    assert stall.activity == "device"
    assert f"stalls.py:{line_of('stalls.py', 'print(x.item())')}" in lines(stall)


def test_a_pause_that_ends_is_remembered_as_one(job):
    stall = stall_of(job, AFTER_A_CHECKPOINT)
    assert stall.exited
    assert any(pause.frames[0].function == "after_a_checkpoint" for pause in stall.pauses)


def test_the_cured_example_finishes(job):
    endings = xlalog.load(job[1].folder).facts_by_rank(Ending)
    assert ((CURED,), Ending(finished=True, raised=False)) in endings
