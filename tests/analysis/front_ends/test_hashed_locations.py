"""Source locations enter the hash of a computation that the job lowers by itself."""

import pytest
from support import codes, run_cli

import xlalog

JOB = """\
import torch, torch_xla
from torch_xla.core import xla_builder

def lowered(x):
    blank = torch.empty(x.shape).to(x.device)
    context = torch_xla._XLAC.lowering.LoweringContext()
    context.set_name_string("body")
    context.build([blank.sin() * blank])
    body = xla_builder.computation_from_module_proto("body", context.hlo())
    return torch_xla._XLAC._xla_user_computation("xla::body", [x], body)[0]

x = torch.ones(4).to(torch_xla.device())
for _ in range(3):
    x = lowered(x)
    torch_xla.sync()
    x = lowered(x)
    torch_xla.sync()
"""


@pytest.mark.live
def test_a_capture_warns_of_the_compilation_that_it_caused(tmp_path):
    (tmp_path / "job.py").write_text(JOB)
    run_cli("capture", "-o", "out", "job.py", cwd=tmp_path, env={"PJRT_DEVICE": "CPU"})
    report = xlalog.analyze(tmp_path / "out")
    assert (report.summary.compilations, codes(report)) == (2, {"hashed-locations"})
    assert report.warnings[0].message.startswith("1 compilation may be due to the capture")
