"""One cause, one problem, and each compilation charged once."""

import dataclasses

import pytest
from built_logs import VECTOR, chain, context_of, dump, in_model, sliced, tracked
from support import SITE, ir, problems, section, step_graph, user

import xlalog
from xlalog.analysis.grouping import group
from xlalog.model.finding import Cost, Finding, Variation
from xlalog.model.graph import Frame
from xlalog.model.terms import Cause

ROWS = (12, 19, 14, 25, 31, 17)


def groups(report):
    return [(f.kind, f.reason, f.group, f.is_symptom) for f in report.problems]


def test_two_causes_in_the_same_graphs_are_two_problems_and_one_charge(analyze):
    report = analyze(dump(sliced(step, rows) for step, rows in enumerate(ROWS)))
    assert [(f.group, f.cost.times) for f in report.problems] == [(1, 5), (2, 0)]
    assert "5 compilations charged to another finding" in report.problems[1].evidence[0]


def counting_tokens(rows, tokens):
    return ir(
        (f"f32[{rows},8]", "xla::device_data()", 10, "device=CPU:0"),
        ("f32[]", "aten::sum(%0)", 11),
        ("f32[]", "prim::Constant()", 12, f"value={tokens}"),
        ("f32[]", "aten::div(%1, %2)", 12),
    )


@pytest.mark.parametrize(
    ("rows", "off_the_line", "is_one"),
    [
        ((12, 19, 14, 25), (), True),
        ((12, 19, 14), (), False),
        ((12, 19, 14, 25, 31, 40), (40,), True),
        ((12, 19, 14, 25, 40), (40,), False),
    ],
    ids=["three values", "two", "three slopes of four", "two of three"],
)
def test_a_constant_that_follows_a_size(analyze, rows, off_the_line, is_one):
    bodies = (counting_tokens(n, 4 * (n - 7) + 333 * (n in off_the_line)) for n in rows)
    size, constant = analyze(dump(bodies)).problems
    assert (size.group == constant.group, constant.is_symptom) == (is_one, is_one)
    assert ("follows the size at train.py:10" in constant.advice) == is_one


def test_a_size_that_moves_alike_in_other_steps_is_another_cause(analyze):
    def step(first, second):
        return ir(
            (f"f32[{first}]", "xla::device_data()", 10),
            (f"f32[{second},2]", "xla::device_data()", 11),
            ("f32[]", "aten::dot(%0, %1)", 12),
        )

    bodies = [step(4, 4)] * 12 + [step(5, 4)] + [step(4, 4)] * 12
    report = analyze(dump(bodies + [step(4, n) for n in range(5, 11)]))
    assert [(f.line, f.severity) for f in report.findings] == [(11, "warning"), (10, "info")]


def in_library(body, file):
    return body.replace("main@train.py", f"forward@{file}")


@pytest.mark.parametrize(("file", "is_one"), [("modeling_moe.py", True), ("modeling_x.py", False)])
def test_a_library_that_reads_a_value_and_bakes_it_in(analyze, file, is_one):
    other = f"forward ({SITE}/transformers/modeling_x.py:3)"
    read = section(chain(1), in_model(83), user(15))
    steps = "".join(read + section(in_library(sliced(n), file)) for n in range(6))
    recompile, host_sync = analyze(section(chain(2), other, user(15)) + steps).problems
    assert (recompile.line, host_sync.line) == (15, 15)
    assert (recompile.group == host_sync.group) == is_one


def test_a_batch_is_not_the_doing_of_a_library_that_reads_it(analyze):
    read = section(chain(1), in_model(83), user(15))
    steps = (read + section(in_library(step_graph(n), "modeling_moe.py")) for n in ROWS)
    assert len({finding.group for finding in analyze("".join(steps)).problems}) == 2


