"""However a run was saved, prefixed or packed, it reads the same."""

import bz2
import functools
import gzip
import io
import itertools
import json
import lzma
import random
import tarfile
import zipfile

import pytest
from support import (
    analyze_text,
    block,
    codes,
    essence,
    files_of,
    logs,
    metric,
    paste,
    run_cli,
    step_graph,
)

import xlalog
from xlalog.read.zstd import zstd

NAMES = [
    *("batch-shape-2.1", "fallback-2.5", "crash-2.5", "slice-index-2.9-hlo", "dynamo-2.9"),
    *("pad-width-2.9-stablehlo", "batch-shape-2.9-dot", "detection-loss-2.9", "rank-branch-2.9"),
]
BAR = " 45%|████▌     | 9/20 [00:01<00:01,  7.41it/s]"


def each_line(change):
    def convert(data):
        lines = data.decode().split("\n")
        return "\n".join(change(line, number) for number, line in enumerate(lines)).encode()

    return convert


def prefixed(template):
    return each_line(lambda line, n: template.format(n=n, s=n % 60, us=n * 7919 % 10**6) + line)


def notebook(data):
    lines = data.decode().splitlines(keepends=True)
    outputs = [
        {"output_type": "stream", "name": "stderr", "text": lines[at : at + 50]}
        for at in range(0, len(lines), 50)
    ]
    cell = {"cell_type": "code", "source": ["!cat log"], "outputs": outputs}
    return json.dumps({"cells": [cell], "nbformat": 4}, indent=1).encode()


def with_prose(data):
    text = data.decode().replace(
        "\n\n[Schedule", "\n```\n\nThen it printed this:\n\n```text\n[Schedule"
    )
    return f"Hello, my job is slow.\n\n```\n{text}```\nAny idea?".encode()


FORMS = {
    "crlf": lambda data: data.replace(b"\n", b"\r\n"),
    "cr": lambda data: data.replace(b"\n", b"\r"),
    "bom": lambda data: b"\xef\xbb\xbf" + data,
    "utf-16": lambda data: data.decode().replace("\n", "\r\n").encode("utf-16"),
    "utf-16-unmarked": lambda data: data.decode().encode("utf-16-be"),
    "utf-32": lambda data: data.decode().encode("utf-32"),
    "invalid bytes": lambda data: data.replace(b"train.py", b"tra\xffin.py").replace(
        b"\n\n", b"\n\xfe\n"
    ),
    "spaced non-ascii paths": lambda data: data.replace(
        b"/project/", "/mon projet (été)/".encode()
    ),
    "windows paths": lambda data: data.replace(b"/home/dev/project/", b"C:\\Users\\dev\\").replace(
        b"/opt/venv/lib/python3.11/site-packages/torch_xla/",
        b"C:\\venv\\Lib\\site-packages\\torch_xla\\",
    ),
    "no-break spaces": lambda data: data.replace(b"  ", "\xa0 ".encode()),
    "colours": each_line(lambda line, n: f"\x1b[0;3{n % 8}m{line}\x1b[0m"),
    "colours without their escape": each_line(lambda line, n: f"[1;3{n % 8}m{line}[0m"),
    "bar before": each_line(lambda line, n: f"\rEpoch 1:{BAR}{line}" if n % 7 == 0 else line),
    "bar drawn over": each_line(lambda line, n: f"{BAR}\r{BAR}\r{line}" if n % 5 == 0 else line),
    "bar after": each_line(lambda line, n: f"{line}\r{BAR}" if n % 6 == 0 else line),
    "no indentation": each_line(lambda line, n: line.strip()),
    "extra indentation": prefixed("    "),
    "trailing spaces": each_line(lambda line, n: line + "  "),
    "no blank lines": lambda data: b"\n".join(filter(None, data.split(b"\n"))),
    "quoted": prefixed("> "),
    "quoted twice": each_line(lambda line, n: f">> {line}".rstrip()),
    "fences and prose": with_prose,
    "glog": prefixed("I0109 05:20:{s:02}.{us:06}   12561 runner.cc:76] "),
    "tf": prefixed("2025-01-09 05:20:{s:02}.{us:06}: E tensorflow/xla/xla_util.cc:76] "),
    "absl": prefixed("W0000 00:00:17364002{s:02}.{us:06}   12561 log.h:21] "),
    "timestamps": prefixed("2025-01-09T05:20:{s:02}.{us:06}123Z "),
    "python logging": prefixed("2025-01-09 05:20:{s:02},123 - job.train - INFO - "),
    "basic logging": prefixed("INFO:root:"),
    "transformers logging": prefixed("[INFO|trainer.py:{n}] 2025-01-09 05:20:{s:02},123 >> "),
    "kaggle": prefixed("{n}.4s {n} "),
    "syslog": prefixed("Jan  9 05:20:{s:02} python[4242]: "),
    "unknown prefix": prefixed("<<job/alpha #{n} ok>> | "),
    "unknown suffix": each_line(lambda line, n: f"{line}   (runner.py:{n})"),
    "docker json": each_line(lambda line, n: json.dumps({"log": line + "\n", "stream": "stderr"})),
    "notebook": notebook,
    "gzip": gzip.compress,
    "xz": functools.partial(lzma.compress, preset=0),
    "bzip2": bz2.compress,
    "zstd": lambda data: zstd.compress(data[:999]) + zstd.compress(data[999:]),
}
TAGS = {
    "torchrun": "[rank{r}]: ",
    "tee": "[default{r}]:",
    "srun": "{r}: ",
    "mpirun": "[1,{r}]<stderr>:",
    "ray": "\x1b[36m(RayTrainWorker pid=77{r}, ip=10.0.0.{r})\x1b[0m ",
    "vllm": "(VllmWorker rank={r} pid=4{r}) INFO 01-09 05:20:56 [core.py:58] ",
    "kubectl": "[pod/train-{r}-x7k/main] 2025-01-09T05:20:56.308640123Z ",
    "pdsh": "t1v-n-ab12-w-{r}: ",
    "compose": "trainer_{r}  | ",
    "home-made": "2025-01-09 05:20:56 myjob (global_rank={r}) says: ",
}


