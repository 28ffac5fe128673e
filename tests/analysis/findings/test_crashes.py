import pytest
from support import SITE, analyze_text, problems, section, step_graph

import xlalog

STACK = (
    "Traceback (most recent call last):\n"
    '  File "/w/train.py", line 30, in <module>\n    main()\n'
    '  File "/w/train.py", line 8, in main\n    out = model(x)\n'
    f'  File "{SITE}/torch/nn/functional.py", line 5, in relu\n    return torch.relu(x)\n'
)
NATIVE = (
    "*** Begin stack trace ***\n\ttsl::CurrentStackTrace()\n\t\n\tclone\n*** End stack trace ***\n"
)


@pytest.fixture
def crash(tmp_path):
    def only_finding(text):
        report = analyze_text(tmp_path, text)
        assert report.verdict == "crashed"
        (finding,) = report.findings
        return finding

    return only_finding


@pytest.mark.parametrize(
    ("error", "advice"),
    [
        (
            'RuntimeError: Not found: Could not find registered platform with name: "X"',
            "do not match",
        ),
        ("ImportError: _XLAC.so: undefined symbol: _ZN3c10", "different releases"),
        ("ImportError: libpython3.11.so.1.0: cannot open shared object file", "LD_LIBRARY_PATH"),
        (
            "RuntimeError: TPU initialization failed: open(/dev/accel0): Device or resource busy",
            "lsof",
        ),
        ("RuntimeError: Error while lowering: [] aten::addmm, xla_shape=f32[2]", "other ops"),
        ("mylib.errors.BadBatch: no rows", "does not know this error"),
    ],
)
def test_advice(crash, error, advice):
    finding = crash(STACK + error)
    assert (finding.line, finding.source, finding.message) == (8, "out = model(x)", error)
    assert advice in finding.advice


@pytest.mark.parametrize(
    "text",
    [
        "F0000 00:00:1736400243.983324   12561 debug_macros.h:21] Non-OK-status: status.status()\n"
        f"Status: INVALID_ARGUMENT: bad rank\n{NATIVE}Aborted (core dumped)",
        "2025-01-09 05:20:56.308640: F ./debug_macros.h:20] Non-OK-status: status.status() status: "
        f"INVALID_ARGUMENT: bad rank\n{NATIVE}",
        "terminate called after throwing an instance of 'std::runtime_error'\n"
        "  what():  torch_xla/csrc/a.cpp:1 : Check failed: bad rank",
        "Exception in device=TPU:3: torch_xla/csrc/a.cpp:1 : bad rank\n\n"
        "Exception: process 3 terminated with exit code 17",
    ],
)
def test_aborts_have_no_line(crash, text):
    finding = crash(text)
    assert (finding.file, "bad rank" in finding.message, "clone" in finding.message) == (
        None,
        True,
        False,
    )


def test_faulthandler_gives_an_abort_its_line(crash):
    finding = crash(
        "F0000 00:00:1.0   1 a.h:2] Check failed: x\nFatal Python error: Aborted\n\n"
        'Thread 0x1 (most recent call first):\n  File "/w/loader.py", line 2 in fetch\n\n'
        'Current thread 0x2 (most recent call first):\n  File "/w/train.py", line 8 in main\n'
        '  File "/w/train.py", line 30 in <module>\n'
    )
    assert (finding.line, finding.message) == (8, "Fatal error: Check failed: x")


def test_the_status_trace_is_folded_away(crash):
    finding = crash(
        f"{STACK}RuntimeError: bad rank\n\nStatus Propagation Trace:\n"
        "    From: Cat at torch_xla/csrc/a.cpp:1 (error: bad rank)\n\n"
        "Exception raised from Throw at torch_xla/csrc/status.cpp:1 (most recent call first):\n"
        "frame #0: c10::Error::Error()\n"
    )
    assert (finding.message, finding.evidence) == (
        "RuntimeError: bad rank",
        ("2 C++ frames left out.",),
    )


def test_a_workers_error_beats_the_parents_echo(crash):
    parent = 'Traceback (most recent call last):\n  File "/w/train.py", line 40, in <module>\n'
    finding = crash(
        f'concurrent.futures.process._RemoteTraceback:\n"""\n{STACK}ValueError: bad rank\n"""\n\n'
        f"The above exception was the direct cause of the following exception:\n\n{parent}"
        f"ValueError: bad rank\n{parent}concurrent.futures.process.BrokenProcessPool: died\n"
    )
    assert (finding.line, finding.message) == (8, "ValueError: bad rank")


