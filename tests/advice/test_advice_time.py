"""Each cure for a slow step, applied: its finding goes. benchmarks/cures.py times the gain."""

import pytest
from advice_support import Case, check, run_scripts
from support import ROOT

pytestmark = pytest.mark.advice

DATA = """
import time
from torch.utils.data import DataLoader
device = torch_xla.device()
class Slow(torch.utils.data.Dataset):
    def __len__(self):
        return 10
    def __getitem__(self, index):
        time.sleep(0.4)
        return torch.full((4,), float(index))
result = torch.zeros(4).to(device)
"""
SUM = """
for x in BATCHES:
    result = result + x.to(device).flatten()
    time.sleep(0.1)  # The step's own work, which the workers' can hide behind.
    torch_xla.sync()
"""
ROWS = """
device = torch_xla.device()
def work(rows):
    BODY
for step in range(6):
    result = work(torch.rand(350, 2).to(device))
    torch_xla.sync()
"""
WORKERS = "num_workers=8, persistent_workers=True"

CASES = [
    Case(
        "workers",
        DATA + SUM.replace("BATCHES", "DataLoader(Slow())"),
        "input-wait",
        ("num_workers=8", "persistent_workers=True"),
        {"Slow())": f"Slow(), {WORKERS})"},
    ),
    Case(
        "more-workers",
        DATA + SUM.replace("BATCHES", "DataLoader(Slow(), num_workers=1)"),
        "input-wait",
        ("Raise num_workers",),
        {"num_workers=1": "num_workers=10"},
    ),
    Case(
        "generator",
        DATA
        + "def batches():\n    for index in range(10):\n        yield Slow()[index]\n"
        + SUM.replace("BATCHES", "batches()"),
        "input-wait",
        ("into a Dataset", "num_workers=8"),
        {"in batches()": "in DataLoader(Slow(), num_workers=8)"},
    ),
    Case(
        "short-epochs",
        DATA.replace("0.4", "0")
        + "start = lambda _: time.sleep(1)\n"
        + "loader = DataLoader(Slow(), 10, num_workers=1, worker_init_fn=start)"
        + SUM.replace("BATCHES", "(x[0] for _ in range(5) for x in loader)"),
        "input-wait",
        ("persistent_workers=True",),
        {"num_workers=1": "num_workers=1, persistent_workers=True"},
    ),
    Case(
        "recurrent",
        """
            device = torch_xla.device()
            layer = nn.LSTM(2, 2).to(device)
            for step in range(6):
                with torch.no_grad():
                    result = layer(torch.rand(60, 1, 2).to(device))[0]
                torch_xla.sync()
            """,
        "slow-tracing",
        ("allow_rnn = True", "torch.compile(backend='openxla')"),
        {
            "for step": "torch._dynamo.config.allow_rnn = True\n"
            "layer = torch.compile(layer, backend='openxla')\nfor step"
        },
    ),
    Case(
        "whole-tensors",
        ROWS.replace("BODY", "return torch.stack([r[0] * r[1] for r in rows])"),
        "slow-tracing",
        ("x[:, 0] * x[:, 1]",),
        {"torch.stack([r[0] * r[1] for r in rows])": "rows[:, 0] * rows[:, 1]"},
    ),
    Case(
        "compiled",
        ROWS.replace(
            "BODY",
            "h = rows[0]\n    for _ in range(250):\n"
            "        h = (h * h + h).sin().cos().tanh()\n    return h",
        ),
        "slow-tracing",
        ("torch.compile(backend='openxla')",),
        {"def work": "@torch.compile(backend='openxla')\ndef work"},
    ),
]
EXAMPLE = {name: (ROOT / f"examples/slow/{name}.py").read_text() for name in ("broken", "fixed")}


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    texts = {k: v for case in CASES for k, v in case.texts().items()}
    return run_scripts(texts | EXAMPLE, tmp_path_factory.mktemp("time"))


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_the_cure_removes_its_finding(outcomes, case):
    check(case, outcomes[f"{case.name}-broken"], outcomes[f"{case.name}-fixed"])


def test_the_fixed_example_computes_the_same_without_the_upload(outcomes):
    broken, fixed = outcomes["broken"], outcomes["fixed"]
    (upload,) = [one for one in broken.report().problems if one.kind == "repeated-upload"]
    assert "register_buffer" in upload.advice and "register_buffer" in EXAMPLE["fixed"]
    assert "repeated-upload" not in [one.kind for one in fixed.report().problems]
    assert fixed.printed.splitlines()[-1] == broken.printed.splitlines()[-1]
