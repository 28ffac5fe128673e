"""Whatever a trial writes under its working directory, the user's files stay as they are."""

import dataclasses
import os
import re
import shutil
import subprocess
import sys
import time

import pytest

from xlalog.fixer import helpers, mounts, scratch
from xlalog.fixer.draft import Draft
from xlalog.fixer.trials import Stopped, Trials

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="xlalog fix needs Linux")

LARGE = 5 << 20


@pytest.fixture
def project(tmp_path):
    folder = tmp_path / "home" / "project"
    (folder / "data").mkdir(parents=True)
    for number in range(scratch._MOST_ENTRIES + 1):
        (folder / "data" / f"{number}.txt").write_text("row")
    (folder / "runs").mkdir()
    (folder / "runs" / "last.pt").write_bytes(b"w" * LARGE)
    (folder / "log.txt").write_text("old")
    (tmp_path / "home" / "shared").mkdir()
    (tmp_path / "home" / "shared" / "notes.txt").write_text("theirs")
    (folder / "linked").symlink_to("../shared")
    (folder / "loop").symlink_to(".")
    return folder


def everything(folder):
    return {
        os.path.join(top, name): open(os.path.join(top, name), "rb").read()
        for top, _, names in os.walk(folder)
        for name in names
    } | {top: None for top, _, _ in os.walk(folder)}


def run(project, code, *arguments, time_limit=600):
    """The job's output, and how often it ran. It asserts that nothing of the user's changed."""
    (project / "job.py").write_text(code)
    before, work = everything(project.parent), project.parent.parent / "work"
    work.mkdir(exist_ok=True)
    trials = Trials([sys.executable, "job.py", *arguments], project, work, time_limit, print)
    try:
        trials.run(Draft.of(project, "."), 2, "test")
    finally:
        assert everything(project.parent) == before
    return (work / f"run-{trials.runs}" / "console.log").read_text(), trials.runs


WRITES = """
import os, pathlib, shutil, sys
print(os.path.islink("data"), os.path.islink("runs/last.pt"), open("data/7.txt").read())
print(open("../shared/notes.txt").read(), open("linked/notes.txt").read())
open("log.txt", "w").write("new")
with open("runs/last.pt", "ab") as file:
    file.write(b"more")
print(os.path.getsize("runs/last.pt") % 1024)
for name in ("data/7.txt", "data/new", "linked/notes.txt", "../shared/new", sys.argv[1][6:]):
    pathlib.Path(name).write_text("new")
os.remove("data/8.txt")
os.replace("data/9.txt", "data/10.txt")
shutil.rmtree("data")
shutil.rmtree("runs")
print("done")
"""


def test_large_data_is_linked_and_python_cannot_write_through_a_link(project):
    output, runs = run(project, WRITES, f"--out={project}/result.txt")
    assert (output, runs) == ("True True row\ntheirs theirs\n4\ndone\n", 1)


def test_another_program_is_held_back_and_gets_a_copy_in_the_next_run(project):
    code = "import os; os.system('echo new > runs/last.pt; cat runs/last.pt')"
    assert run(project, code) == ("new\n", 2)


@pytest.mark.skipif(sys.platform != "linux" or not mounts.are_allowed(), reason="needs mounts")
def test_another_program_cannot_write_into_a_linked_folder_or_the_real_one(project, tmp_path):
    targets = ["data/7.txt", "data/new", "../shared/notes.txt", f"{project}/log.txt"]
    script = "".join(f"echo new > {one}; " for one in [*targets, tmp_path / "elsewhere"])
    script += f"rm data/8.txt {project}/runs/last.pt; cat data/7.txt"
    output, _ = run(project, f"import os; os.system({script!r})")
    assert output.count("Read-only file system") == 6 and "row" in output
    assert (tmp_path / "elsewhere").read_text() == "new\n"


def test_links_lead_to_the_data_on_a_system_without_mounts(project, monkeypatch):
    monkeypatch.setattr(mounts, "are_allowed", lambda: False)
    output, _ = run(project, WRITES, f"--out={project}/result.txt")
    assert output == "True True row\ntheirs theirs\n4\ndone\n"


def test_forked_children_draw_the_same_numbers_in_each_run(project):
    code = (
        "import os, random\nfor _ in 'ab':\n    if not os.fork():\n"
        "        print(random.random(), flush=True); os._exit(0)\n    os.wait()"
    )
    first, _ = run(project, code)
    shutil.rmtree(project.parent.parent / "work")
    assert run(project, code)[0] == first and len(set(first.split())) == 2


