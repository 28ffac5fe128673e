"""A pod of 256 ranks gives one report, however the work is spread."""

import os
import signal

import pytest
from distributed import Client, LocalCluster
from support import files_of, run_cli

import xlalog


@pytest.fixture(scope="module")
def pod(tmp_path_factory):
    folder, files = tmp_path_factory.mktemp("pod"), files_of("rank-branch-2.9")
    for rank in range(256):
        (folder / f"graphs.txt.{rank}").write_bytes(
            files["graphs.txt.0" if rank == 137 else "graphs.txt.1"]
        )
    return folder


@pytest.fixture(scope="module")
def serial(pod):
    return xlalog.analyze(pod, jobs=1).to_dict()


@pytest.fixture(scope="module")
def cluster():
    with (
        LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as local,
        Client(local, set_as_default=False) as client,
    ):
        yield client


def test_one_screen_names_the_divergent_rank(pod):
    shown = run_cli("analyze", pod).stdout
    first_screen = " ".join(shown.split("\n")[:24])
    assert "rank 137 did one thing (tensor value read at train.py:16)" in " ".join(
        first_screen.split()
    )
    assert "0-136, 138-255" in first_screen
    assert shown.count("\n") <= 48  # The kinds that were not checked take three.


def test_processes(pod, serial):
    assert serial["summary"]["executions"] == 255 * 8 + 16
    assert xlalog.analyze(pod, jobs=2).to_dict() == serial


def test_the_order_of_inputs_changes_nothing(pod):
    files = sorted(pod.iterdir())[30:50]
    assert xlalog.analyze(*files).to_dict() == xlalog.analyze(*reversed(files)).to_dict()


def test_dask(pod, serial, cluster):
    assert xlalog.analyze(pod, scheduler=cluster.scheduler.address).to_dict() == serial


def test_dask_survives_a_killed_worker(pod, serial, cluster):
    def die_in_mid_run():
        """Runs on one worker, which then kills itself at its third file."""
        from xlalog.read.files import workers

        real, calls = workers.summarise, []

        def summarise(source):
            calls.append(source)
            if len(calls) == 3:
                os.kill(os.getpid(), signal.SIGKILL)
            return real(source)

        workers.summarise = summarise
        return os.getpid()

    victim = next(iter(cluster.scheduler_info()["workers"]))
    (pid,) = cluster.run(die_in_mid_run, workers=[victim]).values()
    assert xlalog.analyze(pod, scheduler=cluster.scheduler.address).to_dict() == serial
    assert pid not in cluster.run(os.getpid).values()


@pytest.mark.parametrize("tail", ["", "/graphs.txt.*", "/graphs.txt"])
def test_urls_and_globs(pod, serial, cluster, tail):
    report = xlalog.analyze(f"file://{pod}{tail}", scheduler=cluster.scheduler.address).to_dict()
    assert report | {"inputs": None} == serial | {"inputs": None}


@pytest.mark.parametrize("url", ["file:///no/such/folder", "nosuchscheme://bucket/logs"])
def test_a_bad_url_is_one_line(url):
    done = run_cli("analyze", url)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
