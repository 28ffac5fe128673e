"""Real recordings against the runtime's own counts, and pastes against model-labelled answers."""

import json
from collections import Counter

import pytest
from support import FIXTURES, PASTES, RUNS, codes, logs, paste, truth

import xlalog

# Which forms hold enough to name the line of a fault that is marked `line_needs`.
FORMS_WITH = {"constants": {"hlo", "stablehlo"}, "stacks": {"stablehlo"}}


def one_of(value):
    return value if isinstance(value, list) else [value]


def name_of(item):
    return item.file and item.file.rpartition("/")[2]


def is_found(fault, form, report):
    placed = form != "bare" and form in FORMS_WITH.get(fault.get("line_needs"), {form})
    return any(
        finding.kind == fault["kind"]
        and finding.reason in one_of(fault.get("reason"))
        and (
            not placed
            or (name_of(finding) == fault["file"] and finding.line in one_of(fault["line"]))
        )
        for finding in report.problems
    )


@pytest.mark.parametrize("name", RUNS)
def test_recorded_run(name):
    expected = truth(name)
    report = xlalog.analyze(logs(name), strict=True)
    assert report.summary.executions == expected["executions"]
    assert report.summary.compilations == expected["compilations"]
    assert list(report.fallback_ops) == expected["fallback_ops"]
    for fault in expected["required"]:
        assert is_found(fault, expected["format"], report), fault
    required = Counter(fault["kind"] for fault in expected["required"])
    found = Counter(f.kind for f in report.problems if f.kind not in expected.get("allowed", []))
    assert found == required
    assert report.verdict == (
        "crashed" if "crash" in required else "problems" if required else "healthy"
    )
    assert codes(report) == ({"no-source-locations"} if expected["format"] == "bare" else set())
    if "entry_point" in expected:
        assert {site.frames[-1].function for site in report.sites} == {expected["entry_point"]}
        assert all(site.cut for site in report.sites)


@pytest.mark.parametrize("name", PASTES)
def test_paste(name):
    expected = json.loads((FIXTURES / "pastes" / name / "expected.json").read_text())
    report = xlalog.analyze(paste(name), strict=True)
    crash = report.problems[0] if report.verdict == "crashed" else None
    sites = Counter()
    for site in report.sites:
        if site.file:
            sites[name_of(site), site.line] += site.executions
    wanted_text = expected.get("crash", {}).get("message_contains", "")
    got = {
        **{
            key: getattr(report.summary, key) or 0
            for key in ("executions", "compilations", "nodes")
        },
        "sites": [
            {"file": file, "line": line, "executions": n} for (file, line), n in sites.items()
        ],
        "fallback_ops": list(report.fallback_ops),
        "counters": dict(report.counters),
        "metrics": {
            key: {"samples": value.samples, "total": pytest.approx(value.total, rel=1e-9)}
            for key, value in report.metrics.items()
            if key in expected.get("metrics", {})
        },
        "crash": crash
        and {
            "file": name_of(crash),
            "line": crash.line,
            "message_contains": wanted_text * (wanted_text in crash.message),
        },
    }
    assert {key: got[key] for key in expected} == expected


def test_the_bert_run_reads_as_two_findings():
    recompile, read = xlalog.analyze(logs("bert-padding-2.9")).findings
    assert recompile.message == (
        "10 avoidable compilations, one for each new shape, and the job waits for each. "
        "Input int64[4, N] changes: N = 47, 44, 43, 31, 37, 45."
    )
    assert (read.line, read.library_frame[1:]) == (26, ("transformers/masking_utils.py", 353))
    assert (read.cost.times, read.cost.per_step) == (10, 1)


def test_data_dependent_sizes_get_the_advice_for_masks():
    report = xlalog.analyze(logs("detection-loss-2.9"))
    assert report.findings[0].advice.startswith("The size depends on the data.")
    ctc = next(finding for finding in report.findings if finding.line == 20)
    assert "aten::_ctc_loss, aten::_ctc_loss_backward" in ctc.message
