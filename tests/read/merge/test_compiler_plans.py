"""The compiler's results and memory plans, in files laid out as a TPU's are."""

import io
import shutil

import pytest
from support import FIXTURES, SITE, analyze_text, codes, ir, section

import xlalog
from xlalog.model.graph import Shape
from xlalog.read.graphs import proto
from xlalog.read.graphs.forms import parse_text
from xlalog.store.hlo_schema import message_class

MIB = 1 << 20
BIG = "f32[1024,1024]"
TILED = f"{BIG}{{1,0:T(8,128)}}"


def at(line):
    return f'metadata={{op_name="jit(step)/op" source_file="/app/step.py" source_line={line}}}'


GIVEN = f"""HloModule jit_step

ENTRY %main.5 (x.1: {BIG}) -> {BIG} {{
  %x.1 = {BIG}{{1,0}} parameter(0)
  %dot.2 = {BIG}{{1,0}} dot(%x.1, %x.1), {at(7)}
  %tanh.3 = {BIG}{{1,0}} tanh(%dot.2), {at(8)}
  ROOT %dot.4 = {BIG}{{1,0}} dot(%tanh.3, %tanh.3), {at(9)}
}}
"""
RESULT = f"""HloModule jit_step, is_scheduled=true

ENTRY %main.5 (x.1: {BIG}) -> {BIG} {{
  %x.1 = {TILED} parameter(0)
  %copy = {BIG}{{1,0:T(8,128)S(1)}} copy(%x.1)
  %fusion.1 = {TILED} fusion(%copy), kind=kOutput, calls=%first, {at(7)}
  %fusion.2 = {TILED} fusion(%fusion.1), kind=kLoop, calls=%second, {at(8)}
  ROOT %fusion = {TILED} fusion(%fusion.2), kind=kOutput, calls=%third, {at(9)}
}}
"""
# The tanh overwrites the product, a copy of the input lies on the chip, and 1 MiB is a gap.
ASSIGNMENT = f"""BufferAssignment:
allocation 0: size {5 * MIB}, preallocated-temp:
 value: <3 fusion.1 @0> (size={4 * MIB},offset=0): {TILED}
 value: <4 fusion.2 @0> (size={4 * MIB},offset=0): {TILED}
allocation 1: size {4 * MIB}, output shape is |{BIG}|, maybe-live-out:
 value: <5 fusion @0> (size={4 * MIB},offset=0): {TILED}
allocation 2: size {4 * MIB}, parameter 0, shape |{BIG}| at ShapeIndex {{}}:
 value: <1 x.1 @0> (size={4 * MIB},offset=0): {TILED}
allocation 3: size {4 * MIB}, color 1, preallocated-temp:
 value: <2 copy @1> (size={4 * MIB},offset=0): {BIG}{{1,0:T(8,128)S(1)}}

Total bytes used: {17 * MIB} (17.00MiB)

Used values:
<3 fusion.1 @0>
 from instruction: %fusion.1 = {TILED} fusion(%copy), kind=kOutput, calls=%first, {at(7)}
<5 fusion @0>
 from instruction: %fusion = {TILED} fusion(%fusion.2), kind=kOutput, calls=%third, {at(9)}

HloLiveRange (max 5):
  BufferLiveRange:
    x.1{{}}:0-5
    copy{{}}:1-2
    fusion.1{{}}:2-3
    fusion.2{{}}:3-4
    fusion{{}}:4-5
"""
USAGE = f"""Total bytes used: {17 * MIB} (17.00MiB)

Allocations sorted by size:

cumulative_size; total_size - cumulative_size; allocation
------------------------------------------------------------------------------
   5.00MiB( 29%);   12.00MiB; allocation 0: size 5.00MiB, preallocated-temp:
   9.00MiB( 53%);    8.00MiB; allocation 1: size 4.00MiB, output shape is |{BIG}|, maybe-live-out:
  13.00MiB( 76%);    4.00MiB; allocation 2: size 4.00MiB, parameter 0, shape |{BIG}| at ShapeIndex {{}}:
  17.00MiB(100%);         0B; allocation 3: size 4.00MiB, color 1, preallocated-temp:
"""  # noqa: E501
BY_MEMORY = f"""Memory Space: on chip (color=1)
Total bytes: {4 * MIB} (4.00MiB)

Memory Space: default (color=0)
Total bytes: {13 * MIB} (13.00MiB)
"""
FILES = {".txt": RESULT, "-buffer-assignment.txt": ASSIGNMENT, "-memory-usage-report.txt": USAGE}


