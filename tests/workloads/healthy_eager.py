"""Eager mode, where every op is a graph."""

import torch
import torch_xla
from torch import nn

torch_xla.experimental.eager_mode(True)
device = torch_xla.device()
model = nn.Linear(6, 2).to(device)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for _ in range(6):
    optimizer.zero_grad()
    model(torch.randn(4, 6).to(device)).relu().mean().backward()
    optimizer.step()
