"""Dynamo's real logs and traces, from torch 2.9 and 2.14, and the forms that they are saved in."""

import json
import lzma
import re
import shutil
import zipfile

import pytest
from support import FIXTURES, analyze_text, codes, problems, run_cli

import xlalog
from xlalog.model.dynamo import Changed
from xlalog.read.dynamo.frames import whole_path
from xlalog.read.dynamo.guards import misses

DYNAMO = FIXTURES / "front_ends" / "dynamo"
RELEASES = ["2.9", "2.14"]
TORCH_PREFIX = re.compile(r"^[VW]\d{4} [^\]]*\](?: \[[\d/]+\])?(?: \[__\w+\])? ?", re.M)


def console(name):
    return lzma.decompress((DYNAMO / name / "stderr.txt.xz").read_bytes()).decode()


def trace_text(name):
    (file,) = (DYNAMO / name / "trace").iterdir()
    return lzma.decompress(file.read_bytes()).decode()


def told(report):
    return sorted((f.kind, f.severity, f.line, f.cost.times, f.message) for f in report.findings)


@pytest.mark.parametrize("release", RELEASES)
@pytest.mark.parametrize(("source", "input_line"), [("stderr.txt.xz", 14), ("trace", 15), ("", 15)])
def test_a_log_a_trace_and_both_together_give_the_same_problems(release, source, input_line):
    report = xlalog.analyze(DYNAMO / f"faulty-{release}" / source)
    sizes, counter, branch = sorted(report.findings, key=lambda f: (f.kind != "recompile", -f.line))
    assert (report.verdict, report.summary.compilations, codes(report)) == ("problems", 20, set())
    assert (sizes.reason, sizes.line, sizes.cost.times) == ("guard", input_line, 10)
    assert "Dimension 0 of rows changes: 3, 4, 5, 6, 7, 8." in sizes.message
    assert (counter.file, counter.line) == ("/home/dev/project/ring.py", 5)
    assert counter.source == "self.filled += 1"
    assert "ring.filled changes: 1, 2, 3," in counter.message
    assert "limit of 8" in counter.message and "limit" not in sizes.message
    assert (branch.kind, branch.line) == ("graph-break", 16)
    assert "Data-dependent branching" in branch.message
    assert not any("torch_xla" in finding.advice for finding in report.findings)


@pytest.mark.parametrize("release", RELEASES)
def test_a_training_loop_with_dynamic_shapes_is_quiet_and_only_a_trace_proves_it(release):
    trace, log = (
        xlalog.analyze(DYNAMO / f"healthy-{release}" / n) for n in ("trace", "stderr.txt.xz")
    )
    assert (trace.verdict, trace.findings) == ("healthy", ())
    assert {"recompile", "graph-break"} <= set(trace.checked)
    assert (log.verdict, log.findings) == ("inconclusive", ())


def each_line(before):
    return lambda text: "".join(before + line for line in text.splitlines(keepends=True))


@pytest.mark.parametrize("release", RELEASES)
@pytest.mark.parametrize(
    "saved",
    [
        each_line("[rank3]:"),
        each_line("2026-01-05T10:00:00.123Z "),
        each_line("(Trainer pid=412, ip=10.0.0.2) "),
        each_line("trainer-7f9c | stderr >> "),
        each_line("> "),
        lambda text: text.replace("\n", "\r\n"),
        lambda text: TORCH_PREFIX.sub("", text),
        lambda text: re.sub(r"(\[__\w+\].*\n)", r"\1loss 0.25\n", text),
        lambda text: text + text,
    ],
    ids="rank time ray unknown quoted crlf bare interleaved two-untagged-ranks".split(),
)
def test_the_way_a_log_was_saved_changes_nothing(tmp_path, release, saved):
    text = console(f"faulty-{release}")
    report = analyze_text(tmp_path, saved(text))
    assert (told(report), codes(report)) == (told(analyze_text(tmp_path, text)), set())


