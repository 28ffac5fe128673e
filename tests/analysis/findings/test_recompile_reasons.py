"""Each reason for a recompile, and the line that it names."""

import itertools
import re

import pytest
from built_logs import (
    READ,
    VECTOR,
    chain,
    dump,
    fan,
    in_model,
    sliced,
)
from support import (
    SYNC,
    block,
    ir,
    problems,
    section,
    step_graph,
    user,
)


def test_shape(analyze):
    report = analyze(dump(step_graph(rows) for rows in (3, 9, 5, 7, 9, 11)))
    assert problems(report) == [("recompile", "shape", 10)]
    assert report.findings[0].message.endswith("Input float32[N, 8] changes: N = 3, 9, 5, 7, 11.")
    assert report.findings[0].cost[:2] == (4, "compilations")
    assert report.findings[0].cost.trend == "growing"


def test_dtype(analyze):
    bodies = [step_graph().replace("f32", dtype) for dtype in ("f32", "bf16", "f16", "f64")]
    (finding,) = analyze(dump(bodies)).findings
    assert (finding.reason, finding.advice[:32]) == ("shape", "Convert the input to one dtype b")


def test_the_nearest_related_graph_is_not_the_previous_one(analyze):
    bodies = [body for rows in range(2, 8) for body in (step_graph(rows), chain(9, "exp"))]
    assert problems(analyze(dump(bodies))) == [("recompile", "shape", 10)]


def test_constant(analyze):
    assert problems(analyze(dump(map(sliced, range(6))))) == [("recompile", "constant", 11)]


def test_hidden_constant(analyze):
    body = sliced(0).replace(", device=CPU:0", "").replace(", start=0, end=8", "")
    report = analyze("".join(section(body, salt=str(step)) for step in range(6)))
    assert problems(report) == [("recompile", "constant", 11)]


def test_stacked_causes_appear_together(analyze):
    report = analyze(dump(sliced(step, rows) for step, rows in enumerate((12, 19, 14, 25, 31, 17))))
    assert problems(report) == [("recompile", "shape", 10), ("recompile", "constant", 11)]


def test_one_size_in_two_graphs_is_one_finding(analyze):
    text = "".join(
        section(step_graph(rows))
        + section(step_graph(rows, "exp").replace(":10", ":30"), SYNC, user(40))
        for rows in (3, 9, 5, 7, 12)
    )
    (finding,) = analyze(text).findings
    assert (finding.line, finding.cost.times) == (10, 8)
    assert "The same happens at: train.py:30." in finding.evidence


def test_structure(analyze):
    report = analyze(dump(map(chain, (1, 2, 3, 4, 5, 6))))
    assert problems(report) == [("recompile", "structure", 11)]


def test_growth(analyze):
    report = analyze(dump(map(chain, (2, 4, 6, 8, 10)), user(15)))
    assert problems(report) == [("recompile", "growth", 15)]


def test_growth_and_unknown_from_blocks_alone(analyze):
    def compiles(*frames, cause, growth):
        return "".join(
            block(kind, f"a{step}", *frames, cause=cause, inputs=2 + step * growth)
            for step in range(8)
            for kind in ("Compilation", "Execution")
        )

    assert problems(analyze(compiles(user(15), cause=READ, growth=1)))[0] == (
        "recompile",
        "growth",
        15,
    )
    (finding,) = analyze(compiles(cause="user mark_step", growth=0)).problems
    assert (finding.reason, finding.line) == ("unknown", 20)
    assert "xlalog capture" in finding.advice


def test_a_hidden_constant_beside_a_changing_shape(analyze):
    def step(start, rows):
        body = sliced(0, rows).replace(", device=CPU:0", "")
        body = body.replace(", start=0, end=8", ", ROOT=1")
        text = section(body, salt=str(start))
        return text.replace("Root Hashes: (", f"Root Hashes: (f{rows}, a{start}, ")

    rows = (12, 19, 14, 25, 31, 17)
    both = analyze("".join(step(start, n) for start, n in enumerate(rows)))
    assert problems(both) == [("recompile", "shape", 10), ("recompile", "constant", 11)]
    assert problems(analyze("".join(step(0, n) for n in rows))) == [("recompile", "shape", 10)]


@pytest.mark.parametrize(
    ("rounds", "advice"),
    [((3, 5, 2, 6, 4, 7), "The count follows the size at train.py:10"), (range(1, 7), "Run the")],
)
def test_a_count_of_ops_that_follows_a_size(analyze, rounds, advice):
    bodies = (
        chain(count).replace(VECTOR, f"f32[{size}]{{0}}", 1)
        for count, size in zip(rounds, (3, 5, 2, 6, 4, 7), strict=True)
    )
    (structure,) = (f for f in analyze(dump(bodies)).problems if f.reason == "structure")
    assert structure.advice.startswith(advice)


@pytest.mark.parametrize(
    ("place", "line", "doubted"),
    [("main@train.py", 11, False), ("log_prob@categorical.py", 20, False), ("f@net.py", 11, True)],
)
def test_a_file_known_only_by_its_name(analyze, place, line, doubted):
    bodies = (chain(n).replace("main@train.py:11", f"{place}:11") for n in range(1, 7))
    (finding,) = analyze(dump(bodies)).problems
    assert (finding.line, "may be a library's" in "".join(finding.evidence)) == (line, doubted)


