"""Which error ended a job, and which ones it survived."""

import pytest
from built_captures import (
    FINISHED,
    KILLED,
    RAISED,
    RUNNING,
    TERMINATED,
    VANISHED,
    at,
    exited,
    process,
    traceback,
    write_capture,
)
from support import FIXTURES, analyze_text, block, metric, section, step_graph

import xlalog
from xlalog.model.graph import Frame

CAUGHT = traceback("OSError: cannot read shard 7", at(3, "<module>"))
UNCAUGHT = traceback("ValueError: no rows", at(9, "<module>"))
IN_A_WORKER = traceback(
    "KeyError: 'x'", Frame("_bootstrap", "/usr/lib/python3.11/multiprocessing/process.py", 1), at(5)
)
SEGFAULT = (
    "Fatal Python error: Segmentation fault\n\nCurrent thread 0x1 (most recent call first):\n"
    '  File "/home/dev/project/train.py", line 12 in main\n'
)
PIPED = exited(0, "bash", "run.sh")
GAVE_UP = FINISHED._replace(status=1)
ENDINGS = {
    "caught, then done": (exited(0), process(FINISHED), CAUGHT, []),
    "caught, then preempted": (TERMINATED, process(VANISHED), CAUGHT, []),
    "caught, still running": (RUNNING, process(VANISHED), CAUGHT, []),
    "caught, then sys.exit(1)": (exited(1), process(FINISHED), CAUGHT, [3]),
    "caught, then another": (exited(1), process(RAISED, fault=UNCAUGHT), CAUGHT + UNCAUGHT, [9]),
    "caught, then killed": (KILLED, process(VANISHED), CAUGHT, [None]),
    "caught, then a piped segfault": (PIPED, process(VANISHED, fault=SEGFAULT), CAUGHT, [12]),
    "piped": (PIPED, process(RAISED, fault=UNCAUGHT), UNCAUGHT, [9]),
    "printed to a file": (PIPED, process(RAISED, fault=UNCAUGHT), "", [9]),
    "piped, before any graph": (PIPED, process(RAISED, fault=UNCAUGHT, runs=[]), UNCAUGHT, [9]),
    "piped, caught, then sys.exit(1)": (PIPED, process(GAVE_UP), CAUGHT, [3]),
    "piped, sys.exit(1) without a word": (PIPED, process(GAVE_UP), "", [None]),
    "piped, caught, then done": (PIPED, process(FINISHED._replace(status=0)), CAUGHT, []),
    "piped and killed": (PIPED, process(VANISHED), "run.sh: line 1: 44 Killed  python\n", [None]),
    "a worker died": (TERMINATED, process(VANISHED), IN_A_WORKER, [5]),
}


@pytest.mark.parametrize("case", ENDINGS)
def test_what_a_captured_job_died_of(tmp_path, case):
    ending, only_process, console, lines = ENDINGS[case]
    report = xlalog.analyze(write_capture(tmp_path, ending, only_process, console=console))
    assert [one.line for one in report.problems] == lines


@pytest.mark.parametrize("hint", ["Did you mean: 'rows'?", "Did you forget to import 'row'"])
def test_an_error_is_the_same_with_the_hint_that_python_prints(tmp_path, hint):
    error = "NameError: name 'row' is not defined"
    recorded, printed = (traceback(one, at(9, "<module>")) for one in (error, f"{error}. {hint}"))
    capture = write_capture(tmp_path, exited(1), process(RAISED, fault=recorded), console=printed)
    assert [(one.line, one.is_problem) for one in xlalog.analyze(capture).findings] == [(9, True)]


def test_a_helper_process_may_fail(tmp_path):
    helper = process(RAISED, fault=UNCAUGHT, runs=[])
    report = xlalog.analyze(write_capture(tmp_path, exited(0), process(FINISHED), helper))
    assert report.verdict == "healthy"


def test_a_process_that_vanishes_in_a_pipeline_is_not_healthy(tmp_path):
    report = xlalog.analyze(write_capture(tmp_path, PIPED, process(VANISHED)))
    assert (report.verdict, "may have been killed" in report.headline) == ("inconclusive", True)


