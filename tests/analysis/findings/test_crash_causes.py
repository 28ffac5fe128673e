"""Errors as people report them get the cure that fits, or none. The texts are imitations."""

import dataclasses

import pytest
from built_captures import IN_SYNC, RAISED, VANISHED, at, exited, process, traceback, write_capture
from support import SITE, analyze_text, block, digest, step_graph

import xlalog
from xlalog.analysis.build import build_report
from xlalog.analysis.code.stacks import StackOptions
from xlalog.analysis.findings.crash.failing_graph import GRAPHS_AHEAD_OF_TPU
from xlalog.model.graph import Frame

TOP = at(30, "<module>")
WRAP = Frame("_wrap", f"{SITE}/torch/multiprocessing/spawn.py", 75)
PROCESS = Frame("_bootstrap", "/usr/lib/python3.11/multiprocessing/process.py", 314)
POOL = Frame("__init__", "/usr/lib/python3.11/concurrent/futures/process.py", 657)
LAUNCH = Frame("run_multiprocess", f"{SITE}/torch_xla/_internal/pjrt.py", 163)
BUSY = "RuntimeError: TPU initialization failed: open(/dev/vfio/1): Device or resource busy"
TOPOLOGY = "RuntimeError: Bad StatusOr access: INTERNAL: Failed to get global TPU topology."
NO_WORKERS = "ValueError: max_workers must be greater than 0"
SYMBOL = f"ImportError: {SITE}/_XLAC.so: undefined symbol: _ZN3c104cuda10set_deviceEa"
LIBTPU = ["libtpu-of-another-release", "libtpu-from-elsewhere"]
REPORTS = {
    "topology": (
        traceback(TOPOLOGY, TOP),
        ["host-absent", "wrong-image", "container-hides-tpu", "tpu-held"],
    ),
    "no chips": (traceback(NO_WORKERS, TOP, LAUNCH, POOL), ["no-tpu-attached", "chip-too-new"]),
    "no chips, in Colab": (
        "ValueError      Traceback (most recent call last)\n<ipython-input-3> in <module>()\n"
        "----> 9 xmp.spawn(run)\n\n4 frames\n/usr/lib/python3.10/concurrent/futures/process.py in "
        f"__init__(self)\n--> 634   raise ValueError(text)\n\n{NO_WORKERS}\n",
        ["no-tpu-attached", "chip-too-new"],
    ),
    "a pool of the job's own": (traceback(NO_WORKERS, LAUNCH, at(5), POOL), []),
    "torch's launcher": (traceback(BUSY, WRAP, at(5)), ["crash-wrong-launcher"]),
    "plain processes": (
        traceback("RuntimeError: ABORTED: The TPU is already in use by process 7", PROCESS, at(5)),
        ["crash-wrong-launcher"],
    ),
    "torch_xla's launcher": (
        traceback(BUSY, PROCESS, LAUNCH._replace(function="_run_thread_per_device")),
        ["tpu-held", "tpu-opened-twice", "foreign-launcher"],
    ),
    "libtpu lacks a function": (
        "F0000 00:00:1.0  7 tpu_library_init_fns.inc:9] TpuCore_Id not available in this library.\n"
        "Aborted (core dumped)\n",
        LIBTPU,
    ),
    "libtpu lacks a symbol": ("OSError: /lib/libtpu.so: undefined symbol: TpuCore_Id\n", LIBTPU),
    "payload": (
        "RuntimeError: mesh_service.cc:243 : Failed to meet rendezvous 'logits': Received message "
        "larger than max (5602816 vs. 4194304) (8)\n",
        ["crash-payload"],
    ),
    "a traced tensor": (
        traceback("RuntimeError: Expected XLA tensor. Got: XLABFloat16Type", TOP),
        ["crash-wrapped-tensor"],
    ),
    "autocast on the CPU": (
        traceback("AttributeError: 'autocast' object has no attribute 'device'", TOP),
        ["crash-autocast"],
    ),
    "memory info on the CPU": (
        traceback("RuntimeError: UNIMPLEMENTED: GetAllocatorStats is not supported", TOP),
        ["crash-memory-info"],
    ),
    "unknown": (traceback("RuntimeError: INTERNAL: the TPU is sulking", TOP, IN_SYNC), []),
}


def cures(finding):
    return [cure.id for cure in finding.cures]


