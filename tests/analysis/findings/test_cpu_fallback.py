"""Ops that run on the CPU."""

import dataclasses

import pytest
from built_logs import (
    STEADY,
    VECTOR,
    chain,
    context_of,
    dump,
    in_model,
    outcome,
    steps_with_reads,
    totals,
    tracked,
)
from support import (
    SITE,
    block,
    ir,
    problems,
    section,
    step_graph,
    user,
)

import xlalog
from xlalog.model.graph import Frame
from xlalog.model.run import Fallback


def test_a_fallback_absorbs_the_sync_that_it_forces(analyze):
    report = analyze(steps_with_reads(1) + tracked("isin_Tensor_Tensor", user(15)) * 20)
    assert problems(report) == [("cpu-fallback", None, 15)]
    assert report.fallback_ops == ("aten::isin.Tensor_Tensor",)


def test_item_is_no_fallback_and_one_in_set_up_is_no_problem(analyze):
    calls = tracked("_local_scalar_dense", user(21)) * 20 + tracked("median", user(3))
    report = analyze(dump([step_graph()] * 20) + calls)
    assert (report.verdict, report.fallback_ops) == ("healthy", ("aten::median",))
    assert [(f.kind, f.line) for f in report.findings] == [("host-sync", 21), ("cpu-fallback", 3)]


def test_the_summary_is_matched_to_ops_by_what_each_line_fetched(analyze):
    fetch_vector = section(
        ir((VECTOR, "xla::device_data()", 10), (VECTOR, "aten::abs(%0)", 14)), user(14)
    )
    summary = "".join(f"FRAME (count=20):\n  {user(line)}\n\n\n" for line in (15, 14))
    text = steps_with_reads(1).replace(
        section(chain(1), user(15)), fetch_vector + section(chain(1), user(15))
    )
    report = analyze(f"{text}pt-xla-profiler: Op(s) not lowered: aten::mode,  Please\n{summary}")
    assert problems(report) == [("cpu-fallback", None, 14), ("host-sync", None, 15)]


@pytest.mark.parametrize(
    ("calls", "steps", "expected"),
    [
        (2, 10, "note"),
        (3, 10, "problem"),
        (5, 100, "note"),
        (6, 100, "problem"),
        (1, 5, "note"),
        (1, 4, "problem"),
    ],
)
def test_each_side_of_a_rare_fallback(analyze, calls, steps, expected):
    report = analyze(dump([step_graph()] * steps) + tracked("median", user(3)) * calls)
    assert outcome(report, "cpu-fallback") == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (block("Compilation", "a") + block("Execution", "a") * 8, False),
        (STEADY, False),
        (totals(1, 6, 0, 6), True),
        (STEADY + tracked("_local_scalar_dense", user(21)), True),
    ],
    ids=["blocks", "a dump", "counters", "the tracker"],
)
def test_what_could_show_a_fallback(analyze, text, expected):
    assert ("cpu-fallback" in analyze(text).checked) == expected


def test_ops_in_two_files_of_a_library_are_two_problems(analyze):
    norm = f"forward ({SITE}/torch/nn/utils/parametrizations.py:325)"
    calls = tracked("nonzero", in_model(80), user(15)) + tracked("unique", in_model(81), user(15))
    calls += tracked("_weight_norm_interface", norm, in_model(90), user(15))
    found = analyze(STEADY + calls * 6).problems
    assert [(f.ops, f.group) for f in found] == [
        (("aten::nonzero", "aten::unique"), 1),
        (("aten::_weight_norm_interface",), 2),
    ]


@pytest.mark.parametrize(
    ("forward", "backward"),
    [
        ("aten::huber_loss", "aten::huber_loss_backward.out"),
        ("torchvision::roi_align", "torchvision::_roi_align_backward"),
        ("aten::multilabel_margin_loss_forward", "aten::multilabel_margin_loss_backward"),
    ],
)
def test_a_backward_op_goes_with_the_line_of_its_forward_op(tmp_path, forward, backward):
    (tmp_path / "dump").write_text(section(step_graph()) * 8)
    run = xlalog.load(tmp_path / "dump")
    calls = Fallback(forward, (Frame("main", "train.py", 7),), 8), Fallback(backward, (), 8)
    report = xlalog.analyze(dataclasses.replace(run, fallbacks=calls))
    assert [(one.line, set(one.ops)) for one in report.problems] == [(7, {forward, backward})]


@pytest.mark.parametrize(
    ("source", "frames", "line"),
    [
        ("y = f(x)", [user(14)], 14),
        ("y = x.cpu()", [user(14)], 15),
        ("y = f(x)", [f"__array__ ({SITE}/torch/_tensor.py:9)", user(14)], 15),
    ],
    ids=["no sign of a read", "the line reads", "its stack reads"],
)
def test_a_line_that_plainly_reads_is_not_taken_for_the_fallback(tmp_path, source, frames, line):
    def fetch(op, *stack):
        return section(
            ir((VECTOR, "xla::device_data()", 10), (VECTOR, f"aten::{op}(%0)", 11)), *stack
        )

    step = fetch("abs", *frames) + fetch("exp", user(15)) + section(step_graph())
    run = context_of(
        tmp_path, f"{step * 8}pt-xla-profiler: Op(s) not lowered: aten::mode,  Please\n"
    ).run
    sources = {"/home/dev/project/train.py": "\n" * 13 + f"{source}\nz = g(x)\n"}
    found = xlalog.analyze(dataclasses.replace(run, sources=sources)).problems
    assert [one.line for one in found if one.kind == "cpu-fallback"] == [line]
