"""Sharding mistakes and their quiet twins, in graphs written as HLO text."""

import dataclasses

import pytest
from built_logs import context_of
from support import FIXTURES, analyze_text, logs, section

import xlalog
from xlalog.analysis.findings.sharding.replicas import REPLICATED_BYTES, REPLICATED_SHARE
from xlalog.analysis.findings.sharding.reshards import RESHARD_BYTES
from xlalog.model.run import Recorded
from xlalog.model.sharding import Parameter, SpmdModel

WHOLE = "sharding={replicated}"
ROWS = "sharding={devices=[4,1]0,1,2,3}"
COLUMNS = "sharding={devices=[1,4]0,1,2,3}"
MARK = 'custom_call_target="Sharding", '


def hlo(*ops):
    """Each op is a shape's dimensions, a call and any attributes. Op `v3` is on line 3."""
    lines = [
        f"  %v{line} = f32[{dims}] {', '.join([call, *rest])}, "
        f'metadata={{op_name="op" source_file="/home/dev/project/train.py" source_line={line}}}'
        for line, (dims, call, *rest) in enumerate(ops, 1)
    ]
    lines[-1] = f"  ROOT {lines[-1].strip()}"
    return "HloModule step\n\nENTRY %step {\n" + "\n".join(lines) + "\n}\n"


@pytest.fixture
def found(tmp_path):
    def analyse(*ops, runs=6):
        report = analyze_text(tmp_path, section(hlo(*ops)) * runs)
        assert not [one for one in report.warnings if one.code == "unparsed"]
        return [one for one in report.findings if one.kind == "sharding"]

    return analyse


def two_layers(first, second, hidden=256, width=4096, batch=ROWS):
    return (
        ("64,256", "parameter(0)", batch),
        (f"256,{hidden}", "parameter(1)", first),
        (f"64,{hidden}", "dot(%v1, %v2)"),
        (f"{hidden},{width}", "parameter(2)", second),
        (f"64,{width}", "dot(%v3, %v4)"),
    )


def test_a_weight_left_whole_beside_a_sharded_one(found):
    (finding,) = found(*two_layers(ROWS, WHOLE))
    assert (finding.reason, finding.line, finding.severity) == ("replicated", 4, "warning")
    assert "float32[256, 4096] is copied whole to all 4 devices: 4.00 MiB, 98%" in finding.message


@pytest.mark.parametrize("weights", [(WHOLE, WHOLE), (ROWS, ROWS), (COLUMNS, ROWS)])
def test_weights_that_are_all_whole_or_all_sharded_are_quiet(found, weights):
    assert not found(*two_layers(*weights))


