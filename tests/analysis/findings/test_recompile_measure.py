"""What is warm-up, what is a note and what is a problem."""

import dataclasses

import pytest
from built_logs import (
    STEADY,
    VECTOR,
    chain,
    context_of,
    dump,
    fan,
    outcome,
    read_of,
    sliced,
)
from hypothesis import given
from hypothesis import strategies as st
from support import (
    SYNC,
    analyze_text,
    block,
    ir,
    problems,
    section,
    step_graph,
    user,
)

import xlalog
from xlalog.analysis.over_limits import Allowance, explain
from xlalog.analysis.repeats.judge import VariantSeries
from xlalog.model.code import Code, CodeLine, Condition
from xlalog.model.graph import Frame
from xlalog.model.run import Recorded
from xlalog.model.samples import Unsynced


@pytest.mark.parametrize(
    "rows",
    [[8] * 9 + [3], [8, 8, 3] * 4, [8, 16, 32, 64] + [8, 32, 16, 64] * 3],
    ids=["short last batch", "in every epoch", "buckets"],
)
def test_few_settled_shapes_are_quiet(analyze, rows):
    assert analyze(dump(map(step_graph, rows))).verdict == "healthy"


def test_many_shapes_count_even_if_they_stop(analyze):
    (finding,) = analyze(dump(map(step_graph, list(range(1, 13)) * 4))).problems
    assert (finding.cost.times, finding.cost.trend) == (11, "bounded")


def test_training_and_evaluation_each_with_a_short_batch_are_quiet(analyze):
    epoch = [step_graph(8)] * 3 + [step_graph(5)] + [step_graph(16, "relu"), step_graph(3, "relu")]
    assert analyze(dump(epoch * 2)).verdict == "healthy"


def test_two_values_of_a_constant_are_quiet(analyze):
    assert analyze(dump(map(sliced, [0, 8] * 4))).verdict == "healthy"


def test_warm_up_is_quiet(analyze):
    assert analyze(dump(map(chain, (1, 2, 3, 3, 3, 3, 3)))).verdict == "healthy"


def test_a_loop_that_only_reads_the_same_graph_is_quiet(analyze):
    assert analyze(dump([chain(2)] * 8, user(15))).verdict == "healthy"


def test_blocks_alone_that_settle_are_quiet(analyze):
    report = analyze(block("Compilation", "a") + block("Execution", "a") * 8)
    assert (report.verdict, report.summary.executions, report.summary.compilations) == (
        "healthy",
        8,
        1,
    )


def test_too_short_a_run_is_not_called_healthy(analyze):
    assert analyze(section(step_graph())).verdict == "inconclusive"


def test_a_loop_over_the_parameters_is_a_note(analyze):
    reads = "".join(map(read_of, ("7,8", "7", "6,7", "6", "5,6", "5", "1,5", "1")))
    report = analyze(STEADY + reads)
    (note,) = (finding for finding in report.findings if finding.kind == "recompile")
    assert (report.verdict, note.line, note.cost.times) == ("healthy", 30, 8)


def test_an_evaluation_loop_of_changing_sizes_is_no_such_loop(analyze):
    reads = "".join(read_of(f"1,{length}") for length in (5, 9, 7, 12, 6, 8))
    assert problems(analyze(STEADY + reads)) == [("recompile", "shape", 10)]


def test_growth_between_rare_syncs_is_no_such_loop(analyze):
    epoch = dump(map(chain, (2, 4, 6, 8, 10)), user(15)) + section(step_graph())
    assert ("recompile", "growth", 15) in problems(analyze(epoch * 4))


def test_one_graph_and_no_sync_says_so(analyze):
    assert "and no sync" in analyze(section(chain(40), user(15))).headline


def shapes(variants, cached=0, first=1):
    """One graph run `first` times, then the other variants, then `cached` runs of the first."""
    return dump(map(step_graph, [100] * first + [*range(101, 100 + variants)] + [100] * cached))


def structures(variants, cached=0, first=1):
    return dump(map(chain, [2] * first + [*range(3, 2 + variants)] + [2] * cached))


@pytest.mark.parametrize(
    ("log", "expected"),
    [
        pytest.param(shapes(3, 3, first=6), "quiet", id="free values"),
        pytest.param(shapes(4, 3, first=6), "problem", id="one more value"),
        pytest.param(structures(4, 3, first=6), "quiet", id="free structures"),
        pytest.param(structures(5, 3, first=6), "problem", id="one more structure"),
        pytest.param(structures(4, 1), "problem", id="four of five runs compile"),
        pytest.param(shapes(3, 1), "inconclusive", id="three of four"),
        pytest.param(shapes(4, 5), "note", id="more cached runs than variants"),
        pytest.param(shapes(4, 4), "problem", id="as many"),
        pytest.param(shapes(4, 10, first=27), "note", id="a quarter of the runs cached"),
        pytest.param(shapes(4, 10, first=28), "problem", id="under a quarter"),
        pytest.param(shapes(5, 21), "note", id="a bucket earned"),
        pytest.param(shapes(5, 20), "problem", id="not yet earned"),
        pytest.param(shapes(8, 300), "note", id="most buckets"),
        pytest.param(shapes(9, 300), "problem", id="too many buckets"),
        pytest.param(shapes(2, 3, first=11), "note", id="late"),
        pytest.param(shapes(2, 3, first=10), "quiet", id="not late"),
    ],
)
def test_each_side_of_the_allowance(analyze, log, expected):
    assert outcome(analyze(log)) == expected


