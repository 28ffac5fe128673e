"""`xlalog fix` from end to end, on real jobs."""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest
from support import ROOT, run_cli

import xlalog

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="xlalog fix needs Linux")

PAGE = (ROOT / "docs" / "fix.md").read_text(encoding="utf-8")
START = """\
import os
import torch
import torch_xla

device = torch_xla.device()
model = torch.nn.Linear(4, 1)
"""
MOVE = "model.to(device)\n"
OPTIMIZER = "optimizer = torch.optim.SGD(model.parameters(), lr=0.1)\n"
LOOP = """\
for step in range(6):
    loss = model(torch.randn(8, 4).to(device)).square().mean()
    {}
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    torch_xla.sync()
"""
EARLY_READ = START + MOVE + OPTIMIZER + LOOP.format("print('loss', loss.item())")


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PJRT_DEVICE", "CPU")
    monkeypatch.setenv("XLA_FLAGS", "--xla_backend_optimization_level=0")
    return tmp_path


def words(screen):
    return " ".join(screen.split())


@pytest.mark.advice
def test_the_example_is_cured_as_the_manual_shows(project):
    script = ROOT / "examples" / "fix" / "train.py"
    shutil.copy(script, project)
    (project / "checkpoint.pt").write_text("mine")
    done = run_cli("fix", "train.py")
    assert done.returncode == 0, done.stdout + done.stderr
    shown = re.findall(r"^(?:2 of 2|cured  |  Cure|    \+|Apply).*", PAGE, re.MULTILINE)
    assert len(shown) == 9
    assert set(shown) <= set(done.stdout.splitlines())
    assert "will run up to 30 times" in done.stderr.splitlines()[0]
    assert (project / "checkpoint.pt").read_text() == "mine"
    assert (project / "train.py").read_text() == script.read_text()
    record = json.loads((project / "xlalog-fix" / "fix.json").read_text())
    assert (record["device"], record["after"]["fallbacks"]) == ("CPU", 0)
    kept = [cure for one in record["problems"] for cure in one["cures"]]
    assert {(cure["outcome"], cure["results"]["verdict"]) for cure in kept} == {("kept", "same")}
    subprocess.run("patch -p1 < xlalog-fix/fix.patch", shell=True, check=True)
    again = xlalog.fix("train.py")
    assert again.problems == () and "needs a higher --steps" in words(str(again))
    assert os.listdir("xlalog-fix") == ["fix.json"]


@pytest.mark.advice
def test_ctrl_c_keeps_a_helper_that_was_proved_in_another_file_of_a_package(project):
    (project / "job").mkdir()
    (project / "job" / "losses.py").write_text(
        "def softest(x):\n    return x[x > 0].sin().cos().atan().sum()\n"
    )
    loop = LOOP.format("print(loss.item())").replace("loss = model(", "loss = softest(model(")
    text = START + "from job.losses import softest\n" + MOVE + OPTIMIZER
    text += loop.replace("8, 4", "64, 4").replace(".square().mean()", ")")
    (project / "job" / "train.py").write_text(text)

    def interrupt(line):
        if line.startswith("run 3"):
            raise KeyboardInterrupt

    result = xlalog.fix(["-m", "job.train"], progress=interrupt)
    assert result.stopped == "interrupted"
    assert [(one.file, one.status) for one in result.problems] == [
        ("job/losses.py", "cured"),
        ("job/train.py", "left"),
    ]
    subprocess.run(["patch", "-p1", "-i", result.patch], check=True)
    carried = (project / "xla_helpers.py").read_text()
    assert "xlalog." not in carried and "def pointwise" in carried and "def set_item" not in carried
    subprocess.run([sys.executable, "-m", "job.train"], check=True)


@pytest.mark.advice
def test_nothing_is_claimed_for_a_job_that_does_not_repeat(project):
    seed = "torch.manual_seed(int.from_bytes(os.urandom(4), 'big'))\n"
    (project / "train.py").write_text(EARLY_READ.replace(MOVE, MOVE + seed))
    result = xlalog.fix("train.py")
    assert (result.patch, result.stopped, result.runs) == (None, "no-proof", 3)
    assert "No cure can be proved" in str(result)


@pytest.mark.advice
def test_a_cure_that_changes_results_needs_leave_and_is_marked(project):
    (project / "train.py").write_text(START + OPTIMIZER + MOVE + LOOP.format(""))
    done = run_cli("fix", "train.py")
    assert done.returncode == 3
    assert "--allow-changes would try to make the optimizer after the move" in words(done.stdout)
    assert os.listdir("xlalog-fix") == ["fix.json"]
    done = run_cli(
        "fix", "--allow-changes", "--time-limit", "999", "--", sys.executable, "train.py"
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "THIS CHANGES WHAT THE JOB COMPUTES" in words(done.stdout)


@pytest.mark.advice
@pytest.mark.parametrize(("every", "steps_before"), [(1, 5), (10, 12)])
def test_a_loop_that_never_syncs_gets_its_sync_despite_dropout(project, every, steps_before):
    loop = LOOP.replace("range(6)", "range(99)").replace("    torch_xla.sync()\n", "")
    loop = loop.format(f"if step % {every} == 0:\n        print('loss', loss.item())")
    model = "model = torch.nn.Sequential(torch.nn.Dropout(), model)\n"
    (project / "train.py").write_text(START + model + MOVE + OPTIMIZER + loop)
    result = xlalog.fix("train.py")
    assert (result.left, result.steps_before, result.steps) == ((), steps_before, 12), str(result)
    assert "as under another seed" in words(str(result))
    assert every == 10 or "In all" not in str(result)


@pytest.mark.advice
def test_a_cured_crash_is_not_said_to_keep_the_results(project):
    evaluate = (
        "@torch.inference_mode()\ndef evaluate(x):\n    return model(x[:2]).view(-1)[1:].sum()\n"
    )
    ending = "print(evaluate(x).item())\n"
    start = START + MOVE + OPTIMIZER + "x = torch.randn(8, 4).to(device)\n"
    (project / "train.py").write_text(start + evaluate + LOOP.format("") + ending)
    result = xlalog.fix("train.py")
    screen = words(str(result))
    assert result.patch and "NOT checked" in screen and "are the same" not in screen, screen


@pytest.mark.advice
def test_a_bug_in_the_job_is_named_and_nothing_is_tried(project):
    (project / "train.py").write_text(EARLY_READ + "undefined\n")
    result = xlalog.fix("train.py")
    assert (result.patch, result.runs) == (None, 1)
    assert "NameError" in str(result)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["empty.py"], "the job ran no XLA graph"),
        (["missing.py"], "no such file"),
        ([str(ROOT / "examples" / "train.py")], "outside the working directory"),
        (["-o", ".", "empty.py"], "holds other files"),
        (["-o", "empty.py/out", "empty.py"], "cannot write in"),
    ],
)
def test_a_job_that_cannot_be_tried_gets_one_clear_line(project, arguments, message):
    (project / "empty.py").write_text("")
    done = run_cli("fix", *arguments)
    assert (done.returncode, done.stdout) == (1, "")
    assert message in done.stderr.splitlines()[-1]
    assert os.listdir() == ["empty.py"]
