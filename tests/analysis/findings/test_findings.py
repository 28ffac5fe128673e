"""Each kind and reason: a log that triggers it, and one that must stay quiet."""

import pytest
from support import (
    SITE,
    SYNC,
    analyze_text,
    block,
    codes,
    counter,
    ir,
    logs,
    metric,
    problems,
    section,
    step_graph,
    user,
)

import xlalog

READ = "most likely user code trying to access tensor value before torch_xla.sync"
VECTOR = "f32[8]{0}"


def chain(length, op="tanh"):
    rounds = [(VECTOR, f"aten::{op}(%{at})", 11) for at in range(length)]
    return ir((VECTOR, "xla::device_data()", 10), *rounds, ("f32[]", f"aten::sum(%{length})", 12))


def sliced(start, rows=4):
    return ir(
        (f"f32[{rows},8]{{1,0}}", "xla::device_data()", 10, "device=CPU:0"),
        ("f32[64]{0}", "xla::device_data()", 5, "device=CPU:0"),
        (VECTOR, "xla::select(%1)", 11, f"start={start}", f"end={start + 8}"),
        (f"f32[{rows},8]{{1,0}}", "aten::mul(%0, %2)", 12),
    )


def dump(bodies, *frames):
    return "".join(section(body, *frames) for body in bodies)


@pytest.fixture
def analyze(tmp_path):
    return lambda text, **options: analyze_text(tmp_path, text, **options)


def test_shape(analyze):
    report = analyze(dump(step_graph(rows) for rows in (3, 9, 5, 7, 9, 11)))
    assert problems(report) == [("recompile", "shape", 10)]
    assert report.findings[0].message.endswith("Input f32[N,8] changes: N = 3, 9, 5, 7, 11.")
    assert report.findings[0].cost[:2] == (4, "compilations")
    assert report.findings[0].cost.trend == "growing"


def test_dtype(analyze):
    bodies = [step_graph().replace("f32", dtype) for dtype in ("f32", "bf16", "f16", "f64")]
    (finding,) = analyze(dump(bodies)).findings
    assert (finding.reason, finding.advice[:32]) == ("shape", "Convert the input to one dtype b")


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


def test_the_nearest_related_graph_is_not_the_previous_one(analyze):
    bodies = [body for rows in range(2, 8) for body in (step_graph(rows), chain(9, "exp"))]
    assert problems(analyze(dump(bodies))) == [("recompile", "shape", 10)]


def test_constant(analyze):
    assert problems(analyze(dump(map(sliced, range(6))))) == [("recompile", "constant", 11)]


def test_hidden_constant(analyze):
    body = sliced(0).replace(", device=CPU:0", "").replace(", start=0, end=8", "")
    report = analyze("".join(section(body, salt=str(step)) for step in range(6)))
    assert problems(report) == [("recompile", "constant", 11)]


def test_two_values_of_a_constant_are_quiet(analyze):
    assert analyze(dump(map(sliced, [0, 8] * 4))).verdict == "healthy"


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


def test_warm_up_is_quiet(analyze):
    assert analyze(dump(map(chain, (1, 2, 3, 3, 3, 3, 3)))).verdict == "healthy"


def test_growth(analyze):
    report = analyze(dump(map(chain, (2, 4, 6, 8, 10)), user(15)))
    assert problems(report) == [("recompile", "growth", 15)]


def test_a_loop_that_only_reads_the_same_graph_is_quiet(analyze):
    assert analyze(dump([chain(2)] * 8, user(15))).verdict == "healthy"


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


def test_blocks_alone_that_settle_are_quiet(analyze):
    report = analyze(block("Compilation", "a") + block("Execution", "a") * 8)
    assert (report.verdict, report.summary.executions, report.summary.compilations) == (
        "healthy",
        8,
        1,
    )


def steps_with_reads(every, *frames):
    read = section(chain(1), *frames or [user(15)])
    return "".join(read * (step % every == 0) + section(step_graph()) for step in range(20))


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


