"""Each cure for a slow step, applied: its finding goes, and its part of the step shrinks."""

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

CASES = {
    "input": [
        Case(
            "workers",
            DATA + SUM.replace("BATCHES", "DataLoader(Slow())"),
            "input-wait",
            ("num_workers=8", "persistent_workers=True"),
            {"Slow())": f"Slow(), {WORKERS})"},
            remains=("input-wait",),
        ),
        Case(
            "more-workers",
            DATA + SUM.replace("BATCHES", "DataLoader(Slow(), num_workers=1)"),
            "input-wait",
            ("Raise num_workers",),
            {"num_workers=1": "num_workers=10"},
            remains=("input-wait",),
        ),
        Case(
            "generator",
            DATA
            + "def batches():\n    for index in range(10):\n        yield Slow()[index]\n"
            + SUM.replace("BATCHES", "batches()"),
            "input-wait",
            ("into a Dataset", "num_workers=8"),
            {"in batches()": "in DataLoader(Slow(), num_workers=8)"},
            remains=("input-wait",),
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
            remains=("input-wait",),
        ),
    ],
    "host": [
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
    ],
}
ALL = [case for cases in CASES.values() for case in cases]
PARTS = {case.name: part for part, cases in CASES.items() for case in cases}
EXAMPLE = {name: (ROOT / f"examples/slow/{name}.py").read_text() for name in ("broken", "fixed")}


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    texts = {k: v for case in ALL for k, v in case.texts().items()}
    return run_scripts(texts | EXAMPLE, tmp_path_factory.mktemp("time"))


def part(outcome, name):
    return getattr(outcome.report().time.parts, name)


@pytest.mark.parametrize("case", ALL, ids=lambda case: case.name)
def test_the_cure_halves_its_part(outcomes, case):
    broken, fixed = outcomes[f"{case.name}-broken"], outcomes[f"{case.name}-fixed"]
    check(case, broken, fixed)
    assert part(fixed, PARTS[case.name]) < part(broken, PARTS[case.name]) / 2


def test_the_fixed_example_computes_the_same_without_the_upload(outcomes):
    broken, fixed = outcomes["broken"], outcomes["fixed"]
    (upload,) = [one for one in broken.report().problems if one.kind == "repeated-upload"]
    assert "register_buffer" in upload.advice and "register_buffer" in EXAMPLE["fixed"]
    assert "repeated-upload" not in [one.kind for one in fixed.report().problems]
    assert fixed.printed.splitlines()[-1] == broken.printed.splitlines()[-1]
    assert part(fixed, "upload") < part(broken, "upload") / 2
