"""Wrong numbers and the comparison of results, on real torch_xla."""

import json
import re
import shutil
import sys
import zipfile
from pathlib import Path

import pytest
from capture_support import environment, run
from support import ROOT, codes, problems, run_cli

import xlalog
from xlalog.capture import supervisor
from xlalog.model.numbers import Numbers

pytestmark = pytest.mark.live

SCRIPT = Path(__file__).with_name("numbers_jobs.py")
SOURCE = SCRIPT.read_text()
QUICK = (
    "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true "
    "--xla_cpu_use_fusion_emitters=false"
)

# By job: the cure's id, the step, words of the message, and the cure as the job applies it.
FAULTS = {
    "root_at_zero": ("root-at-zero", 3, "gradient of `sqrt`", "x.clamp_min(1e-12).sqrt()"),
    "norm_at_zero": ("root-at-zero", 3, "backward", "x.square().sum(-1).clamp_min(1e-12).sqrt()"),
    "log_of_zero": ("log-of-zero", 3, "`log` makes an infinity", "x.clamp_min(1e-12).log()"),
    "division_by_zero": ("division-by-zero", 3, "`div` makes NaN", "x / n.clamp_min(1e-12)"),
    "overflow_in_exp": ("overflow-in-exp", 3, "`exp`", "x.clamp_max(80).exp()"),
    "all_masked": ("all-masked", 3, "`softmax` makes NaN", "torch.finfo(torch.bfloat16).min"),
    "mask_times_zero": ("mask-times-zero", 1, "`mul`", "x.masked_fill(mask, value)"),
    "bfloat16_minimum": ("bfloat16-minimum", 3, "`mul`", "torch.finfo(torch.bfloat16).min"),
    "no_labels": ("no-labels", 3, "nll_loss", "(labels != ignore_index).sum().clamp_min(1)"),
    "bad_batch": ("bad-batch", 3, "uploaded here holds NaN", "batch.nan_to_num(0, 0, 0)"),
    "id_in_range": ("id-in-range", 3, "the id 4, for a table of 4 rows", ""),
    "label_in_range": ("label-in-range", 3, "the label -1, for 4 classes", "ignore_index=-1"),
    "index_in_range": ("index-in-range", 3, "`gather`", ""),
}
SLOW = {
    "slow:falls-back": "cpu-fallback",
    "slow:recompiles": "recompile",
    "slow:reads": "host-sync",
}
DROPS = ["times_out_as_it_drops:optimizer", "times_out_as_it_drops:model"]


def line_of(mark, within=""):
    start = SOURCE.index(f"def {within}")
    return SOURCE.count("\n", 0, SOURCE.index(mark, start)) + 1


class Jobs:
    """One capture of many jobs, cut into a capture of each."""

    def __init__(self, folder, jobs, **options):
        self._folder = folder
        with pytest.MonkeyPatch.context() as patch:
            patch.chdir(folder)
            patch.setattr("os.environ", environment(XLA_FLAGS=QUICK))
            command = [sys.executable, str(SCRIPT), *jobs]
            supervisor.capture(command, folder / "all", say=print, **options)
        self.console = (folder / "all" / "console.log").read_text()
        for job, pid in map(str.split, (folder / "jobs.txt").read_text().splitlines()):
            (process,) = (folder / "all" / "processes").glob(f"*-{pid}")
            shutil.copytree(process, self[job] / "processes" / process.name)
            shutil.copy(folder / "all" / "manifest.json", self[job])

    def __getitem__(self, job):
        return self._folder / job.replace(":", "-")

    def counts(self, job):
        """Compilations, executions and reads, as the job itself saw them."""
        found = re.search(rf"^{job} (.*)", self.console, re.M)
        assert found, f"{job} did not reach its end:\n{self.console}"
        return found[1]

    def wrong(self, job):
        report = xlalog.analyze(self[job])
        assert "probe-failed" not in codes(report), report.warnings
        return [one for one in report.findings if one.kind == "wrong-numbers"]


@pytest.fixture(scope="module")
def checked(tmp_path_factory):
    others = ["every_cure", "checkpointed", "guarded", "compiled", "sharded", "in_threads"]
    others += ["strays_as_on_the_cpu", "looks_at_torch:closely", *SLOW]
    others += ["reading:float", "reading:max", "reading:min", "log_of_negatives"]
    jobs = [*(f"fault:{name}" for name in FAULTS), *others]
    return Jobs(tmp_path_factory.mktemp("checked"), jobs, results=True, numbers=True)


@pytest.fixture(scope="module")
def default(tmp_path_factory):
    wirings = "untied tied-again frozen early left-out new-head".split()
    jobs = [*(f"wiring:{one}" for one in wirings), "fault:root_at_zero", "edited:as-is"]
    jobs += ["edited:no-sync", "drops_its_model", *DROPS]
    return Jobs(tmp_path_factory.mktemp("default"), jobs, light=True)