@pytest.mark.parametrize(("cached", "trend"), [(25, "bounded"), (24, "growing")])
def test_many_variants_settle_after_a_fixed_stretch(analyze, cached, trend):
    assert analyze(shapes(40, cached)).findings[0].cost.trend == trend


@pytest.mark.parametrize(("variants", "is_problem"), [(5, False), (6, True)])
def test_compiles_without_any_execution(variants, is_problem):
    assert VariantSeries("structure", variants).is_problem == is_problem


@given(st.lists(st.tuples(st.integers(1, 6), st.integers(1, 14)), min_size=1, max_size=7))
def test_what_still_grows_is_never_a_note(tmp_path_factory, stretches):
    rows = [size for size, times in stretches for _ in range(times)]
    report = analyze_text(tmp_path_factory.mktemp("log"), dump(map(step_graph, rows)))
    for note in (finding for finding in report.findings if not finding.is_problem):
        assert note.cost.trend != "growing"
        assert note.cost.trend == "bounded" or "Nothing to change" not in note.advice
    assert sum(finding.cost.times for finding in report.findings) < len(set(rows))


def test_the_graphs_count_where_each_tensor_has_few_sizes(analyze):
    def pair(first, second):
        return ir(
            (f"f32[{first},8]", "xla::device_data()", 10),
            (f"f32[{second}]", "xla::device_data()", 10),
            ("f32[]", "aten::dot(%0, %1)", 11),
        )

    sizes = [(1, 12), (2, 12), (2, 13), (1, 13), (1, 14), (2, 14)]
    assert outcome(analyze(dump(pair(*each) for each in sizes))) == "problem"


def unrelated(compiles, runs):
    """A site that runs `compiles` graphs with nothing in common, the last of them at its end."""
    bodies = [fan([f"op{number}"] * 4) for number in range(compiles)]
    return bodies[:1] * (runs - compiles) + bodies


@pytest.mark.parametrize(
    ("bodies", "is_problem"),
    [
        (unrelated(6, 6), True),
        (unrelated(5, 5), False),
        (unrelated(8, 16), True),
        (unrelated(8, 17), False),
        (unrelated(20, 20) * 9, True),
        (unrelated(19, 19) * 9, False),
    ],
)
def test_compiles_that_each_have_another_cause(analyze, bodies, is_problem):
    assert (outcome(analyze(dump(bodies))) == "problem") == is_problem


@pytest.mark.parametrize(
    ("latest", "expected"),
    [
        ([9, 10], "inconclusive"),
        ([9, 8, 8, 10], "inconclusive"),
        ([9, 8, 8, 8, 10], "quiet"),
        ([9, 10, 8], "inconclusive"),
        ([9, 10, 8, 8], "quiet"),
        ([9, 3], "quiet"),
    ],
)
def test_a_run_whose_latest_graphs_still_compile(analyze, latest, expected):
    assert outcome(analyze(dump(map(step_graph, [8] * 8 + latest)))) == expected


def test_a_second_call_that_replays_the_first_is_not_healthy(analyze):
    call = [section(fan(["sum"]), user(6)), section(fan(["max"]), user(7))]
    report = analyze("".join([*call, dump([chain(2)], user(8)), *call, dump([chain(4)], user(8))]))
    assert (report.verdict, "train.py:8 still compile" in report.headline) == ("inconclusive", True)


def test_final_reads_of_a_few_tensors_are_healthy(analyze):
    assert analyze(STEADY + "".join(map(read_of, ("7,8", "7", "9,7")))).verdict == "healthy"


def swept(count):
    return [read_of(f"{n},8" if n % 2 else str(n)) for n in range(3, 3 + count)]


def is_sweep(report):
    return any("each of many different tensors" in finding.message for finding in report.findings)


@pytest.mark.parametrize(("tensors", "expected"), [(30, "note"), (31, "problem")])
def test_a_long_loop_over_the_parameters(analyze, tensors, expected):
    assert outcome(analyze(STEADY + "".join(swept(tensors)))) == expected


def over_steps(steps):
    reads = swept(2 * steps)
    return "".join("".join(reads[2 * n : 2 * n + 2]) + dump([step_graph()]) for n in range(steps))


def reads_of_sizes(sizes):
    return "".join(
        section(fan(["abs"] * nodes).replace("f32[4]{0}", f"f32[{dims}]"), user(30))
        for nodes, dims in zip(sizes, ["3,8", "4", "5,8", "6", "7,8", "8"], strict=True)
    )


