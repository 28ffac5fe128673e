"""Reads that split a step, and reads that do not."""

import pytest
from built_logs import (
    STEADY,
    chain,
    dump,
    fan,
    in_model,
    outcome,
    steps_with_reads,
    totals,
)
from support import (
    SITE,
    SYNC,
    metric,
    problems,
    section,
    step_graph,
    user,
)


def test_host_sync(analyze):
    assert problems(analyze(steps_with_reads(1))) == [("host-sync", None, 15)]


@pytest.mark.parametrize("every", [4, 20], ids=["occasional logging", "once"])
def test_rare_reads_are_quiet(analyze, every):
    assert analyze(steps_with_reads(every)).verdict == "healthy"


def test_step_closures_are_quiet(analyze):
    closure = user(15, "<lambda>"), f"_run_step_closures ({SITE}/torch_xla/core/xla_model.py:9)"
    assert analyze(steps_with_reads(1, *closure)).findings == ()


def test_a_read_with_no_user_frame_still_leads_somewhere(analyze):
    frames = (
        f"to_item ({SITE}/lightning/fabric/utilities/apply_func.py:134)",
        f"_wrapping_function ({SITE}/lightning/pytorch/strategies/launchers/xla.py:141)",
        f"__call__ ({SITE}/torch_xla/_internal/pjrt.py:176)",
    )
    (finding,) = analyze(steps_with_reads(1, *frames)).problems
    assert (finding.file, finding.library_frame.file) == (
        None,
        "lightning/fabric/utilities/apply_func.py",
    )
    assert "self.log()" in finding.advice


def test_reads_in_one_library_file_are_one_finding(analyze):
    reads = "".join(section(chain(1), in_model(line), user(15)) for line in (83, 87, 89))
    (finding,) = analyze((reads + section(step_graph())) * 8).problems
    assert (finding.line, finding.cost.times, finding.library_frame.line) == (15, 24, 83)
    assert finding.evidence[0].endswith("modeling_moe.py:87, modeling_moe.py:89.")


def test_reads_that_run_no_graph_are_a_note_that_gives_their_time(analyze):
    reads = metric("TransferFromDeviceTime", 8000, "02m00s000ms000.000us")
    (note,) = analyze(metric("CompileTime", 3) + metric("ExecuteTime", 900) + reads).findings
    assert (note.severity, "the host waited 120 s" in note.advice) == ("info", True)


def reading(steps, reads):
    """A run of `steps`, which reads in those that `reads` holds, counted from 0."""
    read, step = section(chain(1), user(15)), section(step_graph())
    return "".join(read * (number in reads) + step for number in range(steps))


@pytest.mark.parametrize(
    ("steps", "reads", "expected"),
    [
        pytest.param(8, range(3), "problem", id="three reads"),
        pytest.param(8, range(2), "quiet", id="two"),
        pytest.param(20, (0, 2, 4, 6, 8), "problem", id="in over half of the steps"),
        pytest.param(20, (0, 2, 4, 6, 9), "note", id="in half"),
        pytest.param(50, range(10), "problem", id="a fifth of the run"),
        pytest.param(50, range(9), "note", id="less"),
        pytest.param(400, range(100, 150), "problem", id="a long stretch"),
        pytest.param(400, range(100, 149), "note", id="a shorter one"),
        pytest.param(200, range(195, 200), "problem", id="the last five steps"),
        pytest.param(200, range(196, 200), "note", id="the last four"),
        pytest.param(200, {*range(0, 200, 20), *range(190, 200)}, "problem", id="after logging"),
    ],
)
def test_each_side_of_a_habit(analyze, steps, reads, expected):
    assert outcome(analyze(reading(steps, reads)), "host-sync") == expected


def test_reads_that_start_late_say_when(analyze):
    (finding,) = analyze(reading(200, range(162, 200))).findings
    assert (finding.cost.times, finding.cost.trend) == (38, "growing")
    assert finding.evidence == ("From step 163 on, it reads in most steps.",)


