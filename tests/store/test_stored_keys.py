"""What earlier releases stored opens whole, and what later ones add is no damage."""

import json
import shutil
import types
import typing
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import pytest
from support import FIXTURES, analyze_text, codes

import xlalog
from xlalog.model.run import Run
from xlalog.model.sharding import SpmdModel
from xlalog.model.terms import Cause, Term
from xlalog.store import codec
from xlalog.store.keys import KEYS, Keys

FORMATS = FIXTURES / "formats"


def frozen_index():
    with zipfile.ZipFile(FORMATS / "bundle-1-crashed.zip") as archive:
        return json.loads(archive.read("bundle.json"))


@pytest.mark.parametrize("name", ["capture-1-crashed", "bundle-1-crashed.zip"])
def test_every_type_of_format_1_still_opens(name):
    run = xlalog.load(FORMATS / name)
    (crash,) = run.crashes
    assert (crash.error, crash.frames[0].line, crash.memory.needed) == (
        "RuntimeError",
        37,
        int(17.5 * 2**30),
    )
    assert crash.memory.allocations[0].unpadded == 4 << 30
    assert (run.totals.frequent_compiles.times, run.totals.slow_execution.seconds // 1) == (21, 45)
    assert (len(run.timelines), run.executions, run.compilations) == (3, 13, 13)
    assert [(one.op, one.frames[0].line) for one in run.fallbacks] == [("aten::median", 28)]
    report = xlalog.analyze(run, strict=True)
    assert (report.verdict, report.findings[0].kind) == ("crashed", "out-of-memory")
    assert "metrics-cleared" in codes(report)
    assert "damaged-capture" not in codes(report)


def test_a_run_is_stored_and_loaded_without_change():
    stored = codec.dump(codec.load(frozen_index()["run"], Run), Run)
    as_json = json.loads(json.dumps(stored))
    assert json.loads(json.dumps(codec.dump(codec.load(as_json, Run), Run))) == as_json
    assert as_json["timelines"][0]["kinds"] == frozen_index()["run"]["timelines"][0]["kinds"]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda run: run.update(errors=run.pop("crashes")), "lacks crashes"),
        (lambda run: run["crashes"][0]["memory"].pop("needed"), "Memory lacks needed"),
        (lambda run: run["timelines"][0]["kinds"][0].update(cause="new"), "not a known Cause"),
        (lambda run: run.update(inputs="abc"), "list expected"),
        (lambda run: run.update(compilations=True), "int expected"),
        (lambda run: run.update(recorded=[{"ranks": [], "fact": {"format": 1}}]), "str expected"),
    ],
)
def test_a_bundle_with_a_wrong_key_is_refused_by_name(tmp_path, change, words):
    index = frozen_index()
    change(index["run"])
    with pytest.raises(xlalog.XlalogError, match=f"is damaged.*{words}"):
        analyze_text(tmp_path, json.dumps(index))


def test_format_2_needs_the_keys_that_it_added(tmp_path):
    with pytest.raises(xlalog.XlalogError, match=r"lacks .*recorded"):
        analyze_text(tmp_path, json.dumps(frozen_index() | {"format_version": 2}))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda manifest: manifest.pop("exit_status"), "exit_status is missing"),
        (lambda manifest: manifest.update(command="train.py"), "command: list expected"),
    ],
)
def test_a_capture_with_a_wrong_key_is_read_with_a_warning(tmp_path, change, words):
    folder = shutil.copytree(FORMATS / "capture-1", tmp_path / "capture")
    manifest = json.loads((folder / "manifest.json").read_text())
    change(manifest)
    (folder / "manifest.json").write_text(json.dumps(manifest))
    report = xlalog.analyze(folder)
    assert [(one.code, words in one.message) for one in report.warnings] == [
        ("damaged-capture", True)
    ]
    assert (report.summary.executions, report.complete) == (16, False)


LATER_FACT = {"format": "xlalog-later", "values": [1, 2]}


def test_a_capture_from_a_later_release_is_not_damaged(tmp_path):
    folder = shutil.copytree(FORMATS / "capture-1", tmp_path / "capture")
    manifest = json.loads((folder / "manifest.json").read_text())
    (folder / "manifest.json").write_text(json.dumps(manifest | {"extra": 1}))
    process = next(folder.glob("processes/*"))
    (process / "later.json").write_text(json.dumps(LATER_FACT))
    weight = {"name": "w", "dims": [2], "frames": [], "new": 1}
    weights = {"format": "xlalog-unsharded", "weights": [weight]}
    (process / "unsharded.json").write_text(json.dumps(weights))
    report, before = xlalog.analyze(folder, strict=True), xlalog.analyze(FORMATS / "capture-1")
    (warning,) = set(report.warnings) - set(before.warnings)
    assert warning.code == "unknown-facts"
    assert all(name in warning.message for name in ("extra", "xlalog-later", "Weight.new"))
    assert (report.verdict, report.complete) == (before.verdict, before.complete)
    assert xlalog.load(folder).facts(SpmdModel)[0].weights[0].name == "w"


