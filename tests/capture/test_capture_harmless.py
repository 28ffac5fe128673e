"""The probe changes nothing that a real job can see, and `--steps` stops any loop."""

import json

import pytest
from capture_support import capture, line_of, with_jobs

import xlalog
from xlalog.model.code import Code
from xlalog.model.samples import RepeatedUploads, Unsynced

pytestmark = pytest.mark.live
QUICK = {"XLA_FLAGS": "--xla_backend_optimization_level=0"}


@pytest.fixture(scope="module")
def touchy(tmp_path_factory):
    result = capture(["touchy.py"], with_jobs(tmp_path_factory.mktemp("touchy")), **QUICK)
    assert (result.status, result.facts["error"]) == (0, None), result.stderr
    return json.loads(result.stdout), xlalog.load(result.folder)


def test_all_that_the_jobs_signal_handler_raises_reaches_the_job(touchy):
    assert touchy[0]["caught"] == touchy[0]["raised"] == 8


def test_no_function_of_torch_is_replaced_and_no_hook_stays(touchy):
    assert (touchy[0]["replaced"], touchy[0]["kept alive"], touchy[0]["as found"]) == (0, 0, True)


def test_a_torch_function_mode_sees_only_the_jobs_calls(touchy):
    assert touchy[0]["calls"] == {"to": 4, "mean": 4, "device": 4}  # The sync makes a device.


def test_repeated_uploads_are_found_with_none_of_our_frames(touchy):
    (uploads,) = touchy[1].facts(RepeatedUploads)
    lines = {line_of("touchy.py", "# from NumPy"), line_of("touchy.py", "# from torch")}
    assert lines <= {one.frames[0].line for one in uploads.tensors}
    assert {frame.basename for one in uploads.tensors for frame in one.frames} == {"touchy.py"}


def test_the_lines_that_upload_and_that_built_a_module_or_an_optimizer_are_recorded(touchy):
    (code,) = touchy[1].facts(Code)
    assert line_of("touchy.py", "# from NumPy") in {frame.line for frame in code.uploads}
    built = {one.built_at.line for one in code.lines if one.owner == "BatchNorm1d" and one.built_at}
    assert built == {line_of("touchy.py", "# built")}
    made = {one.built_at.line for one in code.lines if one.owner == "SGD" and one.built_at}
    assert made == {line_of("touchy.py", "# made")}


def test_steps_stops_loops_that_never_sync_and_no_other_too_early(project):
    loops = "trains has_two_optimizers syncs_after_reading_in_a_loop only_infers".split()
    result = capture(["--steps", "3", "unsynced.py", *loops], project, **QUICK)
    done = {words[0]: words[1:] for words in map(str.split, result.stdout.splitlines())}
    assert result.ending == ("steps", 0, None)
    assert done["trains"] == ["step"] * 2
    assert done["has_two_optimizers"] == ["first", "step", "first", "step", "first"]
    assert done["syncs_after_reading_in_a_loop"] == ["updated", "step"] * 2 + ["updated"]
    assert len(done["only_infers"]) >= 2  # Its first graphs run before it is followed.
    assert [one.steps for one in xlalog.load(result.folder).facts(Unsynced)] == [3, 3]


def test_a_loop_whose_graph_grows_in_each_step_is_stopped_early(project):
    result = capture(["--steps", "20", "unsynced.py", "reads_in_each_step"], project, **QUICK)
    (fact,) = xlalog.load(result.folder).facts(Unsynced)
    lines = [frame.line for frame in fact.frames if frame.basename == "unsynced.py"]
    assert (fact.steps, lines[0]) == (5, line_of("unsynced.py", "# the update"))
    assert "stopped after 5 steps, since it never syncs" in result.stderr


def test_a_loop_that_runs_no_graph_is_stopped_when_asked_and_recorded(project):
    result = capture(["--steps", "8", "unsynced.py", "trains"], project, **QUICK)
    assert [one.steps for one in xlalog.load(result.folder).facts(Unsynced)] == [8]
    assert "stopped after 8 steps;" in result.stderr