def dump(folder, endings, number=10, name="jit_step"):
    (folder / "module_0008.jit_step.cl_1.before_optimizations.txt").write_text(GIVEN)
    for ending in endings:
        path = folder / f"module_{number:04}.{name}.cl_1.after_optimizations{ending}"
        path.write_text(FILES[ending])
    return folder


@pytest.mark.parametrize("number", [8, 10])
@pytest.mark.parametrize("endings", [FILES, *([one] for one in list(FILES)[1:])])
def test_the_plan_is_read_whatever_number_its_module_has(tmp_path, endings, number):
    report = xlalog.analyze(dump(tmp_path, endings, number), strict=True)
    peak = report.peak_memory
    basis = "plan" if "-buffer-assignment.txt" in endings else "plan-total"
    assert (peak.bytes, peak.estimated, peak.basis) == (13 * MIB, False, basis)
    assert dict(peak.parts)["temporaries"] == 5 * MIB
    assert (report.summary.compilations, codes(report)) == (1, set())


def test_the_plan_gives_lines_and_a_bundle_keeps_it(tmp_path):
    peak = xlalog.analyze(dump(tmp_path, FILES)).peak_memory
    assert {line.location.line for line in peak.lines} == {7, 9}
    assert max(peak.curve) == 12 * MIB
    xlalog.bundle(tmp_path, data := io.BytesIO())
    assert analyze_text(tmp_path, data.getvalue(), "bundle.zip").peak_memory == peak


@pytest.mark.parametrize("text", [ASSIGNMENT, USAGE, BY_MEMORY, USAGE.replace("\n", "\r\n")])
def test_a_plan_alone(tmp_path, text):
    assert analyze_text(tmp_path, text.encode()).peak_memory.bytes == 13 * MIB


def test_a_plan_that_is_cut_off_is_not_taken_for_a_small_one(tmp_path):
    with pytest.raises(xlalog.XlalogError, match="plan that is cut off"):
        analyze_text(tmp_path, ASSIGNMENT[:200])


def test_without_a_plan_what_lies_on_the_chip_is_left_out_of_the_estimate(tmp_path):
    peak = xlalog.analyze(dump(tmp_path, [".txt"])).peak_memory
    assert (peak.bytes, peak.estimated, peak.basis) == (16 * MIB, True, "no-plans")


def test_a_result_that_matches_no_module_is_named(tmp_path):
    report = xlalog.analyze(dump(tmp_path, FILES, name="jit_other"))
    assert (report.peak_memory.estimated, codes(report)) == (True, {"unused-protos"})


@pytest.fixture(scope="module")
def sharded(tmp_path_factory):
    """The one process of a frozen capture that has collectives."""
    folder = tmp_path_factory.mktemp("frozen")
    shutil.unpack_archive(FIXTURES / "formats" / "capture-2.tar.xz", folder)
    sources = folder.rglob("sources.json")
    return next(path.parent for path in sources if "sharded.py" in path.read_text())


def plans_of(folder):
    report = xlalog.analyze(folder)
    return report.peak_memory, [(one.kind, one.reason, one.line) for one in report.problems]


