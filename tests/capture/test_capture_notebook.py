"""Capturing in and from a real Jupyter kernel."""

import sys

import pytest
from capture_support import PATIENCE, Capture, environment, run, samples, with_jobs

TRAINING_CELL = """\
import torch_xla
from network import Trainer
trainer = Trainer(torch_xla.device())
for rows in range(2, 10):
    trainer.step(trainer.batch(rows))
    torch_xla.sync(wait=True)
"""
LATER_CELL = """\
for rows in range(9, 15):
    trainer.step(trainer.batch(rows))
    torch_xla.sync(wait=True)
"""


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return with_jobs(tmp_path_factory.mktemp("notebook"))


@pytest.fixture(scope="module")
def cell(home):
    """Runs a cell in the kernel and returns what it printed."""
    from jupyter_client.manager import start_new_kernel

    manager, client = start_new_kernel(
        startup_timeout=PATIENCE, cwd=home, env=environment(IPYTHONDIR=str(home / ".ipython"))
    )

    def execute(code):
        messages = []
        reply = client.execute_interactive(code, timeout=PATIENCE, output_hook=messages.append)
        assert reply["content"]["status"] == "ok", reply["content"]
        return "".join(m["content"]["text"] for m in messages if m["msg_type"] == "stream")

    yield execute
    client.stop_channels()
    manager.shutdown_kernel(now=True)


@pytest.mark.live
def test_a_shell_escape_then_start_capture(home, cell):
    shown = cell(f'!"{sys.executable}" -m xlalog capture -o script replicas.py direct 3')
    assert "cleaned up 0" in shown
    assert "Next: xlalog analyze script" in shown
    assert Capture(home / "script").facts["syncs"] == 3

    for _ in range(2):  # People run a cell twice.
        cell("import xlalog\nfolder = xlalog.start_capture('live')")
    cell(TRAINING_CELL)
    assert cell("print(xlalog.analyze(folder).summary.compilations)") == "8\n"
    result = Capture(home / "live")
    assert result.manifest["in_process"]
    assert samples(result.text("metrics.txt"), "CompileTime") == len(result.protos) == 8
    (path,) = (path for path, text in result.sources.items() if text == TRAINING_CELL)
    assert f"<module> ({path}:6)" in result.text("analysis.log")

    cell("%load_ext xlalog")
    cell(f"%%xlalog\n{LATER_CELL}")
    assert cell("print(_.summary.compilations, _.problems[0].reason)") == "5 shape\n"
    assert cell("print(xlalog.analyze(folder).summary.compilations)") == "13\n"


@pytest.mark.parametrize(
    ("code", "cure"),
    [
        ("import torch_xla; xlalog.start_capture('out')", "Restart the kernel"),
        ("xlalog.start_capture('out', ir='mlir')", "Use one of text"),
        ("xlalog.start_capture('.')", "not an empty folder"),
        ("xlalog.start_capture('first'); xlalog.start_capture('out')", "already being captured"),
    ],
)
def test_start_capture_refuses_with_the_cure(tmp_path, code, cure):
    (tmp_path / "torch_xla.py").touch()  # Only its presence in sys.modules matters.
    done = run([sys.executable, "-c", f"import xlalog; {code}"], tmp_path)
    assert "CaptureError" in done.stderr.splitlines()[-1]
    assert cure in done.stderr.splitlines()[-1]
    assert not (tmp_path / "out").exists()
