"""The search, the comparison of errors, the child process and the script, without torch_xla."""

import ast
import contextlib
import os
import sys
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import ROOT, logs, run_cli

import xlalog
from xlalog.capture.repro import lowering, script
from xlalog.capture.repro.builder import Input
from xlalog.capture.repro.pieces import Piece, Program
from xlalog.capture.repro.same_error import Failure, is_same
from xlalog.capture.repro.search import NoDevice, ReproSearch
from xlalog.capture.repro.shrink import shrink
from xlalog.capture.repro.trials import Tries, Try, TryOutcome
from xlalog.model.run import Environment
from xlalog.store.hlo_schema import DTYPES, message_class

OPS = range(3000)


def shrunk(culprits, suspects=()):
    tries = set()

    def fails(ops):
        tries.add(ops)
        return ops >= set(culprits)

    def neighbours(ops):
        return {op + step for op in ops for step in range(-4, 5)}

    return set(shrink(OPS, suspects, neighbours, fails)), len(tries)


@given(st.sets(st.sampled_from(OPS), min_size=1, max_size=3), st.sets(st.sampled_from(OPS)))
def test_shrinking_finds_just_the_culprits_whatever_was_suspected(culprits, suspects):
    found, tries = shrunk(culprits, suspects)
    assert found == culprits
    assert tries <= 14 * len(culprits)


def test_a_right_guess_and_neighbours_save_tries():
    assert shrunk({1700}, suspects={1699, 1700})[1] <= 3
    assert shrunk({1700, 1701, 1702, 1703})[1] <= 24


VERIFIER = (
    "during context [hlo verifier]: Seen floating point types of different precisions in "
    "%{op}.{n} = f32[{n},8]{{1,0}} {op}(%{operand}, %convert.{n}), "
    'metadata={{source_file="{file}" source_line={n}}}, but mixed precision is disallowed.'
)
JOBS_ERROR = VERIFIER.format(op="scatter", n=241, operand="tanh.3", file="~/train.py")
PLUGIN = "Bad StatusOr access: INTERNAL: Compilation failed:\n{}"


@pytest.mark.parametrize(
    ("job", "replay", "same"),
    [
        (JOBS_ERROR, VERIFIER.format(op="scatter", n=7, operand="parameter.1", file="a.py"), True),
        (JOBS_ERROR, VERIFIER.format(op="reduce", n=241, operand="tanh.3", file="a.py"), False),
        (JOBS_ERROR.partition(", metadata")[0] + ", but mixed precision", JOBS_ERROR, True),
        ("binary complex op 'maximum'", "ValueError: binary complex op 'remainder'", False),
        (PLUGIN.format("no such layout"), "RuntimeError: " + PLUGIN.format("no such layout"), True),
        (PLUGIN.format("no such layout"), "RuntimeError: " + PLUGIN.format("bad tiling"), False),
        (
            "Error dispatching computation: Out of memory allocating 645016000000 bytes.",
            "RuntimeError: Out of memory allocating 160000000000 bytes.",
            True,
        ),
    ],
)
def test_an_error_is_the_same_but_for_names_paths_and_numbers(job, replay, same):
    assert is_same(Failure(job), Failure(f"Traceback (most recent call last):\n{replay}\n")) is same


def test_a_silent_death_is_known_by_its_signal():
    assert is_same(Failure("", "SIGSEGV"), Failure("anything", "SIGSEGV"))
    assert not is_same(Failure("", "SIGSEGV"), Failure("", "SIGABRT"))
    assert not is_same(Failure(""), Failure(""))


def test_tries_go_on_after_one_aborts_or_hangs_and_leave_no_process(tmp_path, monkeypatch):
    trials = Tries(sys.executable, tmp_path)

    def trial(run, inputs="pass", device="pass", seconds=120):
        text = f"import os, time\ndef make_inputs(): {inputs}\ndef run(inputs): {run}\n"
        (tmp_path / "repro.py").write_text(f"{text}def start_device(): {device}\n")
        return trials.run(tmp_path, seconds)

    try:
        assert trial("os.abort()").printed.signal == "SIGABRT"
        assert trial("time.sleep(600)", seconds=0.2).outcome is TryOutcome.TIMED_OUT
        assert trial("pass", inputs="1 / 0").outcome is TryOutcome.NOT_RUN
        assert trial("pass", device="raise OSError('busy')").outcome is TryOutcome.NO_DEVICE
        assert trial("pass", device="os.abort()").outcome is TryOutcome.NO_DEVICE
        with monkeypatch.context() as patch:
            patch.setattr("xlalog.capture.repro.trials.SECONDS_TO_START", 0.2)
            assert trial("pass", device="time.sleep(600)").outcome is TryOutcome.NO_DEVICE
        outcome, printed = trial("raise ValueError('no')")
        assert (outcome, printed.summary) == (TryOutcome.FAILED, "ValueError: no")
        outcome, printed = trial("print(os.getppid(), flush=True)")
        assert outcome is TryOutcome.PASSED
    finally:
        trials.stop()
    with pytest.raises(ProcessLookupError):
        os.kill(int(printed.text), 0)


PIECE = Piece(b"", (Input((2, 3), "float32"),), 1, False)
AWKWARD = ['"""', *"'\"\n\r\f\0\\\ud800", "{}", " --a=", "exit()", "coding: utf-7"]


def statements(files):
    return set(ast.unparse(ast.parse(files["repro.py"])).splitlines())


