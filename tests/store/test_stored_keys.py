"""What is stored does not depend on the model's names, and nothing in it is passed over."""

import json
import shutil
import typing
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import cattrs
import pytest
from support import FIXTURES, analyze_text, codes

import xlalog
from xlalog.model.dynamo import CompileMessages, DynamoLog, ProbedCompiles
from xlalog.model.run import Run
from xlalog.model.terms import Cause
from xlalog.store import codec
from xlalog.store.spelling import Codes, Keys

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
    stored = codec.dump(codec.load(frozen_index()["run"], Run, version=1), Run)
    as_json = json.loads(json.dumps(stored))
    assert json.loads(json.dumps(codec.dump(codec.load(as_json, Run), Run))) == as_json
    assert as_json["timelines"] == frozen_index()["run"]["timelines"]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda run: run.update(errors=run.pop("crashes")), "lacks crashes"),
        (lambda run: run.update(extra=1), "unknown extra"),
        (lambda run: run["crashes"][0]["memory"].pop("needed"), "Memory lacks needed"),
        (lambda run: run["timelines"][0]["kinds"][0].update(cause="new"), "not a known Cause"),
        (lambda run: run.update(inputs="abc"), "list expected"),
        (lambda run: run.update(compilations=True), "int expected"),
        (lambda run: run.update(recorded=[{"ranks": [], "fact": {"format": "x"}}]), "of fact"),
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
        (lambda manifest: manifest.update(extra=1), "extra is unknown"),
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


class Renamed(NamedTuple):
    errors: int


def test_renaming_a_field_fails_until_its_old_key_is_mapped():
    with pytest.raises(LookupError, match="crashes"):
        codec._register_keys(cattrs.Converter(), Keys(Renamed, "crashes"), 1)
    converter = cattrs.Converter()
    codec._register_keys(converter, Keys(Renamed, "crashes", fields={"crashes": "errors"}), 1)
    assert converter.structure({"crashes": 2}, Renamed) == Renamed(errors=2)
    assert converter.unstructure(Renamed(errors=2)) == {"crashes": 2}


def types_within(kind):
    return [kind, *(inner for member in typing.get_args(kind) for inner in types_within(member))]


def test_no_stored_type_is_left_to_reflection():
    spelled = codec.spellings()
    assert set(spelled[Cause].members.values()) == set(Cause)
    for one in spelled.values():
        if isinstance(one, Codes):
            assert set(one.members.values()) == set(one.model)
            continue
        for _, kind in codec._fields(one).values():
            ours = [t for t in types_within(kind) if getattr(t, "__module__", "")[:6] == "xlalog"]
            assert [t for t in ours if t not in spelled and t.__name__ != "GraphBody"] == []


def stored_types(value):
    kind = next((one for one in type(value).__mro__ if one in codec.spellings()), None)
    if isinstance(spelling := codec.spellings().get(kind), Keys):
        value = [getattr(value, name) for name, _ in codec._fields(spelling).values()]
    parts = value.values() if isinstance(value, Mapping) else value
    is_container = isinstance(value, Mapping | list | tuple)
    return {kind}.union(*map(stored_types, parts if is_container else ()))


def test_every_stored_type_is_in_a_frozen_file():
    frozen = set().union(*(stored_types(xlalog.load(path)) for path in FORMATS.iterdir()))
    # Reading capture-2's dynamo.json turns these two into a DynamoLog.
    frozen |= {ProbedCompiles, CompileMessages} if DynamoLog in frozen else set()
    assert set(codec.spellings()) <= frozen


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
