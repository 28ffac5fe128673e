import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import analyze_text, codes, counter, metric

from xlalog.read.torch_xla.units import parse_time, parse_value


@pytest.mark.parametrize(
    ("printed", "seconds"),
    [
        ("006ms411.968us", 0.006411968),
        ("021ms996.827us", 0.020996827),
        ("03s793ms090.838us", 2.793090838),
    ],
)
def test_misprinted_times(printed, seconds):
    assert parse_time(printed) == pytest.approx(seconds, rel=1e-12)


def as_the_runtime_prints(nanoseconds):
    text = ""
    for unit, size in (("d", 86400e9), ("h", 3600e9), ("m", 60e9), ("s", 1e9), ("ms", 1e6)):
        if text or nanoseconds >= size:
            text += f"{nanoseconds / size:02.0f}{unit}"
        nanoseconds %= size
    return f"{text}{nanoseconds / 1000:07.3f}us"


@given(st.integers(1, 3 * 86400 * 10**9).filter(lambda n: n % 500_000))
def test_any_time_is_recovered(nanoseconds):
    assert parse_time(as_the_runtime_prints(nanoseconds)) == pytest.approx(
        nanoseconds / 1e9, abs=1e-9
    )


def test_bytes_and_plain_numbers():
    values = [parse_value(text) for text in ("28.00B", "1.50KB", "5.00", "nanB", "soon")]
    assert values == [(28, "B"), (1536, "B"), (5, ""), (None, "B"), None]


def series(steps):
    return "".join(
        f"[MetricsData; step={n - 1}]\n{metric('ExecuteTime', n)}{counter('MarkStep', n)}\n"
        for n in range(1, steps + 1)
    )


def test_a_long_series_is_thinned_and_keeps_its_ends(tmp_path):
    report = analyze_text(tmp_path, series(3001))
    (points,) = [one.points for one in report.series]
    assert (points[0], points[-1], len(points) <= 512) == ((0, 1), (3000, 3001), True)
    assert report.summary.executions == 3001


def test_counters_that_dynamo_zeroed_still_name_their_ops(tmp_path):
    text = "\n".join(
        metric("ExecuteTime", n) + extra
        for n, extra in ((1, counter("aten::mode", 1)), (2, counter("MarkStep", 1)))
    )
    report = analyze_text(tmp_path, text)
    assert (report.fallback_ops, dict(report.counters)) == (("aten::mode",), {"MarkStep": 1})


def test_an_appended_run_is_noticed(tmp_path):
    assert codes(analyze_text(tmp_path, series(5) + series(3))) == {"several-runs"}


def test_a_second_threads_steps_are_no_second_run(tmp_path):
    text = series(5) + f"[MetricsData; step=0]\n{metric('ExecuteTime', 6)}"
    report = analyze_text(tmp_path, text)
    assert (codes(report), report.series[0].points[-1]) == (set(), (5, 6))


REPORT = metric("CompileTime", 240) + counter("CachedCompile", 10) + counter("aten::nonzero", 33)
PASTED = {
    "bold": re.sub(r"(?m)^\w+: .*", r"**\g<0>**", REPORT),
    "annotated": REPORT.replace("aten::nonzero", "aten::nonzero  <--- this one"),
    "one line": " ".join(REPORT.split()),
    "a line each": REPORT.replace("\n  ", " "),
    "a REPL's repr": repr(REPORT),
    "two ranks at once": "".join(line * 2 for line in REPORT.splitlines(keepends=True)),
    "after prose": "If an op is not lowered it shows as aten::xxx.\n" + REPORT,
}


@pytest.mark.parametrize("form", PASTED)
def test_as_people_paste_it(tmp_path, form):
    report = analyze_text(tmp_path, PASTED[form])
    assert report.metrics["CompileTime"][:2] == (240, 1.0)
    assert dict(report.counters) == {"CachedCompile": 10, "aten::nonzero": 33}
    assert (report.fallback_ops, report.warnings) == (("aten::nonzero",), ())


def test_profiler_messages_joined_wrapped_and_commented(tmp_path):
    report = analyze_text(
        tmp_path,
        "pt-xla-profiler: CompileTime too frequent: 21 counts during 11 steps pt-xla-profiler: "
        "ExecuteTime too slow: longest instance took 01m12s123ms. Op(s) not lowered: aten::a,\n"
        "aten::b,  Please open a GitHub issue. I thought that aten::mul was the cause.",
    )
    assert report.fallback_ops == ("aten::a", "aten::b")
    assert {f.kind for f in report.problems} == {"recompile", "slow-execution", "cpu-fallback"}


def test_cache_misses_count_when_the_head_is_cut_off(tmp_path):
    report = analyze_text(tmp_path, counter("MarkStep", 60) + counter("UncachedCompile", 58))
    assert report.summary.compilations == 58
    assert report.problems[0].message.startswith("58 compilations in 60 steps.")


@pytest.mark.parametrize(("growth", "trend"), [(0, "bounded"), (1, None)])
def test_a_complaint_whose_count_stands_still(tmp_path, growth, trend):
    lines = (
        f"pt-xla-profiler: CompileTime too frequent: {14 + growth * step} counts during {step} "
        "steps\n"
        for step in range(11, 28)
    )
    (finding,) = analyze_text(tmp_path, "".join(lines)).findings
    assert (finding.cost.trend, "in 27 steps" in finding.message) == (trend, True)


@pytest.mark.parametrize(("later", "warnings"), [(3, {"several-runs"}), (97, set())])
def test_reports_from_before_and_after_a_fix(tmp_path, later, warnings):
    text = f"{metric('CompileTime', 96)}\nAfter padding:\n{metric('CompileTime', later)}"
    assert codes(analyze_text(tmp_path, text)) == warnings


def test_each_fallback_op_gets_its_own_cure(tmp_path):
    text = counter("aten::_linalg_svd", 300) + counter("aten::nonzero", 600)
    advice = analyze_text(tmp_path, text).findings[0].advice
    assert re.match(r"aten::nonzero: Keep the size fixed.* aten::_linalg_svd: .* Write it", advice)


@pytest.mark.parametrize(
    "text",
    [
        counter("torchvision::nms", 10) + counter("xla::add", 10),
        "pt-xla-profiler: Op(s) not lowered: torchvision::nms, aten::_local_scalar_dense,  Please",
        'FRAME (count=10):\nUnlowered Op: "torchvision::nms"\n',
    ],
    ids=["metrics", "profiler", "tracker"],
)
def test_a_fallback_outside_aten(tmp_path, text):
    assert analyze_text(tmp_path, text).fallback_ops == ("torchvision::nms",)