@pytest.mark.parametrize("name", REPORTS)
def test_the_causes_come_in_order_with_a_check_each(tmp_path, name):
    text, expected = REPORTS[name]
    (crash,) = analyze_text(tmp_path, text).problems
    assert (crash.kind, cures(crash)) == ("crash", expected)
    assert ("does not know this error" in crash.advice) == (not expected)
    causes = crash.advice.split("\n")[1:]
    assert [line[:3] for line in causes if " Check: " in line] == [
        f"{number}. " for number in range(1, len(expected) + 1) if len(expected) > 1
    ]


def analyzed(run, sources=None, **recorded):
    job = dataclasses.replace(run.environment, **recorded)
    run = dataclasses.replace(run, environment=job, sources=sources or {})
    return build_report(run, StackOptions()).problems[0]


def died_of(folder, error, *frames, **more):
    dead = process(RAISED, fault=traceback(error, *frames or [TOP]), **more)
    return xlalog.load(write_capture(folder, exited(1), dead))


def releases(torch, **more):
    return {"versions": {"torch": torch, "torch_xla": "2.9.0", **more}}


@pytest.mark.parametrize(
    ("error", "recorded", "first", "count"),
    [
        (SYMBOL, releases("2.8.0+cpu"), "torch-of-another-release", 2),
        (SYMBOL, releases("2.9.1"), "built-for-another-torch", 1),
        (TOPOLOGY, {"variables": {"TPU_ACCELERATOR_TYPE": "v6e-8"}}, "wrong-image", 3),
        (TOPOLOGY, {"variables": {"TPU_ACCELERATOR_TYPE": "v4-32"}}, "host-absent", 4),
        (BUSY, {"command": ("/opt/venv/bin/torchrun", "a.py")}, "foreign-launcher", 3),
        ("OSError: libtpu not found", releases("2.9.0"), "libtpu-absent", 4),
        ("OSError: libtpu not found", releases("2.9.0", libtpu="0.0.21"), "no-tpu-attached", 3),
    ],
)
def test_what_was_recorded_chooses_among_the_causes(tmp_path, error, recorded, first, count):
    found = cures(analyzed(died_of(tmp_path, error), **recorded))
    assert (found[0], len(found)) == (first, count)


def test_the_exit_handlers_echo_of_a_failed_start_is_no_second_problem(tmp_path):
    handler = Frame("_prepare_to_exit", f"{SITE}/torch_xla/__init__.py", 142)
    echo = "RuntimeError: Check failed: !was_initialized ComputationClient already initialized"
    text = traceback(TOPOLOGY, TOP) + "Error in atexit._run_exitfuncs:\n" + traceback(echo, handler)
    assert [cures(one)[0] for one in analyze_text(tmp_path, text).problems] == ["host-absent"]


def test_threads_that_gave_up_on_a_collective_blame_no_op(tmp_path):
    console = (
        "F0000 00:00:1.0  7 rendezvous.cc:127] [id=1] Termination timeout for `all reduce` of 40 "
        "seconds exceeded. Exiting to ensure a consistent program state.\n"
    )
    dead = process(VANISHED, fault=in_a_runtime_thread("Aborted"), runs=WITH_A_NEW_GRAPH)
    folder = write_capture(tmp_path, ABORTED, dead, console=console)
    (crash,) = xlalog.analyze(folder).problems
    assert (cures(crash), crash.origin) == (["replicas-starved", "replicas-differ"], None)


ABORTED = {"ended": "signal", "signal": "SIGABRT"}
NEW = step_graph(op="sort")
WITH_A_NEW_GRAPH = [step_graph()] * 40 + [NEW]


def in_a_runtime_thread(signal):
    return (
        f"Fatal Python error: {signal}\n\nThread 0x1 (most recent call first):\n"
        f'  File "{TOP.file}", line 25 in main\n'
    )


@pytest.mark.parametrize(
    ("device", "later", "is_blamed"),
    [
        ("CPU", [step_graph()], True),
        ("CPU", [step_graph()] * 2, False),
        ("TPU", [step_graph()] * GRAPHS_AHEAD_OF_TPU, True),
        ("TPU", [step_graph()] * (GRAPHS_AHEAD_OF_TPU + 1), False),
        ("TPU", [(step_graph(), 22), step_graph()], False),
    ],
)
def test_a_signal_is_sought_in_the_graphs_that_can_be_queued(tmp_path, device, later, is_blamed):
    fault = in_a_runtime_thread("Segmentation fault")
    dead = process(VANISHED, fault=fault, runs=WITH_A_NEW_GRAPH + later)
    crash = xlalog.analyze(write_capture(tmp_path, ABORTED, dead, device=device)).problems[0]
    assert (crash.graphs[0] == digest(NEW)) == is_blamed


