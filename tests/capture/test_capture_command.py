"""The command line of `xlalog capture`, and the folder of a job that does not use torch_xla."""

import json
import sys

import pytest
from capture_support import XLALOG, Capture, capture, run
from support import block, counter, metric, user

import xlalog
from xlalog.api.fixes import options_to_offer


@pytest.mark.parametrize(
    ("words", "cure"),
    [
        (["missing.py"], "missing.py: no such file"),
        (["sh", "train.py"], "xlalog capture -- sh train.py"),
        (["run.sh"], "xlalog capture -- bash run.sh"),
        (["--", "run.sh"], "xlalog capture -- bash run.sh"),
        (["--", "show.py"], "xlalog capture -- python show.py"),
        (["--", "no-such-program"], "command not found"),
        (["work.ipynb"], "start_capture"),
        (["data"], "is a folder"),
        (["PT_XLA_DEBUG=1", "show.py"], "variables go before"),
        (["--", "A=1", "true"], "variables go before"),
        (["--python", "no-such-python", "show.py"], "Name an interpreter"),
        (["--python", "sh", "--", "true"], "Leave one out"),
        (["-o", "data", "show.py"], "not an empty folder"),
        (["-o", "show.py", "show.py"], "not an empty folder"),
        (["-o", "show.py/inner", "show.py"], "cannot make the folder"),
        (["--", "./no-shebang"], "#! line"),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_nothing(project, words, cure):
    for name in ("run.sh", "work.ipynb", "no-shebang", "data/keep"):
        (project / name).parent.mkdir(exist_ok=True)
        (project / name).write_text("true\n")
    (project / "no-shebang").chmod(0o755)
    before = sorted(project.rglob("*"))
    done = run([*XLALOG, "capture", *words], project)
    assert (done.returncode, done.stdout) == (1, "")
    (line,) = done.stderr.splitlines()
    assert cure in line
    assert sorted(project.rglob("*")) == before


@pytest.mark.parametrize(
    "words",
    [
        *([], ["--"], ["-m"], ["-o"], ["--steps", "0", "show.py"], ["--ir", "x", "show.py"]),
        ["--numbers", "--profile", "show.py"],
    ],
)
def test_wrong_usage_exits_with_2(project, words):
    done = run([*XLALOG, "capture", *words], project)
    assert done.returncode == 2
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize(("every", "offered"), [(1, []), (8, ["--steps", "25"])])
def test_fix_is_offered_with_enough_steps_to_meet_the_problem(tmp_path, every, offered):
    cause = "most likely user code trying to access tensor value before torch_xla.sync"
    reads = block("Execution", "a" * 32, user(5), cause=cause) * 10
    steps = (block("Execution", "b" * 32) + reads * (step % every == 0) for step in range(1, 25))
    totals = metric("ExecuteTime", 24 + 240 // every) + counter("MarkStep", 24)
    (tmp_path / "log.txt").write_text("".join(steps) + totals)
    loaded = xlalog.load(tmp_path / "log.txt")
    assert options_to_offer(loaded, xlalog.analyze(loaded)) == offered


@pytest.mark.parametrize(
    ("error", "syncs", "offered"),
    [
        ("Cannot set version_counter for inference tensor", 3, []),
        ("Cannot set version_counter for inference tensor", 30, ["--steps", "31"]),
        ("mat1 and mat2 shapes cannot be multiplied (4x3 and 2x5)", 30, None),
    ],
)
def test_fix_is_offered_for_a_crash_that_it_can_cure(tmp_path, error, syncs, offered):
    steps = block("Execution", "b" * 32) * syncs
    totals = metric("ExecuteTime", syncs) + counter("MarkStep", syncs)
    crash = 'Traceback (most recent call last):\n  File "train.py", line 9, in <module>\n'
    (tmp_path / "log.txt").write_text(f"{steps}{totals}{crash}    f(x)\nRuntimeError: {error}\n")
    loaded = xlalog.load(tmp_path / "log.txt")
    report = xlalog.analyze(loaded)
    assert report.verdict == "crashed"
    assert options_to_offer(loaded, report) == offered


def test_default_folders_are_numbered(project):
    for _ in range(3):
        run([*XLALOG, "capture", "--", "true"], project)
    names = sorted(path.name for path in project.glob("xlalog-capture*"))
    assert names == ["xlalog-capture", "xlalog-capture-2", "xlalog-capture-3"]


def test_the_manifest_describes_the_run(project):
    result = capture(["--light", "--steps=5", "--ir", "hlo", "show.py", "-x"], project)
    manifest = result.manifest
    assert next(iter(manifest.items())) == ("format", "xlalog-capture")
    assert manifest["command"][1:] == ["show.py", "-x"]
    assert manifest["options"] == {"ir": "hlo", "light": True, "steps": 5} | dict.fromkeys(
        ("results", "numbers", "profile"), False
    )
    assert manifest["started"] <= manifest["finished"]
    assert result.ending == ("exit", 7, None)
    assert sorted(path.name for path in result.folder.rglob("*")) == [
        "console.log",
        "manifest.json",
        "processes",
    ]


def test_the_manifest_exists_while_the_job_runs(project):
    result = capture(["--", "cat", "out/manifest.json"], project)
    assert json.loads(result.stdout)["ended"] == "unknown"


def test_only_allowed_variables_are_stored(project):
    secrets = {"HF_TOKEN": "hunter2", "XLA_API_KEY": "hunter2", "TPU_WORKER_HOSTNAMES": "hunter2"}
    result = capture(["--", "true"], project, XLA_USE_BF16="1", **secrets)
    assert result.manifest["variables"]["XLA_USE_BF16"] == "1"
    assert "hunter2" not in (result.folder / "manifest.json").read_text()


def test_a_variable_given_as_an_argument_gets_a_hint(project):
    result = capture(["show.py", "PT_XLA_DEBUG=1", "lr=0.1"], project)
    assert json.loads(result.stdout)["argv"][1:] == ["PT_XLA_DEBUG=1", "lr=0.1"]
    assert "PT_XLA_DEBUG=1 is passed to the job as an argument" in result.stderr
    assert "lr=0.1" not in result.stderr


def test_overriding_the_users_dump_file_is_announced(project):
    result = capture(["--", "true"], project, XLA_SAVE_TENSORS_FILE="mine.txt")
    assert "XLA_SAVE_TENSORS_FILE" in result.stderr


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        (["show.py"], "never imported torch_xla"),
        (["--", sys.executable, "-I", "show.py"], "loaded xlalog's probe"),
        (["broken/train.py"], "did not finish"),
    ],
)
def test_a_capture_without_activity_says_why(project, words, reason):
    (project / "broken/torch_xla").mkdir(parents=True)
    (project / "broken/torch_xla/__init__.py").write_text("raise ImportError('undefined symbol')")
    (project / "broken/train.py").write_text("import torch_xla")
    result = capture(words, project)
    assert reason in result.notes["no-xla-activity"]
    assert reason in result.stderr
    assert "healthy" not in result.stderr.lower()
    assert result.processes == []


def test_a_failing_summary_keeps_the_jobs_status(project):
    (project / "main.py").write_text(
        "import xlalog\nfrom xlalog.__main__ import main\nxlalog.analyze = lambda _: 1 / 0\nmain()"
    )
    job = ["--", "sh", "-c", 'echo > "$PT_XLA_DEBUG_FILE"; exit 9']
    done = run([sys.executable, "main.py", "capture", "-o", "out", *job], project)
    assert done.returncode == 9
    assert "no summary: ZeroDivisionError" in done.stderr
    assert done.stderr.endswith("Next: xlalog analyze out\n")
    assert Capture(project / "out").ending == ("exit", 9, None)