@pytest.mark.parametrize("with_xlalog", [False, True])
def test_only_a_sigkill_of_the_job_alone_points_to_host_memory(tmp_path, with_xlalog):
    notes = [{"code": "capture-killed", "message": ""}] * with_xlalog
    report = xlalog.analyze(write_capture(tmp_path, KILLED | {"notes": notes}, process(VANISHED)))
    assert ("host ran out of memory" in report.render().replace("\n ", "")) != with_xlalog


@pytest.mark.parametrize("device", ["CPU", "TPU"])
def test_the_cpu_is_not_advised_to_a_job_that_ran_on_it(tmp_path, device):
    dead = process(RAISED, fault=traceback("KeyError: 'x'", at(9, "<module>")))
    (crash,) = xlalog.analyze(write_capture(tmp_path, exited(1), dead, device=device)).problems
    assert ("PJRT_DEVICE=CPU" in crash.advice) == (device == "TPU")


XLA_ERROR = "RuntimeError: RESOURCE_EXHAUSTED: XLA ran out of memory"


@pytest.mark.parametrize(
    ("before", "outermost", "after", "verdict"),
    [
        (3, "<module>", 5, "healthy"),
        (3, "<module>", 4, "crashed"),
        (0, "find_batch_size", 8, "healthy"),
        (0, "<module>", 8, "crashed"),  # The error was pasted above the log.
    ],
)
def test_a_log_that_goes_on_after_an_error(tmp_path, before, outermost, after, verdict):
    step = section(step_graph())
    text = step * before + traceback(XLA_ERROR, at(3, outermost)) + "\n" + step * after
    assert analyze_text(tmp_path, text).verdict == verdict


@pytest.mark.parametrize(
    ("outermost", "first_step", "is_fatal"),
    [
        ("<module>", 7, False),
        ("<module>", 1, True),  # The log was pasted below the error, or flushed late.
        ("_run_module_as_main", 7, True),
    ],
)
def test_progress_after_a_traceback_that_reaches_the_top(tmp_path, outermost, first_step, is_fatal):
    progress = "".join(f"step {first_step + n} loss 0.{9 - n}\n" for n in range(4))
    report = analyze_text(tmp_path, traceback(XLA_ERROR, at(3, outermost)) + progress)
    assert [one.is_problem for one in report.findings] == [is_fatal]


def test_the_last_graph_is_the_one_before_the_error(tmp_path):
    before, after = section(step_graph()), section(step_graph(op="exp"))
    report = analyze_text(tmp_path, f"{before * 3}{UNCAUGHT}\n{after}")
    (key,) = report.problems[0].graphs
    assert key in before


@pytest.mark.parametrize(
    ("text", "could_show"),
    [
        (metric("ExecuteTime", 50) + metric("CompileTime", 2), False),
        (section(step_graph()) * 5, False),
        (block("Execution", "abc") * 5 + "pt-xla-profiler: CompileTime too slow\n", False),
        (f"loss 0.3\n{block('Execution', 'abc')}" * 5, True),
    ],
    ids=["metrics", "graphs", "blocks", "console"],
)
def test_which_logs_could_show_a_crash(tmp_path, text, could_show):
    checked = analyze_text(tmp_path, text).checked
    assert ("crash" in checked, "hang" in checked) == (could_show, False)


def test_a_real_death_behind_tee():
    (crash,) = xlalog.analyze(FIXTURES / "crashes" / "behind-tee").problems
    assert crash.source.startswith("w = w - 0.01")
    assert any("pipefail" in line for line in crash.evidence)
    assert not any("Printed" in line for line in crash.evidence)


def test_a_launcher_that_dies_of_its_workers_error_behind_a_pipe_has_crashed(tmp_path):
    spawn = Frame("run_multiprocess", "/opt/venv/site-packages/torch_xla/_internal/pjrt.py", 174)
    error = traceback("ValueError: no rows", at(30, "<module>"), spawn)
    launcher = process(RAISED, fault=error, runs=[])
    report = xlalog.analyze(write_capture(tmp_path, PIPED, process(FINISHED), launcher))
    assert report.verdict == "crashed"