@given(st.lists(st.sampled_from(AWKWARD)).map("".join))
def test_text_from_a_log_stays_text_in_the_script(text):
    variables = dict.fromkeys(("XLA_FLAGS", "LIBTPU_INIT_ARGS", "CPU_NUM_DEVICES"), text)
    notes = [text, *script.quoted(text, 5), *script.graph_listing(f"\nENTRY a {{\n{text}", 5)]
    written = script.files(PIECE, Environment(device=text, variables=variables), notes)
    extra = statements(written) - statements(script.files(PIECE, Environment()))
    assert all(line.startswith("os.environ.setdefault(") and "exit" not in line for line in extra)


def test_the_script_keeps_the_jobs_flags_but_none_that_names_a_file():
    flags = "--xla_fast_math=false --xla_dump_to=out --xla_plugin=../a.so --xla_ratio=0.5"
    written = script.files(PIECE, Environment(variables={"XLA_FLAGS": flags}))["repro.py"]
    assert b'"XLA_FLAGS", "--xla_fast_math=false --xla_ratio=0.5")' in written


def test_the_script_keeps_flags_about_profiles_and_directions():
    flags = "--xla_profile_ops=true --xla_bidirectional=true --xla_log_file=a --xla_cache_dir=b"
    written = script.files(PIECE, Environment(variables={"LIBTPU_INIT_ARGS": flags}))["repro.py"]
    assert b'"--xla_profile_ops=true --xla_bidirectional=true")' in written


@pytest.mark.parametrize(
    ("device", "is_sharded", "one_chip"),
    [("TPU", False, True), ("TPU", True, False), ("CPU", False, False)],
)
def test_a_tpu_script_takes_one_chip_unless_it_is_sharded(device, is_sharded, one_chip):
    written = script.files(PIECE._replace(is_sharded=is_sharded), Environment(device=device))
    assert (b'"TPU_PROCESS_BOUNDS", "1,1,1"' in written["repro.py"]) is one_chip


def test_the_script_syncs_on_a_release_that_has_only_mark_step():
    (run,) = (
        node
        for node in ast.parse(script.files(PIECE, Environment())["repro.py"]).body
        if getattr(node, "name", "") == "run"
    )
    called = []
    names = {
        "torch_xla": object(),
        "xla_model": SimpleNamespace(mark_step=lambda: called.append(1)),
    }
    exec(ast.unparse(run.body[1]), names)
    assert called == [1]


def program_of(*opcodes):
    """A chain of ops on one parameter."""
    module = message_class("Module")(entry_id=100)
    entry = module.computations.add(id=100, root_id=len(opcodes))
    for at, opcode in enumerate((b"parameter", *opcodes)):
        item = entry.instructions.add(id=at, opcode=opcode, operands=[at - 1] * (at > 0))
        item.shape.type = DTYPES.index("f32")
    return Program(module, 100)


def test_a_piece_holds_no_collective_since_it_has_no_peers():
    program = program_of(b"tanh", b"all-reduce", b"erf")
    piece = program.piece(program.ops)
    assert (piece.ops, len(piece.inputs)) == (2, 2)
    assert b"all-reduce" not in piece.proto


@pytest.mark.parametrize("busy_tries", [1, 100])
def test_a_try_that_never_ran_does_not_acquit_its_ops(tmp_path, monkeypatch, busy_tries):
    """Every piece fails, but after the first try the device is busy for a while."""
    failure = Failure("no such op")
    outcomes = iter(
        [TryOutcome.FAILED, *[TryOutcome.NO_DEVICE] * busy_tries, *[TryOutcome.FAILED] * 9]
    )
    monkeypatch.setattr(Tries, "run", lambda *_: Try(next(outcomes), failure))
    monkeypatch.setattr("xlalog.capture.repro.search._PAUSES_FOR_THE_DEVICE", (0, 0))
    search = ReproSearch(failure, Environment(), sys.executable, tmp_path, 600, None)
    program = program_of(b"tanh", b"erf", b"sine", b"cosine")

    def stacks_of(proto):
        return [()] * len(message_class().FromString(proto).module.computations[0].instructions)

    with pytest.raises(NoDevice) if busy_tries > 1 else contextlib.nullcontext():
        search.within(program, stacks_of, lambda _: False)
    assert search.smallest.case.ops == (4 if busy_tries > 1 else 1)


def test_many_inputs_go_to_a_file_of_their_own():
    written = script.files(PIECE._replace(inputs=PIECE.inputs * 500), Environment())
    assert written["inputs.json"].count(b"float32") == 500
    assert len(written["repro.py"].splitlines()) < 40


def test_an_op_that_was_not_lowered_becomes_one_call():
    graph = xlalog.parse_ir(
        "IR {\n  %0 = c64[4,2]{1,0} xla::device_data()\n"
        "  %1 = c64[4,2]{1,0} aten::tanh(%0)\n"
        "  %2 = c64[4,2]{1,0} aten::flip(%1), dims=(0, 1), mode=exit(), ROOT=0\n}\n"
    )
    ((node, call),) = lowering.calls(graph, "Error while lowering: [] aten::flip, location=")
    assert (node.id, call) == (2, ("flip", (Input((4, 2), "complex64"),), ((0, 1),)))


@pytest.mark.parametrize("input", [ROOT / "examples" / "recording", logs("healthy-2.9")])
def test_without_a_failing_graph_it_says_so_in_one_line(tmp_path, input):
    done = run_cli("repro", input, "-o", tmp_path / "out")
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "no graph failed" in done.stderr
    assert not (tmp_path / "out").exists()


def test_it_never_writes_over_other_files(tmp_path):
    (tmp_path / "repro.py").write_text("mine")
    with pytest.raises(xlalog.XlalogError, match="not an empty folder"):
        xlalog.repro(logs("healthy-2.9"), tmp_path)
