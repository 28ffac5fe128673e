"""Tensor parallelism with two mistakes: a forgotten weight, and a mark on the wrong axis."""

import os

import torch
import torch_xla
import torch_xla.distributed.spmd as xs
import torch_xla.runtime as xr
from torch import nn

os.environ.setdefault("CPU_NUM_DEVICES", "4")
xr.use_spmd()
device, count = torch_xla.device(), xr.global_runtime_device_count()
mesh = xs.Mesh(range(count), (count,), ("model",))


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.up = nn.Linear(128, 512, bias=False)
        self.down = nn.Linear(512, 128, bias=False)
        self.head = nn.Linear(128, 8192, bias=False)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        hidden = self.up(x).relu()
        xs.mark_sharding(hidden, mesh, ("model", None))
        return self.head(x + self.down(hidden))


model = Model().to(device)
xs.mark_sharding(model.up.weight, mesh, ("model", None))
xs.mark_sharding(model.down.weight, mesh, (None, "model"))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

for _ in range(6):
    loss = model(torch.randn(64, 128).to(device)).square().mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    torch_xla.sync()