@pytest.mark.parametrize(("steps", "trend"), [(22, "growing"), (23, "bounded")])
def test_reads_have_stopped_if_the_last_quarter_has_none(analyze, steps, trend):
    assert analyze(reading(steps, range(14))).findings[0].cost.trend == trend


def test_occasional_logging_is_not_said_to_grow(analyze):
    (note,) = analyze(reading(40, range(3, 40, 4))).findings
    assert (note.severity, note.cost.trend) == ("info", None)


def test_a_short_evaluation_that_ends_the_run_is_a_note(analyze):
    evaluation = section(chain(1), user(35)) + section(chain(2), SYNC, user(36))
    assert outcome(analyze(reading(100, ()) + evaluation * 6), "host-sync") == "note"


@pytest.mark.parametrize(("others", "expected"), [(6, "problem"), (5, "note")])
def test_without_syncs_a_read_splits_a_step_if_other_graphs_run(analyze, others, expected):
    read, other = section(chain(1), user(15)), section(fan(["exp"]), user(16))
    report = analyze((read + other) * others + read * (10 - others))
    assert [f.is_problem for f in report.findings if f.line == 15] == [expected == "problem"]


@pytest.mark.parametrize(
    ("batches", "syncs", "steps"), [(8, 11, 11), (8, 12, 8), (3, 9, 3), (2, 9, 9)]
)
def test_a_loader_counts_the_steps_if_another_line_syncs_far_more(analyze, batches, syncs, steps):
    loader = f"next ({SITE}/torch_xla/distributed/parallel_loader.py:46)"
    text = dump([chain(2)] * batches, SYNC, loader, user(9)) + dump([step_graph()] * syncs)
    assert analyze(text).summary.steps == steps


@pytest.mark.parametrize(
    ("executions", "reads", "steps", "expected"),
    [
        (20, 6, 10, "problem"),
        (20, 5, 8, "quiet"),
        (50, 40, 40, "note"),
        (51, 40, 40, "problem"),
        (10, 40, 0, "note"),
        (11, 40, 0, "problem"),
    ],
)
def test_each_side_of_reads_that_are_only_counted(analyze, executions, reads, steps, expected):
    assert outcome(analyze(totals(2, executions, reads, steps)), "host-sync") == expected


@pytest.mark.parametrize(("seconds", "is_told"), [(10, True), (9, False)])
def test_a_long_wait_for_harmless_reads_is_told(analyze, seconds, is_told):
    reads = metric("TransferFromDeviceTime", 8000, f"{seconds:02}s000ms000.000us")
    (note,) = analyze(metric("CompileTime", 3) + metric("ExecuteTime", 900) + reads).findings
    assert ("the host waited" in note.advice) == is_told


def test_eager_mode_cannot_show_a_read(analyze):
    ops = "".join(section(fan([f"op{line}"]), user(line)) for line in range(5, 10))
    eager = analyze(ops * 6 + metric("EagerOpExecuteTime", 30) + metric("EagerOpCompileTime", 5))
    assert ("host-sync" in eager.checked, "host-sync" in analyze(STEADY).checked) == (False, True)


@pytest.mark.parametrize(
    ("turn", "id"),
    [
        (lambda _: section(chain(1), user(15)), "read-after-loop"),
        (
            lambda _: section(chain(1), user(15)) + section(fan(["exp"]), SYNC, user(16)),
            "read-after-sync",
        ),
        (lambda n: section(fan([f"op{n}"] * 3), user(15)), "read-after-sync"),
    ],
    ids=["no sync", "a sync of its own", "a graph for each parameter"],
)
def test_a_read_that_ends_each_turn_is_not_taken_away_without_a_sync(analyze, turn, id):
    report = analyze((section(step_graph()) * 4 + "".join(map(turn, range(4)))) * 6)
    (finding,) = (one for one in report.problems if one.kind == "host-sync")
    assert finding.cure.id == id
    assert ("a loop that has no sync" in finding.message) == (id == "read-after-loop")