@pytest.mark.parametrize(("name", "is_one"), [("start", True), ("shown", False)])
def test_a_value_that_one_line_reads_and_the_next_bakes_in(tmp_path, name, is_one):
    script = "\n" * 8 + f"{name} = int(total)\nx = x.to(device)\ny = table[start:]\n"
    steps = (section(chain(1), user(9)) + section(sliced(n)) for n in range(6))
    run = context_of(tmp_path, "".join(steps)).run
    run = dataclasses.replace(run, sources={"/home/dev/project/train.py": script})
    recompile, host_sync = xlalog.analyze(run).problems
    assert (recompile.group == host_sync.group) == is_one


def test_a_fallback_and_the_size_that_it_decides(analyze):
    fetch = section(ir((VECTOR, "xla::device_data()", 9), (VECTOR, "aten::gt(%0)", 10)), user(10))
    report = analyze(
        "".join(fetch + section(step_graph(n)) for n in ROWS) + tracked("nonzero", user(10)) * 6
    )
    assert groups(report) == [("recompile", "shape", 1, False), ("cpu-fallback", None, 1, True)]
    assert report.findings[0].variation.sized_by == "aten::nonzero"


def test_a_missing_sync_and_the_read_that_shows_it(analyze):
    steps = (section(chain(n), user(15)) + section(step_graph(), user(16)) for n in (2, 4, 6, 8))
    report = analyze("".join(steps))
    assert problems(report)[:2] == [("recompile", "growth", 15), ("host-sync", None, 15)]
    assert [finding.group for finding in report.problems] == [1, 1, 2]


def made(kind, line=5, **fields):
    frames = (Frame("main", "train.py", line),)
    located = {"file": "train.py", "line": line, "frames": frames}
    return Finding(kind, fields.pop("severity", "warning"), "", "", **(located | fields))


@pytest.fixture
def grouped(tmp_path):
    context = context_of(tmp_path, section(step_graph()))
    return lambda *findings: group(context, list(findings))


@pytest.mark.parametrize(("line", "expected"), [(5, [1, 1]), (6, [2, 1])])
def test_a_fallback_that_raises_goes_with_its_crash(grouped, line, expected):
    found = grouped(made("cpu-fallback"), made("crash", line, severity="error"))
    by_kind = {finding.kind: finding for finding in found}
    assert [by_kind["crash"].group, by_kind["cpu-fallback"].group] == expected
    assert not by_kind["crash"].is_symptom


def test_a_graph_break_leads_its_read_and_its_guard(grouped):
    found = grouped(
        made("host-sync"),
        made("host-sync", severity="info", after_sync=True),
        made("recompile", reason="guard"),
        made("graph-break"),
    )
    assert [(f.kind, f.group) for f in found] == [
        ("graph-break", 1),
        ("recompile", 1),
        ("host-sync", 1),
    ]


def xla_recompile(trigger, graphs=("a", "b")):
    cost = Cost(2, "compilations", compile_seconds=3)
    return made("recompile", 9, cost=cost, compiled=graphs, variation=Variation(trigger=trigger))


@pytest.mark.parametrize(
    ("claimed", "trigger", "is_one"),
    [(("a",), Cause.SYNC, True), ((), Cause.DYNAMO, True), ((), Cause.SYNC, False)],
)
def test_a_guard_is_charged_for_the_compilations_that_follow(grouped, claimed, trigger, is_one):
    cost = Cost(2, "Dynamo compilations", compile_seconds=1)
    found = grouped(
        made("recompile", reason="guard", compiled=claimed, cost=cost), xla_recompile(trigger)
    )
    expected = [(1, 2, 4), (1, 0, None)] if is_one else [(1, 2, 1), (2, 2, 3)]
    assert [(f.group, f.cost.times, f.cost.compile_seconds) for f in found] == expected


def test_a_slow_recompile_is_charged_once(grouped):
    slow = made("slow-compile", compiled=("a",), cost=Cost(1, "compilations", None, 400))
    _, symptom = grouped(slow, xla_recompile(Cause.SYNC))
    assert (symptom.kind, symptom.cost.times, symptom.cost.compile_seconds) == (slow.kind, 0, None)
