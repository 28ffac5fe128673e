"""Passing over lines, and over whole metrics reports, gives what reading every line gives."""

import itertools
import re
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import FIXTURES, RUNS, block, counter, files_of, metric, section

from xlalog.read.files import decode
from xlalog.read.records import FileSummary, Stream
from xlalog.read.text import scan
from xlalog.read.text.framing import Framer
from xlalog.read.text.prefixes import Decorations
from xlalog.read.torch_xla.metrics import MetricsReader

SAMPLES = [
    *(path.read_bytes()[:40_000] for path in sorted(FIXTURES.glob("pastes/*/input.txt"))),
    *(data[:8000] for name in RUNS if "bert" not in name for data in files_of(name).values()),
]
SAMPLES = [decode.plain("".join(decode.text([sample]))) for sample in SAMPLES if sample]
CHATTER = [
    "\rEpoch 3:  45%|████▌     | 9/20 [00:01<00:01,  7.41it/s]".encode(),
    b'2026-03-01 12:00:07 INFO {"loss": 0.25, "grad_norm": 1.5}',
    b"step 12: loss = 0.3",
    b"",
]
DECORATIONS = [
    b"%b",
    b"[rank1]: %b",
    b"\x1b[31m%b\x1b[0m",
    b"%b\r",
    b"<<job #7>> | %b",
    b"%b   (runner.py:7)",
    b"**%b**",
]


def read(text, chunk_size=1 << 18):
    summary = FileSummary("log")
    pieces = text.decode()
    chunks = (pieces[at : at + chunk_size].encode() for at in range(0, len(pieces), chunk_size))
    scan.scan(chunks, summary)
    return summary


def contents(summary):
    """Everything in a summary. A rank of which nothing was read is as good as none."""

    def of_stream(stream):
        logs = {
            name: (list(log), log.cut) for name, log in vars(stream).items() if hasattr(log, "cut")
        }
        return vars(stream) | logs | {"label": ""}

    empty = of_stream(read(b"").streams[""])
    streams = {label: of_stream(stream) for label, stream in summary.streams.items()}
    streams = {label: stream for label, stream in streams.items() if stream != empty}
    return vars(summary) | {"streams": streams, "lines_examined": None}


def line_by_line(text, chunk_size=1 << 18):
    with (
        mock.patch.object(scan._File, "_is_idle", lambda _: False),
        mock.patch.object(scan._Rank, "_readers_are_idle", lambda _: False),
    ):
        return read(text, chunk_size)


def test_only_lines_near_an_anchor_are_examined():
    chatter = b"\n".join(CHATTER * 250) + b"\n"
    error = b'Traceback (most recent call last):\n  File "a.py", line 3, in f\nValueError: XLA\n\n'
    text = chatter + block("Execution", "ab").encode() + chatter + error + chatter * 5
    skipping, plain = read(text), line_by_line(text)
    assert contents(skipping) == contents(plain)
    assert (len(skipping.crashes), len(skipping.streams[""].blocks)) == (1, 1)
    assert skipping.lines_examined < 500 < 7000 <= plain.lines_examined


def test_prefixes_are_cleaned_only_near_an_anchor():
    prose = [f"Sample: {''.join(letters)}" for letters in itertools.permutations("abcdefg")]
    lines = [
        line for at in range(50) for line in (*block("Execution", "ab").split("\n"), *prose[at::50])
    ]
    text = "".join(f"2026-03-01T12:00:07Z [rank0]: {line}\n" for line in lines).encode()
    with mock.patch.object(Decorations, "cut", autospec=True, side_effect=Decorations.cut) as cut:
        summary = read(text, 10_000)
    assert len(summary.streams["[rank0]:"].blocks) == 50
    assert cut.call_count < len(prose) / 3


@pytest.mark.parametrize("decoration", ["<<job #7>> | {}", "3: {}", "{}   (runner.py:7)"])
def test_a_decoration_that_first_comes_late_is_learned(decoration):
    early = "".join(f"[rank0]: {line}\n" for line in block("Execution", "ab").split("\n")) * 200
    late = (decoration.format(line) for line in ["loading", *block("Execution", "cd").split("\n")])
    summary = read((early + "step 1\n" * 3000 + "\n".join(late)).encode(), 10_000)
    assert (set(summary.graphs), summary.unparsed.total, summary.cuts.total) == ({"ab", "cd"}, 0, 0)


def test_a_value_that_is_always_infinite_is_looked_at_once():
    steps = "".join(f"step {n}: loss={n / 7:.3f}, best=inf, lr=0.1\n" for n in range(20_000))
    summary = read(f"{steps}step 20000: loss=nan, best=inf, lr=0.1\n".encode(), 10_000)
    assert [fact.line for fact in summary.facts] == [20_001]
    assert summary.lines_examined < 2000


def test_a_loss_that_only_a_progress_bar_shows():
    bars = [f"\rEpoch 0:  12%|#  | 3/25 [00:02<00:20, loss={value}]" for value in (0.5, "nan")]
    (fact,) = read(f"{bars[0]}\n{bars[0]}{bars[1]}\nsaved\n".encode()).facts
    assert (fact.label, fact.line) == ("loss", 2)


