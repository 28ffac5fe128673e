"""The manual's commands run, and what it shows is what they print."""

import os
import re
import shlex
import shutil
import subprocess
import sys

import pytest
from support import ROOT, run_cli

import xlalog
from xlalog.analysis.finder import finders
from xlalog.model.terms import Reason

README = (ROOT / "README.md").read_text(encoding="utf-8")
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(text, language):
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def without_times(report):
    """The words of a report, but for its measurements, which differ from run to run."""
    report = re.sub(r"^(?:The run|A step) takes.*\n(?:.+\n)*", "", report, flags=re.MULTILINE)
    report = re.sub(r": [\d.]+ m?s in all", "", " ".join(report.split()))
    report = re.sub(r"[\d.]+ m?s (?:compiling|a step)", " ", report)
    return " ".join(report.split())


def test_the_readme_shows_the_recordings_report():
    assert (
        xlalog.analyze(ROOT / "examples" / "recording")
        .render()
        .startswith(blocks(README, "text")[0])
    )


@pytest.mark.advice
@pytest.mark.live
def test_the_readmes_commands(tmp_path):
    shutil.copy(ROOT / "examples" / "train.py", tmp_path)
    commands = [shlex.split(line, comments=True) for line in blocks(README, "sh")[1].splitlines()]
    assert len(commands) >= 5
    for name, *arguments in commands:
        if name == "patch":
            subprocess.run([name, *arguments], cwd=tmp_path, check=True)
            continue
        done = run_cli(*arguments, cwd=tmp_path, env={"PJRT_DEVICE": "CPU"})
        # The batches of the example need padding, which is left to its author.
        assert (name, done.returncode) == ("xlalog", 3 * (arguments[0] == "fix")), done.stderr
        if arguments[0] == "compare":
            assert done.stdout.startswith("1 fixed, 0 new, 1 unchanged")
    assert {"report.html", "report.zip"} < {path.name for path in tmp_path.iterdir()}


def test_the_commands_for_a_bug_report(tmp_path):
    """All but the capture itself, for which the recording stands."""
    shutil.copytree(ROOT / "examples" / "recording", tmp_path / "xlalog-capture")
    page = (ROOT / "docs" / "report-a-bug.md").read_text(encoding="utf-8")
    _, *commands = "".join(blocks(page, "sh")).splitlines()
    for _, *arguments in map(shlex.split, commands):
        done = run_cli(*arguments, cwd=tmp_path)
        assert done.returncode == 0, done.stderr
    assert done.stdout.startswith("0 fixed, 0 new, 2 unchanged")
    assert "/home/dev" not in (tmp_path / "issue.md").read_text(encoding="utf-8")


def demo(*python_code):
    """What `make demo` runs."""
    recipe = subprocess.run(["make", "-n", "demo"], cwd=ROOT, capture_output=True, text=True).stdout
    script = re.search(r"python (\S+demo\.py)", recipe)[1]
    code = ";".join(
        ["import runpy, sys", *python_code, f"runpy.run_path({script!r}, run_name='__main__')"]
    )
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True, env=os.environ
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.live
def test_the_demo_captures():
    shown = demo()
    assert shown.startswith("Capturing")
    assert without_times(blocks(README, "text")[0]) in without_times(shown)


def test_without_torch_xla_the_demo_says_that_it_reads_a_recording():
    shown = demo("sys.modules['torch_xla'] = None")
    assert "this is a recording" in shown
    assert blocks(README, "text")[0] in shown


def test_the_python_example(monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    exec(blocks((ROOT / "docs" / "python.md").read_text(encoding="utf-8"), "python")[0], {})
    printed = capsys.readouterr().out
    assert printed.startswith("recompile /home/dev/project/train.py 13 Pad")
    assert printed.endswith("\n14\n")


def test_every_kind_and_reason_has_its_row():
    rows = re.findall(
        r"^\| `([a-z-]+)` \| (?:`([a-z-]+)` )?\|", (ROOT / "docs" / "findings.md").read_text(), re.M
    )
    assert {kind for kind, _ in rows} == set(finders())
    assert {reason for _, reason in rows} == {"", *Reason}


def test_every_warning_code_is_explained():
    source = "".join(path.read_text(encoding="utf-8") for path in (ROOT / "xlalog").rglob("*.py"))
    used = set(re.findall(r'(?:Notice|Note|\.note)\(\s*"([a-z-]+)"', source))
    manual = "".join(page.read_text(encoding="utf-8") for page in PAGES)
    assert len(used) > 12
    assert used <= set(re.findall(r"^\| `([a-z-]+)` \|", manual, re.MULTILINE))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(
        r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")
    ):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", one).lower().replace(" ", "-") for one in headings
            ]
