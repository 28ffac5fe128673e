"""Memory by line on small graphs whose answer can be worked out on paper."""

import dataclasses

import pytest
from support import FIXTURES, analyze_text, ir, logs, section

import xlalog
from xlalog.analysis.findings.memory_growth.finder import GROWTH_BYTES_PER_STEP
from xlalog.analysis.graph.forward_lines import attributions
from xlalog.analysis.memory.peak import Held, Peak
from xlalog.analysis.roots.memory import (
    DOMINANT_PART_SHARE,
    DOMINANT_TENSOR_SHARE,
    PADDING_SHARE,
    SMALL_REQUEST_SHARE,
    cures_for,
)
from xlalog.analysis.wording import advice_for
from xlalog.model.diagnosis import Place
from xlalog.model.graph import Shape
from xlalog.model.memory import (
    Allocation,
    Memory,
    MemoryPart,
    PeakMemory,
    Pile,
    TensorCount,
    TensorGrowth,
)
from xlalog.model.run import Environment, Recorded
from xlalog.read.graphs.forms import parse_text


def attention(length):
    return ir(
        (f"f32[{length},8]", "xla::device_data()", 10),
        ("f32[8,8]", "xla::device_data()", 11),
        (f"f32[{length},8]", "aten::mm(%0, %1)", 11),
        (f"f32[8,{length}]", "aten::permute(%2)", 12),
        (f"f32[{length},{length}]", "aten::mm(%2, %3)", 12),
        (f"f32[{length},{length}]", "aten::exp(%4)", 13),
        (f"f32[{length}]", "aten::sum(%5)", 14),
    )


def test_the_estimate_is_of_the_largest_graph_and_says_that_it_is_one(tmp_path):
    text = "".join(section(attention(length)) for length in (4, 100, 7))
    peak = analyze_text(tmp_path, text).peak_memory
    assert peak.estimated
    assert dict(peak.parts) == {
        "weights": 256,
        "inputs": 3200,
        "outputs": 400,
        "temporaries": 43200,
    }
    assert peak.bytes == max(peak.curve) == 47056
    lines = [(line.location.line, line.bytes, line.largest) for line in peak.lines[:2]]
    assert lines == [(12, 40000, "f32[100,100]"), (11, 3456, "f32[100,8]")]


def test_backward_ops_go_to_the_op_that_saved_what_they_read():
    graph = parse_text("""IR {
      %0 = f32[4,8] xla::device_data(), location=f@a.py:1
      %1 = f32[8,6] xla::device_data(), location=f@a.py:2
      %2 = f32[4,6] aten::mm(%0, %1), location=f@a.py:2
      %3 = f32[4,6] aten::gelu(%2), location=f@a.py:3
      %4 = f32[4,6] aten::softmax(%3), location=f@a.py:4
      %5 = f32[4,6] aten::log(%4), location=f@a.py:5
      %6 = f32[] prim::Constant(), location=f@a.py:6
      %7 = f32[4,6] aten::expand(%6)
      %8 = f32[4,6] aten::div(%7, %4)
      %9 = f32[4,6] aten::_softmax_backward_data(%8, %4)
      %10 = f32[4,6] aten::gelu_backward(%9, %2)
      %11 = f32[8,4] aten::permute(%0)
      %12 = f32[8,6] aten::mm(%11, %10)
      %13 = f32[6,8] aten::permute(%12), ROOT=0
    }""")
    lines = attributions(graph)
    backward = {id: line.frames[0].line for id, line in lines.items() if line.backward}
    assert backward == {7: 5, 8: 5, 9: 4, 10: 3, 11: 1, 12: 2, 13: 2}


def cure(report, peak):
    return " ".join(map(advice_for, cures_for(report, peak)))


def peak(*held):
    """Each buffer is a part and its bytes. Every one has a shape of its own."""
    buffers = [
        Held(n, part, Shape("u8", (n, at)), Place(), False) for at, (part, n) in enumerate(held)
    ]
    parts = tuple((part, sum(n for one, n in held if one == part)) for part in MemoryPart)
    largest_first = tuple(sorted(buffers, key=lambda one: -one.bytes))
    return Peak(PeakMemory("key", sum(n for _, n in held), False, (), parts), largest_first)


def peak_with(part, share, pieces):
    """1,000 bytes, of which `share` is in `pieces` buffers of `part`, and the rest is small."""
    amount = round(1000 * share)
    return peak(*[(part, amount // pieces)] * pieces, *[("temporaries", 1)] * (1000 - amount))


@pytest.mark.parametrize(
    ("part", "share", "pieces", "words"),
    [
        ("temporaries", DOMINANT_TENSOR_SHARE, 1, "Make uint8[210, 0] smaller"),
        ("weights", DOMINANT_PART_SHARE, 10, "Shard them"),
        ("outputs", DOMINANT_PART_SHARE, 10, "still holds at the sync"),
    ],
)
def test_the_cure_follows_what_takes_the_memory(part, share, pieces, words):
    assert words in cure(Memory("compile"), peak_with(part, share + 0.01, pieces))
    assert "use_reentrant=True" in cure(Memory("compile"), peak_with(part, share - 0.01, pieces))


@pytest.mark.parametrize(("more", "words"), [(0, "use_reentrant"), (-1, "Live tensors")])
def test_a_small_request_fails_only_on_a_full_device(more, words):
    needed = round(1000 * SMALL_REQUEST_SHARE) + more
    assert words in cure(Memory("run", "hbm", needed, 5), peak_with("inputs", 0.1, 1))


@pytest.mark.parametrize(("available", "is_fragmented"), [(100, True), (99, False)])
def test_fragmentation(available, is_fragmented):
    assert ("fragmented" in cure(Memory("load", "hbm", 100, available), None)) == is_fragmented


@pytest.mark.parametrize("less", [0, 1])
def test_padding_is_named_when_it_would_matter(less):
    waste = round(100 * PADDING_SHARE) - less
    report = Memory("compile", "hbm", 1100, 1000, (), (Allocation(500, "f32[1]", 500 - waste),))
    assert cure(report, None).startswith("Padding wastes") == (not less)


def growth_findings(rate, pile=(), **state):
    piles = (Pile((rate // 4,), "torch.float32", rate, 6, 2, "kept")._replace(**dict(pile)),)
    counts = TensorCount(4, 10, 10, 4 * rate, 0), TensorCount(6, 12, 12, 6 * rate, 0)
    run = dataclasses.replace(
        xlalog.load(logs("healthy-2.9")),
        environment=Environment(versions={"torch_xla": "2.9.0"}),
        recorded=(Recorded(("0",), TensorGrowth(*counts, piles, **state)),),
    )
    return [one.message for one in xlalog.analyze(run).findings if one.kind == "memory-growth"]


def test_the_rate_of_growth():
    rate = GROWTH_BYTES_PER_STEP
    assert growth_findings(rate) == [
        "float32[65536] tensors pile up in `kept`: 256.00 KiB more every step."
    ]
    assert not growth_findings(rate - 4)
    assert not growth_findings(rate, has_stopped=True)
    assert not growth_findings(rate, {"is_bounded": True})


def test_a_capture_from_before_tensors_were_counted_is_not_checked_for_growth():
    report = xlalog.analyze(FIXTURES / "formats" / "capture-1")
    assert report.summary.steps
    assert "memory-growth" not in report.checked