def tracked(symbol, *frames):
    stack = "".join(f"  {frame}\n" for frame in frames)
    return (
        f"[TAG xla_fallback From Thread 1]\nFrames:\n{stack}\nC++ Frames:\n"
        f"*** Begin stack trace ***\n\tat::_ops::{symbol}::call(at::Tensor const&)\n"
        "*** End stack trace ***\n\n"
    )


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


def ranks(tmp_path, *dumps):
    for rank, text in enumerate(dumps):
        (tmp_path / f"dump.{rank}").write_text(text)
    return xlalog.analyze(tmp_path / "dump")


STEADY = dump([step_graph()] * 6)


def test_a_rank_that_skips_a_line_is_blamed_on_that_line(tmp_path):
    with_read = dump([step_graph()] * 3) + section(chain(1), user(15)) + dump([step_graph()] * 3)
    (finding,) = ranks(tmp_path, with_read, STEADY, with_read).problems
    assert (finding.kind, finding.line) == ("rank-divergence", 15)
    assert finding.message.startswith("At execution 4, ranks 0, 2 did one thing")


def test_a_rank_with_another_shape(tmp_path):
    odd = dump([step_graph()] * 5 + [step_graph(3)])
    (finding,) = ranks(tmp_path, STEADY, STEADY, odd).problems
    assert finding.line == 10
    assert (
        "rank 2 ran a different graph from ranks 0-1. An input changes from f32[4,8]"
        in finding.message
    )


def test_a_rank_with_more_steps(tmp_path):
    (finding,) = ranks(tmp_path, STEADY, STEADY + section(step_graph())).problems
    assert (
        "rank 1 went on (explicit sync at train.py:20) after rank 0 had finished" in finding.message
    )