def test_renumbered_protos_keep_the_plan_and_the_collectives(sharded, tmp_path):
    peak, problems = plans_of(sharded)
    assert (peak.basis, "reshard" in str(problems)) == ("plan", True)
    folder = shutil.copytree(sharded, tmp_path / "process")
    for path in list(folder.glob("hlo/*after_optimizations*")):
        stamp, module, rest = path.name.split(".", 2)
        path.rename(path.with_name(f"{int(stamp) + 50}.module_{int(module[7:]) + 1:04}.{rest}"))
    assert plans_of(folder) == (peak, problems)


def test_the_proto_that_has_a_plan_wins_whatever_it_is_called(sharded, tmp_path):
    folder = shutil.copytree(sharded, tmp_path / "process")
    for path in list(folder.glob("hlo/*after_optimizations*")):
        message = message_class().FromString(path.read_bytes())
        message.ClearField("assignment")
        name = path.name.replace(".hlo.pb", "_after_buffer_assignment.hlo.pb")
        path.with_name(name).write_bytes(message.SerializeToString())
    assert plans_of(folder) == plans_of(sharded)


def updating(header):
    """Two inputs of 4 MiB. One is scaled, and a kernel writes into the other."""
    return f"""HloModule jit_decode{header}

ENTRY %main.9 (a.1: {BIG}, b.2: {BIG}) -> ({BIG}, {BIG}) {{
  %b.2 = {BIG}{{1,0}} parameter(1)
  %a.1 = {BIG}{{1,0}} parameter(0)
  %negate.3 = {BIG}{{1,0}} negate(%a.1)
  %kernel.4 = (f32[]{{}}, {BIG}{{1,0}}) custom-call(%b.2), custom_call_target="tpu_custom_call"
  %cache.5 = {BIG}{{1,0}} get-tuple-element(%kernel.4), index=1
  ROOT %tuple.6 = ({BIG}{{1,0}}, {BIG}{{1,0}}) tuple(%negate.3, %cache.5)
}}
"""


@pytest.mark.parametrize(
    ("header", "mib"),
    [
        (", buffer_donor={ (0, {}), (1, {}) }", 8),
        (", input_output_alias={ {0}: (0, {}, may-alias), {1}: (1, {}, must-alias) }", 8),
        (", input_output_alias={ {0}: (0, {}, may-alias) }", 12),
    ],
)
def test_an_output_takes_the_place_of_a_donated_input(tmp_path, header, mib):
    assert analyze_text(tmp_path, updating(header)).peak_memory.bytes // MIB == mib
    assert analyze_text(tmp_path, updating("")).peak_memory.bytes // MIB >= 16


def test_donated_inputs_of_stablehlo():
    graph = parse_text("""module @jit_f {
      func.func public @main(%arg0: tensor<4xf32>, %arg1: tensor<4xf32> {tf.aliasing_output = 0 : i32}) -> tensor<4xf32> {
        %0 = stablehlo.add %arg0, %arg1 : tensor<4xf32>
        return %0 : tensor<4xf32>
      }
    }""")  # noqa: E501
    assert graph.updated == {1}


@pytest.mark.parametrize(
    ("dtype", "dims", "layout", "size"),
    [
        ("f32", (1000, 3), "1,0", 12_000),
        ("f32", (1000, 3), "1,0:T(8,128)", 1000 * 128 * 4),
        ("f32", (1000, 3), "0,1:T(4,128)", 4 * 1024 * 4),
        ("bf16", (5, 3, 130), "2,1,0:T(8,128)(2,1)", 5 * 8 * 256 * 2),
        ("u32", (), ":T(128)", 512),
        ("pred", (2,), "0:T(128)E(32)", 512),
        ("f32", (8, 128), "1,0:T(8,128)S(1)", 0),
    ],
)
def test_tiles_pad_an_array(dtype, dims, layout, size):
    assert Shape(dtype, dims, layout).device_bytes == size