def test_every_sample_alone():
    for sample in SAMPLES:
        assert contents(read(sample)) == contents(line_by_line(sample))


def test_a_line_that_an_idle_reader_takes_has_an_anchor():
    for line in sorted({line.strip() for sample in SAMPLES for line in sample.split(b"\n")}):
        if (
            b"\r" not in line
            and b"\x1b" not in line
            and not scan.anchors(frozenset()).lines(line + b"\n")
        ):
            summary = FileSummary("log")
            stream = Stream("")
            for reader in (kind(summary, stream) for kind in scan.READERS):
                assert not reader.line(line.decode().strip(), 1), line
                assert reader.is_idle(), line


@settings(max_examples=150)
@given(st.randoms(use_true_random=False))
def test_pieces_of_logs_among_chatter(random):
    lines = []
    for _ in range(random.randint(1, 4)):
        sample = random.choice(SAMPLES).split(b"\n")
        start, decoration = random.randrange(len(sample)), random.choice(DECORATIONS)
        piece = sample[start * random.randint(0, 1) :][: random.randint(1, 120)]
        for _ in range(random.randint(0, 3)):
            at = random.randint(0, len(piece))
            piece[at:at] = [random.choice(CHATTER)] * random.choice([1, 3, 70, 400])
        lines += [decoration % line for line in piece]
    text, chunk_size = b"\n".join(lines), random.choice([300, 5000, 1 << 18])
    assert contents(read(text, chunk_size)) == contents(line_by_line(text, chunk_size))


def report(step, executions, heading=True, extra=""):
    return (
        f"[MetricsData; step={step}]\n" * heading
        + metric("CompileTime", 1 + executions // 3, f"{executions % 50:02}s100ms000.000us")
        + metric("ExecuteTime", executions)
        + metric("TransferFromDeviceTime", executions // 2)
        + counter("MarkStep", executions)
        + extra
        + "\n"
    )


def assert_reports_read_alike(text):
    quick = contents(read(text.encode())) | {"tail": b""}
    with mock.patch.object(MetricsReader, "whole", lambda *_: False):
        assert quick == contents(read(text.encode())) | {"tail": b""}


@pytest.mark.parametrize("heading", [True, False])
def test_of_a_long_series_only_the_last_report_is_read_line_by_line(heading):
    once = {1001: counter("torchvision::nms", 1)}
    text = "".join(report(n, n + 1, heading, once.get(n, "")) for n in range(1500))
    assert_reports_read_alike(text)
    summary = read(text.encode())
    assert (summary.fallback_ops, summary.lines_examined) == ({"torchvision::nms"}, 0)


def test_recorded_metrics_files_take_the_quick_way():
    short = f"[MetricsData; step=0]\n{counter('MarkStep', 1)}{metric('ExecuteTime', 1)}\n"
    assert read(short.encode()).lines_examined == 0
    for name in RUNS:
        if (text := files_of(name).get("metrics.txt")) and b"Metric: " in text[:60]:
            assert_reports_read_alike(text.decode())
    assert read(files_of("bert-padding-2.9")["metrics.txt"]).lines_examined == 0


@settings(max_examples=150)
@given(st.randoms(use_true_random=False))
def test_any_series_of_reports(random):
    changes = [
        lambda text: text,
        lambda text: text,
        lambda text: text[: random.randrange(len(text))] + "\n",
        lambda text: text[random.randrange(len(text)) :],
        lambda text: text + "loss: 0.5\n",
        lambda text: text + counter("aten::nonzero", 2),
        lambda text: text.replace("CompileTime", "DeviceLockWait"),
        lambda text: text.replace("]\n", "]\n" + counter("UncachedCompile", 4)),
        lambda text: re.sub("(?m)^Metric.*\n(  .*\n)+", "", text),
        lambda text: text.replace("Value: ", "Value: x"),
        lambda text: re.sub("(?m)(?<=us)$", " RuntimeError: XLA died", text),
    ]
    headings = random.choice([[True], [False], [True, False]])
    reports = (
        report(random.choice([0, step]), random.choice([1, 9 * step]), random.choice(headings))
        for step in range(random.randint(1, 8))
    )
    assert_reports_read_alike("".join(random.choice(changes)(text) for text in reports))


def test_line_numbers_stay_right_after_long_graphs_that_repeat():
    # The two graphs have as many bytes, in other numbers of lines.
    bodies = [f"IR {{\n{line * (90_000 // len(line))}}}\n" for line in ("  x\n", "  xyz\n")]
    records = [section(bodies[at]).encode() for at in (0, 0, 1, 0, 1)]
    assert len(records[0]) == len(records[2])
    starts = []
    framer = Framer(lambda *record: not starts.append(record[-1]), lambda *_: None)
    framer.feed(b"".join(records))
    framer.flush()
    assert starts == [1 + b"".join(records[:at]).count(b"\n") for at in range(5)]