@pytest.fixture(scope="module")
def unchecked(tmp_path_factory):
    return Jobs(tmp_path_factory.mktemp("unchecked"), SLOW)


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    edits = "as-is reordered no-sync closure frozen-statistics no-decay wrong-metric other-seed"
    jobs = [f"edited:{one}" for one in edits.split()]
    jobs += ["fault:root_at_zero", "looks_at_torch:as-a-job-does"]
    return Jobs(tmp_path_factory.mktemp("recorded"), jobs, results=True)


@pytest.mark.parametrize("name", FAULTS)
def test_where_it_starts_and_its_cure(checked, name):
    cure, step, words, applied = FAULTS[name]
    (finding,) = checked.wrong(f"fault:{name}")
    assert (finding.line, finding.cure.id) == (line_of("# here", name), cure)
    assert finding.reason == ("out-of-range" if "range" in name else "nan")
    assert finding.message.startswith(f"In step {step},") and words in finding.message
    assert applied in finding.advice and applied in SOURCE.split(f"def {name}")[1].split("def ")[0]


def test_the_cures_work_and_what_is_on_purpose_is_no_fault(checked):
    assert checked.counts("every_cure")
    assert checked.wrong("every_cure") == []


def test_with_its_indices_cured_a_job_computes_what_the_cpu_does(checked):
    assert checked.counts("strays_as_on_the_cpu")
    assert checked.wrong("strays_as_on_the_cpu") == []


@pytest.mark.parametrize("job", SLOW)
def test_checking_leaves_a_job_its_own_problems(checked, unchecked, job):
    def found(jobs):
        report = xlalog.analyze(jobs[job])
        return [(one.kind, one.line, one.cure.id) for one in report.problems]

    assert found(checked) == found(unchecked)
    assert [kind for kind, _, _ in found(checked)] == [SLOW[job]]


@pytest.mark.parametrize(("edit", "verdict"), [("max", "same"), ("min", "differ")])
def test_checking_records_the_values_read_and_their_precision(checked, edit, verdict):
    results = xlalog.compare(checked["reading:float"], checked[f"reading:{edit}"]).results
    (numbers,) = xlalog.load(checked[f"reading:{edit}"]).facts(Numbers)
    assert (results.verdict, numbers.digests.half) == (verdict, "bfloat16")


def test_checking_replaces_no_public_function(checked):
    assert checked.counts("looks_at_torch:closely")


def test_a_trials_record_of_reads_is_unseen_by_jit_pickle_dynamo_and_modes(recorded):
    assert recorded.counts("looks_at_torch:as-a-job-does")


@pytest.mark.parametrize("job", DROPS)
def test_what_a_signal_handler_raises_as_an_object_dies_reaches_the_job(default, job):
    assert default.counts(job)


def test_the_weights_that_are_kept_for_the_end_add_no_graph(default):
    assert default.counts("drops_its_model")


def test_no_clamp_is_advised_that_would_hide_negative_inputs(checked):
    (finding,) = checked.wrong("log_of_negatives")
    assert finding.cure is None and "negative" in finding.advice


def test_the_inputs_of_the_op(checked):
    assert "from 0 to" in checked.wrong("fault:log_of_zero")[0].evidence[0]


def test_under_checkpointing_and_autocast(checked):
    (finding,) = checked.wrong("checkpointed")
    assert finding.line == line_of("# in a module")
    assert "gradient of `sqrt` in Sequential.1" in finding.message


@pytest.mark.parametrize("job", ["guarded", "sharded", "in_threads"])
def test_however_the_job_runs(checked, job):
    (finding,) = checked.wrong(job)
    assert (finding.line, finding.cure.id) == (line_of("# here", "log_of_zero"), "log-of-zero")


@pytest.mark.parametrize("job", ["fault:root_at_zero", "sharded", "in_threads"])
def test_checking_adds_no_graph_of_its_own(checked, job):
    report = xlalog.analyze(checked[job])
    assert {kind for kind, _, _ in problems(report)} == {"wrong-numbers"}
    assert report.summary.executions == 4 * (1 + (job == "in_threads"))
    assert report.summary.compilations <= 2 * (1 + (job == "in_threads"))


def test_compiled_code_stays_compiled_and_is_said_to_be_unseen(checked):
    report = xlalog.analyze(checked["compiled"])
    assert [kind for kind, _, _ in problems(report)] == ["wrong-numbers"]
    assert "already holds an infinity" in report.problems[0].message
    assert "values-unseen" in codes(report)


