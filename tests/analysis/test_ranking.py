from xlalog.analysis.problems import ranked
from xlalog.model.diagnosis import Cost
from xlalog.model.finding import Finding


def finding(kind, seconds=None, severity="warning", compiling=None, group=None):
    cost = Cost(5, step_seconds=seconds, compile_seconds=compiling)
    return Finding(kind, severity, "", "", cost=cost, group=group or hash(kind))


def order(*findings):
    return [(one.kind, one.group, one.is_symptom) for one in ranked(findings, steps=20)]


def test_measured_seconds_decide_whatever_the_kind():
    assert order(finding("recompile", 0.1), finding("host-sync", 0.3)) == [
        ("host-sync", 1, False),
        ("recompile", 2, False),
    ]


def test_without_times_a_compilation_weighs_more_than_a_read():
    assert order(finding("host-sync"), finding("recompile"))[0][0] == "recompile"


def test_compiling_that_is_no_part_of_the_mean_step_still_counts():
    """As that of a missed guard, or of another process."""
    compiling = finding("recompile", compiling=1.5)
    assert order(finding("repeated-upload", 0.007), compiling)[0][0] == "recompile"
    assert order(finding("repeated-upload", 0.1), compiling)[0][0] == "repeated-upload"


def test_a_group_costs_what_its_findings_do_and_is_led_by_its_cause():
    assert order(
        finding("host-sync", 0.5),
        finding("cpu-fallback", 0.2, group=7),
        finding("recompile", 0.4, group=7),
    ) == [("cpu-fallback", 1, False), ("recompile", 1, True), ("host-sync", 2, False)]


def test_a_death_comes_first_and_a_note_last():
    kinds = order(
        finding("host-sync", 9, "info"),
        finding("rank-divergence", 1, "error"),
        finding("recompile", 5),
        finding("crash", None, "error"),
    )
    assert [kind for kind, *_ in kinds] == ["crash", "rank-divergence", "recompile", "host-sync"]