def test_ipython_8(crash):
    finding = crash(
        "RuntimeError                              Traceback (most recent call last)\n"
        "Cell In[3], line 2\n      1 x = 1\n----> 2 train()\n\n"
        "Cell In[2], line 7, in train()\n----> 7     net(x)\n\n"
        f"File {SITE}/torch/nn/modules/module.py:1518, in Module._call_impl(self)\n"
        "-> 1518     return forward_call()\n\nRuntimeError: Input tensor is not an XLA tensor"
    )
    assert (finding.file, finding.line, finding.source) == ("Cell In[2]", 7, "net(x)")


@pytest.mark.parametrize(
    ("message", "phase", "needed", "available"),
    [
        ("Error loading program: Attempting to reserve 7.00G at the bottom of memory. That was not "
         "possible. There are 6.50G free, 0B reserved, and 6.50G reservable.", "load", 7168, 6656),
        ("Error allocating device buffer: Attempting to allocate 196.00M. That was not possible. "
         "There are 134.00M free.; (1x0x0_HBM0)", "run", 196, 134),
        ("Ran out of memory in memory space vmem. Used 20.00M of 16.00M vmem.", "compile", 20, 16),
    ],
)  # fmt: skip
def test_out_of_memory(crash, message, phase, needed, available):
    finding = crash(f"{STACK}RuntimeError: Bad StatusOr access: RESOURCE_EXHAUSTED: {message}")
    memory = finding.memory
    assert (finding.kind, finding.line, memory.phase) == ("out-of-memory", 8, phase)
    assert (memory.needed, memory.available) == (needed << 20, available << 20)


def test_an_allocation_names_its_source_line_and_padding(crash):
    finding = crash(
        "E0109 05:20:56.3086 1 xla_util.cc:76] Status: Resource exhausted: Ran out of memory in "
        "memory space hbm. Used 9.00G of 8.00G hbm.\n\n  1. Size: 2.00G\n"
        '     Operator: op_type="aten__mm" source_file="forward@model.py" source_line=41\n'
        "     Shape: f32[9,1]{1,0:T(8,128)}\n     Unpadded size: 512.00M\n     ======\n"
    )
    assert (
        "Allocation 1 of 1: 2.00 GiB float32[9, 1], 1.50 GiB of it padding, from model.py:41."
        in finding.evidence
    )
    assert finding.advice.startswith("Padding wastes 1.50 GiB.")


@pytest.mark.parametrize(
    "text",
    [STACK + "KeyboardInterrupt", f"Exception ignored in: <function f>\n{STACK}TypeError: None"],
)
def test_these_are_no_crash(tmp_path, text):
    assert problems(analyze_text(tmp_path, section(step_graph()) * 5 + text)) == []


ERROR = "RuntimeError: torch_xla/csrc/tensor.cpp:486 : Check failed: data_ != nullptr"
HEADER, *FRAMES = STACK.splitlines(keepends=True)
PASTED = {
    "bold": f"{STACK}**{ERROR}**",
    "heading": f"{STACK}### {ERROR}",
    "glued to the source line": f"{STACK.rstrip()} {ERROR}",
    "on one line": " ".join(f"{STACK}{ERROR}".split()),
    "no header": "".join(FRAMES) + ERROR,
    "colab's links": "[<ipython-input-5-80f>](https://localhost:8080/#) in <cell line: 8>()\n"
    f"----> 8 go()\n\n{ERROR}",
    "a frame eaten": f"/w/run.py in go()\n----> 5 fit()\n\nin fit()\n---> 8 net(x)\n{ERROR}",
    "pytest": f">       xm.mark_step()\nE       {ERROR}\n\ntest/test_ops.py:8: RuntimeError",
    "pytest, short": f"test/test_ops.py:8: in test_sum\n    xm.mark_step()\nE   {ERROR}",
    "while handling another": f'{HEADER}  File "/w/a.py", line 2, in get\nKeyError: 0\n\n'
    f"During handling of the above exception, another exception occurred:\n\n{STACK}{ERROR}",
    "dynamo's wrapper": f"{STACK}torch._dynamo.exc.BackendCompilerFailed: openxla raised:\n{ERROR}",
    "wrapped by spawn": f"{HEADER}{FRAMES[0]}Exception: \n\n"
    f"-- Process 0 terminated with the following error:\n{STACK}{ERROR}",
    "two ranks at once": f"{HEADER}{''.join(FRAMES[:4])}{HEADER}{''.join(FRAMES[:2])}{ERROR}\n"
    f"{''.join(FRAMES[2:])}{ERROR}",
    "an old checkout": f'{STACK}  File "/src/xla/torch_xla_py/xla_model.py", line 9, in f\n{ERROR}',
}


