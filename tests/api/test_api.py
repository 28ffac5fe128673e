"""The API does what the commands do, and gives the same text."""

import io
import json

import pytest
from support import ROOT, SITE, logs, run_cli, section, step_graph

import xlalog

RECORDING = ROOT / "examples" / "recording"


def test_full_stacks_are_whole_in_the_api_too():
    path = logs("bert-padding-2.9")
    text = xlalog.analyze(path, full_stacks=True).render()
    assert text == run_cli("analyze", path, "--full-stacks").stdout
    assert ("(showing" in text, "(showing" in xlalog.analyze(path).render()) == (False, True)


def test_compare():
    before, after = logs("item-sync-2.9"), logs("healthy-2.9")
    result = xlalog.compare(before, xlalog.analyze(after))
    assert ([one.kind for one in result.fixed], result.new) == (["host-sync"], ())
    assert str(result) == run_cli("compare", before, after).stdout
    assert result.to_dict() == json.loads(result.render("json"))
    assert "/home/dev" not in result.render("json", redact=True)
    assert repr(result) == "<xlalog.Comparison: 1 fixed, 0 new, 0 unchanged>"
    assert xlalog.compare(after, before).failed_gates() == ["1 new finding"]


def test_bundle(tmp_path):
    done = xlalog.bundle(RECORDING, tmp_path / "report.zip")
    assert (done.graphs, "home directories" in done.removed) == (done.total_graphs, True)
    assert xlalog.analyze(done.path).summary == xlalog.analyze(RECORDING).summary
    xlalog.bundle([RECORDING], stream := io.BytesIO())
    assert stream.getvalue() == (tmp_path / "report.zip").read_bytes()
    with pytest.raises(xlalog.XlalogError, match="also an input"):
        xlalog.bundle(done.path, done.path)


def test_graph_and_diff_take_several_inputs_and_stack_options(tmp_path):
    files = [tmp_path / "graphs.txt.0", tmp_path / "graphs.txt.1"]
    for file, rows in zip(files, (4, 5), strict=True):
        file.write_text(section(step_graph(rows), f"step ({SITE}/mine/loop.py:3)", "main (a.py:9)"))
    listed = xlalog.graph(files)
    assert [use.trigger.line for use in listed.graphs] == [9, 9]
    assert str(listed) == run_cli("graph", *files).stdout
    assert "loop.py:3" in run_cli("graph", *files, "--user-code", "mine").stdout
    first, second = (use.key[:8] for use in listed.graphs)
    assert str(xlalog.graph(files, second)) == run_cli("graph", *files, second).stdout
    difference = xlalog.diff(files, first, second)
    assert [(one.reason, one.location.line) for one in difference.origins] == [("shape", 10)]
    assert str(difference) == run_cli("diff", *files, first, second).stdout


def test_results_display_as_text_in_a_notebook(tmp_path):
    (tmp_path / "after").write_text("RuntimeError: torch_xla: <script>alert(1)</script>")
    shown = xlalog.compare(logs("healthy-2.9"), tmp_path / "after")._repr_html_()
    assert shown.startswith("<pre>0 not seen again, 1 new")
    assert ("&lt;script&gt;" in shown, "<script>" in shown) == (True, False)


def test_a_gate_on_an_unknown_kind_is_an_error():
    with pytest.raises(ValueError, match="'recompiles' is not one of"):
        xlalog.analyze(RECORDING).failed_gates("recompiles")


def test_every_public_name_loads():
    assert [getattr(xlalog, name).__name__ for name in xlalog.__all__] == xlalog.__all__