def test_the_estimate_pads_inputs_and_outputs_as_the_header_says(tmp_path):
    tiled = "f32[1024,3]{1,0:T(8,128)}"
    text = f"""HloModule jit_f, entry_computation_layout={{({tiled})->{tiled}}}, replica_count=1

ENTRY %main.3 (x.1: f32[1024,3]) -> f32[1024,3] {{
  %x.1 = f32[1024,3]{{1,0}} parameter(0)
  ROOT %negate.2 = f32[1024,3]{{1,0}} negate(%x.1)
}}
"""
    assert analyze_text(tmp_path, text).peak_memory.bytes == 2 * 1024 * 128 * 4


def test_a_protos_newer_types_shardings_and_tiles_have_names():
    layout = {"order": [0], "tiles": [{"dims": [128]}, {"dims": [2, 1]}], "space": 1}
    items = [
        {"id": type, "opcode": b"parameter", "shape": {"type": type, "dims": [4], "layout": layout}}
        for type in range(23, 35)
    ]
    items[0]["sharding"] = {"type": 6}
    module = {"computations": [{"id": 1, "instructions": items}], "entry_id": 1}
    nodes = proto.parse(message_class()(module=module).SerializeToString()).nodes
    assert str(nodes[2].shape) == "f8e4m3fnuz[4]{0:T(128)(2,1)S(1)}"
    assert [node.shape.dtype for node in nodes[-3:]] == ["f4e2m1fn", "f8e8m0fnu", "buffer"]
    assert nodes[0].attribute("sharding") == "{unreduced}"


# By its ops alone, line 12 holds the most. The TPU pads line 13's result to far more.
STEP = ir(
    ("f32[4096,8]", "xla::device_data()", 10),
    ("f32[4096,4096]", "aten::mm(%0, %0)", 12),
    ("f32[4096,4096,1]", "aten::cumsum(%1)", 13),
    ("f32[8192,4096]", "aten::cat(%1, %1)", 12),
    ("f32[]", "aten::mm(%2, %3)", 14),
)
REFUSAL = f"""Traceback (most recent call last):
  File "{SITE}/torch_xla/torch_xla.py", line 87, in sync
RuntimeError: RESOURCE_EXHAUSTED: XLA:TPU compile permanent error. Ran out of memory in memory space hbm. Used 16.50G of 15.75G hbm.
"""  # noqa: E501
LISTED = """
Largest program allocations in hbm:

  1. Size: 8.00G
     Shape: f32[4096,4096,1]{2,1,0:T(8,128)}
     Unpadded size: 8.00G
"""


def test_the_errors_own_list_wins_over_an_estimate(tmp_path):
    by_graph = analyze_text(tmp_path, section(STEP) + REFUSAL)
    assert by_graph.findings[0].origin.line == 12
    assert (by_graph.peak_memory.bytes, by_graph.peak_memory.basis) == (33 << 29, "error")
    finding = analyze_text(tmp_path, section(STEP) + REFUSAL + LISTED).findings[0]
    assert (finding.origin.line, finding.cure.id) == (13, "smaller-tensor")
    assert dict(finding.cure.arguments) == {"tensor": "float32[4096, 4096, 1]"}


def test_an_estimate_says_why_it_is_one(tmp_path):
    assert "input holds no plan" in analyze_text(tmp_path, section(STEP)).render()
    unsized = REFUSAL.partition(" Used")[0] + "\n"
    assert "compile failed before" in analyze_text(tmp_path, section(STEP) + unsized).render(
        "markdown"
    )


def test_the_runtimes_own_sizes_win_over_an_estimate(sharded, tmp_path):
    ignored = shutil.ignore_patterns("*after_optimizations*")
    planned = plans_of(sharded)[0]
    reported = plans_of(shutil.copytree(sharded, tmp_path / "process", ignore=ignored))[0]
    assert (reported.basis, reported.estimated) == ("runtime", False)
    assert reported.bytes == pytest.approx(planned.bytes, rel=0.01)
    assert sum(amount for _, amount in reported.parts) == reported.bytes
