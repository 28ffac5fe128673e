"""The parts of capture that need no process."""

import ast
import os
import sys
from pathlib import Path

import pytest

import xlalog.capture
from xlalog.capture.disk import LOW_BYTES, DiskWatch
from xlalog.capture.folder import ProcessFolder
from xlalog.capture.notes import closing_notes
from xlalog.capture.probe import protos, sources
from xlalog.capture.probe.recorder import is_reported
from xlalog.capture.probe.switches import Settings, dump_folder, switch_on
from xlalog.capture.supervisor import capture

PACKAGE = Path(xlalog.capture.__file__).parent
SHARED = [PACKAGE.parent / "model" / f"{name}.py" for name in ("__init__", "paths", "names")]
PROTO = "module_0001.SyncTensorsGraph.9.before_optimizations.hlo.pb"


def switched(environ, folder="/c/one", release=(2, 9), light=False):
    environ = dict(environ)
    switch_on(environ, Settings("/c", light=light), folder, release)
    return environ


@pytest.mark.parametrize("release", [(2, 1), (2, 2), (2, 5), (2, 9), None])
def test_switches_that_break_releases_stay_off(release):
    assert not {"PT_XLA_DEBUG", "XLA_METRICS_FILE"} & switched({}, release=release).keys()


@pytest.mark.parametrize(("release", "dumps"), [((2, 3), True), ((2, 4), False), ((2, 10), False)])
def test_light_keeps_the_dump_only_where_nothing_else_names_sites(release, dumps):
    assert ("XLA_SAVE_TENSORS_FILE" in switched({}, release=release, light=True)) == dumps


@pytest.mark.parametrize("folder", ["/c/two", '/c/a "b" \\c', "/c/it's"])
def test_a_child_replaces_its_parents_flags_and_keeps_the_users(folder):
    parent = switched({"XLA_FLAGS": "--xla_mine=1"})
    parent["XLA_FLAGS"] += " --xla_later=2"
    flags = switched(parent, folder)["XLA_FLAGS"]
    assert dump_folder(flags) == f"{folder}/hlo"
    assert [flags.count(flag) for flag in ("--xla_mine=1", "--xla_later=2", "_dump_to")] == [1] * 3


@pytest.mark.parametrize(
    ("theirs", "adds_text"),
    [("--xla_dump_to=mine", True), ("--xla_dump_to=mine --xla_dump_hlo_as_dot", False)],
)
def test_the_users_dump_keeps_its_folder_names_and_formats(theirs, adds_text):
    flags = switched({"XLA_FLAGS": theirs})["XLA_FLAGS"]
    assert dump_folder(flags) == "mine"
    assert "timestamp" not in flags
    assert ("as_text" in flags) == adds_text


def test_only_protos_written_during_our_compilations_are_copied(tmp_path):
    theirs, ours = tmp_path / "theirs", tmp_path / "ours"
    theirs.mkdir()
    ours.mkdir()
    for name, time in ((PROTO, 1000.5), (f"old.{PROTO}", 900), ("module_0001.txt", 1000.5)):
        (theirs / name).write_text(name)
        os.utime(theirs / name, (time, time))
    protos.copy_from(str(theirs), str(ours), [(1001.0, 1.0)])
    assert os.listdir(ours) == [f"1000500001.{PROTO}"]
    assert len(os.listdir(theirs)) == 3


def test_metrics_are_thinned_on_long_runs():
    reported = list(filter(is_reported, range(1, 200_001)))
    assert reported[:200] == list(range(1, 201))
    assert len(reported) < 800
    assert reported[-1] == 200_000


def test_sources_are_capped_and_read_once(tmp_path, monkeypatch):
    texts = {"small": "x = 1\n", "large": "#" * (sources.MOST_PER_FILE + 1)}
    for name, text in texts.items():
        (tmp_path / f"{name}.py").write_text(text)
        monkeypatch.setitem(sys.modules, f"job_{name}", type(sys)(name))
        sys.modules[f"job_{name}"].__file__ = str(tmp_path / f"{name}.py")
    kept = sources.UserFiles()
    assert kept.gather()
    (tmp_path / "small.py").write_text("x = 2\n")
    monkeypatch.setitem(sys.modules, "job_other", None)
    assert not kept.gather()
    assert kept.files[str(tmp_path / "small.py")] == "x = 1\n"
    assert not {str(tmp_path / "large.py"), os.__file__, pytest.__file__} & kept.files.keys()


def test_a_roomy_disk_gets_no_warning():
    watch = DiskWatch(light=False)
    assert not any(watch.warning(t, 100 * LOW_BYTES - t * 10**6) for t in range(600))


def test_a_disk_that_is_filling_fast_gets_one_warning_in_good_time():
    watch = DiskWatch(light=False)
    free = [100 * LOW_BYTES - t * 10**8 for t in range(1000)]
    ((time, text),) = [(t, w) for t in range(1000) if (w := watch.warning(t, free[t]))]
    assert free[time] > 50 * LOW_BYTES
    assert "at this rate" in text
    assert "--light" in text


def test_low_disk_reaches_the_user_and_the_manifest(tmp_path, monkeypatch):
    monkeypatch.setattr("xlalog.capture.disk.LOW_BYTES", 2**70)
    said = []
    outcome = capture(["true"], tmp_path / "out", say=said.append)
    assert outcome.status == 0
    assert "A full disk cuts the capture short" in said[0]
    assert '"low-disk"' in (tmp_path / "out/manifest.json").read_text()


@pytest.mark.parametrize(
    ("facts", "codes"),
    [
        ({}, []),
        ({"versions": {"torch_xla": "2.2.0"}}, ["light-unavailable"]),
        ({"eager": True}, ["light-incomplete"]),
        ({"local_rank": 1}, ["light-incomplete"]),
        ({"error": "OSError: full"}, ["probe-failed"]),
        ({"compiles": [[1, 1]]}, ["no-hlo-protos"]),
    ],
)
def test_notes_say_what_a_light_capture_lacks(tmp_path, facts, codes):
    (tmp_path / "fallbacks.txt").touch()
    usual = {"versions": {"torch_xla": "2.9.0"}, "eager": False, "local_rank": 0}
    notes = closing_notes(Settings("", light=True), [ProcessFolder(tmp_path, usual | facts)], True)
    assert [note.code for note in notes] == codes


@pytest.mark.parametrize(
    "path",
    sorted([*PACKAGE.glob("probe/**/*.py"), *PACKAGE.glob("boot/*.py"), *SHARED]),
    ids=lambda path: str(path.relative_to(PACKAGE.parent)),
)
def test_code_inside_the_job_needs_only_python_3_8(path):
    nodes = list(ast.walk(ast.parse(path.read_text(), feature_version=(3, 8))))
    names = [alias.name for n in nodes if isinstance(n, ast.Import) for alias in n.names]
    names += [n.module for n in nodes if isinstance(n, ast.ImportFrom) and not n.level]
    packages = {name.partition(".")[0] for name in names}
    assert packages - sys.stdlib_module_names <= {"torch", "torch_xla"}
    # An alias is evaluated, and 3.8 can subscript only what comes from `typing`.
    imports = [n for n in nodes if isinstance(n, ast.ImportFrom) and n.module == "collections.abc"]
    plain = {"list", "dict", "tuple", "set", *(alias.name for n in imports for alias in n.names)}
    aliases = [ast.walk(n.value) for n in nodes[0].body if isinstance(n, ast.Assign)]
    subscripted = (n.value for walk in aliases for n in walk if isinstance(n, ast.Subscript))
    assert not plain & {getattr(one, "id", "") for one in subscripted}
