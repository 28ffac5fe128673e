"""`xlalog repro` on a job that really fails."""

import json
import os
import shutil
import struct
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from support import run_cli

import xlalog

pytestmark = pytest.mark.live
JOB = Path(__file__).with_name("failing_job.py")
FAULT = next(n for n, text in enumerate(JOB.read_text().splitlines(), 1) if "at fault" in text)
WEIGHT = struct.pack("<f", 0.7654321)


@pytest.fixture(scope="module", autouse=True)
def on_the_cpu():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PJRT_DEVICE", "CPU")
        yield


@pytest.fixture(scope="module")
def capture(tmp_path_factory, on_the_cpu):
    home = tmp_path_factory.mktemp("repro") / "home" / "otter"
    home.mkdir(parents=True)
    shutil.copy(JOB, home)
    assert run_cli("capture", "-o", "capture", JOB.name, cwd=home).returncode == 1
    return home / "capture"


def contents(folder):
    return b"".join(path.read_bytes() for path in folder.iterdir())


def test_a_bundle_gives_a_script_of_one_op_that_fails_by_itself(capture, tmp_path):
    assert WEIGHT in contents(next(capture.glob("processes/*/hlo")))
    assert "large constants" in xlalog.bundle(capture, tmp_path / "report.zip").removed
    with zipfile.ZipFile(tmp_path / "report.zip") as archive:
        assert not [name for name in archive.namelist() if WEIGHT in archive.read(name)]

    done = run_cli("repro", "report.zip", "-o", "out", "--python", sys.executable, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert f"made at {JOB.name}:{FAULT}." in done.stdout
    assert "try 1: the error needs" in done.stderr
    facts = json.loads((tmp_path / "out" / "repro.json").read_text())
    assert (facts["ops"], facts["origin"]["line"]) == (1, FAULT)
    assert facts["ops_before"] > 30
    assert "complex comparison" in facts["error"]
    script = tmp_path / "out" / "repro.py"
    assert len(script.read_text().splitlines()) < 60
    assert "xlalog" not in script.read_text()

    bare = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    ran = subprocess.run([sys.executable, script], env=bare, capture_output=True)
    assert ran.returncode == 1
    assert b"complex comparison" in ran.stderr


def test_ctrl_c_keeps_the_smallest_graph_so_far_and_it_is_redacted(capture, tmp_path):
    def interrupt(_tries, ops):
        if ops:
            raise KeyboardInterrupt

    found = xlalog.repro(capture, tmp_path, progress=interrupt)
    assert (found.stopped, found.tries, found.ops) == ("interrupted", 1, found.ops_before)
    assert "Shrinking was interrupted" in str(found)
    assert "Shrinking was interrupted" in found._repr_html_()
    assert {"user names", "large constants"} <= set(found.removed)
    written = contents(tmp_path)
    assert b"/home/USER_" in written
    assert not [one for one in (b"otter", WEIGHT, b"0.76543", b"argsort()") if one in written]


def test_the_time_limit_and_a_wrong_interpreter_each_get_one_line(capture, tmp_path):
    with pytest.raises(xlalog.XlalogError, match="Raise --time-limit"):
        xlalog.repro(capture, tmp_path, time_limit=0.01)
    bare = tmp_path / "python"
    bare.write_text(f'#!/bin/sh\nexec "{sys.executable}" -S "$@"\n')
    bare.chmod(0o755)
    with pytest.raises(xlalog.XlalogError, match=r"No module named 'torch'.*--python"):
        xlalog.repro(capture, tmp_path / "out", python=str(bare))
