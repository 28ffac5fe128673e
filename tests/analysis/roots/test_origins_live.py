import sys
import zipfile

import pytest
from support import ROOT, run_cli

import xlalog

pytestmark = pytest.mark.live


@pytest.fixture(scope="module")
def captured(tmp_path_factory):
    capture = tmp_path_factory.mktemp("origins") / "capture"
    job = ROOT / "tests" / "capture" / "jobs" / "other_peoples_code.py"
    done = run_cli(
        "capture", "--python", sys.executable, "-o", capture, job, env={"PJRT_DEVICE": "CPU"}
    )
    assert done.returncode == 0, done.stderr
    return capture, done.stdout


def explained(report):
    return {f.kind: (f.origin, f.library_frame, f.library_lines, f.advice) for f in report.problems}


def test_a_changing_input_is_named_with_its_collate_function(captured):
    origin, *_ = explained(xlalog.analyze(captured[0]))["recompile"]
    assert (origin.name, origin.function) == ('batch["signal"]', "collate")
    assert "pad_sequence" in origin.source


def test_an_option_of_torchs_is_named_with_its_condition(captured):
    origin, frame, lines, advice = explained(xlalog.analyze(captured[0]))["cpu-fallback"]
    assert (origin.name, frame.file) == ("max_norm", "torch/nn/modules/sparse.py")
    assert lines[0].owner == "Embedding"
    assert "if max_norm is not None:" in [line.source for line in lines]
    assert ("tests max_norm=1.0" in advice, "max_norm=None" in advice) == (True, False)


def test_the_job_computes_the_same_and_is_no_longer_traced_once_settled(captured):
    assert captured[1].split() == ["70.0", "None"]


def test_a_bundle_explains_the_same_with_only_the_source_that_it_quotes(captured, tmp_path):
    whole, bare = tmp_path / "whole.zip", tmp_path / "bare.zip"
    assert run_cli("bundle", captured[0], "-o", whole, "--no-redact").returncode == 0
    assert run_cli("bundle", captured[0], "-o", bare, "--no-source").returncode == 0
    assert explained(xlalog.analyze(whole)) == explained(xlalog.analyze(captured[0]))
    kept, stripped = (
        b"".join(map(archive.read, archive.namelist()))
        for archive in map(zipfile.ZipFile, (whole, bare))
    )
    assert b"pad_sequence(rows" in kept
    assert b"no report quotes" not in kept
    assert b"pad_sequence(rows" not in stripped
    assert b"max_norm is not None" not in stripped
