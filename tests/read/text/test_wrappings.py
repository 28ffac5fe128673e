"""A log inside a service's download, a binary record file or a text cell, or upside down."""

import json
import random
import struct

import pytest
import yaml
from support import analyze_text, block, codes, counter, essence, files_of, metric, user

from xlalog.read import limits

LOGS = {
    f"{run}/{name}": files_of(run)[name].decode()
    for run, name in [
        ("crash-2.9", "console.log"),
        ("item-sync-2.9", "console.log"),
        ("batch-shape-2.9", "graphs.txt.0"),
        ("fallback-2.9", "metrics.txt"),
    ]
}


def stamped(text):
    return [(f"2025-01-09T05:20:00.{at:06}Z", line) for at, line in enumerate(text.splitlines())]


def kaggle(text):
    """Writes of any length, with half a line of stdout between each two."""
    writes = [text[at : at + 57] for at in range(0, len(text), 57)]
    pairs = [pair for data in writes for pair in (("stderr", data), ("stdout", "."))]
    return [{"stream_name": stream, "time": 1.5, "data": data} for stream, data in pairs]


def gcloud(text):
    entries = (
        {"insertId": "x", "resource": {"type": "tpu"}, "textPayload": line, "timestamp": time}
        for time, line in reversed(stamped(text))
    )
    return yaml.safe_dump_all(entries, explicit_start=True)


def colab(text):
    lines = reversed(text.splitlines())
    return "".join(f"Mar 4, 2021, 2:10:27\u202fPM\tWARNING\t{line}\n" for line in lines)


def cell(kind, text):
    cells = [{"cell_type": kind, "source": f"It printed:\n\n```\n{text}```\n".splitlines(True)}]
    return json.dumps({"cells": cells, "nbformat": 4})


def wandb(text):
    """A checksum, a length and a type, then a protobuf message with the line and the run's id."""
    draw, data = random.Random(0), b":W&B\xe1\xbe\x00"
    for line in text.encode().splitlines(keepends=True):
        size = len(line)
        length = bytes([size]) if size < 128 else bytes([size & 127 | 128, size >> 7])
        body = b"\x12\x0c\x08\x06\x10\x03\x1a" + length + line + b"\xc2\x0c\x0a\x0a\x08k7run001"
        data += draw.randbytes(4) + struct.pack("<HB", len(body), 1) + body
    return data


FORMS = {
    "kaggle": lambda text: "[" + "\n,".join(map(json.dumps, kaggle(text))) + "\n]",
    "kaggle, indented": lambda text: json.dumps(kaggle(text), indent=2, sort_keys=True),
    "kaggle, unfinished": lambda text: "[" + "\n,".join(map(json.dumps, kaggle(text))),
    "kaggle, in a post": lambda text: f"It dies:\n```json\n{json.dumps(kaggle(text))}\n```\nWhy?",
    "kaggle's screen": lambda text: "".join(
        f"{at / 10:.1f}s\t{at}\t{line}\n" for at, line in enumerate(text.splitlines(), 1)
    ),
    "gcloud": gcloud,
    "newest first": lambda text: "\n".join(reversed(text.splitlines())),
    "newest first, double-spaced": lambda text: "\r\n\r\n".join(reversed(text.splitlines())),
    "newest first, with times": lambda text: "\n".join(map("\t".join, reversed(stamped(text)))),
    "newest first, with CR": lambda text: "\r".join(reversed(text.splitlines())),
    "colab": colab,
    "markdown cell": lambda text: cell("markdown", text),
    "colab's log in a raw cell": lambda text: cell("raw", colab(text)),
    "docker stream": lambda text: b"".join(
        struct.pack(">BxxxI", 2, len(line)) + line for line in text.encode().splitlines(True)
    ),
    "wandb": wandb,
}


def told(report):
    return essence(report), [finding.message for finding in report.findings]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("log", LOGS)
def test_it_reads_as_the_plain_log_does(tmp_path, log, form):
    plain, report = (analyze_text(tmp_path, text) for text in (LOGS[log], FORMS[form](LOGS[log])))
    assert told(report) == told(plain)
    assert codes(report) - {"invalid-bytes"} == codes(plain)