@pytest.mark.parametrize("form", PASTED)
def test_as_people_paste_it(crash, form):
    finding = crash(PASTED[form])
    assert (finding.line, ERROR in finding.message) == (8, True)


@pytest.mark.parametrize(
    "text",
    [
        f"I get this error: {ERROR}",
        "\\2023-04-17 19:35:38.5: F  51 a.cc:13\\] Non-OK-status: Check failed",
    ],
)
def test_an_error_within_prose_or_escaped(crash, text):
    assert "Check failed" in crash(text).message


def test_the_second_half_of_a_memory_report(crash):
    finding = crash(
        "Largest program allocations in hbm:\n\n  1. Size: 2.00G\n     Shape: f32[8]{0}\n"
    )
    assert finding.memory.allocations[0][:2] == (2 << 30, "f32[8]{0}")


def test_a_cuda_error_is_not_ours(tmp_path):
    with pytest.raises(xlalog.XlalogError, match="no XLA output"):
        analyze_text(tmp_path, STACK + "RuntimeError: CUDA out of memory.")


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        (STACK + "KeyError: 'f1'", "ordinary Python error"),
        (STACK + "RuntimeError: Invalid --2a_slice_builder_worker_addresses", "os.environ.pop"),
        (STACK + "AttributeError: module 'xm' has no attribute 'xrt_world_size'", "world_size()"),
        (STACK + "Exception: process 3 terminated with signal SIGKILL", "ran out of memory"),
        (STACK + "concurrent.futures.process.BrokenProcessPool: died", "earlier in the log"),
        (f'{HEADER}  File "/w/a.py", line 2, in f\n    assert xm.ok\nAssertionError', "Your own"),
        (ERROR, "no line of yours"),
        (STACK + ERROR, "has no cure for it"),
        (STACK + "RuntimeError: Trying to backward a second time", "does not know this error"),
        (STACK + "KeyError: 'COLAB_TPU_ADDR'", "old XRT runtime"),
    ],
)
def test_advice_fits_where_the_error_arose(crash, text, advice):
    assert advice in crash(text).advice


TORCHRUN = (
    f"{STACK}torch.distributed.elastic.multiprocessing.errors.ChildFailedError:\n=====\n"
    "Failures:\n  traceback : Signal 15 (SIGTERM) received by PID 4\n-----\n"
    "Root Cause (first observed failure):\n  traceback : Signal 9 (SIGKILL) received by PID 5\n"
)


@pytest.mark.parametrize(
    ("ending", "signal"),
    [
        ("*** SIGSEGV (@(nil)), see go/stacktraces#s15 received by PID 5 (TID 6); ***", "SIGSEGV"),
        ("run.sh: line 4:  4411 Killed                  python train.py", "Killed"),
        (TORCHRUN, "SIGKILL"),
    ],
)
def test_a_signal_ends_a_healthy_run(crash, ending, signal):
    assert crash(section(step_graph()) * 5 + ending).message.startswith(f"Signal: {signal}")


def test_a_signal_in_xla_frames_is_ours_without_other_output(crash):
    text = "*** SIGSEGV received by PID 5; ***\nPC: @     0x7f81  (unknown)  torch_xla::Run()\n"
    assert crash(text).evidence == ("1 C++ frame left out.",)


@pytest.mark.parametrize(
    "noise",
    ["*** Check failure stack trace: ***", "Process EngineCore_DP0:", "Output is truncated. View"],
)
def test_other_output_stays_out_of_the_message(crash, noise):
    assert crash(f"{STACK}{ERROR}\n{noise}\n").message == ERROR


def test_a_double_spaced_message_goes_on_after_a_colon(crash):
    text = f"{STACK}RuntimeError: From /job:tpu_worker/task:0:\nFailed to allocate 1.50GiB\nHelp!"
    assert crash(text.replace("\n", "\n\n")).message.endswith("0:\nFailed to allocate 1.50GiB")


def test_a_lost_peer_follows_the_real_error(tmp_path):
    lost = STACK.replace("line 8", "line 9") + "RuntimeError: Failed to meet rendezvous 'a': closed"
    report = analyze_text(tmp_path, f"{lost}\n{STACK}KeyError: 'f1'\n")
    assert [(f.severity, f.line) for f in report.findings] == [("error", 8), ("info", 9)]
    assert problems(analyze_text(tmp_path, lost)) == [("crash", None, 9)]


