"""How the probe's code runs on a thread of the job's, on plain Python."""

import contextlib
import ctypes
import inspect
import os
import re
import signal
import subprocess
import sys
import threading
import weakref
from types import SimpleNamespace

import pytest
from support import ROOT

from xlalog.capture import supervisor
from xlalog.capture.probe import follow, shield
from xlalog.capture.probe.marks import STEPS_MARK
from xlalog.capture.probe.runtime import Runtime
from xlalog.capture.probe.traffic import FileTraffic


@pytest.fixture
def handle(monkeypatch):
    monkeypatch.setattr(shield, "failures", [])
    before = {number: signal.getsignal(number) for number in (signal.SIGUSR1, signal.SIGUSR2)}
    yield signal.signal
    for number, handler in before.items():
        signal.signal(number, handler)


def time_out(*_):
    raise TimeoutError


def test_a_handler_runs_after_our_code_and_its_error_is_not_ours(handle):
    order = []

    def ours():
        with contextlib.suppress(OSError):
            signal.raise_signal(signal.SIGUSR1)
            signal.raise_signal(signal.SIGUSR2)
        shield.shielded(order.append)("ours")

    handle(signal.SIGUSR1, time_out)
    handle(signal.SIGUSR2, lambda *_: order.append("theirs"))
    with pytest.raises(TimeoutError):
        shield.shielded(ours)()
    assert (order, shield.failures) == (["ours", "theirs"], [])
    assert signal.getsignal(signal.SIGUSR1) is time_out


def test_our_first_error_is_recorded_and_goes_no_further(handle):
    assert [shield.shielded(int)(text) for text in ("x", "y", "3")] == [None, None, 3]
    assert shield.failures == ["ValueError: invalid literal for int() with base 10: 'x'"]


def test_a_handler_that_c_put_over_pythons_stays(handle):
    handle(signal.SIGUSR1, time_out)
    ctypes.CDLL(None).signal(signal.SIGUSR1, ctypes.c_void_p(int(signal.SIG_IGN)))
    assert shield.shielded(len)("ab") == 2
    signal.raise_signal(signal.SIGUSR1)


def test_no_python_of_ours_runs_as_an_object_dies():
    """Python would swallow what a signal handler raised there."""
    hooks = re.compile(r"def __del__|weakref\.(?:finalize|Weak)|gc\.callbacks|StorageWeakRef\(")
    files = [*ROOT.glob("xlalog/capture/probe/**/*.py"), *ROOT.glob("xlalog/capture/block/*.py")]
    assert files and [file.name for file in files if hooks.search(file.read_text())] == []


FORKS = """
import os, signal, sys, time
from xlalog.capture.probe import shield
signal.signal(signal.SIGTERM, lambda *_: sys.exit(7))
shield.after_fork(shield.shielded(lambda: signal.raise_signal(signal.SIGTERM)))
if os.fork():
    sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
time.sleep(60)
"""


def test_a_signal_that_meets_our_code_in_a_forked_child_reaches_the_child():
    done = subprocess.run([sys.executable, "-c", FORKS], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (7, "")


class Tensor:
    pass


def followed(function):
    """What a function returns under a listener that looks at its variables at each call of `id`."""

    def listen(frame, event, called):
        if event == "c_call" and called is id:
            follow.variables_of(frame)
        return not results

    results = []
    assert follow.follow(listen)
    results.append(function())
    (lambda: None)()
    assert sys.getprofile() is None
    return results[0]


def test_following_keeps_alive_nothing_that_the_job_has_dropped():
    def step():
        hidden, kept = Tensor(), 3
        gone = weakref.ref(hidden)
        id(hidden)
        del hidden
        return (lambda: gone() is None)(), kept

    assert followed(step) == (True, 3)


def test_following_leaves_the_variables_that_the_job_asked_for():
    def settings(rate=0.5):
        given = inspect.getargvalues(inspect.currentframe()).locals
        id(rate)
        (lambda: None)()
        return given["rate"]

    assert followed(settings) == 0.5


def test_the_jobs_own_profiler_is_left_alone():
    def theirs(*_):
        pass

    sys.setprofile(theirs)
    try:
        assert (follow.follow(lambda *_: True), sys.getprofile()) == (False, theirs)
    finally:
        sys.setprofile(None)


def test_another_thread_can_have_the_main_thread_raise():
    call = follow.MainThreadCall(time_out)
    with pytest.raises(TimeoutError):
        threading.Thread(target=call.request).start()
        while True:
            os.getppid()


@pytest.mark.skipif(not os.path.exists("/proc/self/io"), reason="this kernel counts no bytes")
def test_saving_is_traffic_and_printing_is_not(tmp_path):
    traffic, job = FileTraffic(str(tmp_path)), [threading.get_native_id()]

    def is_flowing_after(name):
        with open(tmp_path / name, "a") as file:
            file.write("x")
        return traffic.is_flowing(job)

    names = ("console.log", "console.log", "checkpoint", "console.log")
    assert list(map(is_flowing_after, names)) == [False, False, True, False]


def test_a_worker_waits_for_a_long_queue_but_not_for_a_lost_collective():
    """Executions end one by one. The device's own wait never does."""
    queue, never = iter(range(32)), threading.Event()
    runtime = Runtime(SimpleNamespace(_xla_wait_device_ops=lambda _: never.wait()))
    runtime.has_started, runtime.activity = lambda: True, lambda: next(queue, 32)
    runtime.wait_for_device(patience=0)
    never.set()
    assert next(queue, None) is None


def test_the_grace_after_the_last_step_starts_again_while_the_queue_drains(tmp_path, monkeypatch):
    now, mark = 0, tmp_path / STEPS_MARK
    monkeypatch.setattr(supervisor, "time", SimpleNamespace(monotonic=lambda: now))
    watching = SimpleNamespace(_folder=tmp_path, _mark_stamp=0, _mark_seen_at=0)
    mark.touch()
    overdue = []
    for turn, renewed in enumerate((1, 2, 3, 3)):
        now = turn * (supervisor.GRACE + 1)
        os.utime(mark, (renewed, renewed))
        overdue.append(supervisor._Supervisor._is_overdue(watching))
    assert overdue == [False, False, False, True]


@pytest.mark.parametrize(
    ("devices", "is_spmd", "place"),
    [
        (["TPU:2"], "0", (2, 4)),
        (["TPU:6", "TPU:7"], "0", (6, 8)),
        (["TPU:6", "TPU:7"], "1", (3, 4)),
    ],
)
def test_a_rank_is_its_global_ordinal_and_not_torchruns_number(
    monkeypatch, devices, is_spmd, place
):
    """The CPU backend has only one process, so these are the answers that a TPU would give."""
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("XLA_USE_SPMD", is_spmd)
    bindings = SimpleNamespace(
        _xla_get_num_processes=lambda: 4,
        _xla_get_process_index=lambda: 3,
        _xla_get_runtime_devices=lambda: devices,
    )
    found = Runtime(bindings).place_in_job(has_run=True)
    assert (found["rank"], found["world_size"]) == place