def test_entries_of_several_lines_are_turned_round_whole(tmp_path):
    reports = [metric("ExecuteTime", n) + counter("MarkStep", n) for n in range(9, 0, -1)]
    text = "".join(f"2025-01-09 05:20:0{9 - at} {one}" for at, one in enumerate(reports))
    report = analyze_text(tmp_path, text)
    assert (report.summary.executions, "several-runs" in codes(report)) == (9, False)


def test_a_late_sign_of_the_wrong_order_is_named(tmp_path):
    backwards = "\n".join(reversed(LOGS["batch-shape-2.9/graphs.txt.0"].splitlines()))
    report = analyze_text(tmp_path, "saving\n" * 50_000 + backwards)
    assert report.verdict != "healthy"
    assert any("newest first" in notice.message for notice in report.warnings)


def test_a_download_that_breaks_off_keeps_what_came_before(tmp_path):
    report = analyze_text(tmp_path, json.dumps(kaggle(LOGS["crash-2.9/console.log"]))[:-20])
    assert (report.verdict, "unreadable-input" in codes(report)) == ("crashed", True)


def test_ranks_past_the_limit_are_left_out_and_named(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "RANKS_PER_FILE", 4)
    lines = (block("Execution", "ab") * 8).splitlines()
    for ranks in (4, 6):
        text = "".join(f"[rank{rank}]: {line}\n" for rank in range(ranks) for line in lines)
        report = analyze_text(tmp_path, text)
        assert (report.summary.executions, report.findings) == (32, ())
        assert ("limit" in codes(report)) == (ranks > 4)


def totals(compiles, seconds, runs):
    compiled = metric("CompileTime", compiles, f"{seconds}s000ms000.000us") if compiles else ""
    return compiled + metric("ExecuteTime", runs) + counter("MarkStep", runs) + "\n"


@pytest.mark.parametrize(
    ("second", "is_another_run"),
    [
        *(((2, 20, 500), True), ((2, 50, 500), True), ((3, 20, 600), True), ((0, 0, 100), True)),
        *(((2, 40, 500), False), ((2, 40, 600), False), ((3, 50, 600), False)),
    ],
)
def test_cleared_metrics_are_owned_up_to(tmp_path, second, is_another_run):
    report = analyze_text(tmp_path, totals(2, 40, 500) + "next\n" + totals(*second))
    assert ("several-runs" in codes(report)) == is_another_run


def test_the_last_reports_of_two_runs_of_one_length(tmp_path):
    text = "".join(f"[MetricsData; step=500]\n{totals(2, seconds, 500)}" for seconds in (40, 20))
    assert "several-runs" in codes(analyze_text(tmp_path, text))


def test_metrics_cleared_in_the_middle_of_a_long_series(tmp_path):
    runs = [*range(1, 1102), *range(1, 1300)]
    text = "".join(f"[MetricsData; step={at}]\n{totals(2, 40, n)}" for at, n in enumerate(runs))
    assert "several-runs" in codes(analyze_text(tmp_path, text))


def test_ranks_are_told_apart_by_all_their_tags(tmp_path):
    lines = block("Execution", "a", user(3)).splitlines()
    tags = [f"[pod/host-{host}] [rank{rank}]:" for host in "ab" for rank in (0, 1)]
    report = analyze_text(tmp_path, "".join(f"{tag} {line}\n" for line in lines for tag in tags))
    assert (report.summary.ranks, report.summary.executions, codes(report)) == (4, 4, set())


def test_a_prefix_that_first_shows_late_in_a_log_is_learned(tmp_path):
    lines = (block("Execution", "a", user(3)) * 3).splitlines()
    text = "loading a shard\n" * 40_000 + "".join(f"job/7 ~~ {line} ;; ok\n" for line in lines)
    report = analyze_text(tmp_path, text)
    assert [(site.line, site.executions) for site in report.sites] == [(3, 3)]
    assert not report.warnings
