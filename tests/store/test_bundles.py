import io
import json
import random
import zipfile

import pytest
from support import (
    FIXTURES,
    PASTES,
    ROOT,
    RUNS,
    analyze_text,
    codes,
    essence,
    ir,
    logs,
    paste,
    run_cli,
    section,
    step_graph,
    user,
)

import xlalog
from xlalog.report.bundle import write_bundle

RECORDING = ROOT / "examples" / "recording"


def bundled(path, redact=True, source=True, **options):
    run = xlalog.load(path)
    write_bundle(run, xlalog.analyze(run), data := io.BytesIO(), redact, source, **options)
    return data.getvalue()


def contents(data):
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


@pytest.mark.parametrize(
    "path", [RECORDING, *map(logs, RUNS), *map(paste, PASTES)], ids=lambda p: p.parent.name
)
def test_a_bundle_gives_the_same_report(path, tmp_path):
    original, again = xlalog.analyze(path), analyze_text(tmp_path, bundled(path), strict=True)
    assert essence(again) == essence(original)
    assert [f.advice for f in again.findings] == [f.advice for f in original.findings]
    assert codes(again) == codes(original)


def test_what_a_bundle_holds(tmp_path):
    done = run_cli("bundle", RECORDING, "-o", tmp_path / "report.zip")
    assert "with 16 graphs. Removed: home directories" in done.stderr
    files = contents((tmp_path / "report.zip").read_bytes())
    assert {
        "report.md",
        "report.html",
        "report.json",
        "manifest.json",
        "logs/analysis.log",
        "logs/metrics.txt",
    } < set(files)
    assert sum(name.startswith("graphs/") for name in files) == 16
    assert [name for name, data in files.items() if b"/home/dev" in data] == []
    assert xlalog.analyze(tmp_path / "report.zip").findings[0].source.startswith("tokens =")
    with zipfile.ZipFile(tmp_path / "report.zip") as archive:
        archive.extractall(tmp_path / "unpacked")
    assert essence(xlalog.analyze(tmp_path / "unpacked")) == essence(xlalog.analyze(RECORDING))


@pytest.mark.parametrize(
    ("path", "line"), [(RECORDING, b"torch.randint"), (logs("crash-2.9"), b"[left, right]")]
)
def test_no_source_and_no_redact(path, line):
    assert any(line in data for data in contents(bundled(path)).values())
    files = contents(bundled(path, redact=False, source=False))
    assert [name for name, data in files.items() if line in data] == []
    assert b"/home/dev" in files["report.json"]


def test_when_graphs_must_go_the_cited_ones_stay(tmp_path):
    noise = random.Random(0)
    filler = [
        section(
            ir(("f32[]", "prim::Constant()", 3, f"value={noise.randbytes(20_000).hex()}")),
            user(100 + at),
        )
        for at in range(30)
    ]
    original = analyze_text(
        tmp_path, "".join(filler + [section(step_graph(n)) for n in range(1, 9)])
    )
    data = bundled(tmp_path / "log.txt", limit=200_000)
    again = analyze_text(tmp_path, data, name="report.zip")
    assert len(data) <= 200_000
    assert (essence(again), codes(again)) == (essence(original), {"graphs-dropped"})
    assert b"graphs-dropped" in contents(data)["report.md"]


@pytest.mark.parametrize("name", ["capture-1", "bundle-1.zip"])
def test_frozen_formats_still_open_whole(name):
    report = xlalog.analyze(FIXTURES / "formats" / name, strict=True)
    assert report.summary[:2] == (16, 16)
    assert [(f.kind, f.line, f.source) for f in report.findings] == [
        ("recompile", 13, "tokens = torch.randint(100, (4, length)).to(device)"),
        ("host-sync", 15, "total += loss.item()"),
    ]
    assert report.findings[0].diff.excerpt[0].op == "parameter"
    assert report.findings[0].cost.compile_seconds > 0
    assert (report.environment.versions["torch_xla"], report.warnings) == ("2.9.0", ())


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda index: index.update(format_version=99), "Upgrade xlalog"),
        (lambda index: index["run"].update(executions="many"), "is damaged"),
        (lambda index: index["run"]["timelines"][0].update(order=[99]), "is damaged"),
        (lambda index: index["run"].update(graphs={}), "is damaged"),
    ],
)
def test_a_newer_or_damaged_bundle_is_refused(tmp_path, change, words):
    index = json.loads(contents(bundled(logs("healthy-2.9")))["bundle.json"])
    change(index)
    with pytest.raises(xlalog.XlalogError, match=words):
        analyze_text(tmp_path, json.dumps(index))


def test_a_newer_capture_is_refused(tmp_path):
    with pytest.raises(xlalog.XlalogError, match="Upgrade xlalog"):
        analyze_text(tmp_path, '{"format": "xlalog-capture", "format_version": 99}')


def test_a_storm_reads_the_same_with_most_of_its_graphs_gone(tmp_path):
    original = analyze_text(tmp_path, "".join(section(step_graph(n)) for n in range(1, 400)))
    again = analyze_text(tmp_path, bundled(tmp_path / "log.txt", limit=80_000), name="report.zip")
    assert (essence(again), codes(again)) == (essence(original), {"graphs-dropped"})
