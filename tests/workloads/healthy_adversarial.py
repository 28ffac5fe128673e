"""Two models trained in turn, with two syncs in a step."""

import torch
import torch_xla
from torch import nn

device = torch_xla.device()
maker, judge = nn.Linear(3, 6).to(device), nn.Linear(6, 1).to(device)
optimizers = [torch.optim.Adam(model.parameters()) for model in (maker, judge)]
for _ in range(7):
    for sign, optimizer in zip((-1, 1), optimizers, strict=True):
        optimizer.zero_grad()
        (sign * judge(maker(torch.randn(4, 3).to(device)))).mean().backward()
        optimizer.step()
        torch_xla.sync()