@functools.cache
def clean(name):
    return essence(xlalog.analyze(logs(name)))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", NAMES)
def test_form_changes_nothing(name, form, tmp_path):
    for file, data in files_of(name).items():
        (tmp_path / file).write_bytes(FORMS[form](data))
    report = xlalog.analyze(tmp_path)
    assert essence(report) == clean(name)
    assert codes(report) <= {"invalid-bytes"}


@pytest.mark.parametrize("name", NAMES[:-1])
def test_all_files_in_one(name, tmp_path):
    assert essence(analyze_text(tmp_path, b"\n".join(files_of(name).values()))) == clean(name)


def zipped(files):
    with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return data.getvalue()


def tarred(files):
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w:gz") as archive:
        for name, content in files.items():
            info = tarfile.TarInfo(name)
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))
    return data.getvalue()


@pytest.mark.parametrize("pack", [zipped, tarred, lambda files: tarred({"inner": zipped(files)})])
@pytest.mark.parametrize("name", ["rank-branch-2.9", "fallback-2.9"])
def test_archives(name, pack, tmp_path):
    files = {f"../run/{file}": data for file, data in files_of(name).items()}
    assert essence(analyze_text(tmp_path, pack(files))) == clean(name)
    assert [path.name for path in tmp_path.iterdir()] == ["log.txt"]
    assert not (tmp_path.parent / "run").exists()


def test_debug_run_archive_ignores_what_it_derived(tmp_path):
    files = files_of("batch-shape-2.9")
    diff = (
        b"Frame had 8 graph(s)\n-  %0 = f32[3]{0} aten::neg(%1)\n+  %0 = f32[5]{0} aten::neg(%1)\n"
    )
    archive = {
        "debug_run-0/graphs.0": files["graphs.txt.0"],
        "debug_run-0/logs": files["console.log"],
        "debug_run-0/metrics": files["metrics.txt"],
        "debug_run-0/graph_report": diff,
        "debug_run-0/graphdir/graph_0000": b"IR {\n  %0 = f32[] prim::Constant()\n}\n",
    }
    assert essence(analyze_text(tmp_path, tarred(archive))) == clean("batch-shape-2.9")


