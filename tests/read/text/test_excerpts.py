"""Logs that a poster trimmed, doubled or exported."""

import csv
import gzip
import io
import json

import pytest
from support import (
    analyze_text,
    block,
    codes,
    digest,
    essence,
    files_of,
    logs,
    problems,
    step_graph,
)

import xlalog


def entries(text, pod=None):
    return [
        {"textPayload": line, "timestamp": f"2025-01-09T05:20:00.{at:06}Z"}
        | ({"resource": {"labels": {"pod_name": pod}}} if pod else {})
        for at, line in enumerate(text.split("\n"))
    ]


def as_csv(records):
    writer = csv.DictWriter(text := io.StringIO(), ["timestamp", "textPayload"])
    writer.writeheader()
    writer.writerows(records)
    return text.getvalue()


EXPORTS = {
    "lines": lambda records: "\n".join(map(json.dumps, records)),
    "array": lambda records: json.dumps(records, indent=2),
    "csv": as_csv,
}


@pytest.mark.parametrize("order", [1, -1], ids=["oldest first", "newest first"])
@pytest.mark.parametrize("form", EXPORTS)
@pytest.mark.parametrize("run", ["crash-2.9", "fallback-2.9"])
def test_cloud_logging_exports(tmp_path, run, form, order):
    text = files_of(run)["console.log"].decode()
    exported = analyze_text(tmp_path, EXPORTS[form](entries(text)[::order]))
    assert essence(exported) == essence(analyze_text(tmp_path, text))


def test_an_exports_pods_are_pulled_apart(tmp_path):
    text = files_of("item-sync-2.9")["console.log"].decode()
    pairs = zip(entries(text, "job-0"), entries(text, "job-1"), strict=True)
    report = analyze_text(tmp_path, json.dumps([entry for pair in pairs for entry in pair]))
    assert (report.summary.ranks, report.summary.executions, report.warnings) == (2, 32, ())


@pytest.mark.parametrize(
    ("run", "name"), [("crash-2.9", "console.log"), ("item-sync-2.9", "metrics.txt")]
)
def test_line_numbers_from_grep(tmp_path, run, name):
    text = files_of(run)[name].decode()
    numbered = "".join(f"{at}:{line}\n" for at, line in enumerate(text.split("\n"), 1))
    assert essence(analyze_text(tmp_path, numbered)) == essence(analyze_text(tmp_path, text))


def test_a_bar_glued_to_each_block_cuts_nothing(tmp_path):
    glued = "\r 1%|#   | 1/100 [00:41<1:10:02, 42.1s/it]" + block("Execution", "a1").lstrip()
    report = analyze_text(tmp_path, glued * 4)
    assert (report.summary.executions, report.warnings) == (4, ())


@pytest.mark.parametrize(("graphs", "found"), [(8, [("recompile", "unknown", 20)]), (2, [])])
def test_new_hashes_show_without_compilation_blocks(tmp_path, graphs, found):
    text = "".join(block("Execution", digest(str(at % graphs))) for at in range(8))
    assert problems(analyze_text(tmp_path, text)) == found


@pytest.mark.parametrize(
    ("edit", "code"), [("  ...\n  %1", "truncated"), ("- %1", "unparsed-lines")]
)
def test_nodes_left_out_of_a_pasted_graph_are_owned_up_to(tmp_path, edit, code):
    assert codes(analyze_text(tmp_path, step_graph().replace("  %1", edit))) == {code}


@pytest.mark.parametrize(("run", "warned"), [("rank-branch-2.9", True), ("healthy-2.9", False)])
def test_untagged_ranks_in_one_console(run, warned):
    assert ("mixed-ranks" in codes(xlalog.analyze(logs(run) / "console.log"))) == warned


def test_a_log_beside_its_packed_copy(tmp_path):
    dump = files_of("healthy-2.9")["graphs.txt.0"]
    (tmp_path / "graphs.txt.0").write_bytes(dump)
    (tmp_path / "graphs.txt.1").write_bytes(dump)
    assert codes(xlalog.analyze(tmp_path)) == set()
    (tmp_path / "graphs.txt.0.gz").write_bytes(gzip.compress(dump))
    assert codes(xlalog.analyze(tmp_path)) == {"duplicate-input"}


@pytest.mark.parametrize(
    "text",
    [
        "HloModule M.9\n\nTwice.2 {\n  ROOT a.3 = f32[4]{0} parameter(0)\n} // Twice.2\n\n"
        "ENTRY M.9 {\n  p.1 = f32[4]{0} parameter(0)\n  q.2 = f32[4]{0} negate(p.1)\n"
        "  ROOT c.5 = f32[4]{0} call(q.2), to_apply=Twice.2\n} // M.9\n",
        step_graph().replace("aten::tanh", "xla::_op_<locals>Kernel"),
    ],
    ids=["comments after braces", "a local class as an op"],
)
def test_rarer_spellings_of_a_graph(tmp_path, text):
    report = analyze_text(tmp_path, text, strict=True)
    assert (report.summary.nodes, codes(report) - {"no-source-locations"}) == (3, set())
