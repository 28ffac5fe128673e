"""What the first lines of a report say."""

import dataclasses
import io

import pytest
from built_reports import CONDITION, FULL, OPTION, ORIGIN_SOURCE, PEAK, READ, RECOMPILE, STEP, TIME

import xlalog
from xlalog.model.diagnosis import Cost, Cure, Edit
from xlalog.model.step_time import Parts, StepTime
from xlalog.report import html, markdown
from xlalog.report.terminal import print_report
from xlalog.report.terminal.screen import Screen


def text(**changes):
    print_report(dataclasses.replace(FULL, **changes), out := io.StringIO())
    return out.getvalue()


def test_a_problem_leads_with_its_origin_and_carries_its_symptoms():
    problem = text(findings=(OPTION, READ)).split("\n\n")[1].split("\n")
    assert problem[0] == f"recompile  train.py:12  {ORIGIN_SOURCE}"
    assert problem[2] == f"    in Norm, torch/nn/modules/batchnorm.py:174  {CONDITION}"
    assert problem[3].startswith("    reached from train.py:26  loss =")
    assert problem[-2:] == [
        "  It also causes host-sync at train.py:26 (10 reads).",
        "  Give `momentum` a number.",
    ]


@pytest.mark.parametrize(
    ("render", "mark"), [(markdown.render, "#### "), (html.render, "<article")]
)
def test_the_other_screens_show_one_problem_too(render, mark):
    page = render(dataclasses.replace(FULL, findings=(OPTION, READ)))
    assert page.count(mark) == 1
    assert all(words in page for words in ("train.py:12", "reached from", "With the same cause"))
    assert READ.advice not in page


def test_our_own_cost_is_not_blamed_on_the_job():
    assert (
        "A step takes 1.9 s: 71% compiling, 22% waiting for input. The capture adds 300 ms."
        in " ".join(text().split())
    )


@pytest.mark.parametrize(
    ("parts", "busy", "is_said"),
    [(Parts(input=1), 0.75, True), (Parts(input=1), 0.4, False), (Parts(device=1), 0.75, False)],
)
def test_a_wait_that_the_device_works_through_is_said_to_be_one(parts, busy, is_said):
    screen = " ".join(text(time=StepTime(8, 1, busy, parts)).split())
    assert ("Meanwhile the device is busy" in screen) == is_said


def test_a_long_class_name_and_path_are_both_shown_whole():
    owner, file = "FlowMatchEulerDiscreteScheduler", "diffusers/schedulers/" + "s" * 40 + ".py"
    line = OPTION.library_lines[0]
    line = line._replace(owner=owner, frame=line.frame._replace(file=file))
    screen = text(findings=(dataclasses.replace(OPTION, library_lines=(line,)),))
    assert f"\n    in {owner},\n    {file}:174\n" in screen


def test_metrics_alone_give_amounts_and_no_shares():
    time = StepTime(8, None, 0.25, Parts(compile=1.5))
    assert "A mean step has 1.5 s compiling, 250 ms of work on the device." in text(time=time)


def test_the_top_problems_are_all_on_the_first_screen():
    long = dataclasses.replace(RECOMPILE, evidence=("Evidence. " * 20,) * 4)
    findings = tuple(dataclasses.replace(long, line=line) for line in (101, 102, 103, 104))
    first_screen = "\n".join(text(findings=findings).split("\n")[:24])
    assert all(f"train.py:{line}" in first_screen for line in (101, 102, 103, 104))
    assert text(findings=(RECOMPILE, OPTION)).count("train.py:12") == 1


def test_the_page_has_a_bar_for_each_step_and_cuts_the_warm_up():
    page = html.render(FULL)
    assert page.count("<title>Step ") == len(TIME.bars)
    assert page.count('<rect class="cut"') == 1
    assert 'points="0.0,66.7 50.0,0.0 100.0,33.3"' in page


def test_compare_gives_times_and_memory_and_counts_causes():
    before = dataclasses.replace(FULL, findings=(OPTION, READ), run_time=None)
    after = dataclasses.replace(
        FULL,
        verdict="healthy",
        findings=(),
        run_time=None,
        time=TIME._replace(step_seconds=0.85, parts=STEP._replace(compile=0.0)),
        peak_memory=PEAK._replace(bytes=1 << 30, estimated=False),
    )
    result = xlalog.compare(before, after)
    shown = " ".join(str(result).split())
    assert shown.startswith("1 fixed, 0 new, 0 unchanged A step went from 1.9 s to 550 ms.")
    assert "time of a step" in shown and "1.4 s 0 s compiling" in shown
    assert "about 3.00 GiB 1.00 GiB peak memory" in shown
    assert len(result.to_dict()["fixed"]) == 2


def test_a_symptom_that_only_repeats_its_cause_is_not_shown():
    echo = dataclasses.replace(OPTION, is_symptom=True, cost=OPTION.cost._replace(times=0))
    assert "same" not in text(findings=(OPTION, echo)).partition("Where a step")[0]
    elsewhere = text(findings=(OPTION, dataclasses.replace(echo, line=40)))
    assert "The same happens at train.py:40" in elsewhere


def test_no_problem_also_causes_itself():
    more = dataclasses.replace(OPTION, is_symptom=True)
    assert "also causes" not in text(findings=(OPTION, more))


def test_a_trend_is_no_cost():
    assert "Cost:" not in text(findings=(dataclasses.replace(OPTION, cost=Cost(trend="growing")),))


def test_the_line_is_shown_as_the_cure_rewrites_it():
    edit = Edit("/app/train.py", 12, "norm = BatchNorm1d(8, momentum=0.1)")
    cured = dataclasses.replace(OPTION, cures=(Cure("fixed-momentum", edit=edit),))
    assert "train.py:12 would read  norm = BatchNorm1d(8, momentum=0.1)" in text(findings=(cured,))


def test_a_table_loses_nothing_at_80_columns():
    row = "256.00 KiB", "1", f"{'long_' * 9}name.py:17", "input f32[1024,1024]", "split 4x1"
    out = io.StringIO()
    Screen(out).table(("bytes", "count", "line", "tensor", "sharding"), [row], numeric=2)
    lines = out.getvalue().splitlines()
    assert max(map(len, lines)) <= 80
    assert lines[0].split() == ["bytes", "count", "line", "tensor", "sharding"]
    assert sorted("".join(lines[1:]).replace(" ", "")) == sorted("".join(row).replace(" ", ""))
    assert all(cell in lines[1] for cell in (row[0], row[3], row[4]))
