"""Which files are ranks, which ranks are one job, and what one process for each chip counts."""

import json
import shutil

import pytest
from support import (
    FIXTURES,
    block,
    codes,
    counter,
    digest,
    essence,
    metric,
    problems,
    run_cli,
    section,
    step_graph,
)

import xlalog
from xlalog.read.graphs.proto_redaction import rewritten

CAPTURE = FIXTURES / "formats" / "capture-1"
STORM = [step_graph(rows) for rows in range(2, 12)]


def with_second_process(folder, left_out=(), ranks=(0, 1)):
    """The recorded capture, as if a second process had done the same."""
    shutil.copytree(CAPTURE, folder, ignore=shutil.ignore_patterns(*left_out))
    (first,) = (folder / "processes").iterdir()
    second = shutil.copytree(first, first.with_name("trainer-99999"))
    (second / "analysis.log").unlink()
    for process, rank in zip((first, second), ranks, strict=True):
        state = json.loads((process / "process.json").read_text())
        (process / "process.json").write_text(
            json.dumps(state | {"rank": rank, "local_rank": rank})
        )
    return second


@pytest.mark.parametrize("same_bytes", [True, False])
def test_a_light_rank_without_blocks_does_not_double_the_count(tmp_path, same_bytes):
    second = with_second_process(tmp_path / "c", ["graphs.txt*"])
    for file in [] if same_bytes else (second / "hlo").iterdir():
        file.write_bytes(rewritten(file.read_bytes(), lambda text: text.replace("dev", "ops")))
    alone, both = xlalog.analyze(CAPTURE), xlalog.analyze(tmp_path / "c")
    assert essence(both)["findings"][0][:4] == essence(alone)["findings"][0][:4]
    assert both.findings[0].cost.times == alone.findings[0].cost.times
    assert (both.summary.graphs, both.summary.compilations) == (16, 32)


@pytest.mark.parametrize("compiled", [0, 2, 10])
def test_hits_in_the_persistent_cache_are_no_compilations_on_any_rank(tmp_path, compiled):
    fresh = STORM[:compiled]
    for rank in "01":
        (tmp_path / rank).mkdir()
        (tmp_path / rank / f"graphs.txt.{rank}").write_text("".join(map(section, STORM)))
        report = metric("ExecuteTime", 10) + (metric("CompileTime", compiled) if compiled else "")
        (tmp_path / rank / "metrics.txt").write_text(
            report + counter("PersistentCacheHit", 10 - compiled)
        )
    kinds = [
        (kind, one) for one in STORM for kind in ["Compilation"] * (one in fresh) + ["Execution"]
    ]
    (tmp_path / "0" / "analysis.log").write_text("".join(block(k, digest(one)) for k, one in kinds))
    run = xlalog.load(tmp_path)
    each = [{event.graph for event in line.events() if event.compiled} for line in run.timelines]
    assert each == [set(map(digest, fresh))] * 2
    report = xlalog.analyze(run)
    assert report.summary.compilations == 2 * compiled
    assert (
        sum(one.cost.times or 0 for one in report.findings if one.kind == "recompile") <= compiled
    )


@pytest.mark.parametrize(
    ("names", "ranks"),
    [
        (("call_1.ir", "call_2.ir"), 1),
        (("first.ir.0", "second.ir.0"), 1),
        (("graphs.txt.0", "graphs.txt.1"), 2),
        (("host1.txt.0", "host2.txt.0"), 2),
    ],
)
def test_dumps_are_two_ranks_only_if_their_names_say_so(tmp_path, names, ranks):
    for name, op in zip(names, ("tanh", "relu"), strict=True):
        (tmp_path / name).write_text(section(step_graph(op=op)) * 4)
    report = xlalog.analyze(tmp_path)
    assert (report.summary.ranks, report.summary.executions) == (ranks, 8)
    assert any(one.kind == "rank-divergence" for one in report.problems) == (ranks == 2)


def test_a_launcher_that_runs_a_graph_after_its_workers_is_no_diverging_rank():
    report = xlalog.analyze(FIXTURES / "formats" / "capture-1-crashed")
    assert "rank-divergence" not in {finding.kind for finding in report.findings}
    assert report.summary.ranks == 3


