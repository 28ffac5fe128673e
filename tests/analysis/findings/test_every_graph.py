"""Every graph and every rank is examined, whatever their size and number."""

import re

import pytest
from built_logs import context_of, dump, fan, ranks, sliced
from hypothesis import given, settings
from hypothesis import strategies as st
from support import FIXTURES, RUNS, SYNC, analyze_text, ir, logs, problems, section, user

import xlalog
from xlalog.analysis.code.stacks import StackOptions
from xlalog.analysis.context import Context
from xlalog.analysis.diff.compare import comparer
from xlalog.analysis.repeats.compiles import explain
from xlalog.model.census import census_of
from xlalog.read.graphs.forms import StoredGraph


def model(layers, length, tail=()):
    """An input on line 13, `layers` times three ops, and then `tail`, as (op, line)."""
    shape = f"f32[4,{length}]{{1,0}}"
    ops = [("tanh", 5), ("relu", 6), ("sigmoid", 7)] * layers + list(tail)
    chain = ((shape, f"aten::{op}(%{at})", line) for at, (op, line) in enumerate(ops))
    return ir((shape, "xla::device_data()", 13), *chain)


def told(report):
    return [
        (f.kind, f.reason, f.severity, f.line, f.cost.times, f.cost.trend, f.group)
        for f in report.findings
    ]


def after_warm_up(layers):
    tails = [[], [("neg", 15)], [("neg", 15), ("abs", 17)], [], [("neg", 15), ("sqrt", 18)]]
    steps = [(128, tail) for tail in tails] + [(129 + n // 3, []) for n in range(45)]
    return dump(model(layers, *step) for step in steps)


def mid_run(layers):
    steps = [(length, []) for length in (64, 128, 256, 512)]
    steps += [(512, [("neg", 17)] * rounds) for rounds in range(1, 41)] + [(100, []), (37, [])]
    return dump(model(layers, *step) for step in steps)


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (after_warm_up, [("recompile", "shape", 13)]),
        (mid_run, [("recompile", "structure", 17), ("recompile", "shape", 13)]),
    ],
)
def test_a_storm_of_large_graphs_reads_as_its_small_twin(analyze, make, expected):
    small, large = analyze(make(100)), analyze(make(1200))
    assert problems(large) == expected
    assert told(large) == told(small)
    assert [f.message for f in large.findings] == [f.message for f in small.findings]


def test_one_pair_is_opened_for_each_kind_of_difference(tmp_path):
    context = context_of(tmp_path, dump(model(20, length) for length in range(100, 160)))
    explained = explain(context)
    assert [one.changes[0].after for one in explained[1:]] == [
        f"f32[4,{length}]" for length in range(101, 160)
    ]
    assert len(context.graphs.opened) == 2


def test_a_cause_is_not_hidden_by_a_first_pair_in_which_it_moves_like_another(analyze):
    steps = [(4, 4), (5, 5), (16, 9), (24, 31), (32, 13), (40, 23), (48, 17)]
    report = analyze(dump(sliced(start, rows) for start, rows in steps))
    assert problems(report) == [("recompile", "shape", 10), ("recompile", "constant", 11)]


@pytest.mark.parametrize("name", [name for name in RUNS if "-2.9" in name or "-2.1" in name])
def test_a_pair_that_is_not_opened_reads_as_if_it_were(name):
    context = Context(xlalog.load(logs(name)), StackOptions(), None)

    def essence(changes):
        return [(c.reason, c.place.user, c.before, c.after) for c in changes]

    for one in (one for one in explain(context) if one.difference):
        opened = comparer(context).differ.changes(one.earlier.graph, one.compile.graph)
        assert essence(one.changes) == essence(opened.found)


@pytest.mark.parametrize(
    "path",
    [
        *sorted((FIXTURES / "forms").iterdir()),
        *sorted((FIXTURES / "pastes").glob("ir-*/input.txt")),
    ],
    ids=lambda path: f"{path.parent.name}-{path.stem}",
)
def test_a_census_counts_what_the_parser_builds(path):
    bodies = [record.body for record in xlalog.load(path).graphs.values() if record.body]
    assert bodies and all(isinstance(body, StoredGraph) for body in bodies)
    for body in bodies:
        assert list(body.census().items()) == list(census_of(body.parse().nodes).items())


def one_rank(faulty):
    for rank in range(32):
        lengths = range(8, 20) if rank == faulty else [8] * 12
        yield "".join(section(model(3, length), salt=str(rank)) for length in lengths)


@pytest.mark.parametrize("faulty", [0, 3, 25])
def test_one_rank_of_many_recompiles(tmp_path, faulty):
    cause, symptom = ranks(tmp_path, *one_rank(faulty)).findings
    assert (cause.reason, cause.line, cause.cost.times) == ("shape", 13, 11)
    assert cause.evidence == (f"Only on rank {faulty}.",)
    assert (symptom.kind, symptom.group) == ("rank-divergence", cause.group)
    assert f"rank {faulty} ran a different graph" in symptom.message