def test_a_real_folder_cannot_be_moved_away(project, tmp_path):
    runs = str(project / "runs")
    code = f"import os; os.makedirs({runs!r}, exist_ok=True); print('made')\n"
    output, _ = run(project, code + f"os.rename({runs!r}, {str(tmp_path / 'old')!r})")
    assert "made\n" in output and "PermissionError" in output


def test_a_written_out_path_into_the_real_folder_is_refused(project):
    output, _ = run(project, f"open({str(project / 'log.txt')!r}, 'w')")
    assert "xlalog fix keeps the job from changing the real working directory" in output


@pytest.mark.live
def test_torch_save_is_guarded_and_every_generator_is_seeded(project):
    code = (
        "import random, numpy, torch\n"
        "torch.save([1], 'runs/last.pt'); torch.save([2], 'data/model.pt')\n"
        "drawn = random.random(), numpy.random.rand(), torch.rand(1).item()\n"
        "random.seed(0); numpy.random.seed(0); torch.manual_seed(0)\n"
        "print(drawn == (random.random(), numpy.random.rand(), torch.rand(1).item()),"
        " torch.load('runs/last.pt'))"
    )
    output, runs = run(project, code)
    assert (output.splitlines()[-1], runs) == ("True [1]", 1)


def test_the_time_limit_ends_the_job(project, monkeypatch):
    mark = project.parent.parent / "pid"
    monkeypatch.setattr(time, "monotonic", lambda: 1e9 * (mark.exists() and bool(mark.read_text())))
    with pytest.raises(Stopped):
        run(
            project,
            f"import os, time\nopen({str(mark)!r}, 'w').write(str(os.getpid()))\ntime.sleep(99)",
        )
    status = f"/proc/{mark.read_text()}/cmdline"
    assert not os.path.exists(status) or not open(status).read()  # noqa: SIM115


def test_only_the_projects_own_files_are_edited(project, tmp_path):
    for name in ("a.py", "env/site-packages/b.py", "../shared/c.py"):
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text("")
    copy = scratch.Scratch(project, tmp_path / "copy")
    files = ["a.py", f"{copy.path}/./a.py", "env/site-packages/b.py", "linked/c.py", "/x/a.py"]
    assert list(map(copy.own_file, files)) == ["a.py", "a.py", None, None, None]


@pytest.mark.parametrize(
    "content",
    [
        b"a = 1\nb = 2",
        b"a = 1\r\nb = 2\r\n",
        b"\xef\xbb\xbfb = 2\n",
        b"# coding: latin-1\nb = '\xe9'\n",
    ],
)
def test_the_patch_applies_to_files_as_people_save_them(tmp_path, content):
    (tmp_path / "my job.py").write_bytes(content)
    (tmp_path / "xla_helpers.py").write_text("# From an earlier patch.\n")
    draft = Draft.of(tmp_path, ".")
    draft = draft.edited("my job.py", draft.text("my job.py").replace("b =", "c ="), ("on_cpu",))
    subprocess.run(["patch", "-p1", "--batch"], input=draft.patch(), cwd=tmp_path, check=True)
    assert (tmp_path / "my job.py").read_bytes() == content.replace(b"b =", b"c =")
    assert "def on_cpu" in (tmp_path / "xla_helpers_2.py").read_text()
    assert (tmp_path / "xla_helpers.py").read_text() == "# From an earlier patch.\n"


@pytest.mark.parametrize("needed", ["deferred_masks", "on_cpu"])
def test_a_second_patch_adds_to_the_helpers_of_the_first(tmp_path, needed):
    (tmp_path / "job.py").write_text("a = 1\n")
    rule = re.search(r"@rule\(.*?\ndef (\w+)", helpers.assemble(["deferred_masks"]), re.DOTALL)[1]
    (tmp_path / "xla_helpers.py").write_text(helpers.assemble(["deferred_masks"], [rule]))
    draft = Draft.of(tmp_path, ".").edited("job.py", "a = 2\n", (needed,))
    draft = dataclasses.replace(draft, rules=frozenset())
    assert draft.new_file is None
    subprocess.run(["patch", "-p1", "--batch"], input=draft.patch(), cwd=tmp_path, check=True)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["job.py", "xla_helpers.py"]
    text = (tmp_path / "xla_helpers.py").read_text()
    assert all(f"def {name}(" in text for name in ("deferred_masks", rule, needed))