@pytest.mark.parametrize(
    ("reads", "expected"),
    [
        pytest.param("".join(swept(3)), True, id="three tensors"),
        pytest.param(dump([chain(2), chain(1)] * 12, user(30)), False, id="two, again and again"),
        pytest.param(over_steps(3), True, id="over three steps"),
        pytest.param(over_steps(4), False, id="over four"),
        pytest.param("".join(map(read_of, ("1", "2", "3", "4", "5,5"))), True, id="3 of 4 alike"),
        pytest.param("".join(map(read_of, (*"12345", "6,6"))), False, id="4 of 5 alike"),
        pytest.param(reads_of_sizes([2, 3, 4, 5, 5, 5]), True, id="3 of 5 larger"),
        pytest.param(reads_of_sizes([2, 3, 4, 5, 6, 6]), False, id="4 of 5 larger"),
    ],
)
def test_each_side_of_a_loop_over_the_parameters(analyze, reads, expected):
    assert is_sweep(analyze(STEADY + reads)) == expected


def test_the_first_graph_of_an_evaluation_is_no_variant_of_training(analyze):
    training = dump(fan(["tanh"] * 12, rows) for rows in [4] * 9 + [3])
    evaluation = dump((fan(["tanh"] * 12, rows) for rows in (8, 8, 5)), SYNC, user(30))
    assert analyze(training + evaluation).verdict == "healthy"


@pytest.mark.parametrize(("again", "verdict"), [(3, "inconclusive"), (2, "healthy")])
def test_a_loose_log_that_compiles_known_graphs_at_its_end(analyze, again, verdict):
    compiled = block("Compilation", "a") + block("Execution", "a")
    assert analyze(compiled + block("Execution", "a") * 20 + compiled * again).verdict == verdict


@pytest.mark.parametrize(("steps_after", "verdict"), [(0, "healthy"), (1, "inconclusive")])
def test_reads_that_still_compile_are_results_only_after_the_last_step(
    analyze, steps_after, verdict
):
    first, second, third = (section(fan([f"op{number}"] * 4), user(30)) for number in range(3))
    log = STEADY * 4 + first + section(step_graph()) * steps_after + second + third
    assert analyze(log).verdict == verdict


@pytest.mark.parametrize(
    ("rows", "is_warm_up"),
    [([3, 4, 4, 4, 4], True), ([3, 4, 4, 4], False), ([*range(1, 10), *[9] * 30], False)],
    ids=["settled", "too few runs after", "too many graphs"],
)
def test_expect_says_when_its_compilations_may_be_warm_up(tmp_path, rows, is_warm_up):
    context = context_of(tmp_path, dump(map(step_graph, rows)))
    message = explain(context, Allowance(1, None, None), Allowance(len(set(rows)), 0, 0), (), {})
    assert ("may be only warm-up" in message) == is_warm_up


def test_lines_that_rerun_a_graph_in_its_own_step_show_no_settling(analyze):
    steps = (section(chain(length), user(line)) for length in (2, 4) for line in (15, 16, 17))
    assert analyze("".join(steps)).verdict == "inconclusive"


def with_facts(folder, log, *facts):
    run = context_of(folder, log).run
    return xlalog.analyze(dataclasses.replace(run, recorded=tuple(Recorded((), f) for f in facts)))


def at(line):
    return Frame("main", "/home/dev/project/train.py", line)


@pytest.mark.parametrize(
    ("steps", "lengths", "lines"),
    [(20, (2, 20), [18]), (2, (2, 4), [18]), (1, (2,), []), (5, (2, 4, 6, 8, 10), [15])],
)
def test_optimizer_steps_with_no_sync_are_one_problem(tmp_path, steps, lengths, lines):
    log = "".join(section(chain(n), user(line)) for n in lengths for line in (15, 16))
    report = with_facts(tmp_path, log, Unsynced(steps, (at(18),)))
    found = [(lead.reason, lead.line, lead.cure.id) for lead, *_ in report.groups]
    assert found == [("growth", line, "add-sync") for line in lines]


@pytest.mark.parametrize(
    ("layers", "is_random", "verdict"),
    [
        ([4, 3, 4, 2, *[4] * 6], True, "inconclusive"),
        ([4, 3, 4, 2, *[4] * 6], False, "healthy"),
        ([4, 3, 4, 2, *[4] * 24], True, "inconclusive"),
        ([4, 3, 4, 2, *[4] * 25], True, "healthy"),
        ([1, 0, 1, 0, *[1] * 6], True, "healthy"),
    ],
    ids=["skips layers", "by a schedule", "24 runs since", "25", "one coin"],
)
def test_a_random_branch_that_has_made_few_graphs(tmp_path, layers, is_random, verdict):
    def step(count):
        rest = [(VECTOR, "aten::abs(%0)", 12)] * 6
        return ir(
            (VECTOR, "xla::device_data()", 9), *rest, *[(VECTOR, "aten::tanh(%0)", 11)] * count
        )

    branch = Condition(10, "if keep:", "keep", varies=True, is_random=is_random)
    line = CodeLine(Frame("main", "train.py", 11), conditions=(branch,))
    report = with_facts(tmp_path, dump(map(step, layers)), Code((line,)))
    assert report.verdict == verdict
    assert ("random branch at train.py:10" in report.headline) == (verdict != "healthy")
