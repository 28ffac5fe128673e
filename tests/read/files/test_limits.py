"""Each limit refuses or warns by name, and before the work that it is there to prevent."""

import gzip
import itertools
import tracemalloc
import zipfile

import pytest
from support import SYNC, analyze_text, block, codes, essence, files_of, section, step_graph, user
from test_saved_forms import tarred, zipped

import xlalog
from xlalog.model.errors import LimitError
from xlalog.read import limits
from xlalog.read.records import FileSummary
from xlalog.read.text import scan
from xlalog.read.zstd import zstd

DUMP = files_of("batch-shape-2.9")["graphs.txt.0"]
BAR = "\rEpoch 3:  45%|████▌     | 4512/9999999 [01:23<10:11,  3.21it/s]".encode()
CRASH = (
    b'\nTraceback (most recent call last):\n  File "/home/dev/project/train.py", line 30, in main\n'
    b"    step()\nRuntimeError: Bad StatusOr access: INTERNAL: lost the device\n"
)


def warning(report, code="limit"):
    return next(notice.message for notice in report.warnings if notice.code == code)


def peak_memory(function):
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_a_line_of_megabytes_is_read(tmp_path):
    value = "{" + ", ".join(["1"] * 1_000_000) + "}"
    text = f"IR {{\n  %0 = s64[1000000]{{0}} prim::Constant(), value={value}\n}}\n"
    assert analyze_text(tmp_path, text, strict=True).summary.nodes == 1


def test_a_line_past_the_limit_loses_only_its_middle(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "LINE_BYTES", limits.MIB)
    line = "é.".encode() * limits.MIB
    with pytest.raises(xlalog.XlalogError, match="longer than the limit of 1 MiB"):
        analyze_text(tmp_path, line)
    report = analyze_text(tmp_path, DUMP + line + CRASH)
    assert "longer than the limit of 1 MiB" in warning(report)
    assert (report.summary.executions, report.findings[0].line) == (8, 30)


@pytest.mark.parametrize("before", [files_of("healthy-2.9")["console.log"], b""], ids=len)
def test_80_mb_of_a_bar_that_never_ends_its_line_read_as_a_few_redraws_do(tmp_path, before):
    small, large = (analyze_text(tmp_path, before + BAR * n + CRASH) for n in (3, 1_100_000))
    assert len(BAR) * 1_100_000 > 80e6
    assert (essence(large), large.warnings) == (essence(small), small.warnings)
    assert (large.findings[0].kind, large.findings[0].line) == ("crash", 30)


@pytest.mark.parametrize("redraw", [b"\b" * 8 + b"  45/100", b"\x1b[2K\x1b[1G  45/100"])
def test_bars_that_redraw_without_a_carriage_return(tmp_path, monkeypatch, redraw):
    monkeypatch.setattr(limits, "LINE_BYTES", limits.MIB)
    report = analyze_text(tmp_path, DUMP + redraw * 200_000 + CRASH)
    assert (report.findings[0].line, codes(report)) == (30, set())


def test_an_endless_bar_keeps_its_rank_and_an_error_that_it_was_drawn_after(tmp_path):
    error = b"\rRuntimeError: Bad StatusOr access: INTERNAL: lost the device"
    text = DUMP + b"[rank3]: " + BAR * 10_000 + error + BAR * 10_000 + b"\n"
    (crash,) = xlalog.load(analyze_text(tmp_path, text).inputs[0]).crashes
    assert (crash.rank, crash.message) == ("3", "Bad StatusOr access: INTERNAL: lost the device")


def test_an_endless_bar_takes_no_memory():
    chunks = [b"start\n", *[BAR * 3000] * 100, CRASH]
    assert peak_memory(lambda: scan.scan(chunks, FileSummary("log"))) < 10 * limits.MIB