def interleaved(template, texts):
    ranks = [
        [template.format(r=r) + line for line in text.split("\n")] for r, text in enumerate(texts)
    ]
    turns = [rank for rank, lines in enumerate(ranks) for _ in lines]
    random.Random(0).shuffle(turns)
    streams = [iter(lines) for lines in ranks]
    return "\n".join(next(streams[rank]) for rank in turns)


@pytest.mark.parametrize("launcher", TAGS)
def test_interleaved_ranks_are_pulled_apart(launcher, tmp_path):
    dumps = [
        data.decode() for file, data in files_of("rank-branch-2.9").items() if "graphs" in file
    ]
    report = analyze_text(tmp_path, interleaved(TAGS[launcher], dumps))
    assert (report.summary.executions, report.summary.ranks) == (32, 3)
    assert [(len(group.ranks), group.executions) for group in report.rank_groups] == [
        (2, 8),
        (1, 16),
    ]
    assert "0" in report.rank_groups[1].ranks[0]
    assert (report.findings[0].kind, report.findings[0].line) == ("rank-divergence", 16)
    assert not report.warnings


def test_a_crash_on_every_rank_is_reported_once(tmp_path):
    crash = paste("crash-hbm-oom-pjrt-padding").read_text()
    (finding,) = analyze_text(tmp_path, interleaved(TAGS["torchrun"], [crash] * 8)).findings
    assert (finding.line, len(finding.memory.allocations)) == (208, 3)
    assert "Printed 8 times, by ranks 0-7." in finding.evidence


def test_a_tag_on_the_first_line_only_stays_with_its_message(tmp_path):
    report = analyze_text(tmp_path, "[rank 1] " + metric("CompileTime", 3) + "[rank 0] step 5\n")
    assert report.metrics["CompileTime"].samples == 3


def test_tagged_prints_between_untagged_blocks_make_no_ranks(tmp_path):
    text = "".join(f"[rank{n % 4}] step {n}\n" + block("Execution", "ab") for n in range(8))
    summary = analyze_text(tmp_path, text).summary
    assert (summary.executions, summary.ranks) == (8, 1)


def test_rays_deduplication_is_owned_up_to(tmp_path):
    lines = [
        f"(A pid=1) {line} [repeated 3x across cluster]"
        for line in block("Execution", "a").split("\n")
    ]
    report = analyze_text(tmp_path, "\n".join(lines))
    assert (report.sites[0].line, codes(report)) == (20, {"lines-dropped"})


def test_records_across_every_chunk_boundary(tmp_path, monkeypatch):
    from xlalog.read.files.archives import Peeked

    def small_chunks(self):
        sizes = itertools.cycle([8192, 1, 7, 130, 999])
        return iter(lambda: self.read(next(sizes)), b"")

    expected = clean("detection-loss-2.9")
    monkeypatch.setattr(Peeked, "chunks", small_chunks)
    assert essence(xlalog.analyze(logs("detection-loss-2.9"))) == expected


def test_stdin():
    done = run_cli(
        "analyze", "-", "--format", "json", stdin=paste("crash-colab-cell-traceback").read_text()
    )
    assert json.loads(done.stdout)["findings"][0]["line"] == 27


@pytest.mark.parametrize("flatten", [lambda text: " ".join(text.split()), repr])
def test_lost_line_breaks(tmp_path, flatten):
    assert analyze_text(tmp_path, flatten(step_graph()), strict=True).summary.nodes == 3
    assert analyze_text(tmp_path, flatten(block("Execution", "a")), strict=True).sites[0].line == 20


@pytest.mark.parametrize(
    ("encoding", "is_exact"),
    [
        *(("utf-8-sig", True), ("utf-16", True)),
        *(("utf-16-le", False), ("utf-16-be", False), ("utf-32", False), ("cp1251", False)),
    ],
)
def test_text_beyond_ascii_is_read_rightly_or_the_encoding_is_named(tmp_path, encoding, is_exact):
    frame = "main (/дом/обучение.py:20)"
    text = "Потеря падает медленно\n" * 50 + block("Execution", "ab", frame)
    report = analyze_text(tmp_path, text.encode(encoding))
    assert report.summary.executions == 1
    if is_exact:
        assert (report.sites[0].file, report.warnings) == ("/дом/обучение.py", ())
    else:
        assert "save it as UTF-8" in report.warnings[0].message
