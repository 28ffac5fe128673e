"""Findings from counts and times alone."""

import pytest
from built_logs import (
    STEADY,
    chain,
    dump,
    outcome,
    totals,
)
from support import (
    block,
    codes,
    counter,
    logs,
    metric,
    problems,
    section,
    step_graph,
    user,
)

import xlalog


def executor_log(seconds):
    message = (
        "I torch_xla/csrc/xla_graph_executor.cpp:1] Compiling IR graph hash ab on device CPU:0"
    )
    return (
        f"2025-01-09 05:00:00.000000: {message} ...\n"
        f"2025-01-09 05:{seconds // 60:02}:{seconds % 60:02}.000000: {message} done!\n"
    )


@pytest.mark.parametrize(("seconds", "expected"), [(300, [("slow-compile", None, 20)]), (299, [])])
def test_slow_compile(analyze, seconds, expected):
    report = analyze(
        block("Compilation", "ab") + executor_log(seconds) + block("Execution", "ab") * 5
    )
    assert problems(report) == expected
    assert report.sites[0].compile_seconds == seconds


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


@pytest.mark.parametrize(("compiles", "warnings"), [(2, set()), (3, {"sources-disagree"})])
def test_threads_may_each_compile_the_same_graph(tmp_path, compiles, warnings):
    (tmp_path / "metrics").write_text(totals(compiles, 12, 0, 12))
    for rank in range(2):
        (tmp_path / f"dump.{rank}").write_text(STEADY)
    report = xlalog.analyze(tmp_path)
    assert (report.summary.compilations, codes(report)) == (compiles, warnings)


@pytest.mark.parametrize(
    ("compiles", "steps", "is_problem"),
    [
        (6, 10, True),
        (5, 10, False),
        (21, 50, True),
        (20, 50, False),
        (100, 5000, True),
        (99, 5000, False),
    ],
)
def test_each_side_of_compilations_that_are_only_counted(analyze, compiles, steps, is_problem):
    assert (outcome(analyze(totals(compiles, steps, 0, steps))) == "problem") == is_problem


@pytest.mark.parametrize(("steps", "trend"), [(34, "bounded"), (33, None)])
def test_a_complaint_whose_count_stands_still(analyze, steps, trend):
    complaint = "pt-xla-profiler: CompileTime too frequent: 23 counts during {} steps\n"
    report = analyze("".join(map(complaint.format, range(10, steps + 1))))
    assert report.findings[0].cost.trend == trend


@pytest.mark.parametrize(("last", "verdict"), [([3, 4], "inconclusive"), ([2, 3], "healthy")])
def test_metrics_whose_latest_steps_still_compile(analyze, last, verdict):
    counts = enumerate([1] + [2] * 20 + last, 1)
    text = "".join(f"[MetricsData; step={n}]\n{totals(c, n, 0, n)}\n" for n, c in counts)
    assert analyze(text).verdict == verdict


def thrashing(repeats):
    """Two graphs in turn. The last `repeats` executions compile theirs again."""
    return "".join(
        block("Compilation", "ab"[step % 2]) * (step < 2 or step >= 40 - repeats)
        + block("Execution", "ab"[step % 2])
        for step in range(40)
    )


@pytest.mark.parametrize(("repeats", "found"), [(3, [("recompile", "evicted", 20)]), (2, [])])
def test_a_cache_that_drops_graphs(analyze, repeats, found):
    report = analyze(thrashing(repeats) + totals(2 + repeats, 40, 0, 40))
    assert problems(report) == found
    assert all(f.cost.times == repeats and "CACHE_SIZE" in f.advice for f in report.findings)


def test_a_dump_and_metrics_show_it_too(analyze):
    report = analyze(dump(map(step_graph, [4, 5] * 10)) + totals(20, 20, 0, 20))
    assert [(f.reason, f.cost.times) for f in report.findings] == [("evicted", 18)]


def test_blocks_alone_cannot_tell_it_from_several_runs(analyze):
    assert analyze(thrashing(38)).verdict == "inconclusive"


def test_ranks_that_each_compile_at_the_start_are_no_such_cache(analyze):
    blocks = block("Compilation", "a") * 8 + block("Execution", "a") * 80
    assert analyze(blocks).findings == analyze(blocks + totals(8, 80, 0, 80)).findings == ()


def reports(rows):
    """A metrics file from (compilations, reads) after each step."""
    return "".join(
        f"[MetricsData; step={step}]\n{totals(compiles, step + reads, reads, step)}\n"
        for step, (compiles, reads) in enumerate(rows, 1)
    )


def test_a_storm_that_starts_late_in_the_metrics(analyze):
    (finding,) = analyze(reports((2 + max(0, n - 80), 0) for n in range(100))).findings
    assert (finding.kind, finding.is_problem, finding.cost.trend) == ("recompile", True, "growing")


@pytest.mark.parametrize(("steps", "verdict"), [(5, "inconclusive"), (4, "healthy")])
def test_reads_that_start_late_in_the_metrics(analyze, steps, verdict):
    assert analyze(reports((2, max(0, n + steps - 99)) for n in range(100))).verdict == verdict
