"""Where real jobs' time goes. Planted delays dwarf what even a busy machine adds."""

import re

import pytest
from advice_support import PREAMBLE, run_scripts
from capture_support import capture
from support import ROOT, problems

import xlalog

pytestmark = pytest.mark.live

HEAD = (
    PREAMBLE
    + """\
import time
import torch_xla.distributed.parallel_loader as pl
from torch.utils.data import DataLoader
device = torch_xla.device()
class Slow(torch.utils.data.Dataset):
    def __len__(self):
        return 8
    def __getitem__(self, index):
        time.sleep(0.4)  # slow
        return torch.ones(4)
"""
)
SCRIPTS = {
    "workers": """
for x in DataLoader(Slow(), num_workers=1):  # loop
    y = x.to(device).sum()
    torch_xla.sync()
""",
    "device_loader": """
for x in pl.MpDeviceLoader(DataLoader(Slow()), device):  # loop
    y = x.sum()
""",
    "never_syncs": """
for x in DataLoader(Slow()):  # loop
    x = x.to(device)
    x.sum().item(), x.max().item()
""",
    "loop": """
for step in range(5):
    rows = torch.rand(350, 2).to(device)
    total = sum(row[0] * 2 for row in rows)  # loop
    torch_xla.sync()
""",
    "from_numpy": """
table = np.ones((2048, 1024), "float32")
for step in range(10):
    y = torch.tensor(table, device=device)[0]  # upload
    torch_xla.sync()
""",
    "compiles_meanwhile": """
table = torch.ones(2048, 1024)
@torch.compile(backend="openxla", fullgraph=True)
def shifted(x):
    return x.to(torch.float32).type_as(x) + torch.tensor(2.0, device=x.device)
for step in range(10):
    y = table.to(device)[0]  # upload
    torch_xla.sync()
    if step >= 2:
        y = shifted(y)
""",
    "comprehension": """
tpu = device
for step in range(8):
    rows = [Slow()[index] for index in range(1)]  # loop
    y = torch.stack(rows).to(tpu).sum()
    torch_xla.sync()
""",
    "phases": """
model = nn.Linear(64, 64).to(device)
class Heavy:
    def __reduce__(self):
        time.sleep(0.5)
        return tuple, ()
for epoch in range(2):
    for step in range(4):
        model(torch.ones(4, 64).to(device)).sum().backward()
        torch_xla.sync()  # trains
    with torch.no_grad():
        for batch in range(6):
            out = model(torch.ones(8, 64).to(device))
            out.max().item()  # first read
            out.min().item()  # second read
            torch_xla.sync()
            time.sleep(0.1)
    torch.save(Heavy(), "/dev/null")  # saves
    time.sleep(0.5)  # plots
""",
    "queue": """
def main():
    x = weight = torch.ones(256, 256).to(device)
    for step in range(12):
        for _ in range(8):
            x = torch.tanh(x @ weight)
        kept[:] = [x]
        torch_xla.sync()  # loop
import threading
kept, replica = [], threading.Thread(target=main)
replica.start(), replica.join()
""",
    "quiet": """
batches = [torch.zeros(2048, 1024) for _ in range(3)]
for number, batch in enumerate(batches):
    batch[777, 333 + number] = 1
method, maker = torch.Tensor.to, torch.tensor
for step in range(12):
    y = batches[step % 3].to(device)[0]
    torch_xla.sync()
    time.sleep(0.1)  # logging
assert "to" not in vars(torch.Tensor) and (torch.Tensor.to, torch.tensor) == (method, maker)
""",
}


def line_with(mark, name):
    text = HEAD + SCRIPTS[name]
    return text[: text.index(f"# {mark}")].count("\n") + 1


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    texts = {name: HEAD + script for name, script in SCRIPTS.items()}
    outcomes = run_scripts(texts, tmp_path_factory.mktemp("steps"))
    assert [one.printed for one in outcomes.values() if one.status] == []
    return outcomes


@pytest.mark.parametrize("name", ["workers", "device_loader", "never_syncs", "comprehension"])
def test_a_slow_dataset_is_found_wherever_it_runs(outcomes, name):
    (finding,) = outcomes[name].report().problems
    assert (finding.kind, finding.line) == ("input-wait", line_with("loop", name))
    assert finding.origin.line == line_with("slow", name)