@pytest.mark.parametrize(("callers", "line"), [([15], 15), ([15, 16], 20), ([], 20)])
def test_another_stack_through_the_library_gives_its_caller(analyze, callers, line):
    reads = "".join(section(chain(1), in_model(83), user(caller)) for caller in callers)
    bodies = (
        step_graph(rows).replace("main@train.py", "forward@modeling_moe.py") for rows in range(2, 8)
    )
    assert problems(analyze(reads + dump(bodies))) == [("recompile", "shape", line)]


def test_a_cache_that_grows_is_named_and_not_the_prompt(analyze):
    def decode(prompt, cached):
        return ir(
            (f"s64[1,{prompt}]", "xla::device_data()", 10),
            (f"f32[1,{cached},8]", "xla::device_data()", 10),
            (f"f32[1,{cached + 1},8]", "aten::cat(%1, %0)", 11),
        )

    (finding,) = analyze(dump([decode(4, 4), *(decode(1, n) for n in range(4, 9))])).problems
    assert finding.message.endswith("Input float32[1, N, 8] changes: N = 4, 5, 6, 7, 8.")
    assert "index_copy" in finding.advice


def scaled(first, second):
    """`x + a` on line 11 and `* b` on line 12, where each is an input or a constant."""
    sources = {"input": "xla::device_data()", "constant": "prim::Constant()"}
    nodes = [(VECTOR, "xla::device_data()", 10), ("f32[]", sources[first], 11)]
    if second == "shared":
        nodes[1] = ("f32[]", sources[first], 12)
        return ir(*nodes, (VECTOR, "aten::add(%0, %1)", 11), (VECTOR, "aten::mul(%2, %1)", 12))
    nodes += [(VECTOR, "aten::add(%0, %1)", 11), ("f32[]", sources[second], 12)]
    return ir(*nodes, (VECTOR, "aten::mul(%2, %3)", 12))


@pytest.mark.parametrize(
    ("second", "why"), [("shared", "the two as one input"), ("constant", "sometimes 0 or 1")]
)
def test_a_number_that_is_passed_in_another_way(analyze, second, why):
    usual = [scaled("input", "input")] * 15
    (note,) = analyze(dump([*usual, scaled("input", second), *usual])).findings
    assert (note.severity, note.reason, note.line) == ("info", "constant", 12)
    assert note.message.startswith("1 extra compilation, in step 16.") and why in note.message


def test_a_slice_of_a_bucket_is_blamed_and_not_the_bucket(analyze):
    def serve(bucket, count):
        return ir(
            (f"f32[{bucket},8]", "xla::device_data()", 10),
            (f"f32[{count},8]", "xla::select(%0)", 11),
            (f"f32[{count},8]", "aten::tanh(%1)", 12),
        )

    sizes = [(8, 3), (16, 11), (8, 5), (16, 9), (8, 2), (16, 14), (8, 7)]
    assert problems(analyze(dump(serve(*pair) for pair in sizes))) == [("recompile", "shape", 11)]


def without_locations(body):
    return re.sub(r", location=[^,\n]*", "", body)


@pytest.mark.parametrize(
    ("late", "reason", "line"),
    [(step_graph(5), "shape", 10), (fan(["tanh", "sum", "neg"]), "structure", 10)],
)
def test_a_graph_without_locations_borrows_them(analyze, late, reason, line):
    usual = [step_graph() if reason == "shape" else fan(["tanh", "sum"])] * 15
    (note,) = analyze(dump([*usual, without_locations(late), *usual])).findings
    assert (note.reason, note.line) == (reason, line)
    assert "traced without source locations" in note.evidence[0]


def test_a_storm_without_locations_borrows_them_down_the_line(analyze):
    storm = [without_locations(step_graph(rows)) for rows in range(5, 25)]
    (finding,) = analyze(dump([step_graph()] * 15 + storm)).findings
    assert (finding.line, finding.cost.times) == (10, 20)


def test_the_same_ops_on_other_tensors(analyze):
    def step(order):
        parts = [(VECTOR, f"aten::{op}(%0)", 10) for op in ("sin", "cos", "exp")]
        operands = ", ".join(f"%{at + 1}" for at in order)
        joined = "f32[24]", f"aten::cat({operands})", 11
        return ir((VECTOR, "xla::device_data()", 9), *parts, joined)

    (finding,) = analyze(dump(map(step, itertools.permutations(range(3))))).problems
    assert (finding.reason, finding.line) == ("structure", 11)
    assert "in another order or on other tensors" in finding.message


def test_flags_that_share_their_inputs(analyze):
    def step(flags):
        nodes = [("pred[]", "xla::device_data()", 11)] * 2 + [(VECTOR, "xla::device_data()", 10)]
        chosen = ((VECTOR, f"aten::where(%{f}, %{at})", 12) for at, f in enumerate(flags, 2))
        return ir(*nodes, *chosen)

    steps = (step((0, 1, *flags)) for flags in itertools.product((0, 1), repeat=3))
    (finding,) = analyze(dump(steps)).problems
    assert (finding.reason, finding.line, finding.cost.times) == ("constant", 11, 7)


def test_an_op_that_takes_a_varying_number_of_tensors(analyze):
    def stacked(count):
        operands = ", ".join(["%0"] * count)
        return ir((VECTOR, "xla::device_data()", 10), (VECTOR, f"aten::stack({operands})", 11))

    (finding,) = analyze(dump(map(stacked, range(2, 9)))).problems
    assert (finding.reason, finding.line) == ("structure", 11)
    assert "stack takes a varying number of tensors: 2, 3, 4" in finding.message