@pytest.mark.parametrize(
    ("ranks", "diverges"), [((0, 1), True), ((0, 0), False), ((1, None), False)]
)
def test_only_processes_launched_as_different_ranks_are_compared(tmp_path, ranks, diverges):
    second = with_second_process(tmp_path / "c", ranks=ranks)
    shutil.rmtree(second / "hlo")
    (second / "graphs.txt.0").write_text(section(step_graph()) * 16)
    kinds = {finding.kind for finding in xlalog.analyze(tmp_path / "c").problems}
    assert ("rank-divergence" in kinds) == diverges


@pytest.mark.parametrize("stray", ["other graph", "empty", "zeros"])
def test_a_proto_that_cannot_be_paired_or_read_is_a_warning(tmp_path, stray):
    shutil.copytree(CAPTURE, tmp_path / "c")
    other = next((FIXTURES / "formats" / "capture-1-crashed").glob("processes/*/hlo/*.pb"))
    data = {"other graph": other.read_bytes(), "empty": b"", "zeros": bytes(900)}[stray]
    name = "module_9999.SyncTensorsGraph.9.before_optimizations.hlo.pb"
    (next((tmp_path / "c").glob("processes/*/hlo")) / name).write_bytes(data)
    report = xlalog.analyze(tmp_path / "c")
    assert [name in warning.message for warning in report.warnings] == [True]
    assert problems(report) == problems(xlalog.analyze(CAPTURE))


def test_bundles_of_two_hosts_merge_as_their_captures_do(tmp_path):
    hosts = [tmp_path / "alpha", tmp_path / "beta"]
    for host in hosts:
        shutil.copytree(CAPTURE, host)
        (process,) = host.glob("processes/*/process.json")
        process.write_text(
            process.read_text().replace('"host": "trainer"', f'"host": "{host.name}"')
        )
        assert run_cli("bundle", host, "-o", f"{host}.zip").returncode == 0
    merged = xlalog.analyze(*(f"{host}.zip" for host in hosts))
    assert essence(merged) == essence(xlalog.analyze(*hosts))
    assert (merged.rank_groups[0].ranks, codes(merged)) == (("alpha.zip/0", "beta.zip/0"), set())
    assert merged.findings[0].source == xlalog.analyze(CAPTURE).findings[0].source


@pytest.mark.parametrize(("counted", "compilations"), [(14, 2), (15, 1)])
def test_ranks_share_a_cache_if_the_metrics_count_more_than_one_ran(
    tmp_path, counted, compilations
):
    graph = digest(step_graph())
    for rank in (0, 1):
        (tmp_path / f"dump.txt.{rank}").write_text(section(step_graph()) * 10)
    (tmp_path / "log.txt").write_text(block("Compilation", graph) + block("Execution", graph) * 10)
    (tmp_path / "metrics.txt").write_text(metric("CompileTime", 1) + metric("ExecuteTime", counted))
    assert xlalog.analyze(tmp_path).summary.compilations == compilations


@pytest.mark.parametrize(("second_starts", "in_turn"), [(20.0, True), (15.0, False)])
def test_programs_that_ran_in_turn_are_not_ranks(tmp_path, second_starts, in_turn):
    second = with_second_process(tmp_path / "c", ranks=(None, None))
    (first,) = set(second.parent.iterdir()) - {second}
    for folder, program, started in (first, "/app/a.py", 10.0), (second, "b.py", second_starts):
        state = json.loads((folder / "process.json").read_text())
        state |= {"program": program, "started": started, "seen": started + 9}
        (folder / "process.json").write_text(json.dumps(state))
    run = xlalog.load(tmp_path / "c")
    assert run.ranks_by_program == ([1, 1] if in_turn else [2])
    said = [one.message for one in run.warnings if one.code == "several-programs"]
    assert ["2 programs that ran in turn: a.py, b.py" in one for one in said] == [True] * in_turn
    assert ([one.rank for one in run.timelines] == ["a.py#1", "b.py#2"]) == in_turn