def test_one_rank_of_many_reads(tmp_path):
    def rank(number):
        read = section(fan(["sum"]), user(15)) * (number == 30)
        return (read + section(model(1, 8), salt=str(number))) * 6

    assert ("host-sync", None, 15) in problems(ranks(tmp_path, *map(rank, range(32))))


STEPS = st.lists(st.tuples(st.integers(8, 14), st.integers(0, 5)), min_size=1, max_size=14)


def run_of(steps, layers):
    return dump(model(layers, length, [("neg", 17)] * rounds) for length, rounds in steps)


@settings(max_examples=25)
@given(STEPS, st.integers(6, 60))
def test_larger_graphs_change_no_finding(tmp_path_factory, steps, layers):
    folder = tmp_path_factory.mktemp("log")
    small, large = (analyze_text(folder, run_of(steps, size)) for size in (5, layers))
    assert (told(large), large.verdict) == (told(small), small.verdict)


@settings(max_examples=25)
@given(st.lists(STEPS, min_size=2, max_size=4), st.randoms(use_true_random=False))
def test_renumbering_ranks_changes_no_finding(tmp_path_factory, jobs, random):
    dumps = [run_of(steps, 2) for steps in jobs]
    first = ranks(tmp_path_factory.mktemp("ranks"), *dumps)
    second = ranks(tmp_path_factory.mktemp("ranks"), *random.sample(dumps, len(dumps)))
    assert (told(second), second.verdict) == (told(first), first.verdict)


def relative(folder, sections):
    """Whether the last graph is compared with the first."""
    first, *_, last = explain(context_of(folder, "".join(sections)))
    return last.earlier == first.compile


@pytest.mark.parametrize(("between", "expected"), [(7, True), (8, False)])
def test_how_far_back_a_relative_is_at_its_site(tmp_path, between, expected):
    others = [fan([f"op{number}"] * 12) for number in range(between)]
    bodies = [fan(["tanh"] * 12), *others, fan(["tanh"] * 12, rows=5)]
    assert relative(tmp_path, map(section, bodies)) == expected


@pytest.mark.parametrize(
    ("between", "nodes", "expected"), [(3, 12, True), (4, 12, False), (0, 11, False)]
)
def test_a_relative_at_another_site(tmp_path, between, nodes, expected):
    others = [fan([f"op{number}"] * 12) for number in range(between)]
    bodies = [fan(["tanh"] * (nodes - 1)), *others, fan(["tanh"] * (nodes - 1), rows=5)]
    sections = (section(body, SYNC, user(20 + at)) for at, body in enumerate(bodies))
    assert relative(tmp_path, sections) == expected


@pytest.mark.parametrize(("shared", "expected"), [(12, True), (11, False)])
def test_how_many_of_twenty_ops_relatives_share(tmp_path, shared, expected):
    bodies = fan(["tanh"] * 19), fan(["tanh"] * (shared - 1) + ["exp"] * (20 - shared))
    assert relative(tmp_path, map(section, bodies)) == expected


def difference(folder, before, after):
    context = context_of(folder, section(before) + section(after))
    return comparer(context).difference(*context.run.graphs)


@pytest.mark.parametrize(
    ("nodes", "lost", "expected"), [(100, 30, True), (100, 31, False), (8, 3, True), (8, 4, False)]
)
def test_how_much_a_replay_may_lack(tmp_path, nodes, lost, expected):
    kept = [f"op{number}" for number in range(nodes - 1 - lost)]
    before, after = fan(kept + ["abs"] * lost), fan(kept + ["exp"] * (lost + 1))
    assert difference(tmp_path, before, after).replays == expected


@pytest.mark.parametrize(
    ("ops", "located", "expected"), [(21, 2, True), (19, 2, False), (20, 17, True), (20, 18, False)]
)
def test_when_a_graph_lacks_its_locations(tmp_path, ops, located, expected):
    after = fan(["tanh"] * ops, rows=5)
    after = re.sub(r", location=main@train.py:11", "", after, count=ops - located)
    assert difference(tmp_path, fan(["tanh"] * 20), after).borrows_lines == expected


def test_a_constant_is_found_behind_hundreds_that_follow_another(analyze):
    def step(first, second):
        layers = [("f32[]", "prim::Constant()", 11, f"value={first}")] * 2500
        return ir(*layers, ("f32[]", "prim::Constant()", 12, f"value={second}"))

    steps = (step(*pair) for pair in [(2, 30), (3, 71), (4, 19), (5, 53), (6, 97)])
    assert [finding.line for finding in analyze(dump(steps)).problems] == [11, 12]
