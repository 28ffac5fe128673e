"""Lengths padded to three buckets, in a step under torch_xla.compile."""

import torch
import torch_xla
from torch import nn

device = torch_xla.device()
model = nn.Linear(4, 1).to(device)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)


@torch_xla.compile
def step(batch):
    optimizer.zero_grad()
    model(batch).square().mean().backward()
    optimizer.step()


for length in (8, 16, 8, 32, 16, 8, 32, 32, 8, 16, 8, 16):
    step(torch.randn(2, length, 4).to(device))
