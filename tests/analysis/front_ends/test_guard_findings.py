"""When failed guards and graph breaks are problems, and where they are placed."""

import pytest
from support import problems

import xlalog
from xlalog.model.dynamo import (
    BreakCause,
    Changed,
    DynamoLog,
    FunctionCompile,
    GraphBreak,
    GuardMiss,
)
from xlalog.model.graph import Frame
from xlalog.model.run import Event, GraphRecord, Recorded, Run, Timeline
from xlalog.model.terms import Cause

FILE = "/home/dev/project/train.py"
DEF, USE, CALL = Frame("step", FILE, 5), Frame("step", FILE, 7), Frame("main", FILE, 20)


def versions(count, changed=Changed.SIZE, subject="x", last_at=None):
    """`count` recompiles, each of which fails all the earlier versions' guards on one subject."""

    def misses(upto):
        return tuple(
            GuardMiss(n, changed, subject, "0", str(8 * n), frames=(USE,)) for n in range(upto)
        )

    return tuple(
        FunctionCompile(DEF, (CALL,), ("self", "x"), misses(n), 1.0, executions=last_at or n)
        for n in range(count + 1)
    )


def analyze(compiles=(), breaks=(), executions=None, events=()):
    log = DynamoLog(None, compiles, breaks, True, executions)
    kinds = tuple(dict.fromkeys(events))
    timelines = (Timeline("0", kinds, [kinds.index(one) for one in events]),) if events else ()
    run = Run(
        timelines=timelines,
        graphs={one.graph: GraphRecord(one.graph) for one in kinds},
        executions=len(events) or None,
        compilations=log.compilations,
        recorded=(Recorded((), log),),
    )
    return xlalog.analyze(run)


@pytest.mark.parametrize(
    ("count", "severities", "verdict"),
    [
        (2, [], "healthy"),
        (3, ["info"], "inconclusive"),
        (4, ["info"], "inconclusive"),
        (5, ["warning"], "problems"),
    ],
)
def test_how_many_versions_are_a_problem(count, severities, verdict):
    report = analyze(versions(count))
    assert ([one.severity for one in report.findings], report.verdict) == (severities, verdict)


@pytest.mark.parametrize(("last_at", "trend"), [(75, "bounded"), (76, "growing")])
def test_buckets_that_have_settled_are_a_note(last_at, trend):
    (finding,) = analyze(versions(6, last_at=last_at), executions=100).findings
    assert (finding.cost.trend, finding.is_problem) == (trend, trend == "growing")


def test_the_limit_is_a_problem_however_long_ago_it_was_hit():
    *compiles, last = versions(2)
    report = analyze((*compiles, last._replace(limit=2)), executions=1000)
    assert problems(report) == [("recompile", "guard", CALL.line)]


@pytest.mark.parametrize(
    ("changed", "subject", "line", "origin"),
    [
        (Changed.SIZE, "x", CALL.line, None),
        (Changed.SIZE, "x['ids']", CALL.line, None),
        (Changed.SIZE, "self.cache", USE.line, None),
        (Changed.SIZE, "history", USE.line, None),
        (Changed.VALUE, "x", USE.line, CALL.line),
        (Changed.VALUE, "x.count", USE.line, None),
    ],
)
def test_an_input_is_placed_at_the_call_and_the_rest_at_its_own_line(
    changed, subject, line, origin
):
    (finding,) = analyze(versions(5, changed, subject)).findings
    assert (finding.line, finding.origin and finding.origin.line) == (line, origin)
    assert (finding.cost.times, finding.cost.compile_seconds) == (5, 5.0)


BRANCH = GraphBreak(BreakCause.BRANCH, "Data-dependent branching", "", (USE, CALL))


def calls(count):
    resumed = Frame("torch_dynamo_resume_in_step_at_7", FILE, 7)
    return [
        Event("a", Cause.DYNAMO, (DEF, CALL)),
        Event("b", Cause.DYNAMO, (resumed, USE, CALL)),
    ] * count


@pytest.mark.parametrize(
    ("graph_break", "count", "severities"),
    [
        (BRANCH, 3, ["warning"]),
        (BRANCH, 2, ["info"]),
        (BRANCH._replace(follows_ops=False), 9, ["info"]),
        (BRANCH._replace(cause=BreakCause.REQUESTED), 9, ["info"]),
        (BRANCH._replace(cause=BreakCause.TRAINING), 9, []),
    ],
)
def test_which_graph_breaks_are_problems(graph_break, count, severities):
    report = analyze(breaks=(graph_break,), events=calls(count))
    assert [one.severity for one in report.findings if one.kind == "graph-break"] == severities


def test_a_graph_break_costs_the_graphs_that_resume_after_it():
    (finding,) = analyze(breaks=(BRANCH, BRANCH), events=calls(6)).problems
    assert (finding.line, finding.cost.times, finding.cost.per_step) == (USE.line, 6, 1)


@pytest.mark.parametrize("count", range(3, 8))
@pytest.mark.parametrize("last_at", [10, 99])
def test_nothing_is_both_growing_and_harmless(count, last_at):
    (finding,) = analyze(versions(count, last_at=last_at), executions=100).findings
    assert (finding.cost.trend == "growing") == finding.is_problem
    assert not (finding.is_problem and "harmless" in finding.advice)
