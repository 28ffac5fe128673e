"""The examples of docs/out-of-memory.md and docs/sharding.md, and a transformer, on torch_xla."""

import io
from pathlib import Path

import pytest
from advice_support import run_scripts
from support import ROOT, essence

import xlalog

pytestmark = pytest.mark.live

TRANSFORMER = Path(__file__).with_name("sharded_transformer.py").read_text()
WRAPPED = 'import os; os.environ["XLA_PARAMETER_WRAPPING_THREADSHOLD"] = "2"\n'
LEAK = """\
import torch, torch_xla
model, kept = torch.nn.Linear(8, 1024).to("xla"), []
for step in range(9):
    logits = model(torch.randn(256, 8).to("xla"))
    kept.append(logits.detach())
    torch_xla.sync()
"""


@pytest.fixture(scope="module")
def captures(tmp_path_factory):
    texts = {
        f"{topic}-{state}": (ROOT / "examples" / topic / f"{state}.py").read_text()
        for topic in ("memory", "sharding")
        for state in ("broken", "fixed")
    }
    texts |= {
        "fsdp": TRANSFORMER + 'train("fsdp", ("x", None, None))',
        "fsdp-wrong": TRANSFORMER + 'train("fsdp", (None, "x", None), forgotten="head")',
        "tensor": TRANSFORMER + 'train("tensor", (None, None, "x"))',
        "wrapped": WRAPPED + texts["sharding-broken"],
        "leak": LEAK,
        "cache": LEAK.replace(
            "kept.append(logits.detach())", "kept = [*kept[-6:], logits.detach()]"
        ),
    }
    outcomes = run_scripts(texts, tmp_path_factory.mktemp("live"))
    return {name: outcome.capture for name, outcome in outcomes.items()}


@pytest.mark.parametrize("name", ["memory-fixed", "sharding-fixed", "fsdp", "tensor", "cache"])
def test_quiet_twins(captures, name):
    assert xlalog.analyze(captures[name]).verdict == "healthy"


def test_out_of_memory_leads_with_the_lines_of_the_graph_that_failed(captures):
    report = xlalog.analyze(captures["memory-broken"])
    (finding,) = (one for one in report.problems if one.kind == "out-of-memory")
    peak = report.peak_memory
    assert finding.origin.source == "attention = (x @ x.T).softmax(-1)"
    assert finding.evidence[0].startswith(f"{peak.lines[0].location.place}")
    assert "Make float32[131072, 131072] smaller" in finding.advice
    assert (peak.graph, peak.estimated) == (finding.graphs[0], False)
    assert any(line.backward and line.bytes >= 64 << 30 for line in peak.lines)


@pytest.mark.parametrize("name", ["memory-broken", "fsdp", "tensor", "wrapped"])
def test_the_peak_is_the_runtimes_own_and_has_lines(captures, name):
    run = xlalog.load(captures[name])
    peak = xlalog.analyze(run).peak_memory
    inputs, outputs, aliased, temporaries, _ = dict(run.graphs[peak.graph].memory).values()
    assert peak.bytes == pytest.approx(inputs + outputs - aliased + temporaries, rel=0.05)
    assert peak.bytes == sum(amount for _, amount in peak.parts)
    assert sum(line.bytes for line in peak.lines) >= 0.9 * peak.bytes


@pytest.mark.parametrize("name", ["sharding-broken", "fsdp-wrong", "wrapped"])
def test_both_sharding_mistakes(captures, name):
    found = {one.reason: one for one in xlalog.analyze(captures[name]).problems}
    assert set(found) == {"replicated", "reshard"}
    assert found["replicated"].origin.name == "head.weight"
    assert found["replicated"].origin.source.startswith("self.head = nn.Linear")
    if name != "wrapped":  # Wrapped parameters leave each op only its innermost frame.
        assert found["reshard"].source.startswith("xs.mark_sharding(hidden")


def test_the_graph_shows_what_the_compiler_added(captures):
    (key,) = xlalog.analyze(captures["sharding-broken"]).problems[0].graphs
    contents, screen = xlalog.graph(captures["sharding-broken"], key), io.StringIO()
    contents.print(screen)
    assert "f32[8192,128]" in screen.getvalue().partition("Collectives")[0]
    assert "all-gather" in screen.getvalue()
    assert all(one.location and one.shape.bytes for one in contents.collectives)


def test_kept_tensors(captures):
    (finding,) = xlalog.analyze(captures["leak"]).problems
    assert (
        finding.message == "float32[256, 1024] tensors pile up in `kept`: 1.00 MiB more every step."
    )
    assert (finding.line, finding.origin.line) == (4, 5)


@pytest.mark.parametrize("name", ["memory-broken", "sharding-broken", "leak"])
def test_a_bundle_says_the_same(captures, name, tmp_path):
    xlalog.bundle(captures[name], tmp_path / "bundle.zip")
    direct, bundled = map(xlalog.analyze, (captures[name], tmp_path / "bundle.zip"))
    assert essence(bundled) == essence(direct)
    assert [one.evidence for one in bundled.findings] == [one.evidence for one in direct.findings]
    assert bundled.peak_memory.parts == direct.peak_memory.parts
