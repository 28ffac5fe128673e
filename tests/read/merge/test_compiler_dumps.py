"""`--xla_dump_to` folders, alone and inside captures."""

import shutil

import pytest
from support import FIXTURES, analyze_text, codes, essence, problems

import xlalog

CAPTURE = FIXTURES / "formats" / "capture-1"
PROTOS = sorted(CAPTURE.glob("processes/*/hlo/*.pb"))


def test_a_folder_of_protos_alone_names_the_line():
    report = xlalog.analyze(PROTOS[0].parent)
    assert (report.summary.executions, report.summary.compilations) == (None, 16)
    assert problems(report) == [("recompile", "shape", 13)]


def test_text_and_proto_of_one_module_count_once_and_later_stages_not_at_all(tmp_path):
    hlo = (FIXTURES / "forms" / "hlo-2.9.txt").read_text()
    stem = "module_0001.SyncTensorsGraph.9"
    shutil.copy(PROTOS[0], tmp_path / f"{stem}.before_optimizations.hlo.pb")
    for name in (f"{stem}.before_optimizations.txt", f"{stem}.cpu_after_optimizations.txt"):
        (tmp_path / name).write_text(hlo)
    (tmp_path / "module_0005.SyncTensorsGraph.9.before_optimizations.txt").write_text(hlo)
    run = xlalog.load(tmp_path)
    assert (run.compilations, [record.body.form for record in run.graphs.values()]) == (
        2,
        ["proto", "hlo"],
    )


def test_each_proto_goes_with_its_own_graph():
    def inputs(body):
        return {node.shape.text(layout=False) for node in body.parse().nodes if node.is_input}

    records = xlalog.load(CAPTURE).graphs.values()
    assert len(records) == len(PROTOS)
    assert all(inputs(record.body) == inputs(record.detail) for record in records)


def test_without_the_dump_the_same_lines_are_named(tmp_path):
    shutil.copytree(CAPTURE, tmp_path / "light", ignore=shutil.ignore_patterns("graphs.txt*"))
    assert (
        essence(xlalog.analyze(tmp_path / "light"))["findings"]
        == essence(xlalog.analyze(CAPTURE))["findings"]
    )


def test_captures_of_two_hosts_merge(tmp_path):
    for host in ("alpha", "beta"):
        shutil.copytree(CAPTURE, tmp_path / host)
        (process,) = (tmp_path / host).glob("processes/*/process.json")
        process.write_text(process.read_text().replace('"host": "trainer"', f'"host": "{host}"'))
    report = xlalog.analyze(tmp_path / "alpha", tmp_path / "beta")
    assert (report.summary.executions, report.rank_groups[0].ranks) == (32, ("alpha/0", "beta/0"))


def test_a_cut_off_proto(tmp_path):
    with pytest.raises(xlalog.XlalogError, match="cut-off HLO proto"):
        analyze_text(tmp_path, PROTOS[0].read_bytes()[:900])
    shutil.copytree(CAPTURE, tmp_path / "capture")
    (tmp_path / "capture" / PROTOS[-1].relative_to(CAPTURE)).write_bytes(
        PROTOS[-1].read_bytes()[:900]
    )
    report = xlalog.analyze(tmp_path / "capture")
    assert (codes(report), problems(report)[0]) == (
        {"unreadable-input"},
        ("recompile", "shape", 13),
    )