@pytest.mark.parametrize(
    "text",
    [
        f"{STACK}RuntimeError: Error while lowering: f32[8] aten::pad, location=f@net.py:22, a=1",
        f'{STACK}{ERROR}\n\nOriginal traceback:\n  File "/w/net.py", line 22, in forward\n',
    ],
)
def test_the_line_that_made_the_op(crash, text):
    finding = crash(text)
    assert (finding.line, finding.evidence) == (8, ("The failing op was made at net.py:22.",))


def test_neurons_reason_comes_from_its_log_line(crash):
    failure = f"{STACK}RuntimeError: INTERNAL: RunNeuronCCImpl: exit status 70.\n"
    tagged = "".join(f"[rank1]: {line}" for line in failure.splitlines(keepends=True))
    finding = crash(f"ERROR ||NEURON_CC_WRAPPER||: [NCC_EVRF029] sort is not supported\n{tagged}")
    assert finding.message.endswith("[NCC_EVRF029] sort is not supported")


HANDLED = f'{HEADER}  File "/w/ops.py", line 5, in <module>\nModuleNotFoundError: fast\n'


@pytest.mark.parametrize(
    ("before", "after", "verdict"),
    [
        (HANDLED, "", "healthy"),
        ("", HANDLED, "crashed"),
        (HANDLED, f"{STACK}Exception: process 3 terminated with exit code 17", "crashed"),
        (f"{STACK}{ERROR}\n", "", "crashed"),
    ],
)
def test_only_an_error_apart_from_xla_can_have_been_handled(tmp_path, before, after, verdict):
    assert analyze_text(tmp_path, before + section(step_graph()) * 8 + after).verdict == verdict


def test_staggered_ranks_lend_each_other_no_source_line(crash):
    one, two, three, four = FRAMES[:4]
    finding = crash(f"{HEADER}{one}{two}{HEADER}{one}{three}{two}{four}{ERROR}\n{four}{ERROR}")
    assert (finding.line, finding.source, finding.message) == (8, None, ERROR)


def test_ctrl_c_in_a_collective_says_where_it_waited(tmp_path):
    inner = f'  File "{SITE}/torch_xla/core/xla_model.py", line 9, in rendezvous\n'
    (warning,) = analyze_text(tmp_path, f"{STACK}{inner}KeyboardInterrupt").warnings
    assert "interrupted at train.py:8. If it hung in rendezvous()" in warning.message


SEGFAULT = (
    "*** SIGSEGV (@0x20), see go/stacktraces#s15 received by PID 1 (TID 2); stack trace: ***\n"
    "PC: @     0x7f0010  (unknown)  xla::SomePass::Match()\n"
)


def test_a_segfault_names_its_function_even_after_another_error(crash):
    assert crash(SEGFAULT).message == "Signal: SIGSEGV\nin xla::SomePass::Match()"
    assert crash(f"{STACK}{ERROR}\n\n{SEGFAULT}").message.endswith(
        "SIGSEGV in xla::SomePass::Match()"
    )


def test_a_dead_kernel_counts_only_in_a_notebook_that_used_xla(crash, tmp_path):
    died = "The Kernel crashed while executing code in the current cell or a previous cell."
    assert "xlalog capture" in crash(f"TPU device found. Setting PJRT_DEVICE=TPU.\n{died}").advice
    with pytest.raises(xlalog.XlalogError, match="no XLA output"):
        analyze_text(tmp_path, died)


def test_a_failed_check_behind_a_label(crash):
    check = ERROR.removeprefix("RuntimeError: ")
    assert crash(f"[warm-up] {check}\n{NATIVE}").message == f"Error: {check}"


def test_one_allocation_larger_than_the_device(crash):
    finding = crash(
        f"{STACK}RuntimeError: RESOURCE_EXHAUSTED: Allocation (size=68719476736) would exceed "
        "memory (size=17179869184) :: #allocation7 [shape = 'f32[64,512]{1,0:T(8,128)}', space=hbm"
    )
    assert finding.evidence[1] == "Allocation 1 of 1: 64.00 GiB float32[64, 512]."
    assert finding.advice.startswith("One tensor alone")


def test_the_headline_names_the_line(tmp_path):
    assert analyze_text(tmp_path, STACK + ERROR).headline == "Crashed at train.py:8"
