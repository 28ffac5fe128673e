"""Which recorded stalls are hangs. tests/capture/test_capture_hangs.py records real ones."""

import pytest
from built_captures import (
    FINISHED,
    IN_SYNC,
    KILLED,
    RAISED,
    RUNNING,
    TERMINATED,
    VANISHED,
    at,
    exited,
    process,
    traceback,
    write_capture,
)
from support import SITE

import xlalog
from xlalog.analysis.findings.hang.standstills import (
    BUSY_CPU_SHARE,
    HANG_SECONDS,
    RUNNING_HANG_SECONDS,
    SLOW_WORK_SECONDS,
    TIMES_THE_LONGEST_PAUSE,
)
from xlalog.model.graph import Frame
from xlalog.model.stall import Activity, Pause, Stall, StalledThread

WAITING = (Frame("get", "/usr/lib/python3.11/queue.py", 171), at(17))
BARRIER = (Frame("barrier", f"{SITE}/torch/distributed/distributed_c10d.py", 9), at(30))
SYNCING = (IN_SYNC, at(20))


def stall(seconds=60, frames=WAITING, activity=Activity.PYTHON, others=(), **more):
    threads = (StalledThread(frames, True), *(StalledThread(one, False) for one in others))
    return Stall(seconds, more.pop("still", seconds), activity, threads, **more)


@pytest.fixture
def report(tmp_path):
    def analyze(ending, *processes, **more):
        return xlalog.analyze(write_capture(tmp_path / "out", ending, *processes, **more))

    return analyze


def endings(report):
    return [(one.kind, one.line) for one in report.problems if one.kind in ("hang", "crash")]


SAVING = Pause(30, Activity.PYTHON, WAITING)
THRESHOLDS = {
    "stopped": (TERMINATED, HANG_SECONDS, {}),
    "timeout's status": (exited(124), HANG_SECONDS, {}),
    "running": (RUNNING, RUNNING_HANG_SECONDS, {}),
    "running, moving": (RUNNING, SLOW_WORK_SECONDS, {"still": 1}),
    "paused here before": (TERMINATED, 30 * TIMES_THE_LONGEST_PAUSE, {"pauses": (SAVING,)}),
    "paused elsewhere": (
        TERMINATED,
        HANG_SECONDS,
        {"pauses": (SAVING._replace(frames=(at(3),)),)},
    ),
}


@pytest.mark.parametrize("case", THRESHOLDS)
@pytest.mark.parametrize("is_long_enough", [False, True])
def test_each_side_of_a_threshold(report, case, is_long_enough):
    ending, seconds, more = THRESHOLDS[case]
    found = report(ending, process(VANISHED, stall(seconds - 0.5 * (not is_long_enough), **more)))
    assert (("hang", 17) in endings(found)) == is_long_enough


IN_DYNAMO = (Frame("_compile", f"{SITE}/torch/_dynamo/convert_frame.py", 9), at(20))
WORK = {
    "compiling": stall(900, SYNCING, Activity.COMPILE),
    "in torch.compile": stall(900, IN_DYNAMO, cpu_share=1),
    "saving": stall(900, activity=Activity.FILES),
}


@pytest.mark.parametrize("ending", [RUNNING, TERMINATED], ids=["running", "stopped"])
@pytest.mark.parametrize("work", WORK)
def test_long_work_is_neither_hung_nor_healthy(report, work, ending):
    found = report(ending, process(VANISHED, WORK[work]))
    assert (found.verdict, "15 min" in found.headline) == ("inconclusive", True)
    assert [one.severity for one in found.findings if one.kind == "hang"] == ["info"]


def test_ranks_that_wait_for_one_that_saves_have_not_hung(report):
    waiting = process(VANISHED, stall(900, BARRIER))
    assert endings(report(TERMINATED, waiting, process(VANISHED, WORK["saving"]), waiting)) == []


@pytest.mark.parametrize(
    ("ending", "has_exited", "verdict"),
    [
        (exited(0), True, "healthy"),  # A last checkpoint.
        (exited(0), False, "healthy"),  # The same, and then os._exit(0).
        (exited(0, "bash", "run.sh"), False, "crashed"),  # timeout 60 python train.py | tee log
        ({"ended": "signal", "signal": "SIGINT"}, True, "crashed"),
    ],
)
def test_how_the_stall_ended(report, ending, has_exited, verdict):
    facts = FINISHED if has_exited else VANISHED, stall(exited=has_exited)
    assert report(ending, process(*facts)).verdict == verdict


@pytest.mark.parametrize("is_busy", [False, True])
def test_sigkill_blames_host_memory_only_for_a_busy_process(report, is_busy):
    share = BUSY_CPU_SHARE - 0.01 * (not is_busy)
    found = report(KILLED, process(VANISHED, stall(cpu_share=share)))
    assert endings(found) == [("hang", 17)]
    assert ("host ran out of memory" in found.problems[0].advice) == is_busy


def test_the_rank_that_the_others_wait_for_leads(report):
    waiting = process(VANISHED, stall(59, SYNCING, Activity.DEVICE))
    hang = report(TERMINATED, waiting, waiting, process(VANISHED, stall()), waiting).problems[0]
    assert hang.message == "Rank 2 stood here for 60 s, in Python, until SIGTERM ended it."
    assert hang.evidence[0] == "Ranks 0-1, 3: at train.py:20 for 59 s, waiting for the device."


def test_a_barrier_is_no_hang_while_another_rank_works(report):
    assert endings(report(RUNNING, process(VANISHED), process(VANISHED, stall(60, BARRIER)))) == []


def test_a_barrier_that_a_rank_has_left_behind(report):
    hang = report(RUNNING, process(FINISHED), process(VANISHED, stall(60, BARRIER))).problems[0]
    assert "Rank 0 had already exited." in hang.evidence
    assert "same number of steps" in hang.advice


def test_waiting_for_a_rank_that_crashed_is_only_a_note(report):
    dead = process(RAISED, fault=traceback("KeyError: 'x'", at(9, "<module>")))
    found = report(TERMINATED, dead, process(VANISHED, stall(60, BARRIER)))
    assert endings(found) == [("crash", 9)]
    assert [one.severity for one in found.findings if one.kind == "hang"] == ["info"]


def test_the_thread_that_should_fill_the_queue_is_the_origin(report):
    found = report(TERMINATED, process(VANISHED, stall(others=[(at(5, "__getitem__"),)])))
    assert found.problems[0].origin.line == 5


def test_a_hang_before_the_first_graph(report):
    starting = (Frame("device", f"{SITE}/torch_xla/torch_xla.py", 40), at(4))
    (hang,) = report(TERMINATED, process(VANISHED, stall(60, starting), runs=[])).problems
    assert (hang.line, "every host" in hang.advice) == (4, True)


def test_a_bundle_keeps_the_hang(report, tmp_path):
    found = report(TERMINATED, process(VANISHED, stall()))
    xlalog.bundle(tmp_path / "out", tmp_path / "bundle.zip")
    assert xlalog.analyze(tmp_path / "bundle.zip").problems[0].message == found.problems[0].message
