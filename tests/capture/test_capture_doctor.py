"""`xlalog doctor`."""

import sys
import venv

import pytest
from capture_support import XLALOG, run

from xlalog.capture import checks

GOOD = {
    "torch": "2.9.0+cpu",
    "torch_xla": "2.9.0",
    "result": [3.0, 3.0],
    "recorded": True,
    "ir": "%0 = f32[] aten::mul(), location=main@train.py:3, ROOT=0",
}


@pytest.fixture
def bare_python(tmp_path):
    venv.create(tmp_path / "env", symlinks=True)
    return str(tmp_path / "env/bin/python")


def verdicts(stdout):
    rows = [line.split() for line in stdout.splitlines() if line.startswith(("ok", "warn", "FAIL"))]
    return {row[1]: row[0] for row in rows}


@pytest.mark.live
def test_a_working_interpreter_passes(tmp_path):
    done = run([*XLALOG, "doctor"], tmp_path, XLA_SAVE_TENSORS_FILE="stale.txt")
    names = ["python", "versions", "import", "device", "graph", "locations", "capture"]
    assert verdicts(done.stdout) == dict.fromkeys(names, "ok") | {"variables": "warn"}
    assert "unset XLA_SAVE_TENSORS_FILE" in done.stdout
    assert done.returncode == 0
    assert list(tmp_path.iterdir()) == []


def test_an_interpreter_without_torch_xla(tmp_path, bare_python):
    done = run([*XLALOG, "doctor", "--python", bare_python], tmp_path)
    assert (done.returncode, verdicts(done.stdout)["versions"]) == (1, "FAIL")
    assert "pip install" in done.stdout


@pytest.mark.parametrize(
    ("body", "shown"),
    [
        ("raise ImportError('_XLAC.so: undefined symbol: _ZN3c10')", "C++ ABI"),
        ("import os; os.write(2, b'Check failed: x\\nAborted'); os._exit(134)", "Check failed: x"),
    ],
)
def test_a_mismatched_pair_that_cannot_be_imported(tmp_path, bare_python, body, shown):
    (tmp_path / "torch.py").write_text(body)
    for name, version in (("torch", "2.8.0"), ("torch_xla", "2.9.0")):
        info = tmp_path / f"{name}-{version}.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n")
    done = run([*XLALOG, "doctor", "--python", bare_python], tmp_path, PYTHONPATH=str(tmp_path))
    assert (verdicts(done.stdout)["versions"], verdicts(done.stdout)["import"]) == ("FAIL", "FAIL")
    assert "torch==2.9.*" in done.stdout
    assert shown in " ".join(done.stdout.split())


def test_a_program_that_is_not_python(tmp_path):
    done = run([*XLALOG, "doctor", "--python", "false"], tmp_path)
    assert (done.returncode, verdicts(done.stdout)) == (1, {"python": "FAIL"})


@pytest.mark.parametrize(
    ("device", "chips", "libtpu", "status"),
    [
        ("CPU", 0, False, "ok"),
        ("TPU", 4, True, "ok"),
        ("TPU", 4, False, "fail"),
        ("TPU", 0, True, "warn"),
        ("CPU", 4, True, "warn"),
        ("tpu", 4, True, "fail"),
        ("", 0, False, "fail"),
        (None, 4, False, "warn"),
        (None, 0, False, "warn"),
    ],
)
def test_the_device_setting(device, chips, libtpu, status):
    check = checks.check_device({} if device is None else {"PJRT_DEVICE": device}, chips, libtpu)
    assert (check.status, check.cure is None) == (status, status == "ok")


@pytest.mark.parametrize(
    ("environ", "version", "status"),
    [
        ({"XLA_IR_DEBUG": "0"}, "2.9.0", "ok"),
        ({"XLA_METRICS_FILE": "m"}, "2.9.0", "warn"),
        ({"XLA_METRICS_FILE": "m"}, "2.5.1", "fail"),
        ({"PT_XLA_DEBUG": "1"}, "2.9.0", "warn"),
        ({"PT_XLA_DEBUG": "1"}, "2.2.0", "fail"),
        ({"PT_XLA_DEBUG": "true"}, None, "fail"),
        ({"XLA_FLAGS": "--xla_dump_to=d"}, "2.9.0", "warn"),
    ],
)
def test_stale_variables(environ, version, status):
    (check,) = checks.check_variables(environ, version)
    assert (check.status, check.cure is None) == (status, status == "ok")


@pytest.mark.parametrize(
    ("change", "failed"),
    [
        ({}, []),
        ({"ir": "%0 = f32[] aten::mul(), location=@No Python Frames:-1"}, ["locations"]),
        ({"result": None, "error": "Unknown flag in XLA_FLAGS"}, ["graph"]),
        ({"recorded": False}, ["capture"]),
    ],
)
def test_the_trial_graph(change, failed):
    assert [c.name for c in checks.check_trial(GOOD | change) if c.status != "ok"] == failed


def test_a_missing_libpython_names_its_folder():
    error = "ImportError: libpython3.11.so.1.0: cannot open shared object file"
    assert sys.prefix in checks.check_import({"error": error, "libdir": sys.prefix}).cure


@pytest.mark.parametrize(("version", "status"), [("2.8.0", "ok"), ("2.9.0", "fail")])
def test_cuda_is_a_device_only_on_releases_that_have_it(version, status):
    assert checks.check_device({"PJRT_DEVICE": "CUDA"}, 0, False, version).status == status