@pytest.mark.parametrize(
    ("line", "limit"),
    [(b"a" * 99 + b"\n", "32 MiB"), (b"a\n", "2,000,000 lines"), (b"Metric:\n", "100,000 lines")],
)
def test_an_archive_bomb_is_refused(tmp_path, line, limit):
    with pytest.raises(xlalog.XlalogError, match=f"archive bomb.*limit of {limit}"):
        analyze_text(tmp_path, gzip.compress(line * (10**6 // len(line))) * 60)


def test_a_warning_that_a_job_repeats_is_no_bomb(tmp_path):
    spam = b"UserWarning: this overload of add_ is deprecated, and will go in a later release\n"
    report = analyze_text(tmp_path, gzip.compress(DUMP + spam * 300_000 + CRASH))
    assert (report.findings[0].line, codes(report)) == (30, set())


def test_a_steady_dump_that_compresses_as_well_as_a_bomb_is_read(tmp_path):
    many = section("IR {\n" + "  %0 = f32[] prim::Constant()\n" * 3000 + "}\n").encode() * 1000
    assert analyze_text(tmp_path, zstd.compress(many)).summary.executions == 1000


def test_archives_nested_too_deeply_are_refused(tmp_path):
    data = DUMP
    for pack in (zipped, tarred) * 3:
        data = pack({"inner": data})
    with pytest.raises(xlalog.XlalogError, match="nest deeper"):
        analyze_text(tmp_path, data)


def test_a_zip_of_too_many_files_is_refused_before_any_is_opened(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "ARCHIVE_MEMBERS", 3)
    fits, too_many = (zipped({f"dump.{n}": DUMP for n in range(count)}) for count in (3, 4))
    assert analyze_text(tmp_path, fits).summary.ranks == 3
    monkeypatch.setattr(zipfile.ZipFile, "open", lambda *_: pytest.fail("a member was opened"))
    with pytest.raises(xlalog.XlalogError, match="more than the limit of 3 files"):
        analyze_text(tmp_path, too_many)


@pytest.mark.parametrize(
    "start",
    [section(step_graph()).partition("  %0")[0], "IR {\n", "ENTRY %m () -> f32[] {\n"],
    ids=len,
)
def test_a_graph_past_the_limit_is_refused_uncopied_and_unread(start, monkeypatch):
    monkeypatch.setattr(limits, "GRAPH_BYTES", 40 * limits.MIB)
    nodes = (b"  %%%d = f32[] prim::Constant()\n" % n * 8000 for n in itertools.count())
    summary = FileSummary("dump")

    def read():
        with pytest.raises(LimitError, match="graph's text is past the limit of 40 MiB"):
            scan.scan(itertools.chain([start.encode()], nodes), summary)

    assert peak_memory(read) < 1.2 * limits.GRAPH_BYTES
    assert summary.lines_examined == 0


def test_other_output_after_a_large_cut_graph_is_no_part_of_it(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "GRAPH_BYTES", 6 * limits.MIB)
    cut = section(step_graph()).partition("  %2")[0]
    report = analyze_text(tmp_path, cut.encode() + (b"loss " * 200 + b"\n") * 8000 + CRASH)
    assert (report.findings[0].line, codes(report)) == (30, {"truncated"})


def tracked(*frames):
    stack = "".join(f"  {frame}\n" for frame in frames)
    return (
        f"[TAG aten::mode From Thread 1]\nFrames:\n{stack}\nC++ Frames:\n"
        "*** Begin stack trace ***\n\tmain\n*** End stack trace ***\n"
    )


STACKS = {
    "dump": lambda frames: section(step_graph(), *frames),
    "block": lambda frames: block("Execution", "ab", *frames),
    "tracker": lambda frames: tracked(*frames),
}


@pytest.mark.parametrize("record", STACKS)
def test_a_stack_past_the_limit_is_a_warning(tmp_path, record):
    frames = [SYNC, *[user(7, "recurse")] * (limits.STACK_FRAMES - 1)]
    assert "limit" not in codes(analyze_text(tmp_path, STACKS[record](frames)))
    report = analyze_text(tmp_path, STACKS[record]([*frames, user(20)]))
    assert "deeper than the limit of 2,000 frames" in warning(report)


@pytest.mark.parametrize(("depth", "warns"), [(1999, False), (2100, True)])
def test_an_ops_stack_past_the_limit_is_a_warning(tmp_path, depth, warns):
    rows = (f"{n + 1} {{file_location_id=1 parent_frame_id={n + 1}}}" for n in range(depth))
    lines = [
        "HloModule m",
        *("FileNames", '1 "/w/train.py"', "FunctionNames", '1 "recurse"'),
        *("FileLocations", "1 {file_name_id=1 function_name_id=1 line=7}", "StackFrames", *rows),
        "ENTRY %main (x: f32[2]) -> f32[2] {",
        "  %x = f32[2]{0} parameter(0)",
        f"  ROOT %y = f32[2]{{0}} negate(%x), metadata={{stack_frame_id={depth}}}",
        "}\n",
    ]
    assert ("limit" in codes(analyze_text(tmp_path, "\n".join(lines)))) == warns
