"""Gradient accumulation, a log line every fifth step, and one fallback in set-up."""

import torch
import torch_xla
from torch import nn

device = torch_xla.device()
model = nn.Linear(6, 1).to(device)
optimizer = torch.optim.Adam(model.parameters())
centre = torch.randn(50).to(device).median()
for step in range(1, 25):
    loss = (model(torch.randn(4, 6).to(device)) - centre).square().mean() / 4
    loss.backward()
    if step % 4 == 0:
        optimizer.step()
        optimizer.zero_grad()
    if step % 5 == 0:
        print(step, loss.item())
    torch_xla.sync()
