"""Bad input gives a report with its losses counted, or a clear error. Never a traceback."""

import gzip
import json
import lzma
import re
import zipfile

import pytest
from fuzz import SAMPLES
from hypothesis import given, settings
from hypothesis import strategies as st
from support import (
    FIXTURES,
    analyze_text,
    block,
    codes,
    files_of,
    logs,
    run_cli,
    section,
    step_graph,
    user,
)

import xlalog
from xlalog.read.zstd import zstd

DUMP = files_of("batch-shape-2.9")["graphs.txt.0"]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (None, "does not exist"),
        (b"", "is empty"),
        (b"Dear diary,\nMetrics were good.\n", "no XLA output"),
        (bytes(range(256)) * 40, "no XLA output"),
        (
            b'Traceback (most recent call last):\n  File "a.py", line 1, in f\nKeyError: 1\n',
            "no XLA output",
        ),
        (b"\x1f\x8b\x08\x00junkjunkjunk", "is damaged"),
        (b"PK\x03\x04 cut short", "zip is damaged"),
        (b'{"cells": [{"cell_type": "code", ', "not valid JSON"),
    ],
)
def test_one_line_and_exit_1(content, words, tmp_path):
    if content is not None:
        (tmp_path / "log").write_bytes(content)
    done = run_cli("analyze", "log", cwd=tmp_path)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert words in done.stderr


def test_a_cut_dump_gives_what_came_before(tmp_path):
    report = analyze_text(tmp_path, DUMP[: DUMP.rindex(b"aten::mm")])
    assert "truncated" in codes(report)
    assert (report.summary.executions, report.findings[0].line) == (8, 17)


def test_a_cut_repeat_is_no_new_graph(tmp_path):
    dump = section(step_graph()) * 5
    report = analyze_text(tmp_path, dump[: dump.rindex("aten::sum")])
    assert (report.summary.executions, report.summary.graphs, report.summary.compilations) == (
        5,
        1,
        1,
    )


def test_a_cut_dump_and_its_blocks_count_once(tmp_path):
    (tmp_path / "dump.0").write_bytes(DUMP[: DUMP.rindex(b"aten::mm")])
    (tmp_path / "console").write_bytes(files_of("batch-shape-2.9")["console.log"])
    summary = xlalog.analyze(tmp_path).summary
    assert (summary.executions, summary.compilations) == (8, 8)


def test_a_new_tag_closes_a_section_that_a_kill_left_open(tmp_path):
    first = section(step_graph(4))
    report = analyze_text(tmp_path, first[: first.index("Graph Hash")] + section(step_graph(5)) * 2)
    assert (report.summary.executions, report.summary.nodes, codes(report)) == (3, 6, {"truncated"})