@pytest.mark.parametrize(
    ("script", "lines", "last"),
    [
        ("try:\n step()\n fail()\nfinally:\n save()\n", [2, 2, 5], 2),
        ("try:\n step()\n fail()\nexcept OSError:\n for p in all: save(p)\n", [2, 5, 5, 5], 2),
        ("while True:\n with step():\n  fail()\n", [2, 2, 2], 2),
        ("while True:\n step()\n fail()\n save()\n", [2, 4], 4),
    ],
)
def test_a_graph_run_while_cleaning_up_is_not_the_last(tmp_path, script, lines, last):
    runs = [(step_graph(rows), line) for rows, line in enumerate(lines, 1)]
    run = died_of(tmp_path, "KeyError: 'x'", at(3, "<module>"), runs=runs)
    crash = analyzed(run, {TOP.file: script})
    before = runs[:-1] if "with" in script else runs
    assert crash.graphs == (digest([graph for graph, line in before if line == last][-1]),)


CHECK = "torch_xla/csrc/helpers.cpp:588 : Check failed: dim1 == dim2"
OOM = (
    "Bad StatusOr access: RESOURCE_EXHAUSTED: Attempting to allocate 9.00G. That was not possible."
)
STEPS = "".join(f"step {n}: loss {3 - n / 10:.3f}\n" for n in range(5))
FIGURES = "".join(f"{n * 20}/400 | {3 - n / 10:.3f} | 41 ms\n" for n in range(20))


@pytest.mark.parametrize(
    ("error", "after", "has_crashed"),
    [
        (f"warm-up skipped: {CHECK}\n", STEPS, False),
        (f"{CHECK}\n\n", FIGURES, False),
        (f"{CHECK}\n", block("Execution", "ab") * 5, False),
        (f"batch 256 is too large: {OOM}\n", STEPS, False),
        (f"retrying after: RuntimeError: {CHECK}\n", STEPS, False),
        (traceback(f"RuntimeError: {CHECK}", at(5, "try_batch")), STEPS, False),
        (f"warm-up skipped: {CHECK}\n", "shutting down\n", True),
        (f"warm-up skipped: {CHECK}\n", STEPS + "Segmentation fault (core dumped)\n", True),
        (f"F0000 00:00:1.0  7 a.cc:1] {CHECK}\n", STEPS, True),
        # Buffered output comes after the traceback, and other workers train on.
        (traceback(f"RuntimeError: {CHECK}", TOP), STEPS, True),
        (f"RuntimeError: {CHECK}\n", STEPS, True),
        (traceback(f"RuntimeError: {CHECK}", WRAP, at(5)), STEPS, True),
    ],
)
def test_an_error_that_the_job_printed_and_trained_on_from(tmp_path, error, after, has_crashed):
    report = analyze_text(tmp_path, error + after)
    assert (report.verdict == "crashed") == has_crashed
    assert report.findings
    assert not any("loss" in finding.message for finding in report.findings)


@pytest.mark.parametrize("prefix", ["", "[rank2]: ", "ERROR 10-14 07:31:09 [core.py:390] "])
@pytest.mark.parametrize("name", ["Unsupported", "BackendCompilerFailed", "UserError"])
def test_dynamos_error_without_a_traceback(tmp_path, prefix, name):
    lines = [f"torch._dynamo.exc.{name}: cannot trace it", "  Explanation: it is skipped", ""]
    lines += ["from user code:", '   File "/w/net.py", line 44, in forward', "    y = merge(x)"]
    (crash,) = analyze_text(tmp_path, "".join(f"{prefix}{line}\n" for line in lines)).problems
    assert (crash.line, crash.source) == (44, "y = merge(x)")


@pytest.mark.parametrize(
    "prefix",
    ["2021-02-09 10:15:03.001000: E    {} xla_util.cc:72] ", "E0209 10:15:03.001 {} util.cc:7] "],
)
def test_a_reason_on_its_threads_next_line(tmp_path, prefix):
    ours = ["Status: Internal: From /job:tpu_worker/replica:0/task:0:", "The chip fell over."]
    lines = [(51, ours[0]), *((52 + n % 3, "other words") for n in range(40)), (51, ours[1])]
    logged = [f"{prefix.format(thread)}{line}\n" for thread, line in [*lines, (52, "more")]]
    text = "".join(line.replace("E", "I") if " 53 " in line else line for line in logged)
    (crash,) = analyze_text(tmp_path, text).problems
    assert crash.message == "\n".join(ours)
