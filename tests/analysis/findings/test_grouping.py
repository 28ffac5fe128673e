"""One cause, one problem, and each compilation charged once."""

import dataclasses

import pytest
from built_logs import VECTOR, chain, context_of, dump, in_model, sliced, tracked
from support import FIXTURES, SITE, ir, problems, section, step_graph, user

import xlalog
from xlalog.analysis.findings import recompile
from xlalog.analysis.ledger import charge
from xlalog.analysis.problems import grouped
from xlalog.analysis.roots import diagnose
from xlalog.model.diagnosis import Cost, Observation, Place
from xlalog.model.graph import Frame

ROWS = (12, 19, 14, 25, 31, 17)


def groups(report):
    return [(f.kind, f.reason, f.group, f.is_symptom) for f in report.problems]


def test_two_causes_in_the_same_graphs_are_two_problems_and_one_charge(analyze):
    report = analyze(dump(sliced(step, rows) for step, rows in enumerate(ROWS)))
    assert [(f.group, f.cost.times) for f in report.problems] == [(1, 5), (2, 0)]
    assert "5 compilations that another finding counts" in report.problems[1].evidence[0]


def counting_tokens(rows, tokens):
    return ir(
        (f"f32[{rows},8]", "xla::device_data()", 10, "device=CPU:0"),
        ("f32[]", "aten::sum(%0)", 11),
        ("f32[]", "prim::Constant()", 12, f"value={tokens}"),
        ("f32[]", "aten::div(%1, %2)", 12),
    )


@pytest.mark.parametrize(
    ("rows", "off_the_line", "is_one"),
    [
        ((12, 19, 14, 25), (), True),
        ((12, 19, 14), (), False),
        ((12, 19, 14, 25, 31, 40), (40,), True),
        ((12, 19, 14, 25, 40), (40,), False),
    ],
    ids=["three values", "two", "three slopes of four", "two of three"],
)
def test_a_constant_that_follows_a_size(analyze, rows, off_the_line, is_one):
    bodies = (counting_tokens(n, 4 * (n - 7) + 333 * (n in off_the_line)) for n in rows)
    size, constant = analyze(dump(bodies)).problems
    assert (size.group == constant.group, constant.is_symptom) == (is_one, is_one)
    assert ("follows the size at train.py:10" in constant.advice) == is_one


def test_a_size_that_moves_alike_in_other_steps_is_another_cause(analyze):
    def step(first, second):
        return ir(
            (f"f32[{first}]", "xla::device_data()", 10),
            (f"f32[{second},2]", "xla::device_data()", 11),
            ("f32[]", "aten::dot(%0, %1)", 12),
        )

    bodies = [step(4, 4)] * 12 + [step(5, 4)] + [step(4, 4)] * 12
    report = analyze(dump(bodies + [step(4, n) for n in range(5, 11)]))
    assert [(f.line, f.severity) for f in report.findings] == [(11, "warning"), (10, "info")]


def in_library(body, file):
    return body.replace("main@train.py", f"forward@{file}")


@pytest.mark.parametrize(("file", "is_one"), [("modeling_moe.py", True), ("modeling_x.py", False)])
def test_a_library_that_reads_a_value_and_bakes_it_in(analyze, file, is_one):
    other = f"forward ({SITE}/transformers/modeling_x.py:3)"
    read = section(chain(1), in_model(83), user(15))
    steps = "".join(read + section(in_library(sliced(n), file)) for n in range(6))
    recompile, host_sync = analyze(section(chain(2), other, user(15)) + steps).problems
    assert (recompile.line, host_sync.line) == (15, 15)
    assert (recompile.group == host_sync.group) == is_one


def test_a_batch_is_not_the_doing_of_a_library_that_reads_it(analyze):
    read = section(chain(1), in_model(83), user(15))
    steps = (read + section(in_library(step_graph(n), "modeling_moe.py")) for n in ROWS)
    assert len({finding.group for finding in analyze("".join(steps)).problems}) == 2


@pytest.mark.parametrize(("name", "is_one"), [("start", True), ("shown", False)])
def test_a_value_that_one_line_reads_and_the_next_bakes_in(tmp_path, name, is_one):
    script = "\n" * 8 + f"{name} = int(total)\nx = x.to(device)\ny = table[start:]\n"
    steps = (section(chain(1), user(9)) + section(sliced(n)) for n in range(6))
    run = context_of(tmp_path, "".join(steps)).run
    run = dataclasses.replace(run, sources={"/home/dev/project/train.py": script})
    recompile, host_sync = xlalog.analyze(run).problems
    assert (recompile.group == host_sync.group) == is_one


