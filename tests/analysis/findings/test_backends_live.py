"""Ops that fall back on only one of the CPU backend and a TPU."""

import pytest
from support import run_cli

import xlalog

JOB = """\
import torch, torch_xla
weight = torch.ones(1, 1, 2, 2).to("xla").requires_grad_()
for step in range(8):
    ids = torch.randint(9, (4,)).to("xla")
    scale = torch.dot(ids, ids)
    (torch.nn.functional.interpolate(weight, size=5, mode="bilinear") * scale).sum().backward()
    weight.grad = None
    torch_xla.sync()
"""


@pytest.mark.live
def test_each_is_a_note_and_passes_the_gates(tmp_path):
    (tmp_path / "job.py").write_text(JOB)
    done = run_cli("capture", "-o", "capture", "job.py", cwd=tmp_path, env={"PJRT_DEVICE": "CPU"})
    assert done.returncode == 0, done.stderr
    report = xlalog.analyze(tmp_path / "capture")
    notes = {one.ops[0].partition(".")[0]: one.line for one in report.findings if one.ops}
    assert notes == {"aten::upsample_bilinear2d_backward": None, "aten::dot": 5}
    assert report.failed_gates("cpu-fallback") == []