def test_a_loop_that_never_syncs_has_steps(outcomes):
    time = outcomes["never_syncs"].report().time
    assert 6 <= time.steps <= 7
    assert time.parts.input > 0.3


@pytest.mark.parametrize(
    ("name", "kind", "mark"),
    [("loop", "slow-tracing", "loop"), ("from_numpy", "repeated-upload", "upload")],
)
def test_the_line_is_named(outcomes, name, kind, mark):
    assert problems(outcomes[name].report()) == [(kind, None, line_with(mark, name))]


def test_a_run_has_its_phases_and_one_count_of_steps(outcomes):
    report = outcomes["phases"].report()
    found = {(one.name, one.location and one.location.line) for one in report.run_time.phases}
    marks = {
        "training": "trains",
        "evaluation": "first read",
        "saving": "saves",
        "other work": "plots",
    }
    assert {(name, line_with(mark, "phases")) for name, mark in marks.items()} <= found
    assert report.summary.steps == sum(bar.steps for bar in report.time.bars) == 8
    repeats = [one.line for one in report.findings if "again" in one.message]
    assert line_with("first read", "phases") in repeats


def test_a_thread_that_ends_before_its_queue_is_charged_for_it(outcomes):
    report = outcomes["queue"].report()
    (loop,) = [one for one in report.run_time.phases if one.name == "main loop"]
    assert loop.location.line == line_with("loop", "queue")
    assert report.time.device_seconds > 0


def test_torch_compile_does_not_notice_that_uploads_are_watched(outcomes):
    assert "graph-break" not in [
        one.kind for one in outcomes["compiles_meanwhile"].report().findings
    ]


def test_fresh_batches_and_slow_logging_are_only_measured(outcomes):
    report = outcomes["quiet"].report()
    assert (report.verdict, report.time.parts.input) == ("healthy", 0)
    assert line_with("logging", "quiet") in [line.location.line for line in report.time.lines]
    assert sum(bar.steps for bar in report.time.bars) == 12


def test_a_bundle_keeps_the_breakdown(outcomes, tmp_path):
    report = outcomes["workers"].report()
    xlalog.bundle(outcomes["workers"].capture, output=tmp_path / "job.zip")
    again = xlalog.analyze(tmp_path / "job.zip")
    assert (again.time.parts, problems(again)) == (report.time.parts, problems(report))
    assert [one[:2] for one in again.run_time.phases] == [one[:2] for one in report.run_time.phases]


LATE = """\
import glob, os, signal, time
import torch
import torch_xla

device = torch_xla.device()
for step in range(900):
    x = torch.ones(5 if step == 30 else 4, 8).to(device)  # once
    y = x.tanh()
    if 100 <= step < 106:
        y = y.repeat(1, step - 98)  # storm
    total = y.sum()
    torch_xla.sync()
    if step in (20, 102, 899):
        print(torch_xla._XLAC._get_ir_debug(), flush=True)
    while step == 600 and not glob.glob("out/processes/*/*.part"):
        time.sleep(0.1)
os.kill(os.getpid(), signal.SIGKILL)
"""


def test_light_goes_quiet_wakes_for_a_compilation_and_counts_exactly_when_killed(tmp_path):
    (tmp_path / "late.py").write_text(LATE)
    result = capture(["--light", "late.py"], tmp_path)
    assert result.stdout.split() == ["False", "True", "False"]
    assert list(result.process.glob("analysis-*.part"))
    report = xlalog.analyze(result.folder)
    assert (report.summary.executions, report.summary.compilations) == (900, 8)
    recompiles = [one.source for one in report.findings if one.kind == "recompile"]
    assert [source.rpartition("# ")[2] for source in recompiles] == ["storm", "once"]


def test_the_example_shows_both_faults_that_its_page_quotes(tmp_path):
    result = capture(["--light", str(ROOT / "examples/slow/broken.py")], tmp_path)
    found = {(one.kind, (one.origin or one).line) for one in xlalog.analyze(result.folder).problems}
    quoted = re.findall(
        r"^ *([a-z-]+)  broken\.py:(\d+)", (ROOT / "docs/slow.md").read_text(), re.M
    )
    assert found == {(kind, int(line)) for kind, line in quoted}
    assert len(found) == 2
