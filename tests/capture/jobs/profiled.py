"""Two graphs a step. With an argument, the job also profiles itself from that step on."""

import sys

import torch
import torch_xla
import torch_xla.debug.profiler as xp

device = torch_xla.device()
table = torch.randn(100_000, 64).to(device).requires_grad_()
scores = torch.randn(64, 2048).to(device)
for step in range(9):
    if sys.argv[1:] == [str(step)]:
        xp.start_trace("own")
    table.grad = None
    table.index_select(0, torch.randint(100_000, (32,)).to(device)).pow(2).mean().backward()
    torch_xla.sync()
    ranked = (scores * step).sort(dim=1).values
    torch_xla.sync(wait=True)
if sys.argv[1:]:
    torch_xla._XLAC._xla_wait_device_ops([])  # The host runs ahead of the device.
    xp.stop_trace()