@pytest.mark.parametrize("less", [0, 1])
def test_the_size_of_a_replicated_weight(found, less):
    assert len(found(*two_layers(ROWS, WHOLE, width=REPLICATED_BYTES // 1024 - less))) == 1 - less


@pytest.mark.parametrize(("factor", "count"), [(1.1, 1), (0.9, 0)])
def test_the_share_of_a_replicated_weight(found, factor, count):
    share = REPLICATED_SHARE * factor
    width = round(64 * share / (1 - share) * 64)
    ops = (("64,16384", "parameter(0)", ROWS), ("16384,8192", "parameter(1)", ROWS))
    rest = two_layers(ROWS, WHOLE, hidden=8192, width=width)[2:]
    assert len(found(*ops, *rest)) == count


def test_a_recommender_shards_only_its_table(found):
    table = (("65536,256", "parameter(1)", ROWS), ("64,256", "gather(%v2, %v1)"))
    assert not found(("64,1", "parameter(0)", ROWS), *table, *two_layers(WHOLE, WHOLE)[3:])


@pytest.mark.parametrize(("labels", "reasons"), [(WHOLE, ["replicated"]), (ROWS, [])])
def test_a_part_of_the_batch_left_whole(found, labels, reasons):
    loss = (("64,16384", "parameter(3)", labels), ("64,16384", "subtract(%v5, %v6)"))
    findings = found(*two_layers(WHOLE, WHOLE, width=16384), *loss)
    assert [one.reason for one in findings] == reasons


def marked(sharding, hidden=256, batch=ROWS, weight=WHOLE):
    layer = two_layers(weight, WHOLE, hidden=hidden, batch=batch)[:3]
    return (
        *layer,
        (f"64,{hidden}", "tanh(%v3)"),
        (f"64,{hidden}", "custom-call(%v4)", MARK + sharding),
    )


@pytest.mark.parametrize(
    ("sharding", "words"), [(COLUMNS, "split 4 ways on dimension 1"), (WHOLE, "replicated")]
)
def test_a_mark_that_disagrees_with_the_batch(found, sharding, words):
    (finding,) = found(*marked(sharding))
    assert (finding.reason, finding.line) == ("reshard", 5)
    assert (
        f"arrives split 4 ways on dimension 0 and is marked {words}: 64.00 KiB" in finding.message
    )
    assert "(AXIS, None)" in finding.advice


@pytest.mark.parametrize(
    "ops",
    [
        marked(ROWS),
        marked(ROWS, weight=COLUMNS),
        marked(COLUMNS, batch=WHOLE),
        marked(COLUMNS, batch=WHOLE, weight=COLUMNS),
        marked(WHOLE, batch=WHOLE, weight=COLUMNS),
        marked(COLUMNS, hidden=RESHARD_BYTES // 256 - 4),
    ],
    ids=["data", "fsdp", "first split", "tensor", "tensor gathered", "small"],
)
def test_marks_that_are_quiet(found, ops):
    assert not found(*ops)


def test_a_graph_that_runs_once_may_reshard(found):
    assert not found(*marked(COLUMNS), runs=1)


def test_the_mark_that_puts_it_right_is_not_blamed(found):
    findings = found(*marked(COLUMNS), ("64,256", "custom-call(%v5)", MARK + ROWS))
    assert [one.line for one in findings] == [5]


@pytest.mark.parametrize(("order", "count"), [("0,2,1,3", 1), ("0,1,2,3", 0)])
def test_swapped_axes_of_a_mesh(found, order, count):
    grid = ("256,256", "parameter(0)", "sharding={devices=[2,2]0,1,2,3}")
    mark = ("256,256", "custom-call(%v1)", f"{MARK}sharding={{devices=[2,2]{order}}}")
    assert len(found(grid, mark)) == count


@pytest.mark.parametrize(("second", "lines"), [(COLUMNS, [3]), (ROWS, [])])
def test_operands_that_are_split_differently(found, second, lines):
    inputs = ("256,256", "parameter(0)", ROWS), ("256,256", "parameter(1)", second)
    assert [one.line for one in found(*inputs, ("256,256", "add(%v1, %v2)"))] == lines


def test_only_forms_that_print_shardings_count_as_checked():
    with_them, without = (xlalog.analyze(logs(name)) for name in ("spmd-2.9-hlo", "spmd-2.9"))
    assert with_them.verdict == "healthy"
    assert "sharding" in with_them.checked
    assert "sharding" not in without.checked


def captured(tmp_path, ops, model):
    (tmp_path / "graphs.txt").write_text(section(hlo(*ops)) * 6)
    run = xlalog.load(tmp_path / "graphs.txt")
    return xlalog.analyze(dataclasses.replace(run, recorded=(Recorded(("0",), model),)))


@pytest.mark.parametrize(
    ("ops", "model", "is_found"),
    [
        (two_layers(WHOLE, WHOLE, batch=WHOLE), SpmdModel((), 4), True),
        (two_layers(WHOLE, WHOLE, batch=WHOLE), SpmdModel((), 1), False),
        (two_layers(WHOLE, WHOLE, batch=WHOLE), SpmdModel((), 4, is_automatic=True), False),
        (two_layers(WHOLE, WHOLE), SpmdModel((), 4), False),
        (two_layers(ROWS, ROWS, batch=WHOLE), SpmdModel((), 4), False),
        (marked(ROWS, batch=WHOLE), SpmdModel((), 4), False),
        (marked("sharding={manual}", batch=WHOLE), SpmdModel((), 4), False),
    ],
    ids=["nothing", "one device", "automatic", "batch", "weights", "a mark", "by hand"],
)
def test_devices_that_all_do_the_same_work(tmp_path, ops, model, is_found):
    assert [one.reason for one in captured(tmp_path, ops, model).problems] == ["unused"] * is_found


def test_the_report_says_how_the_job_is_spread(tmp_path):
    named = Parameter("head.weight", 3000, (4, 1)), Parameter("norm.weight", 1000, ())
    report = captured(tmp_path, two_layers(ROWS, ROWS), SpmdModel((), 4, False, named, 4000, 3000))
    text = " ".join(report.render().split())
    assert (
        "SPMD on 4 devices: 75% of 3.91 KiB of parameters is sharded; the batch is sharded" in text
    )
    assert "split 4 ways on dimension 0 head.weight" in text


def test_without_a_capture_the_graph_says_how_the_job_is_spread(tmp_path):
    spmd = analyze_text(tmp_path, section(hlo(*two_layers(ROWS, WHOLE, batch=WHOLE))) * 6).spmd
    assert (spmd.devices, spmd.is_batch_sharded, spmd.collectives) == (4, False, None)
    assert (spmd.sharded_bytes, spmd.parameter_bytes) == (256 * 256 * 4, 256 * (256 + 4096) * 4)


def test_a_mark_behind_a_layer_does_not_shard_the_batch(tmp_path):
    scaled = ("64,256", "parameter(0)", WHOLE), ("64,256", "tanh(%v1)")
    before = (*scaled, ("64,256", "custom-call(%v2)", MARK + ROWS))
    reports = (
        analyze_text(tmp_path, section(hlo(*ops)) * 6)
        for ops in (before, marked(ROWS, batch=WHOLE))
    )
    assert [report.spmd.is_batch_sharded for report in reports] == [True, False]


@pytest.mark.parametrize(("kept", "notes"), [("256,128", 1), ("128,256", 0)])
def test_a_slice_across_the_pieces_is_a_note(kept, notes, tmp_path):
    text = hlo(("256,256", "parameter(0)", COLUMNS), (kept, "slice(%v1)"))
    moved = hlo(("256,64", "parameter(0)"), ("256,64", "collective-permute(%v1)"))
    run = context_of(tmp_path, section(text) * 6).run
    (other,) = context_of(tmp_path, section(moved)).run.graphs.values()
    graphs = {key: one._replace(optimised=other.body) for key, one in run.graphs.items()}
    found = xlalog.analyze(dataclasses.replace(run, graphs=graphs)).findings
    assert [(f.line, f.severity, f.cure.id) for f in found] == [
        (2, "info", "separate-pieces")
    ] * notes


def test_traffic_is_that_of_the_program_that_ran_under_spmd():
    traffic = xlalog.analyze(FIXTURES / "formats" / "capture-2-values.tar.xz").spmd.collectives
    assert traffic and all(one.bytes > 0 for one in traffic)