def test_a_fallback_and_the_size_that_it_decides(analyze):
    fetch = section(ir((VECTOR, "xla::device_data()", 9), (VECTOR, "aten::gt(%0)", 10)), user(10))
    report = analyze(
        "".join(fetch + section(step_graph(n)) for n in ROWS) + tracked("nonzero", user(10)) * 6
    )
    assert groups(report) == [("recompile", "shape", 1, False), ("cpu-fallback", None, 1, True)]
    assert report.findings[0].cure.id == "keep-full-size"
    assert report.findings[0].root == report.findings[1].root


def test_a_missing_sync_and_the_read_that_shows_it(analyze):
    steps = (section(chain(n), user(15)) + section(step_graph(), user(16)) for n in (2, 4, 6, 8))
    report = analyze("".join(steps))
    assert problems(report)[:2] == [("recompile", "growth", 15), ("host-sync", None, 15)]
    assert [finding.group for finding in report.problems] == [1, 1, 2]


def test_a_missing_sync_does_not_cause_a_fallback(analyze):
    steps = (section(chain(n), user(15)) for n in range(2, 14, 2))
    report = analyze("".join(steps) + tracked("nonzero", user(15)) * 6)
    assert groups(report) == [("recompile", "growth", 1, False), ("cpu-fallback", None, 2, False)]


def seen(kind, line=5, **fields):
    frame = Frame("main", "train.py", line)
    return Observation(kind, None, Place(frame, frames=(frame,)), **fields)


@pytest.fixture
def job(tmp_path):
    """Each of six graphs of other sizes takes a second to compile. Gives their observation too."""

    def build(*frames):
        context = context_of(tmp_path, "".join(section(step_graph(n), *frames) for n in ROWS))
        for key, record in context.run.graphs.items():
            context.run.graphs[key] = record._replace(compile_seconds=1)
        (shapes,) = recompile.find(context)

        def charged(*everything):
            found = grouped(context, {one: diagnose(context, one, ()) for one in everything})
            costs = charge(context, everything, found)
            return [
                [(one.kind, costs[one].times, costs[one].compile_seconds) for one in group]
                for group in found
            ]

        return charged, shapes

    return build


@pytest.mark.parametrize(
    ("line", "expected"), [(5, [["crash", "cpu-fallback"]]), (6, [["cpu-fallback"], ["crash"]])]
)
def test_a_fallback_that_raises_goes_with_its_crash(job, line, expected):
    found = job()[0](seen("cpu-fallback"), seen("crash", line, severity="error"))
    assert [[kind for kind, *_ in group] for group in found] == expected


def test_a_graph_break_leads_its_read_and_its_guard(job):
    (group,) = job()[0](
        seen("host-sync"),
        seen("host-sync", severity="info"),
        seen("recompile", reason="guard"),
        seen("graph-break"),
    )
    assert [kind for kind, *_ in group] == ["graph-break", "recompile", "host-sync"]


UNDER_DYNAMO = f"optimized_mod ({SITE}/torch_xla/_dynamo/dynamo_bridge.py:573)", user(20)


@pytest.mark.parametrize(
    ("claims", "frames", "is_one"), [(1, (), True), (0, UNDER_DYNAMO, True), (0, (), False)]
)
def test_a_guard_is_charged_for_the_compilations_that_follow(job, claims, frames, is_one):
    charged, shapes = job(*frames)
    cost = Cost(2, "Dynamo compilations", compile_seconds=1)
    guard = seen("recompile", reason="guard", compiled=shapes.compiled[:claims], cost=cost)
    together = [[("recompile", 2, 6), ("recompile", 0, None)]]
    apart = [[("recompile", 2, 1)], [("recompile", 5, 5)]]
    assert charged(guard, shapes) == (together if is_one else apart)


def test_a_slow_recompile_is_charged_once(job):
    charged, shapes = job()
    slow = seen("slow-compile", compiled=shapes.compiled[:1], cost=Cost(1, "compilations"))
    assert charged(shapes, slow) == [[("recompile", 5, 5), ("slow-compile", 0, None)]]


def test_the_read_that_replays_the_job_is_not_called_cheap(analyze):
    report = analyze(dump(map(chain, range(2, 14, 2)), user(15)))
    assert [(f.kind, f.reason) for f in report.findings] == [("recompile", "growth")]


def test_a_guard_behind_a_growing_recompile_is_not_called_harmless():
    report = xlalog.analyze(FIXTURES / "formats" / "capture-2.tar.xz")
    (group,) = (one for one in report.groups if "recompile" in one[0].kind and one[0].line == 14)
    assert [(f.reason, f.is_problem) for f in group] == [("guard", True), ("shape", True)]
    assert "harmless" not in group[0].advice