def test_a_bundle_from_a_later_release_opens(tmp_path):
    index = frozen_index()
    index["run"] |= {"extra": 1, "recorded": [{"ranks": [], "fact": LATER_FACT}]}
    report = analyze_text(tmp_path, json.dumps(index))
    assert (report.verdict, "unknown-facts" in codes(report)) == ("crashed", True)


class Renamed(NamedTuple):
    errors: int
    added: str = "default"


def test_an_old_key_is_unknown_until_it_is_upgraded_or_dropped(monkeypatch):
    with pytest.raises(codec.Damaged, match=r"Renamed\.unused is unknown"):
        codec.load({"errors": 2, "unused": 1}, Renamed)

    def upgrade(old):
        return {"errors": old["crashes"]} | old if "crashes" in old else old

    keys = Keys(dropped="crashes unused", upgrade=upgrade)
    monkeypatch.setitem(KEYS, Renamed, keys)
    assert codec._record_loader(Renamed)({"crashes": 2, "unused": 1}, Renamed) == (2, "default")


@pytest.mark.parametrize("path", sorted(FORMATS.iterdir()), ids=lambda path: path.name)
def test_every_key_of_a_frozen_file_is_still_known(path):
    """A field that is renamed or removed needs an entry in `store/keys.py`."""
    warnings = {one.code: one.message for one in xlalog.load(path).warnings}
    assert (warnings.get("unknown-facts"), warnings.get("damaged-capture")) == (None, None)


def test_the_stored_words_for_causes_never_change():
    """A report may reword one, but then `WORDS` must keep the old word."""
    released = (
        "explicit sync, loader step end, StepTrace exit, torch_xla.compile, torch_xla.compile "
        "entry, dynamo input sync, dynamo graph, tensor value read, CPU fallback, backward pass, "
        "eager op, unknown"
    ).split(", ")
    assert len({codec.load(word, Cause) for word in released}) == len(released)


def example(kind, within=()):
    """A value with every field filled. A type that cannot be stored has none."""
    origin, members = typing.get_origin(kind), typing.get_args(kind)
    if origin in (typing.Union, types.UnionType):
        (member,) = set(members) - {type(None)}
        return None if member in within else example(member, within)
    if origin is typing.Literal:
        return members[0]
    if origin is Mapping:
        return {"key": example(members[1], within)}
    if origin in (tuple, Sequence):
        return tuple(example(one, within) for one in members if one not in (..., *within))
    if codec.is_record(kind):
        fields = codec.stored_fields(kind).items()
        return kind(**{name: example(one, (*within, kind)) for name, one in fields})
    if issubclass(kind, Term):
        return list(kind)[-1]
    return {str: "text", int: 7, float: 0.5, bool: True}[kind]


@pytest.mark.parametrize("name", codec.fact_types())
def test_every_fact_is_stored_and_loaded_without_change(name):
    fact = example(codec.fact_types()[name])
    assert codec.load(json.loads(json.dumps(codec.dump(fact, object))), object) == fact


@pytest.mark.parametrize("name", ["capture-2.tar.xz", "bundle-2.zip"])
def test_format_2_opens_whole_and_each_of_its_programs_keeps_its_findings(name):
    report = xlalog.analyze(FORMATS / name, strict=True)
    assert not report.warnings
    assert {(one.kind, Path(one.file).name, one.line) for one in report.problems} == {
        ("crash", "pool.py", 19),
        ("crash", "ints.py", 5),
        ("out-of-memory", "attention.py", 24),
        ("input-wait", "slow.py", 34),
        ("repeated-upload", "slow.py", 27),
        ("slow-tracing", "loops.py", 6),
        ("recompile", "ragged.py", 12),
        ("host-sync", "ragged.py", 12),
        ("recompile", "served.py", 14),
        ("graph-break", "served.py", 8),
        ("memory-growth", "keeps.py", 7),
        ("sharding", "sharded.py", 26),
        ("sharding", "sharded.py", 27),
    }


@pytest.mark.parametrize("name", ["capture-2-values.tar.xz", "bundle-2-values.zip"])
def test_values_profiles_and_programs_in_turn_open_whole(name):
    report = xlalog.analyze(FORMATS / name, strict=True)
    assert codes(report) == {"several-programs"}
    assert (report.summary.programs, report.summary.ranks) == (2, 1)
    assert [(one.kind, one.reason, one.line) for one in report.problems] == [
        ("wrong-numbers", "nan", 7)
    ]
    assert report.device_time.lines and report.run_time.phases


def test_a_bundle_has_the_results_of_its_capture():
    pair = FORMATS / "capture-2-values.tar.xz", FORMATS / "bundle-2-values.zip"
    # That is said only of digests that are there and agree. This job's weights turn to NaN.
    assert xlalog.compare(*pair).results.message.startswith("The weights stop being finite")
