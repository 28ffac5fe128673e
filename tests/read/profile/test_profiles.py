"""A profile on its own, laid out as a TPU's is."""

import gzip
import json

import pytest
from built_profiles import PEAK_BYTES, PEAK_FLOPS, Op, profile
from support import analyze_text, run_cli

import xlalog

STEP = [
    Op("fusion.1", 100, line=11, flops=int(PEAK_FLOPS * 60e-6), bytes=1000),
    Op("while.2", 10, line=12, flops=10**15, body=(Op("fusion.3", 150, line=13),) * 2),
    Op("copy.4", 50, line=14, bytes=int(PEAK_BYTES * 45e-6)),
    Op("all-reduce.5", 30, line=11),
    Op("fusion.1", 10, program=8),
]


def analyzed(folder, *devices, name="host.xplane.pb"):
    return analyze_text(folder, profile(*devices, steps=3), name)


def microseconds(entries):
    return [round(entry["seconds"] * 1e6) for entry in entries]


def test_an_ops_time_is_its_own_and_the_mean_over_devices(tmp_path):
    slower = [Op("fusion.1", 300, line=11), *STEP[1:]]
    time = analyzed(tmp_path, STEP, slower).to_dict()["device_time"]
    names = [op["name"] for op in time["ops"]]
    assert names[:4] == ["fusion.3", "fusion.1", "copy.4", "all-reduce.5"]
    assert microseconds(time["ops"]) == [900, 600, 150, 90, 30, 30]
    assert (time["seconds"], time["steps"], time["devices"]) == (pytest.approx(1800e-6), None, 2)


def test_a_profile_without_the_devices_clock_gives_the_same(tmp_path):
    old = analyze_text(tmp_path, profile(STEP, steps=3, has_clock=False), "old.xplane.pb")
    assert old.device_time == analyzed(tmp_path, STEP).device_time


def test_lines_are_the_users_and_leave_out_collectives(tmp_path):
    time = analyzed(tmp_path, STEP).to_dict()["device_time"]
    assert {line["file"] for line in time["lines"]} == {"/home/dev/project/train.py"}
    assert [line["line"] for line in time["lines"]] == [13, 11, 14, 12]
    assert microseconds(time["lines"]) == [900, 300, 150, 30]
    assert time["collective_seconds"] == pytest.approx(90e-6)


def test_each_line_is_held_against_the_nearer_peak(tmp_path):
    lines = analyzed(tmp_path, STEP).to_dict()["device_time"]["lines"]
    assert {line["line"]: (line["bound"], line["peak_share"]) for line in lines} == {
        11: ("compute", pytest.approx(0.6)),
        14: ("memory", pytest.approx(0.9)),
        12: (None, None),
        13: (None, None),
    }


def test_a_profile_alone_names_the_line_and_is_not_called_healthy(tmp_path):
    report = analyzed(tmp_path, STEP)
    assert report.verdict == "inconclusive"
    for format in ("text", "markdown", "html"):
        assert "60% of the device" in report.render(format)
    assert "/home/dev" not in report.render("json", redact=True)
    assert report.device_frame().seconds.sum() == pytest.approx(1500e-6)


def test_it_is_found_in_a_folder_compressed_or_renamed(tmp_path):
    folder = tmp_path / "plugins" / "profile" / "2026_01_01"
    folder.mkdir(parents=True)
    expected = analyzed(folder, STEP).device_time
    (folder / "host.trace.json.gz").write_bytes(gzip.compress(b'{"traceEvents": []}'))
    whole = xlalog.analyze(tmp_path)
    assert (whole.device_time, whole.warnings) == (expected, ())
    packed = gzip.compress(profile(STEP, steps=3))
    assert analyze_text(tmp_path, packed, "download (1).gz").device_time == expected


def test_a_bundle_keeps_the_figures_and_drops_the_home(tmp_path):
    report = analyzed(tmp_path, STEP)
    assert run_cli("bundle", "host.xplane.pb", "-o", "b.zip", cwd=tmp_path).returncode == 0
    kept = xlalog.analyze(tmp_path / "b.zip").to_dict()["device_time"]
    assert microseconds(kept["lines"]) == microseconds(report.to_dict()["device_time"]["lines"])
    assert "/home/dev" not in json.dumps(kept)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (profile(STEP)[:-200], "cut-off or damaged"),
        (b"loss 0.25\n" * 50, "not a profile"),
        (profile(), "no op of a device"),
    ],
    ids=["cut-off", "foreign", "stopped-early"],
)
def test_a_bad_profile_gets_a_clear_error(tmp_path, data, cause):
    with pytest.raises(xlalog.XlalogError, match=cause):
        analyze_text(tmp_path, data, "host.xplane.pb")
