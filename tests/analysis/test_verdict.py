"""A healthy verdict and a passed gate both have to be earned."""

import dataclasses
import json
import sys

import pytest
from support import analyze_text, logs, run_cli, section, step_graph

import xlalog
from xlalog.analysis import findings
from xlalog.analysis.finder import finders
from xlalog.model.run import Environment, Notice

HEALTHY = logs("healthy-2.9")


def captured(**changes):
    job = Environment(("python", "train.py"), ended="exit", exit_status=0)
    run = xlalog.load(HEALTHY)
    warnings = changes.pop("warnings", ())
    job = dataclasses.replace(job, **changes)
    return xlalog.analyze(dataclasses.replace(run, environment=job, warnings=warnings))


def test_a_whole_run_is_healthy_and_passes():
    report = captured()
    assert report.headline.startswith("Healthy: ")
    assert (report.failed_gates("any"), xlalog.compare(report, report).failed_gates()) == ([], [])


@pytest.mark.parametrize(
    "ending",
    [
        {"ended": "steps"},
        {"ended": "unknown", "exit_status": None},
        {"ended": None, "exit_status": None},
        {"ended": "signal", "signal": "SIGINT", "exit_status": None},
    ],
    ids=["--steps", "running", "notebook", "interrupted"],
)
def test_a_stopped_or_running_job_is_only_healthy_so_far(ending):
    report = captured(**ending)
    assert report.headline.startswith("Healthy so far: ")
    assert report.to_dict()["complete"] is False
    assert "stopped" in report.failed_gates("recompile")[0]
    assert "stopped" in report.failed_gates(max_compilations=100)[0]
    assert "stopped" in xlalog.compare(captured(), report).failed_gates()[0]


@pytest.mark.parametrize(
    "code", ["disk-full", "damaged-capture", "limit", "probe-failed", "unreadable-input"]
)
def test_lost_input_is_never_healthy(code):
    report = captured(warnings=(Notice(code, "Some was lost."),))
    assert report.verdict == "inconclusive"
    assert report.failed_gates("any")


@pytest.mark.parametrize(
    ("rows", "verdict"),
    [
        ([4, 4], "inconclusive"),
        ([4, 4, 4], "healthy"),
        ([3, 4, 4], "inconclusive"),
        ([3, 4, 4, 4], "healthy"),
    ],
)
def test_it_takes_two_runs_from_the_cache(tmp_path, rows, verdict):
    text = "".join(section(step_graph(n)) for n in rows)
    assert analyze_text(tmp_path, text).verdict == verdict


@pytest.mark.parametrize(("runs", "verdict"), [(2, "inconclusive"), (3, "healthy")])
def test_it_takes_three_runs_on_each_rank(tmp_path, runs, verdict):
    for rank in range(4):
        (tmp_path / f"graphs.txt.{rank}").write_text(section(step_graph()) * runs)
    assert xlalog.analyze(tmp_path).verdict == verdict


@pytest.mark.parametrize(
    ("file", "kind"),
    [("metrics.txt", "crash"), ("graphs.txt.0", "cpu-fallback"), ("console.log", "input-wait")],
)
def test_a_gate_fails_on_what_its_input_could_not_show(file, kind):
    report = xlalog.analyze(HEALTHY / file)
    assert kind not in report.checked
    assert f"rule out {kind}" in report.failed_gates(kind)[-1]
    assert kind in " ".join(report.render().split("\n\n")[0].split()).partition("Not checked")[2]


def test_the_command_fails_its_gate_on_a_cut_off_dump(tmp_path):
    (tmp_path / "dump").write_text((section(step_graph()) * 9)[:-40])
    done = run_cli("analyze", tmp_path / "dump", "--fail-on", "recompile", "--format", "json")
    assert (done.returncode, json.loads(done.stdout)["headline"][:14]) == (3, "Healthy so far")


def test_a_new_finder_is_one_module(tmp_path, monkeypatch):
    (tmp_path / "added.py").write_text(
        "from xlalog.analysis.finder import Finder\n"
        "from xlalog.analysis.wording import Words\n"
        "from xlalog.model.diagnosis import Observation\n"
        "found, words = [Observation('added', None)], Words('Seen.', remark='Cure it.')\n"
        "FINDER = Finder('added', lambda _: found, lambda _: True, word=lambda *_: words)\n"
    )
    monkeypatch.setattr(findings, "__path__", [*findings.__path__, str(tmp_path)])
    finders.cache_clear()
    try:
        report = xlalog.analyze(HEALTHY)
        assert ("added" in report.checked, report.failed_gates("added")) == (
            True,
            ["1 added finding"],
        )
        assert all("Cure it." in report.render(form) for form in ("text", "markdown", "html"))
    finally:
        finders.cache_clear()
        del sys.modules[f"{findings.__name__}.added"]