@pytest.mark.parametrize("name", ["recompile_limit", "cache_size_limit"])
def test_the_limit_warning_alone_is_a_problem(tmp_path, name):
    warning = "\n".join(line for line in console("faulty-2.9").split("\n") if line[:1] == "W")
    (finding,) = analyze_text(tmp_path, warning.replace("recompile_limit", name)).problems
    assert (finding.reason, finding.line, finding.cost.times) == ("guard", 5, 7)
    assert "ring.filled changes from 7" in finding.message and "uncompiled" in finding.message


@pytest.mark.parametrize("source", ["stderr.txt.xz", "trace", ""])
def test_one_rank_of_two_is_named(source):
    (finding,) = xlalog.analyze(DYNAMO / "ranks-2.14" / source).findings
    assert (finding.line, finding.cost.times, finding.evidence) == (5, 6, ("On rank 1.",))


def test_ranks_with_one_fault_are_one_finding_with_one_ranks_cost(tmp_path):
    for rank in range(3):
        text = trace_text("faulty-2.14").replace('"frame_id"', f'"rank": {rank}, "frame_id"')
        (tmp_path / f"dedicated_log_torch_trace_rank_{rank}_x.log").write_text(text)
    report = xlalog.analyze(tmp_path)
    assert told(report) == told(xlalog.analyze(DYNAMO / "faulty-2.14" / "trace"))
    assert (report.summary.compilations, report.findings[0].evidence[-1]) == (60, "On ranks 0-2.")


def test_a_traceback_inside_a_graph_break_is_no_crash(tmp_path):
    text = """\
Graph break: skip: from user code at:
  File "/home/dev/project/train.py", line 9, in step
    for row in rows.tolist():
Traceback (most recent call last):
  File "/opt/venv/lib/python3.11/site-packages/torch/_dynamo/convert_frame.py", line 1, in run
    raise Unsupported(message)
torch._dynamo.exc.Unsupported: Tensor.tolist() with non-integer tensor
"""
    (finding,) = analyze_text(tmp_path, text).findings
    assert (finding.kind, finding.line) == ("graph-break", 9)
    assert "tolist" in finding.message and "uncompiled" in finding.message


def test_torchtpu_records_are_said_not_to_be_analysed(tmp_path):
    """The record is model-written after TorchTPU's source: no real trace was at hand."""
    artifact = {"artifact": {"name": "torchtpu_eager_aten_graph", "encoding": "string"}}
    record = f"V1225 15:11:14.400000 17584 torch_tpu/log.py:10] {json.dumps(artifact)}\n\t%0\n"
    for text in (record * 2, trace_text("healthy-2.14") + record * 2):
        report = analyze_text(tmp_path, text)
        assert (report.verdict, codes(report)) == ("inconclusive", {"torchtpu-not-analysed"})
        assert "2 records" in report.warnings[0].message


def test_a_cut_or_damaged_trace_counts_its_loss(tmp_path):
    text = trace_text("healthy-2.9")
    cut = analyze_text(tmp_path, text[: text.rindex('{"compilation_metrics"') + 50])
    assert (codes(cut), cut.complete) == ({"truncated"}, False)
    damaged = analyze_text(
        tmp_path, text.replace('{"dynamo_start": {"stack"', '{"dynamo_start": {"x"', 1)
    )
    assert "unparsed-lines" in codes(damaged)


def test_a_trace_without_the_records_that_torch_2_5_lacks(tmp_path):
    records = re.split(r"\n(?!\t)", trace_text("faulty-2.9"))
    kept = [
        one for one in records if not re.search("RecompileLimitExceeded|graph_break_reason", one)
    ]
    report = analyze_text(tmp_path, "\n".join(kept))
    assert ["limit of 8" in one.message for one in report.findings].count(True) == 1
    assert ("graph-break" in report.checked, codes(report)) == (False, set())