@pytest.mark.parametrize("compress", [gzip.compress, lzma.compress, zstd.compress])
def test_a_cut_compressed_file_gives_what_came_before(compress, tmp_path):
    data = compress("".join(section(step_graph(rows)) for rows in range(1, 2000)).encode())
    report = analyze_text(tmp_path, data[: len(data) * 3 // 4])
    assert 500 < report.summary.executions < 1999
    assert "truncated" in codes(report)


@pytest.mark.parametrize("prefix", ["", "[rank0]: "])
def test_bad_lines_are_counted_with_file_and_line(prefix, tmp_path):
    lines = (section(step_graph()) + block("Execution", "ab")).split("\n")
    bad = [at for at, line in enumerate(lines) if "aten::tanh" in line or "Graph Inputs" in line]
    for at in bad:
        lines[at] = lines[at].replace("(%0)", "(%0").replace("Inputs: 2", "Inputs: two")
    text = "\n".join(prefix + line for line in lines)
    warning = next(w for w in analyze_text(tmp_path, text).warnings if w.code == "unparsed-lines")
    assert sorted(map(int, re.findall(r"log\.txt:(\d+)", warning.message))) == [
        at + 1 for at in bad
    ]
    done = run_cli("analyze", "log.txt", "--strict", cwd=tmp_path)
    assert (done.returncode, done.stdout) == (1, "")
    assert "2 lines of XLA output could not be parsed" in done.stderr


def test_one_bad_file_among_several_is_a_warning(tmp_path):
    (tmp_path / "broken.gz").write_bytes(b"\x1f\x8b\x08\x00junkjunkjunk")
    (tmp_path / "notes").write_text("nothing here")
    inputs = logs("healthy-2.9"), tmp_path / "broken.gz", tmp_path / "missing", tmp_path / "notes"
    report = xlalog.analyze(*inputs)
    assert (report.summary.executions, codes(report)) == (10, {"unreadable-input", "no-xla-output"})
    with pytest.raises(xlalog.XlalogError, match="Skipped 2 inputs"):
        xlalog.analyze(*inputs, strict=True)


def test_a_chain_of_200_000_nodes_needs_no_recursion(tmp_path):
    def chain(rows):
        nodes = (
            f"  %{n} = f32[{rows}]{{0}} aten::neg(%{n - 1})\n" for n in range(1, 200_000 + rows)
        )
        return section(f"IR {{\n  %0 = f32[{rows}]{{0}} xla::device_data()\n{''.join(nodes)}}}\n")

    (tmp_path / "dump").write_text(chain(2) + chain(3))
    done = run_cli("diff", tmp_path / "dump", *xlalog.load(tmp_path / "dump").graphs)
    assert "200,002 changed, 1 added" in done.stdout
    assert "An input changes from float32[2] to float32[3]." in done.stdout


def test_control_sequences_and_markup_stay_text(tmp_path):
    frame = user(3, "f", "/w/[bold red]\x07\x9b2J\u202e[link=x]a.py")
    (tmp_path / "log").write_text(
        block("Execution", "ab", frame) + "RuntimeError: XLA \x1bc\x08[/nope]\n"
    )
    for env in ({}, {"FORCE_COLOR": "1"}):
        shown = run_cli("analyze", tmp_path / "log", env=env).stdout
        assert "[bold red]\\x07\\x9b2J" in shown
        assert "[/nope]" in shown
        assert not re.search("[\x07\x08\x9b\u202e]|\x1b(?!\\[[0-9;]*m)", shown)


def test_source_comes_only_from_python_files_under_the_working_directory(tmp_path, monkeypatch):
    inside, outside = tmp_path / "project", tmp_path / "secret.py"
    inside.mkdir()
    outside.write_text("password = 1\n")
    (inside / "train.py").write_text("def main():\n    step()\n")
    (inside / "notes.txt").write_text("password = 2\n")
    (inside / "link.py").symlink_to(outside)
    files = [outside, "../secret.py", inside / "notes.txt", inside / "link.py"]
    frames = [user(1, "<module>", file) for file in files] + [user(2), user(2, "other")]
    monkeypatch.chdir(inside)
    report = analyze_text(tmp_path, "".join(block("Execution", "ab", frame) for frame in frames))
    assert [site.source for site in report.sites] == [None, None, None, None, "step()", None]


def survives(folder, data):
    try:
        report = analyze_text(folder, data)
    except xlalog.XlalogError as error:
        return "log.txt" in str(error)
    return bool(report.render() and json.loads(report.render("json"))["verdict"])


@settings(max_examples=300)
@given(st.sampled_from(SAMPLES), st.floats(0, 1), st.booleans())
def test_any_prefix_or_suffix(tmp_path_factory, sample, fraction, prefix):
    at = int(len(sample) * fraction)
    assert survives(tmp_path_factory.getbasetemp(), sample[:at] if prefix else sample[at:])


@settings(max_examples=300)
@given(st.sampled_from(SAMPLES), st.randoms(use_true_random=False))
def test_random_line_edits(tmp_path_factory, sample, random):
    lines = sample.split(b"\n")
    for _ in range(random.randint(1, 8)):
        at, other = random.randrange(len(lines)), random.choice(random.choice(SAMPLES).split(b"\n"))
        cut = random.randint(0, len(lines[at]))
        edits = (
            [],
            [other],
            [lines[at]] * 2,
            [lines[at][:cut]],
            [lines[at][cut:]],
            [lines[at][:cut] + other],
        )
        lines[at : at + 1] = random.choice(edits) or ([] if len(lines) > 1 else [b""])
    assert survives(tmp_path_factory.getbasetemp(), b"\n".join(lines))


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("regressions/*")), ids=lambda path: path.name)
def test_inputs_that_once_failed(path, tmp_path):
    assert survives(tmp_path, path.read_bytes())


def test_a_locked_file_in_a_zip_is_skipped_and_named(tmp_path):
    with zipfile.ZipFile(tmp_path / "logs.zip", "w") as archive:
        archive.writestr("graphs.txt", DUMP)
        archive.writestr("locked.txt", DUMP)
        archive.getinfo("locked.txt").flag_bits |= 1
    report = xlalog.analyze(tmp_path / "logs.zip")
    assert (report.summary.executions, codes(report)) == (8, {"unreadable-input"})
    assert "locked.txt" in report.warnings[0].message
