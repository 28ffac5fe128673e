"""torch.compile in a real capture."""

import re
import shutil
import sys
import tarfile

import pytest
from capture_support import capture, line_of, run, with_jobs
from support import FIXTURES, ROOT, problems

import xlalog


@pytest.fixture(scope="module")
def captured(tmp_path_factory):
    return capture(["compiled.py"], with_jobs(tmp_path_factory.mktemp("dynamo")))


def leads(folder):
    return {one.line: one for one in xlalog.analyze(folder).problems if not one.is_symptom}


@pytest.mark.live
def test_each_fault_is_one_problem_at_its_own_line(captured):
    found = leads(captured.folder)
    sizes, ticks, branch = (
        line_of("compiled.py", f"# {m}") for m in ("passes", "depends", "breaks")
    )
    assert set(found) == {sizes, ticks, branch}
    assert "Dimension 0 of rows changes: 2, 3, 4, 5." in found[sizes].message
    # Two versions of Dynamo's, and the six sizes that torch_xla traced after the limit.
    assert found[sizes].cost.times == 2
    assert "clock.ticks changes: 2, 3, 4." in found[ticks].message
    assert "limit of 3" in found[ticks].message
    assert (found[branch].kind, found[branch].cost.times) == ("graph-break", 5)
    at_branch = [one for one in xlalog.analyze(captured.folder).findings if one.line == branch]
    assert not any("splits no graph" in one.message for one in at_branch)


@pytest.mark.live
def test_the_job_prints_what_it_does_without_the_probe(captured):
    def dynamo_lines(text):
        return re.findall(r"^[VIWE]\d{4} \S+ \d+ (torch/.*)", text, re.MULTILINE)

    plain = run([sys.executable, "compiled.py"], captured.folder.parent)
    assert (captured.stdout, captured.facts["error"]) == (plain.stdout, None)
    assert dynamo_lines(captured.stderr) == dynamo_lines(plain.stderr) != []


@pytest.mark.live
def test_a_bundle_gives_the_same_findings(captured, tmp_path):
    xlalog.bundle(captured.folder, tmp_path / "b.zip")
    assert problems(xlalog.analyze(tmp_path / "b.zip")) == problems(xlalog.analyze(captured.folder))


@pytest.mark.live
def test_without_the_probes_record_the_consoles_limit_warning_still_counts(captured, tmp_path):
    shutil.copytree(captured.folder, tmp_path / "c", ignore=shutil.ignore_patterns("dynamo.json"))
    assert "clock.ticks" in leads(tmp_path / "c")[line_of("compiled.py", "# depends")].message
    assert "graph-break" not in xlalog.analyze(tmp_path / "c").checked


@pytest.mark.live
def test_the_manuals_example(tmp_path):
    page = (ROOT / "docs" / "torch-compile.md").read_text(encoding="utf-8")
    shown = re.search(r"```text\n(.*?)```", page, re.DOTALL)[1]
    result = capture([str(ROOT / "examples" / "compile" / "broken.py")], tmp_path)
    (finding,) = leads(result.folder).values()
    for part in (f"broken.py:{finding.line}", finding.source, finding.message, finding.advice):
        assert part in " ".join(shown.split())


def test_a_job_that_only_runs_jax_is_said_not_to_import_torch_xla(tmp_path):
    """The job leaves real JAX protos where XLA_FLAGS says, as JAX does."""
    with tarfile.open(FIXTURES / "front_ends" / "jax" / "torchax-eager-healthy.tar.xz") as archive:
        for name in filter(lambda name: name.endswith(".pb"), archive.getnames()):
            (tmp_path / name.partition("/")[2]).write_bytes(archive.extractfile(name).read())
    (tmp_path / "job.py").write_text(
        "import glob, os, re, shutil\n"
        "folder = re.search(r'--xla_dump_to=(\\S+)', os.environ['XLA_FLAGS'])[1]\n"
        "for proto in glob.glob('*.pb'):\n    shutil.copy(proto, folder)\n"
    )
    result = capture(["job.py"], tmp_path)
    report = xlalog.analyze(result.folder)
    assert "never imported torch_xla" in result.notes["no-xla-activity"]
    assert [warning.code for warning in report.warnings] == ["no-xla-activity"]
    assert (report.findings, report.summary.compilations) == ((), None)
    assert report.headline.endswith("never imported torch_xla")