@pytest.mark.parametrize(
    "first",
    [STEADY, STEADY + section(chain(1), user(30)), STEADY[: len(STEADY) * 3 // 5]],
    ids=["alike", "reads the final result", "cut off"],
)
def test_ranks_that_agree_are_quiet(tmp_path, first):
    assert ranks(tmp_path, first, STEADY, STEADY).verdict == "healthy"


def executor_log(seconds):
    message = (
        "I torch_xla/csrc/xla_graph_executor.cpp:1] Compiling IR graph hash ab on device CPU:0"
    )
    return (
        f"2025-01-09 05:00:00.000000: {message} ...\n"
        f"2025-01-09 05:{seconds // 60:02}:{seconds % 60:02}.000000: {message} done!\n"
    )


@pytest.mark.parametrize(("seconds", "expected"), [(400, [("slow-compile", None, 20)]), (20, [])])
def test_slow_compile(analyze, seconds, expected):
    report = analyze(
        block("Compilation", "ab") + executor_log(seconds) + block("Execution", "ab") * 5
    )
    assert problems(report) == expected
    assert report.sites[0].compile_seconds == seconds


def totals(compiles, executions, reads, steps):
    times = {"CompileTime": compiles, "ExecuteTime": executions, "TransferFromDeviceTime": reads}
    return "".join(metric(*pair) for pair in times.items()) + counter("MarkStep", steps)


@pytest.mark.parametrize(
    ("text", "kinds"),
    [
        (totals(40, 50, 0, 50), ["recompile"]),
        (totals(3, 100, 50, 50), ["host-sync"]),
        (totals(3, 50, 0, 50) + counter("aten::nonzero", 50), ["cpu-fallback"]),
        (metric("CompileTime", 1, peak="09m12s000ms000.000us"), ["slow-compile"]),
        ("pt-xla-profiler: CompileTime too frequent: 23 counts during 12 steps", ["recompile"]),
    ],
)
def test_totals_alone_give_findings_without_a_line(analyze, text, kinds):
    found = analyze(text).problems
    assert [(finding.kind, finding.file) for finding in found] == [(kind, None) for kind in kinds]
    assert "xlalog capture" in found[0].advice


def test_healthy_totals_are_quiet(analyze):
    text = totals(3, 50, 50, 50) + counter("aten::_local_scalar_dense", 50)
    assert (analyze(text).verdict, analyze(text).fallback_ops) == ("healthy", ())


def test_sources_that_disagree_are_named(analyze):
    report = analyze(block("Execution", "ab") * 4 + totals(2, 9, 0, 4))
    assert (report.summary.executions, codes(report)) == (9, {"sources-disagree"})


def test_a_graph_refused_by_full_graph_never_ran(analyze):
    refused = block("Unexpected Execution", "ab", user(15)).replace(
        "Unexpected Execution Cause", "Compilation Cause"
    )
    last = section(chain(1), user(15))
    report = analyze(
        STEADY + last.replace(last.split("Graph Hash: ")[1].split()[0], "ab") + refused
    )
    assert (report.summary.executions, report.summary.compilations) == (6, 1)
    assert problems(report) == [("crash", None, 15)]


def test_blocks_alone_count_the_backward_pass_compiles():
    report = xlalog.analyze(logs("detection-loss-2.9") / "analysis.log")
    assert (report.summary.executions, report.summary.compilations) == (50, 11)


def test_too_short_a_run_is_not_called_healthy(analyze):
    assert analyze(section(step_graph())).verdict == "inconclusive"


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


def read_of(dims):
    body = ir((f"f32[{dims}]", "xla::device_data()", 10), ("f32[]", "aten::norm(%0)", 30))
    return section(body, user(30))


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


def in_model(line):
    return f"forward ({SITE}/transformers/models/moe/modeling_moe.py:{line})"


def test_reads_in_one_library_file_are_one_finding(analyze):
    reads = "".join(section(chain(1), in_model(line), user(15)) for line in (83, 87, 89))
    (finding,) = analyze((reads + section(step_graph())) * 8).problems
    assert (finding.line, finding.cost.times, finding.library_frame.line) == (15, 24, 83)
    assert finding.evidence[0].endswith("modeling_moe.py:87, modeling_moe.py:89.")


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
    assert finding.message.endswith("Input f32[1,N,8] changes: N = 4, 5, 6, 7, 8.")
    assert "index_copy" in finding.advice


@pytest.mark.parametrize(("compiles", "warnings"), [(2, set()), (3, {"sources-disagree"})])
def test_threads_may_each_compile_the_same_graph(tmp_path, compiles, warnings):
    (tmp_path / "metrics").write_text(totals(compiles, 12, 0, 12))
    for rank in range(2):
        (tmp_path / f"dump.{rank}").write_text(STEADY)
    report = xlalog.analyze(tmp_path)
    assert (report.summary.compilations, codes(report)) == (compiles, warnings)


def test_reads_that_run_no_graph_are_a_note_that_gives_their_time(analyze):
    reads = metric("TransferFromDeviceTime", 8000, "02m00s000ms000.000us")
    (note,) = analyze(metric("CompileTime", 3) + metric("ExecuteTime", 900) + reads).findings
    assert (note.severity, "the host waited 120 s" in note.advice) == ("info", True)


def test_a_value_that_depends_on_the_rank_is_a_note(tmp_path):
    report = ranks(tmp_path, *(dump([sliced(8 * rank)] * 6) for rank in range(12)))
    assert [(f.kind, f.severity, f.line) for f in report.findings] == [
        ("rank-divergence", "info", 11)
    ]


def test_such_a_value_hides_no_later_divergence(tmp_path):
    odd = dump([sliced(8)] * 5 + [sliced(8, rows=3)])
    (finding,) = ranks(tmp_path, dump([sliced(0)] * 6), odd).problems
    assert (finding.line, finding.message[:14]) == (10, "At execution 6")


def test_one_graph_and_no_sync_says_so(analyze):
    assert "and no sync" in analyze(section(chain(40), user(15))).headline