def test_untied_weights(default):
    (finding,) = default.wrong("wiring:untied")
    assert (finding.reason, finding.line) == ("untied", line_of("# the move"))
    assert "Sequential.1.weight from Sequential.0.weight" in finding.message
    assert "`model[1].weight = model[0].weight`" in finding.advice


@pytest.mark.parametrize(
    ("variant", "mark", "cure", "words"),
    [
        ("early", "# made early", "optimizer-after-move", "All 8 parameters"),
        ("new-head", "# made late", "optimizer-last", "2 of the 8 parameters"),
    ],
)
def test_an_optimizer_of_other_parameters(default, variant, mark, cure, words):
    (finding,) = default.wrong(f"wiring:{variant}")
    assert (finding.reason, finding.line, finding.cure.id) == ("not-learning", line_of(mark), cure)
    assert words in finding.message


@pytest.mark.parametrize("variant", ["tied-again", "frozen", "left-out"])
def test_frozen_unused_and_left_out_layers_are_no_fault(default, variant):
    assert default.counts(f"wiring:{variant}")
    assert default.wrong(f"wiring:{variant}") == []


def test_weights_that_end_as_nan_though_the_model_is_gone(default):
    (finding,) = default.wrong("fault:root_at_zero")
    assert finding.reason == "nan" and "--numbers" in finding.advice


@pytest.mark.parametrize("job", ["edited:as-is", "edited:no-sync", "fault:root_at_zero"])
def test_recording_results_changes_no_count(default, recorded, job):
    assert recorded.counts(job) == default.counts(job)
    ours, theirs = (xlalog.analyze(one[job]).summary for one in (recorded, default))
    assert (ours.compilations, ours.executions) == (theirs.compilations, theirs.executions)


@pytest.mark.parametrize(
    ("edit", "verdict", "words"),
    [
        ("reordered", "same", "over 4 steps"),
        ("no-sync", "same", "Weights, buffers, gradients, losses"),
        ("closure", "same", "values read"),
        ("frozen-statistics", "differ", "running_"),
        ("no-decay", "differ", "differs after step 1"),
        ("wrong-metric", "differ", "The value read at"),
        ("other-seed", "unchecked", "not seeded alike"),
    ],
)
def test_comparing_an_edit(recorded, edit, verdict, words):
    results = xlalog.compare(recorded["edited:as-is"], recorded[f"edited:{edit}"]).results
    assert results.verdict == verdict and words in results.message, results


def test_a_bundle_compares_but_holds_no_small_tensor_or_read(recorded, tmp_path):
    for edit in ("as-is", "no-decay"):
        done = run_cli("bundle", recorded[f"edited:{edit}"], "-o", tmp_path / f"{edit}.zip")
        assert done.returncode == 0, done.stderr
    assert xlalog.compare(tmp_path / "as-is.zip", tmp_path / "no-decay.zip").results.step == 1
    assert (
        xlalog.compare(tmp_path / "as-is.zip", recorded["edited:closure"]).results.verdict == "same"
    )
    (file,) = recorded["edited:as-is"].glob("processes/*/numbers.json")
    digests = [d for t in json.loads(file.read_text())["digests"]["tracks"] for d in t["digests"]]
    assert all(len(one["public"]) == 9 or one["size"] == 1 for one in digests if "public" in one)
    private = {one["private"] for one in digests if len(one.get("private", "")) > 16}
    with zipfile.ZipFile(tmp_path / "as-is.zip") as bundle:
        text = bundle.read("bundle.json").decode()
    assert private and not [one for one in private if one in text]


def test_the_example_and_its_page(tmp_path):
    page = " ".join((ROOT / "docs" / "wrong-numbers.md").read_text().split())

    def screen(*words, status=0):
        done = run([sys.executable, "-m", "xlalog", *map(str, words)], tmp_path, XLA_FLAGS=QUICK)
        assert done.returncode == status, done.stderr
        return done.stdout

    for name in ("broken", "fixed"):
        screen("capture", "--numbers", "-o", name, ROOT / "examples" / "numbers" / f"{name}.py")
    (finding,) = xlalog.analyze(tmp_path / "broken").problems
    assert finding.message in page and f"broken.py:{finding.line}" in page
    assert xlalog.analyze(tmp_path / "fixed").verdict == "healthy"
    assert "went wrong in step 7" in xlalog.analyze(tmp_path / "broken").render("html")
    again = xlalog.compare(tmp_path / "fixed", tmp_path / "fixed").results
    assert "printed numbers are the same over 12 steps" in again.message
    cured = xlalog.compare(tmp_path / "broken", tmp_path / "fixed").results
    assert cured.step == 7 and cured.message in page
    screen("compare", "broken", "fixed", "--fail-on-differ", status=3)
