"""From an error at a sync to the graph that failed and the op in it."""

import pytest
from built_captures import (
    IN_SYNC,
    RAISED,
    at,
    blocks_of,
    exited,
    process,
    traceback,
    write_capture,
)
from support import FIXTURES, digest, ir, step_graph

import xlalog
from xlalog.analysis.findings.crash.failing_graph import ROUNDING_MARGIN
from xlalog.analysis.findings.crash.op_at_fault import MOST_SUSPECT_LINES
from xlalog.model.crash import NamedTensor

RECORDED = {
    "lowering": ("torch.erf", True),
    "mixed-precision": ("scatter_add", True),
    "unknown-kernel": ("= stablehlo_custom_call(", True),
    "spmd-too-late": ("xr.use_spmd()", False),
}


@pytest.mark.parametrize("name", RECORDED)
@pytest.mark.parametrize("is_bundled", [False, True])
def test_recorded_jobs(tmp_path, name, is_bundled):
    path, (origin, offers_repro) = FIXTURES / "crashes" / name, RECORDED[name]
    if is_bundled:
        xlalog.bundle(path, path := tmp_path / "bundle.zip")
    (crash,) = xlalog.analyze(path).problems
    assert crash.source == "torch_xla.sync()"
    assert origin in crash.origin.source
    assert any("xlalog repro" in line for line in crash.evidence) == offers_repro
    assert "PJRT_DEVICE=CPU" not in crash.advice


def graph(*extra):
    """A step with more ops, each a (shape, op, line)."""
    nodes = [("f32[4]{0}", "xla::device_data()", 10), ("f32[4]{0}", "aten::tanh(%0)", 11)]
    nodes += [(f"{shape}{{0}}", f"{op}(%1)", line) for shape, op, line in extra]
    return ir(*nodes, ("f32[]", f"aten::sum(%{len(nodes) - 1})", 12))


def crash_of(tmp_path, error, runs, frames=(at(20), IN_SYNC), blocks="", ending=RAISED):  # noqa: B008
    dead = process(ending, fault=traceback(error, *frames), runs=runs, blocks=blocks)
    return xlalog.analyze(write_capture(tmp_path, exited(1), dead)).problems[0]


SORT, FFT = ("f32[4]", "aten::sort", 31), ("c64[4]", "aten::fft", 32)


@pytest.mark.parametrize(
    ("error", "worked", "line"),
    [
        ("something odd", [graph(FFT)], 31),
        ("something odd", [graph(SORT)], 32),
        ("something odd", [graph(FFT, ("f32[4]", "aten::sort", 15))], 31),
        ("something odd", [graph(FFT, ("f32[9]", "aten::sort", 31))], 31),
        ("something odd", [], None),
        ("INTERNAL: no emitter for aten::sort", [], 31),
        ("INTERNAL: the XLA backend has no C64", [], 32),
        ("INTERNAL: cannot lay out c64[4]", [graph()], 32),
    ],
)
def test_the_op_that_is_named_or_new(tmp_path, error, worked, line):
    crash = crash_of(tmp_path, f"RuntimeError: {error}", [*worked * 4, graph(SORT, FFT)])
    assert (crash.line, crash.origin and crash.origin.line) == (20, line)
    assert crash.graphs == tuple(map(digest, [graph(SORT, FFT), *worked]))


@pytest.mark.parametrize("lines", [MOST_SUSPECT_LINES, MOST_SUSPECT_LINES + 1])
def test_new_ops_from_too_many_lines_name_none(tmp_path, lines):
    new = [("f32[4]", "aten::sort", 31 + offset) for offset in range(lines)]
    crash = crash_of(tmp_path, "RuntimeError: something odd", [graph()] * 4 + [graph(*new)])
    assert (crash.origin is not None) == (lines == MOST_SUSPECT_LINES)


def test_a_python_error_blames_no_graph(tmp_path):
    crash = crash_of(tmp_path, "KeyError: 'x'", [graph(), graph(SORT)], [at(25)])
    assert crash.origin is None
    assert crash.evidence[0].startswith("The last graph was")


def test_graphs_from_a_finally_block_are_passed_over(tmp_path):
    runs = [graph(), graph(), graph(SORT), (graph(FFT), 40)]
    assert crash_of(tmp_path, "RuntimeError: something odd", runs).origin.line == 31


@pytest.mark.parametrize(
    ("share", "rows"), [(ROUNDING_MARGIN + 0.01, 900), (ROUNDING_MARGIN - 0.01, 5)]
)
def test_memory_that_runs_out_is_noticed_many_graphs_later(tmp_path, share, rows):
    small, large, other = step_graph(), step_graph(900), step_graph(5)
    runs = [small] * 3 + [large, other] + [small] * 3
    blocks = blocks_of(runs, {small: 0.001, other: 0.001, large: 100 * share})
    error = f"RuntimeError: Out of memory allocating {100 << 30} bytes."
    assert crash_of(tmp_path, error, runs, [at(25)], blocks).graphs[0] == digest(step_graph(rows))


@pytest.mark.parametrize(
    ("error", "shown"),
    [
        (
            "Expected XLA tensor. Got: torch.FloatTensor",
            "At train.py:25, x is float32[4, 7] on cpu.",
        ),
        ("mm(): cannot matrix-multiply tensors", "At train.py:25, x is float32[4, 7]."),
    ],
)
def test_the_tensors_of_the_failing_line(tmp_path, error, shown):
    ending = RAISED._replace(tensors=(NamedTensor(at(25), "x", "float32", (4, 7), "cpu"),))
    crash = crash_of(tmp_path, f"RuntimeError: {error}", [], [at(25)], ending=ending)
    assert crash.evidence == (shown,)