def test_gates_and_comparison():
    faulty, healthy = (DYNAMO / name / "trace" for name in ("faulty-2.14", "healthy-2.14"))
    for gate in ("recompile", "graph-break", "any"):
        statuses = [
            run_cli("analyze", one, "--fail-on", gate).returncode for one in (faulty, healthy)
        ]
        assert statuses[0] > 0 and statuses[1] == 0
    fixed = xlalog.compare(faulty, healthy).to_dict()
    assert (len(fixed["fixed"]), fixed["new"]) == (3, [])
    same = xlalog.compare(DYNAMO / "faulty-2.9" / "stderr.txt.xz", faulty).to_dict()
    assert (same["fixed"], same["new"]) == ([], [])


def test_a_bundle_gives_the_same_findings_and_keeps_no_home_or_secret(tmp_path):
    secret = "hf_" + "aB3dE6gH9jK2mN5pQ8sT1vW4yZ7cF0iL3o"
    text = console("faulty-2.14").replace("/home/dev/", "/home/mariana/")
    (tmp_path / "log.txt").write_text(
        text.replace("self.filled += 1", f'self.filled += n("{secret}")')
    )
    for options, kept in (([], True), (["--no-source"], False)):
        bundle = tmp_path / f"{kept}.zip"
        assert run_cli("bundle", tmp_path / "log.txt", "-o", bundle, *options).returncode == 0
        with zipfile.ZipFile(bundle) as archive:
            inside = b"".join(map(archive.read, archive.namelist())).decode()
        assert "mariana" not in inside and secret not in inside
        assert ("self.filled +=" in inside) == kept
        assert problems(xlalog.analyze(bundle)) == problems(xlalog.analyze(tmp_path / "log.txt"))


def test_a_trace_is_known_by_its_content(tmp_path):
    shutil.copy(next((DYNAMO / "faulty-2.9" / "trace").iterdir()), tmp_path / "attachment.xz")
    assert told(xlalog.analyze(tmp_path)) == told(xlalog.analyze(DYNAMO / "faulty-2.9" / "trace"))


@pytest.mark.parametrize(
    ("reason", "changed", "subject", "expected"),
    [
        (
            "tensor 'L['b']['ids']' size mismatch at index 1. expected 4, actual 5",
            "size",
            "b['ids']",
            "4",
        ),
        ("0/0: tensor 'x' dtype mismatch. expected Float, actual Half", "layout", "x", "Float"),
        ("0/0: x.size()[0] == 4  # (fx/shapes.py:1 in f)", "size", "x", "4"),
        ("0/0: 2 <= x.size()[1] <= 8", "size", "x", ""),
        ("0/0: G['STEP'] == 3     # return STEP  # a.py:2 in f", "value", "STEP", "3"),
        ("0/0: self._modules['a']._modules['0'].n == 1", "value", "self.a[0].n", "1"),
        ("0/0: tag == 'a == b'", "value", "tag", "'a == b'"),
        ("0/0: len(xs) == 2", "length", "xs", "2"),
        ("0/0: ___check_type_id(fn, 9476), type=<class 'K'>", "object", "fn", ""),
        ("0/0: GLOBAL_STATE changed: grad_mode ", "mode", "grad_mode", ""),
        ("0/0: KeyError on cache[17]", "other", "KeyError on cache[N]", ""),
    ],
)
def test_a_guards_text(reason, changed, subject, expected):
    (miss,) = misses([reason], (), ())
    assert (miss.changed, miss.subject, miss.expected) == (Changed(changed), subject, expected)


@pytest.mark.parametrize(
    ("short", "whole"),
    [
        ("rain.py", "/home/dev/project/train.py"),
        ("ome/dev/project/nets/unet.py", "/home/dev/project/nets/unet.py"),
        ("ansformers/cache_utils.py", "/v/site-packages/transformers/cache_utils.py"),
        ("nn/modules/batchnorm.py", "torch/nn/modules/batchnorm.py"),
        ("odel.py", "odel.py"),
    ],
)
def test_a_path_that_dynamo_cut_short(short, whole):
    files = ["/home/dev/project/train.py", "/v/site-packages/transformers/models/gpt2.py"]
    assert whole_path(short, files) == whole
