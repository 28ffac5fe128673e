from xlalog.analysis.ranking import ranked
from xlalog.model.finding import Cost, Finding


def finding(kind, seconds=None, severity="warning", **more):
    return Finding(kind, severity, "", "", cost=Cost(5, step_seconds=seconds), **more)


def order(*findings):
    return [(one.kind, one.group, one.is_symptom) for one in ranked(list(findings))]


def test_measured_seconds_decide_whatever_the_kind():
    assert order(finding("recompile", 0.1), finding("host-sync", 0.3)) == [
        ("host-sync", 1, False),
        ("recompile", 2, False),
    ]


def test_without_times_a_compilation_weighs_more_than_a_read():
    assert order(finding("host-sync"), finding("recompile"))[0][0] == "recompile"


def test_a_group_costs_what_its_findings_do_and_is_led_by_its_cause():
    assert order(
        finding("host-sync", 0.5),
        finding("recompile", 0.4, group=7, is_symptom=True),
        finding("cpu-fallback", 0.2, group=7),
    ) == [("cpu-fallback", 1, False), ("recompile", 1, True), ("host-sync", 2, False)]


def test_a_death_comes_first_and_a_note_last():
    kinds = order(
        finding("host-sync", 9, "info"),
        finding("rank-divergence", 1, "error"),
        finding("recompile", 5),
        finding("crash", None, "error"),
    )
    assert [kind for kind, *_ in kinds] == ["crash", "rank-divergence", "recompile", "host-sync"]
