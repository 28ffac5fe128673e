"""Ranks that stop doing the same thing."""

import pytest
from built_logs import (
    STEADY,
    chain,
    dump,
    ranks,
    sliced,
)
from support import (
    section,
    step_graph,
    user,
)


def test_a_rank_that_skips_a_line_is_blamed_on_that_line(tmp_path):
    with_read = dump([step_graph()] * 3) + section(chain(1), user(15)) + dump([step_graph()] * 3)
    (finding,) = ranks(tmp_path, with_read, STEADY, with_read).problems
    assert (finding.kind, finding.line) == ("rank-divergence", 15)
    assert finding.message.startswith("At execution 4, ranks 0, 2 did one thing")


def test_a_rank_with_another_shape(tmp_path):
    odd = dump([step_graph()] * 5 + [step_graph(3)])
    (finding,) = ranks(tmp_path, STEADY, STEADY, odd).problems
    assert finding.line == 10
    assert (
        "rank 2 ran a different graph from ranks 0-1. An input changes from float32[4, 8]"
        in finding.message
    )


def test_a_rank_with_more_steps(tmp_path):
    (finding,) = ranks(tmp_path, STEADY, STEADY + section(step_graph())).problems
    assert (
        "rank 1 went on (explicit sync at train.py:20) after rank 0 had finished" in finding.message
    )


@pytest.mark.parametrize(
    "first",
    [STEADY, STEADY + section(chain(1), user(30)), STEADY[: len(STEADY) * 3 // 5]],
    ids=["alike", "reads the final result", "cut off"],
)
def test_ranks_that_agree_are_quiet(tmp_path, first):
    assert ranks(tmp_path, first, STEADY, STEADY).verdict == "healthy"


def test_a_value_that_depends_on_the_rank_is_a_note(tmp_path):
    report = ranks(tmp_path, *(dump([sliced(8 * rank)] * 6) for rank in range(12)))
    assert [(f.kind, f.severity, f.line) for f in report.findings] == [
        ("rank-divergence", "info", 11)
    ]


def test_such_a_value_hides_no_later_divergence(tmp_path):
    odd = dump([sliced(8)] * 5 + [sliced(8, rows=3)])
    (finding,) = ranks(tmp_path, dump([sliced(0)] * 6), odd).problems
    assert (finding.line, finding.message[:14]) == (10, "At execution 6")
